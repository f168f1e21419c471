// Fibers: a stack for each lane, and a switch between them that makes no system call.
#pragma once

#include <sim/runtime/system.h>

// Pushes the registers that a call must preserve, stores the stack pointer in `*from`, and pops
// the same registers from the stack `to`.
extern "C" [[gnu::visibility("hidden")]] void xk_sim_switch(void** from, void* to);

// clang-format off
#if defined(__x86_64__)
asm(R"(
  .text
  .p2align 4
xk_sim_switch:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
)");
#elif defined(__aarch64__)
asm(R"(
  .text
  .p2align 4
xk_sim_switch:
  sub sp, sp, #160
  stp x29, x30, [sp, #0];   stp x19, x20, [sp, #16];  stp x21, x22, [sp, #32]
  stp x23, x24, [sp, #48];  stp x25, x26, [sp, #64];  stp x27, x28, [sp, #80]
  stp d8, d9, [sp, #96];    stp d10, d11, [sp, #112]; stp d12, d13, [sp, #128]
  stp d14, d15, [sp, #144]
  mov x2, sp
  str x2, [x0]
  mov sp, x1
  ldp x29, x30, [sp, #0];   ldp x19, x20, [sp, #16];  ldp x21, x22, [sp, #32]
  ldp x23, x24, [sp, #48];  ldp x25, x26, [sp, #64];  ldp x27, x28, [sp, #80]
  ldp d8, d9, [sp, #96];    ldp d10, d11, [sp, #112]; ldp d12, d13, [sp, #128]
  ldp d14, d15, [sp, #144]
  add sp, sp, #160
  ret
)");
#endif
// clang-format on

namespace xk_sim {

// A new fiber's stack, in words: its size, and where the switch finds the address to return to.
#if defined(__x86_64__)
constexpr int ContextWords = 8, ReturnWord = 6;
#else
constexpr int ContextWords = 20, ReturnWord = 1;
#endif

// The lanes' stacks come first. Each has a guard below it.
constexpr int SchedulerStack = MaxThreads, HandlerStack = MaxThreads + 1, Stacks = MaxThreads + 2;
constexpr u64 StackBytes = 512 << 10, StackPitch = StackBytes + LargestPage;
inline u8* stacks;

inline u8* stack_bottom(int stack) { return stacks + stack * StackPitch + LargestPage; }

inline bool reserve_stacks() {
  static int opened;
  if (!stacks && !(stacks = reserve(Stacks * StackPitch))) return false;
  while (opened < Stacks && open_memory(stack_bottom(opened), StackBytes)) ++opened;
  return opened == Stacks;
}

// A context that starts `function`, which must not return.
inline void* new_context(int stack, void (*function)()) {
  // Stacks that all started alike within their pages would fight over the same cache sets.
  u8* top = stack_bottom(stack) + StackBytes - stack % 64 * (17 * 64);
  u64* words = reinterpret_cast<u64*>(top) - ContextWords;
  __builtin_memset(words, 0, ContextWords * sizeof(u64));
  words[ReturnWord] = reinterpret_cast<u64>(function);
  return words;
}

}  // namespace xk_sim
