// The matrix product on Hopper. Blocks stay resident and walk the schedule. In each, one lane feeds
// a ring of tiles by TMA, and a warpgroup for every 64 rows multiplies them.
//
// A cluster computes neighbouring tiles, and its blocks each load a slice of an operand's tile for
// all that need it. The cluster's shape and the ring's length are run-time values, so that one
// binary serves them all.
#pragma once

#include <backend/sm90/feed.h>
#include <backend/sm90/from_registers.h>
#include <backend/sm90/main_loops.h>
#include <backend/sm90/row_store.h>
#include <backend/sm90/stores.h>
#include <kernels/schedule.h>

namespace xk::sm90 {

// Large tiles need the loaders' registers, and only a whole warpgroup can give those up.
template <class Loop, class Results, class Store, bool TradesRegisters, int ResidentBlocks>
struct Matmul {
  using TileA = typename Loop::TileA;
  using TileB = typename Loop::TileB;
  using Scales = typename Loop::Scales;
  static constexpr int TileM = TileA::Rows, TileN = TileB::Rows;

  static constexpr int MathGroups = TileM / GroupRows, MathWaves = TileM / WaveRows;
  // One lane cannot ask for the smallest tiles as fast as they are multiplied, so two take turns.
  static constexpr int Feeders = TileM + TileN <= 128 && !Scales::Exist ? 2 : 1;
  static constexpr int LoaderWaves =
      TradesRegisters ? GroupThreads / Lanes : Feeders + Scales::Exist;
  static constexpr int LoaderRegisters = MathGroups > 2 ? 32 : Scales::AreMany ? 56 : 40;
  static constexpr int MathRegisters = MathGroups > 2 ? 160 : Scales::AreMany ? 224 : 232;
  // A wgmma ends in its four waves at once, so where nothing else reads a stage, one speaks for
  // all.
  static constexpr int Tellers = Loop::OnlyWgmmaReads ? MathGroups : MathWaves;
  static constexpr int Threads = (MathWaves + LoaderWaves) * Lanes;
  static constexpr int BlocksPerUnit = ResidentBlocks;
  static constexpr int OnesBytes = Loop::SumsRows ? OnesTile<TileB>::Bytes : 0;

  // The first columns of tiles take turns at the steps, so that none is held up.
  struct RowSums {
    KSums<typename Loop::Sum> parts;
    Divisor<u32> turns;
  };

  struct Params {
    TensorMap a_map, b_map;
    Feed a, b;
    ClusterShape cluster;
    u32 stages, stage_bytes;
    u32 prefetched_steps, early_steps;
    int last_row, last_column;  // Tiles that would start later move back to these.
    Results out;
    Schedule schedule;  // Its tiles are those of a whole cluster.
    typename Scales::Params scales;
    Select<Loop::SumsRows, RowSums, int> row_sums;
  };

  // Shared memory holds the ring's tiles, and then these.
  struct Extras {
    u8 *ones, *store, *scales, *barriers;

    XK_DEVICE explicit Extras(const Params& params)
        : ones(shared_memory() + params.stages * params.stage_bytes),
          store(ones + OnesBytes),
          scales(store + Store::SharedBytes),
          barriers(scales + params.stages * Scales::Laps * Scales::Bytes) {}
  };

  XK_DEVICE static void run(const Params& params) {
    const Extras extras(params);
    const Ring ring{shared_address(extras.barriers), params.stages, params.stage_bytes,
                    shared_address(shared_memory())};
    const u32 plane = params.cluster.plane;
    const int wave = wave_index();

    if (wave == MathWaves && elect_one()) {
      params.a_map.prefetch_descriptor();
      params.b_map.prefetch_descriptor();
    }
    if constexpr (Loop::SumsRows) write_ones(extras.ones);
    if (thread_index() < params.stages) {
      ring.full(thread_index()).initialize(1 + Scales::Exist * Lanes);
      ring.empty(thread_index()).initialize(Tellers * plane);
      Barrier::publish();
    }
    sync_block();
    if (plane > 1) sync_cluster();

    if (wave >= MathWaves) {
      if constexpr (TradesRegisters) give_up_registers<LoaderRegisters>();
      // With `wave` tested alone, the loaders' arithmetic stays off the math waves' pipes.
      if (Feeders == 1 ? wave == MathWaves : wave < MathWaves + Feeders) {
        if (elect_one()) load_tiles(params, ring, Feeders > 1 ? wave - MathWaves : 0);
      } else if constexpr (Scales::Exist) {
        if (wave == MathWaves + Feeders) load_scales(params, ring, shared_address(extras.scales));
      }
    } else {
      if constexpr (TradesRegisters) take_registers<MathRegisters>();
      multiply(params, ring, wave / 4, extras);
    }
  }

  XK_DEVICE static void write_ones(u8* tile) {
    using T = typename TileB::Element;
    for (int index = thread_index(); index < OnesBytes / sizeof(T); index += Threads) {
      reinterpret_cast<T*>(tile)[index] = from_float<T>(1.0f);
    }
    publish_shared_writes();
  }

  // This block's share of one of the schedule's items.
  struct Job {
    WorkItem item;
    u32 tile_column, split;
    int row, column;
    KRange range;

    XK_DEVICE Job(const Params& params, const ClusterPlace& place, u32 index)
        : item(params.schedule.item(index)),
          tile_column(item.tile_column * params.cluster.columns + place.column),
          split(item.split * params.cluster.splits + place.split),
          row(lesser<int>((item.tile_row * params.cluster.rows + place.row) * TileM,
                          params.last_row)),
          column(lesser<int>(tile_column * TileN, params.last_column)),
          range(params.schedule.k_range(split)) {}

