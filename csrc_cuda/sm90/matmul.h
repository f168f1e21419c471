// The matrix product on Hopper. Blocks stay resident and walk the schedule. In each, one lane feeds
// a ring of tiles by TMA, and a warpgroup for every 64 rows multiplies them.
//
// A cluster computes neighbouring tiles, and its blocks each load a slice of an operand's tile for
// all that need it. The cluster's shape and the ring's length are run-time values, so that one
// binary serves them all.
#pragma once

#include <backend/sm90/epilogue.h>
#include <backend/sm90/feed.h>
#include <kernels/schedule.h>

namespace xk::sm90 {

template <class TileA, class TileB, class Out, template <class, int, int> class EpilogueKind,
          int ResidentBlocks>
struct Matmul {
  using T = typename TileA::Element;
  static constexpr int TileM = TileA::Rows, TileN = TileB::Rows;
  using Epilogue = EpilogueKind<Out, TileM, TileN>;

  static constexpr int MathGroups = TileM / GroupRows;
  static constexpr int MathWaves = TileM / WaveRows;
  // Large tiles need the loader's registers, and only a whole warpgroup can give those up.
  static constexpr bool TradesRegisters = TileM * TileN > 128 * 128 && MathGroups > 1;
  static constexpr int LoaderRegisters = MathGroups == 2 ? 40 : 32;
  static constexpr int MathRegisters = MathGroups == 2 ? 232 : 160;
  static constexpr int Threads = MathWaves * Lanes + (TradesRegisters ? GroupThreads : Lanes);
  static constexpr int BlocksPerUnit = ResidentBlocks;

  struct Params {
    TensorMap a_map, b_map;
    Feed a, b;
    ClusterShape cluster;
    u32 stages, stage_bytes;
    u32 prefetched_steps, early_steps;
    Results<Out> out;
    Schedule schedule;  // Its tiles are those of a whole cluster.
  };

  XK_DEVICE static void run(const Params& params) {
    u8* const after_stages = shared_memory() + params.stages * params.stage_bytes;
    Ring ring{shared_address(after_stages + Epilogue::SharedBytes), params.stages,
              params.stage_bytes, shared_address(shared_memory())};
    const ClusterPlace place = params.cluster.place();
    const int wave = wave_index();

    if (wave == MathWaves && elect_one()) {
      params.a_map.prefetch_descriptor();
      params.b_map.prefetch_descriptor();
    }
    if (thread_index() < params.stages) {
      ring.full(thread_index()).initialize(1);
      ring.empty(thread_index()).initialize(MathWaves * place.plane);
      Barrier::publish();
    }
    sync_block();
    if (place.plane > 1) sync_cluster();

    if (wave >= MathWaves) {
      if constexpr (TradesRegisters) {
        asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(LoaderRegisters));
      }
      if (wave == MathWaves && elect_one()) load(params, place, ring);
    } else {
      if constexpr (TradesRegisters) {
        asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(MathRegisters));
      }
      multiply(params, place, ring, wave / 4, after_stages);
    }
  }

  // This block's share of one of the schedule's items.
  struct Job {
    WorkItem item;
    int row, column;
    KRange range;

    XK_DEVICE Job(const Params& params, const ClusterPlace& place, u32 index)
        : item(params.schedule.item(index)),
          row((item.tile_row * params.cluster.rows + place.row) * TileM),
          column((item.tile_column * params.cluster.columns + place.column) * TileN),
          range(params.schedule.k_range(item.split * params.cluster.splits + place.split)) {}
  };

  XK_DEVICE static void load(const Params& params, const ClusterPlace& place, Ring ring) {
    const Schedule& schedule = params.schedule;
    for (u32 index = cluster_index(); index < schedule.items; index += cluster_count()) {
      const Job job(params, place, index);
      const u32 first = job.range.first, end = first + job.range.count;
      const Slice<TileA> a(params.a_map, params.a, schedule, job.item.matrix, job.row,
                           place.column);
      const Slice<TileB> b(params.b_map, params.b, schedule, job.item.matrix, job.column,
                           place.row);
      if (index == cluster_index()) {
        // Memory would idle while the kernel before this one drains.
        const u32 prefetch_end = lesser(first + params.prefetched_steps, end);
        a.prefetch(first + job.item.tile_column, prefetch_end);
        b.prefetch(first + job.item.tile_row, prefetch_end);
        wait_for_earlier_kernels();
      }
      const bool is_last = index + cluster_count() >= schedule.items;
      const u32 signal = is_last ? end - lesser(job.range.count, params.early_steps) : end;

#pragma unroll 1
      for (u32 step = first; step < end; ++step, ring.advance()) {
        if (step == signal) let_next_kernel_start();
        const Barrier full = ring.full(ring.stage);
        ring.wait_until_empty();
        full.arrive_expecting(params.a.tile_bytes + params.b.tile_bytes);
        a.copy(step, ring.tiles, full, place.same_row);
        b.copy(step, ring.tiles + params.a.tile_bytes, full, place.same_column);
      }
    }
    // The other blocks arrive at this one's barriers, which must last until they have.
    if (place.plane > 1) {
#pragma unroll 1
      for (u32 left = ring.stages; left > 0; --left, ring.advance()) ring.wait_until_empty();
    }
  }

  XK_DEVICE static void multiply(const Params& params, const ClusterPlace& place, Ring ring,
                                 int group, u8* after_stages) {
    const Schedule& schedule = params.schedule;
    GroupMma<T, TileN> mma;
    Epilogue epilogue(Workspace{shared_memory(), after_stages, params.cluster.splits, place.split,
                                rank_in_cluster() - place.first_in_plane, place.plane});
    const auto release = [&](u32 stage) {
      if (place.plane == 1) {
        if (lane_index() == 0) ring.empty(stage).arrive();
      } else if (lane_index() < place.plane) {
        ring.empty(stage).arrive_in_block(place.first_in_plane + lane_index());
      }
    };
    wait_for_earlier_kernels();

    for (u32 index = cluster_index(); index < schedule.items; index += cluster_count()) {
      const Job job(params, place, index);
      u32 stage_in_use;
#pragma unroll 1
      for (u32 step = 0; step < job.range.count; ++step, ring.advance()) {
        ring.wait_until_full();
        mma.template start<TileA, TileB>(ring.tiles + group * (TileA::Bytes / MathGroups),
                                         ring.tiles + params.a.tile_bytes, step > 0);
        mma.wait_for_all_but_last();
        if (step > 0) release(stage_in_use);
        stage_in_use = ring.stage;
        epilogue.step();
      }
      epilogue.finish();
      const OutputTile<Out> tile =
          params.out.tile(schedule, job.item, job.row, job.column, TileM, TileN);
      mma.wait_for_all();
      release(stage_in_use);
      epilogue.take(mma, tile);
    }
    epilogue.finish();
  }
};

}  // namespace xk::sm90
