// The few parts of Linux's C library that the runtime uses, as they are on x86-64 and on Arm.
// Declaring them here spares the user a set of system headers.
#pragma once

#include <sim/abi.h>

namespace xk_sim {

enum Signal { SigIll = 4, SigTrap = 5, SigBus = 7, SigFpe = 8, SigSegv = 11, SigUrg = 23 };
constexpr int SaSigInfo = 4, SaOnStack = 0x08000000, SaNoDefer = 0x40000000;
constexpr int ProtNone = 0, ProtReadWrite = 3;
constexpr int MapPrivateAnonymous = 0x22, MapNoReserve = 0x4000;

struct SignalInfo {
  int number, error, code;
  const u8* address;
};

struct SignalAction {
  void (*handler)(int, SignalInfo*, void*);
  u64 mask[16];
  int flags;
  void (*restorer)();
};

struct SignalStack {
  void* base;
  int flags;
  u64 bytes;
};

// Where a signal handler's third argument holds the address of the interrupted instruction.
#if defined(__x86_64__)
constexpr int ContextInstructionOffset = 168;
#else
constexpr int ContextInstructionOffset = 440;
#endif

extern "C" {
void* mmap(void*, u64, int, int, int, i64);
int mprotect(void*, u64, int);
int sigaction(int, const SignalAction*, SignalAction*);
int sigaltstack(const SignalStack*, SignalStack*);
int raise(int);
u64 pthread_self();
int snprintf(char*, u64, const char*, ...);
int vsnprintf(char*, u64, const char*, __builtin_va_list);
}

// A multiple of every page size.
constexpr u64 LargestPage = 64 << 10;

// Address space that faults until parts of it are opened, or null.
inline u8* reserve(u64 bytes) {
  void* memory = mmap(nullptr, bytes, ProtNone, MapPrivateAnonymous | MapNoReserve, -1, 0);
  return reinterpret_cast<i64>(memory) == -1 ? nullptr : static_cast<u8*>(memory);
}

inline bool open_memory(u8* start, u64 bytes) { return !mprotect(start, bytes, ProtReadWrite); }

template <class T>
T read(const void* address) {
  T value;
  __builtin_memcpy(&value, address, sizeof(T));
  return value;
}

}  // namespace xk_sim
