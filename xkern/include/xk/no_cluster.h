// The cluster primitives of a chip that has no clusters: declared, and never called.
#pragma once

#include <xk/types.h>

namespace xk {

constexpr bool Clusters = false;
__device__ void open_inbox(u64* inbox, u32 bytes);
__device__ void wait_for_open_inboxes();
__device__ void send_to_block(u32 rank, u64* inbox, u32* place, u32 word);
__device__ void send_to_block(u32 rank, u64* inbox, Chunk* place, const Chunk& words);
__device__ void wait_for_inbox(u64* inbox);

}  // namespace xk
