// A block's LDS. Each __shared__ array, and the launch's dynamic part, starts out poisoned and has
// a margin on either side that must stay so. The dynamic part ends just below a guard, so that
// reads far past it fault too.
#pragma once

#include <sim/runtime/launch.h>

namespace xk_sim {

// What clang's emulated thread-local storage keeps for each variable.
struct SharedVariable {
  u64 bytes, alignment;
  u8* address;  // Ours to use.
  const void* initial_value;
};

}  // namespace xk_sim

// Stands for every `extern __shared__` array.
[[gnu::visibility("default")]] xk_sim::SharedVariable xk_sim_dynamic_shared asm(
    "__emutls_v.xk_sim_dynamic_shared");

namespace xk_sim {

constexpr u8 Poison = 0xFF;  // NaN in 16 bits or more, and -1 as an integer.
constexpr u64 LdsMargin = 256, DynamicAlignment = 1024;
constexpr u64 LdsArenaBytes = 1 << 20, LdsGuardBytes = 16 << 20;
constexpr int MaxSharedVariables = 256;

inline u8* lds_arena;
inline SharedVariable* placed[MaxSharedVariables + 1];  // From high addresses to low.
inline int placed_count;
inline u64 lds_used;

inline bool reserve_lds() {
  if (lds_arena) return true;
  u8* const memory = reserve(LdsArenaBytes + 2 * LdsGuardBytes);
  if (!memory || !open_memory(memory + LdsGuardBytes, LdsArenaBytes)) return false;
  lds_arena = memory + LdsGuardBytes;
  return true;
}

inline bool is_near_lds(const void* address) {
  return u64(address) - u64(lds_arena - LdsGuardBytes) < LdsArenaBytes + 2 * LdsGuardBytes;
}

// The start of the margin below a placed variable, and the end of the one above it.
inline u8* lds_floor(int index) { return placed[index]->address - LdsMargin; }
inline u8* lds_ceiling(int index) {
  return index ? lds_floor(index - 1) : lds_arena + LdsArenaBytes;
}

inline void poison(int index) {
  __builtin_memset(lds_floor(index), Poison, lds_ceiling(index) - lds_floor(index));
}

inline void place(SharedVariable& variable) {
  lds_used += variable.bytes;
  if (lds_used > launch->shared_limit) {
    fail("reaches a __shared__ array that brings the LDS to %lu bytes; the limit is %u", lds_used,
         launch->shared_limit);
  }
  if (placed_count > MaxSharedVariables) {
    fail("uses more __shared__ variables than the simulator's %d", MaxSharedVariables);
  }
  const int index = placed_count;
  const u64 end = u64(lds_ceiling(index)) - (index ? LdsMargin : 0);
  placed[index] = &variable;
  placed_count = index + 1;
  variable.address = reinterpret_cast<u8*>((end - variable.bytes) & -variable.alignment);
  poison(index);
}

inline void reset_lds() {
  while (placed_count) placed[--placed_count]->address = nullptr;
  lds_used = 0;
  xk_sim_dynamic_shared = {launch->shared_bytes, DynamicAlignment};
  place(xk_sim_dynamic_shared);
}

inline void poison_lds() {
  for (int index = 0; index < placed_count; ++index) poison(index);
}

inline void check_lds_margins() {
  for (int index = 0; index < placed_count; ++index) {
    const SharedVariable& variable = *placed[index];
    const auto check = [&](const u8* byte, const u8* end) {
      for (; byte < end; ++byte) {
        if (*byte == Poison) continue;
        fail("a thread wrote to byte %ld of %s, which has %lu bytes", byte - variable.address,
             index ? "a __shared__ array" : "the launch's LDS", variable.bytes);
      }
    };
    check(variable.address + variable.bytes, lds_ceiling(index));
    check(lds_floor(index), variable.address);
  }
}

// For instructions that take only an LDS address.
inline void require_lds(Call call, const void* address, u64 bytes) {
  if (u64(address) % bytes) {
    XK_SIM_FAIL_AT(call, "gives %s an address that is not aligned to %lu", call.name, bytes);
  }
  for (int index = 0; index < placed_count; ++index) {
    const u64 offset = u64(address) - u64(placed[index]->address);
    if (offset < placed[index]->bytes && offset + bytes <= placed[index]->bytes) return;
  }
  XK_SIM_FAIL_AT(call, "gives %s an address outside the LDS", call.name);
}

}  // namespace xk_sim

XK_SIM_EXPORT void* xk_sim_shared_address(void* record) {
  auto& variable = *static_cast<xk_sim::SharedVariable*>(record);
  if (!variable.address) xk_sim::place(variable);
  return variable.address;
}
