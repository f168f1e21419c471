// Messages between the blocks of a cluster, from sm_90 on.
#pragma once

#include <backend/execution.h>

#if __CUDA_ARCH__ < 900
#include <xk/no_cluster.h>
#else
#include <backend/sm90/barrier.h>

namespace xk {

constexpr bool Clusters = true;

XK_DEVICE void open_inbox(u64* inbox, u32 bytes) {
  if (thread_index() == 0) {
    const sm90::Barrier barrier{shared_address(inbox)};
    barrier.initialize(1);
    barrier.arrive_expecting(bytes);
    barrier.publish();
  }
  asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
}

XK_DEVICE void wait_for_open_inboxes() {
  asm volatile("barrier.cluster.wait.acquire;" ::: "memory");
}

XK_DEVICE void send_to_block(u32 rank, u64* inbox, u32* place, u32 word) {
  asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.b32 [%0], %1, [%2];" ::"r"(
                   sm90::in_block(shared_address(place), rank)),
               "r"(word), "r"(sm90::in_block(shared_address(inbox), rank))
               : "memory");
}

XK_DEVICE void send_to_block(u32 rank, u64* inbox, u64* place, u64 words) {
  asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.b64 [%0], %1, [%2];" ::"r"(
                   sm90::in_block(shared_address(place), rank)),
               "l"(words), "r"(sm90::in_block(shared_address(inbox), rank))
               : "memory");
}

XK_DEVICE void send_to_block(u32 rank, u64* inbox, Chunk* place, const Chunk& words) {
  sm90::Barrier{shared_address(inbox)}.send(shared_address(place), words, rank);
}

XK_DEVICE void wait_for_inbox(u64* inbox) {
  sm90::Barrier{shared_address(inbox)}.wait_for_cluster(0);
}

}  // namespace xk
#endif
