// Hopper's barriers in shared memory, and its clusters of blocks.
#pragma once

#include <backend/execution.h>

namespace xk::sm90 {

XK_DEVICE u32 rank_in_cluster() {
  u32 rank;
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
  return rank;
}

XK_DEVICE u32 cluster_index() {
  u32 index;
  asm("mov.u32 %0, %%clusterid.x;" : "=r"(index));
  return index;
}

XK_DEVICE u32 cluster_count() {
  u32 count;
  asm("mov.u32 %0, %%nclusterid.x;" : "=r"(count));
  return count;
}

// The same place in the shared memory of the cluster's block `rank`.
XK_DEVICE u32 in_block(u32 address, u32 rank) {
  u32 remote;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(remote) : "r"(address), "r"(rank));
  return remote;
}

// A barrier over the cluster's threads that have not exited. It does not wait for their writes.
XK_DEVICE void sync_cluster() {
  asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait.acquire;" ::: "memory");
}

// A barrier over `threads` of the block's, in whole waves. Number 0 is sync_block's.
XK_DEVICE void sync_some(int number, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(number), "r"(threads) : "memory");
}

// The same, and whether all those threads gave true.
XK_DEVICE bool sync_some_and(int number, int threads, bool value) {
  u32 all;
  asm volatile(
      "{ .reg .pred p; setp.ne.b32 p, %3, 0; bar.red.and.pred p, %1, %2, p; selp.u32 %0, 1, 0, p; }"
      : "=r"(all)
      : "r"(number), "r"(threads), "r"(int(value))
      : "memory");
  return __all_sync(~0u, all);  // Which tells the compiler that a branch on it is uniform.
}

// Makes this thread's writes to shared memory visible to wgmma and to TMA.
XK_DEVICE void publish_shared_writes() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// Keeps TMA from overwriting what this thread has begun to read. An arrival can overtake a load
// whose value nothing has used yet.
XK_DEVICE void finish_shared_reads() { publish_shared_writes(); }

// An mbarrier. A phase ends when its arrivals, and the bytes that they announced, are all in.
struct Barrier {
  u32 address;

  XK_DEVICE void initialize(u32 arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals)
                 : "memory");
  }

  // Makes initialized barriers visible to the copy engine and to the rest of the cluster.
  XK_DEVICE static void publish() {
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
    publish_shared_writes();
  }

  // A branch around this would make the assembler doubt that the wave is whole afterwards.
  XK_DEVICE void arrive(bool condition = true) const {
    asm volatile(
        "{ .reg .pred p; setp.ne.b32 p, %1, 0; @p mbarrier.arrive.shared::cta.b64 _, [%0]; }" ::"r"(
            address),
        "r"(int(condition))
        : "memory");
  }

  // The barrier may be another block's. A branch here would delay the next products.
  XK_DEVICE void arrive_if(bool condition) const {
    asm volatile(
        "{ .reg .pred p; setp.ne.b32 p, %1, 0; @p mbarrier.arrive.shared::cluster.b64 _, [%0]; }" ::
            "r"(address),
        "r"(int(condition))
        : "memory");
  }

  XK_DEVICE void arrive_expecting(u32 bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes)
                 : "memory");
  }

  // Writes a chunk at `to` in block `rank`, and counts its bytes at this barrier there.
  XK_DEVICE void send(u32 to, const Chunk& words, u32 rank) const {
    asm volatile(
        "st.async.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {%1,%2,%3,%4}, [%5];" ::
            "r"(in_block(to, rank)),
        "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3]), "r"(in_block(address, rank))
        : "memory");
  }

#define XK_WAIT(scope)                                 \
  asm volatile(                                        \
      "{ .reg .pred done;\n"                           \
      "again: mbarrier.try_wait.parity.acquire." scope \
      ".shared::cta.b64 done, [%0], %1;\n"             \
      "@!done bra again; }" ::"r"(address),            \
      "r"(parity)                                      \
      : "memory")

  // Waits for the end of the phase of this parity. A new barrier counts as past parity 1.
  XK_DEVICE void wait(u32 parity) const { XK_WAIT("cta"); }

  // The same, before reading what other blocks sent.
  XK_DEVICE void wait_for_cluster(u32 parity) const { XK_WAIT("cluster"); }
#undef XK_WAIT

  // Waits for two barriers in the time of one.
  XK_DEVICE void wait_with(u32 parity, Barrier other, u32 other_parity) const {
    asm volatile(
        "{ .reg .pred done, other;\n"
        "again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
        "mbarrier.try_wait.parity.shared::cta.b64 other, [%2], %3;\n"
        "and.pred done, done, other; @!done bra again; }" ::"r"(address),
        "r"(parity), "r"(other.address), "r"(other_parity)
        : "memory");
  }
};

// One side's place in a ring of stages, each with a barrier that says it is full and one that says
// it is empty.
struct Ring {
  u32 barriers;
  u32 stages, stage_bytes;
  u32 tiles;  // The address of the current stage.
  u32 stage = 0, lap = 0;

  XK_DEVICE Barrier full(u32 index) const { return {barriers + index * 16}; }
  XK_DEVICE Barrier empty(u32 index) const { return {barriers + index * 16 + 8}; }

  XK_DEVICE void wait_until_full() const { full(stage).wait(lap); }
  XK_DEVICE void wait_until_empty() const { empty(stage).wait(lap ^ 1); }

  XK_DEVICE void advance() {
    tiles += stage_bytes;
    if (++stage == stages) stage = 0, lap ^= 1, tiles -= stages * stage_bytes;
  }

  // By no more than a lap.
  XK_DEVICE void advance(u32 steps) {
    tiles += steps * stage_bytes, stage += steps;
    if (stage >= stages) stage -= stages, lap ^= 1, tiles -= stages * stage_bytes;
  }
};

}  // namespace xk::sm90