    XK_DEVICE auto tile(const Params& params) const {
      return params.out.tile(params.schedule, item, row, column, TileM, TileN);
    }
  };

  XK_DEVICE static void load_tiles(const Params& params, Ring ring, const u32 feeder) {
    const ClusterPlace place = params.cluster.place();
    const Schedule& schedule = params.schedule;
    u32 skipped = feeder;  // The steps before this feeder's next.
    ring.advance(skipped);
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
        if (feeder == 0) a.prefetch(first + job.item.tile_column, prefetch_end);
        if (feeder == Feeders - 1) b.prefetch(first + job.item.tile_row, prefetch_end);
        wait_for_earlier_kernels();
      }
      const bool is_last = index + cluster_count() >= schedule.items;
      const u32 signal = is_last ? end - lesser(job.range.count, params.early_steps) : end;

      u32 step = first + skipped;
#pragma unroll 1
      for (; step < end; step += Feeders, ring.advance(Feeders)) {
        if (step == signal) let_next_kernel_start();
        const typename Loop::Pieces pieces(step);
        const Barrier full = ring.full(ring.stage);
        ring.wait_until_empty();
        full.arrive_expecting(params.a.tile_bytes + params.b.tile_bytes);
        a.copy(pieces.k_tile, pieces.of_a, ring.tiles, full, place.same_row);
        b.copy(pieces.k_tile, pieces.of_b, ring.tiles + params.a.tile_bytes, full,
               place.same_column);
      }
      if constexpr (Feeders > 1) skipped = step - end;
    }
    // The other blocks arrive at this one's barriers, which must last until they have.
    if (place.plane > 1 && skipped == 0) {
#pragma unroll 1
      for (u32 left = ring.stages; left > 0; --left, ring.advance()) ring.wait_until_empty();
    }
  }

  XK_DEVICE static void load_scales(const Params& params, Ring ring, u32 first_stage) {
    const ClusterPlace place = params.cluster.place();
    const Schedule& schedule = params.schedule;
    const ScaleFeed &of_a = params.scales.a, &of_b = params.scales.b;
    wait_for_earlier_kernels();
    for (u32 index = cluster_index(); index < schedule.items; index += cluster_count()) {
      const Job job(params, place, index);
      typename Scales::SourceA a(of_a, schedule.matrix(of_a.scales, job.item.matrix), job.row,
                                 schedule.m, job.range.first);
      typename Scales::SourceB b(of_b, schedule.matrix(of_b.scales, job.item.matrix), job.column,
                                 schedule.n, job.range.first);
      Scales::feed(a, b, job.range.count, first_stage, ring);
    }
    asm volatile("cp.async.wait_all;" ::: "memory");
  }

  XK_DEVICE static void multiply(const Params& params, Ring ring, int group, const Extras& extras) {
    const ClusterPlace place = params.cluster.place();
    const Schedule& schedule = params.schedule;
    Loop loop;
    Store store(Workspace{shared_memory(), extras.store, params.out.array.strides[1],
                          params.cluster.splits, place.split,
                          rank_in_cluster() - place.first_in_plane, place.plane});
    // A wave's first lanes each tell one of the blocks that fill this ring.
    const bool is_own = Tellers == MathWaves || (lane_index() ^ thread_index() / Lanes) % 4 == 0;
    const bool tells = lane_index() < place.plane && is_own;
    Ring told = ring;
    told.barriers = in_block(ring.barriers, place.first_in_plane + (tells ? lane_index() : 0));
    const auto release = [&](u32 stage) { told.empty(stage).arrive_if(tells); };
    if constexpr (!Results::Plain) {
      // A short product would end by waiting for its scales and its bias.
      Job(params, place, cluster_index()).tile(params).prefetch(thread_index());
    }
    wait_for_earlier_kernels();

    for (u32 index = cluster_index(); index < schedule.items; index += cluster_count()) {
      const Job job(params, place, index);
      // Any sooner, it would hold up the first tiles of the operands, or be evicted.
      const u32 prefetch_step = job.range.count - lesser(ceil_div(job.range.count, 2u), 10u);
      loop.begin();
#pragma unroll 1
      for (u32 step = 0; step < job.range.count; ++step, ring.advance()) {
        const Stage stage{ring.stage,
                          ring.tiles + group * (TileA::Bytes / MathGroups),
                          ring.tiles + params.a.tile_bytes,
                          Scales::at(shared_address(extras.scales), ring).address,
                          shared_address(extras.ones),
                          job.range.first + step,
                          step == 0,
                          sums_rows_at(params, job, step)};
        ring.wait_until_full();
        loop.step(stage, release, [&] {
          store.step();
          if (step == prefetch_step) store.prefetch(job.tile(params));
        });
      }
      store.finish();
      const auto tile = job.tile(params);
      store.prepare(tile);
      loop.end(release);
      if constexpr (Loop::SumsRows) store_row_sums(params, job, loop);
      store.take(loop.tile, tile);
    }
    store.finish();
  }

  XK_DEVICE static bool sums_rows_at(const Params& params, const Job& job, u32 step) {
    if constexpr (Loop::SumsRows) return params.row_sums.turns.take(step) == job.tile_column;
    return false;
  }

  XK_DEVICE static void store_row_sums(const Params& params, const Job& job, const Loop& loop) {
    const u32 turns = params.row_sums.turns.value;
    if (job.tile_column >= turns || lane_index() % 4 != 0) return;
#pragma unroll
    for (int value = 0; value < 4; value += 2) {
      const int row = job.row + loop.row_sums.row(value);
      if (row >= params.schedule.m) return;
      params.row_sums.parts.store(job.split * turns + job.tile_column, job.item.matrix, row,
                                  loop.row_sums.sums[value]);
    }
  }
};

}  // namespace xk::sm90
