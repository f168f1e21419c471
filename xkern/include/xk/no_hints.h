// Hints: ways to say a plain thing so that a compiler makes good code of it. These plain versions
// state their meaning. A backend's <backend/hints.h> includes them after the primitives
// that they use, or defines its own.
#pragma once

#include <xk/no_cache_hints.h>
#include <xk/types.h>

namespace xk {

// The type as which a Value moves in one access.
template <class Value>
using Whole = Value;

// From global memory, in a loop: `base` is the same in all lanes, and `offset` in all rounds.
XK_DEVICE Chunk read_chunk(const u8* base, u32& offset) {
  return load_global(reinterpret_cast<const Chunk*>(base + offset));
}

// In shared memory. `flips` is a constant below 1024.
XK_DEVICE u8* flipped_address(u8* base, u32 offset, u32 flips) { return base + (offset ^ flips); }

// In shared memory. It should be kept as one number, to which many offsets are added.
template <class Byte>
XK_DEVICE Byte* summed_address(Byte* address) {
  return address;
}

// 0, in a way that keeps a read of a kernel's parameters from moving ahead of this point.
template <class Integer = u32>
XK_DEVICE Integer late_zero() {
  return 0;
}

// `value`, of which no multiples should be worked out ahead of a loop and kept in registers.
template <class Integer>
XK_DEVICE Integer afresh(Integer value) {
  return value;
}

// No instruction should move across this point.
XK_DEVICE void keep_order() {}

// Wait here once for the reads that are under way, not at the first use of each.
XK_DEVICE void await_shared_reads() {}
XK_DEVICE void await_reads_and_sync() { sync_block(); }

// Of the code since await_reads_and_sync(), issue the stores to shared memory and then the loads
// from global memory between the products.
template <int Stores, int Loads, int Atoms>
XK_DEVICE void spread_among_products() {}

}  // namespace xk
