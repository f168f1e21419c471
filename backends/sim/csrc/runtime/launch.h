// The launch in progress, and the ways out of it.
#pragma once

#include <sim/runtime/fiber.h>

xk_sim::Position xk_sim_position;

namespace xk_sim {

enum class Order { Forward, Reverse, Shuffle };

// runtime.py has the same struct.
struct Launch {
  KernelCall call;
  const void* const* arguments;
  Dim3 grid, block;
  u32 shared_bytes, shared_limit;
  int lanes;
  int fnuz;
  int flushes_subnormals;  // Whether matrix instructions take 16-bit ones as zero.
  Order order;
  u32 seed;
  int cancelled;  // Set by another thread, which then waits while the launch is `active`.
  int active;
  char error[1024];
  u64 blamed[2];  // The instructions of the threads that the error names, where they are known.
};

inline Launch* launch;
inline void* caller;           // The context of xk_sim_run.
inline volatile bool running;  // Whether that context waits for the launch to end.

inline bool is_cancelled() { return __atomic_load_n(&launch->cancelled, __ATOMIC_SEQ_CST); }

// A builtin, and the address in the kernel that it returns to.
struct Call {
  const char* name;
  const void* site;
};

#define XK_SIM_CALL (xk_sim::Call{__func__, __builtin_return_address(0)})

inline void blame(Call call, int which = 0) {
  if (call.site) launch->blamed[which] = u64(call.site) - 1;
}

// Ends the launch. Its fibers own nothing, so they are simply never resumed.
[[noreturn]] inline void leave() {
  running = false;
  void* abandoned;
  xk_sim_switch(&abandoned, caller);
  __builtin_unreachable();
}

struct Text {
  char characters[200];
};

inline Text spell(const Dim3& index) {
  Text text;
  snprintf(text.characters, sizeof(text), index.y || index.z ? "(%u, %u, %u)" : "%u", index.x,
           index.y, index.z);
  return text;
}

// Ends the launch with an error that names the block, and the thread if one is running.
[[noreturn, gnu::format(printf, 1, 2), gnu::noinline]] inline void fail(const char* format, ...) {
  running = false;
  char* const error = launch->error;
  constexpr int Room = sizeof(launch->error);
  int used = snprintf(error, Room, "in block %s, ", spell(xk_sim_position.block).characters);
  if (const Dim3* thread = xk_sim_position.thread) {
    used += snprintf(error + used, Room - used, "thread %s ", spell(*thread).characters);
  }
  __builtin_va_list values;
  __builtin_va_start(values, format);
  vsnprintf(error + used, Room - used, format, values);
  __builtin_va_end(values);
  leave();
}

#define XK_SIM_FAIL_AT(call, ...) (xk_sim::blame(call), xk_sim::fail(__VA_ARGS__))

}  // namespace xk_sim
