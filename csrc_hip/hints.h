// The hints of <xk/no_hints.h>, mostly for CDNA. Each answers something in LLVM 19's or 22's code.
#pragma once

#include <backend/execution.h>
#include <backend/memory.h>

namespace xk {

// Parameters are otherwise all read at the start, and spilled if they are many.
XK_DEVICE u32 late_zero() {
  u32 zero = 0;
#if defined(__amdgcn_processor__)
  asm volatile("" : "+s"(zero));
#endif
  return zero;
}

}  // namespace xk

#if !defined(XK_CDNA)
#include <xk/no_hints.h>
#else
#include <backend/native.h>
#include <xk/no_cache_hints.h>

// Hides a value's origin from the optimiser. A build for a host knows no such register.
#if defined(__amdgcn_processor__)
#define XK_HIDE(qualifier, value) asm qualifier("" : "+v"(value))
#else
#define XK_HIDE(qualifier, value)
#endif

namespace xk {

// A struct is taken apart, and its pieces are not always put together again.
template <class Value>
using Whole =
    Select<sizeof(Value) % 8 == 0, Native<u32, greater<int>(sizeof(Value) / 4, 2)>, Value>;

// An offset that the compiler can see is widened ahead of the loop, and each load then pays for a
// 64-bit add.
XK_DEVICE Chunk read_chunk(const u8* base, u32& offset) {
  using Global = const __attribute__((address_space(1))) u8;
  using GlobalChunk = const __attribute__((address_space(1))) Whole<Chunk>;
  XK_HIDE(, offset);
  const Whole<Chunk> chunk = *(GlobalChunk*)((Global*)base + offset);
  return bit_cast<Chunk>(chunk);
}

// The compiler learns where shared memory starts too late to hoist a plain sum out of a loop.
XK_DEVICE u8* flipped_address(u8* base, u32 offset, u32 flips) {
  using Address = Select<sizeof(XK_IN_SHARED u8*) == 4, u32, u64>;
  const Address start = (u64)(XK_IN_SHARED u8*)shared_memory();
  return (u8*)((XK_IN_SHARED u8*)u64{(start + offset) ^ flips} + (base - shared_memory()));
}

XK_DEVICE u8* summed_address(u8* address) { return address; }

XK_DEVICE i64 afresh(i64 value) {
  XK_HIDE(volatile, value);
  return value;
}

XK_DEVICE void keep_order() { __builtin_amdgcn_sched_barrier(0); }

// LLVM 19 forgets a wait that keep_order() follows directly, so these two avoid that.
XK_DEVICE void await_shared_reads() {
  constexpr int SharedCounterAtZero = 0xC07F;
  keep_order();
  __builtin_amdgcn_s_waitcnt(SharedCounterAtZero);
}

XK_DEVICE void await_reads_and_sync() {
  keep_order();
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_waitcnt(0);
  __builtin_amdgcn_s_barrier();
  keep_order();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

template <int Stores, int Loads, int Atoms>
XK_DEVICE void spread_among_products() {
  constexpr int Arithmetic = 0x2, Product = 0x8, GlobalLoad = 0x20, SharedStore = 0x200;
#if defined(__gfx950__)
  constexpr int Products = Atoms;
#else
  constexpr int Products = 2 * Atoms;
#endif
  constexpr int Between = greater(Products / (Stores + Loads), 1);
#pragma unroll
  for (int store = 0; store < Stores; ++store) {
    // Beside plain stores, the transposing ones bunch up unless their arithmetic has a place too.
    if constexpr (Stores > Loads) __builtin_amdgcn_sched_group_barrier(Arithmetic, 4, 0);
    __builtin_amdgcn_sched_group_barrier(Product, Between, 0);
    __builtin_amdgcn_sched_group_barrier(SharedStore, 1, 0);
  }
#pragma unroll
  for (int load = 0; load < Loads; ++load) {
    __builtin_amdgcn_sched_group_barrier(GlobalLoad, 1, 0);
    __builtin_amdgcn_sched_group_barrier(Product, Between, 0);
  }
  keep_order();
}

}  // namespace xk

#undef XK_HIDE
#endif
