// The matrix product on Hopper. Blocks stay resident and walk the schedule. In each, one lane feeds
// a ring of tiles by TMA, and a warpgroup for every 64 rows multiplies them.
//
// A cluster computes neighbouring tiles, and its blocks each load a slice of an operand's tile for
// all that need it. The cluster's shape and the ring's length are run-time values, so that one
// binary serves them all.
#pragma once

#include <backend/sm90/epilogue.h>
#include <backend/sm90/tma.h>
#include <kernels/schedule.h>

namespace xk::sm90 {

constexpr int TileK = 64;

// How one operand's tiles are loaded.
struct Feed {
  int batch_steps[BatchRank];  // 0 along an axis that is broadcast, else 1.
  u32 slice_lines;             // Each block that shares the tile loads this many of its lines.
  u32 tile_bytes;              // A thin operand's tile ends with its last row.
  u32 users;                   // How many clusters need each tile.
};

// A block's place in its cluster. Ranks go down the rows, then across, then along k.
struct ClusterPlace {
  u32 row, column, split;
  u32 plane, first_in_plane;  // A plane is the blocks of one split: those that share operands.
  u16 same_row, same_column;  // Masks of ranks, or 0 for this block alone.
};

struct ClusterShape {
  u32 rows, columns, splits;  // Rows and columns are powers of two.
  u32 column_mask;            // The ranks of the first column's first row onward, one per column.

  XK_DEVICE u32 size() const { return rows * columns * splits; }

  XK_DEVICE ClusterPlace place() const {
    const u32 rank = rank_in_cluster(), plane = rows * columns;
    const u32 row = rank & (rows - 1), in_plane = rank & (plane - 1), first = rank - in_plane;
    return {row,
            in_plane >> __popc(rows - 1),
            rank >> __popc(plane - 1),
            plane,
            first,
            u16(columns > 1 ? column_mask << (first + row) : 0),
            u16(rows > 1 ? ((1u << rows) - 1) << (rank - row) : 0)};
  }
};

template <class T, class Out, Major OrderA, Major OrderB, int TileM, int TileN,
          template <class, int, int> class EpilogueKind>
struct Matmul {
  using TileA = SharedTile<T, TileM, TileK, OrderA>;
  using TileB = SharedTile<T, TileN, TileK, OrderB>;
  using Epilogue = EpilogueKind<Out, TileM, TileN>;

  static constexpr int MathGroups = TileM / GroupRows;
  static constexpr int MathWaves = TileM / WaveRows;
  // Large tiles need the loader's registers, and only a whole warpgroup can give those up.
  static constexpr bool TradesRegisters = TileM * TileN > 128 * 128 && MathGroups > 1;
  static constexpr int LoaderRegisters = MathGroups == 2 ? 40 : 32;
  static constexpr int MathRegisters = MathGroups == 2 ? 232 : 160;
  static constexpr int Threads = MathWaves * Lanes + (TradesRegisters ? GroupThreads : Lanes);
  // Small tiles leave room for the next kernel's block to get ready.
  static constexpr int BlocksPerUnit = TileM * TileN <= 64 * 128 ? 2 : 1;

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

  // This block's slice of one operand's tiles.
  template <class Tile>
  struct Slice {
    Corner corner = {};
    u32 offset;

    XK_DEVICE Slice(const Feed& feed, const Schedule& schedule, u32 matrix, int row, u32 share) {
      const u32 first_line = share * feed.slice_lines;
      corner.position = Tile::Order == Major::K ? 0 : row;
      corner.line = (Tile::Order == Major::K ? row : 0) + first_line;
      offset = first_line * Tile::PanelBytes;
#pragma unroll
      for (int axis = 0; axis < BatchRank; ++axis) {
        if (axis >= schedule.batch.rank) break;
        corner.batch[axis] = schedule.batch.extents[axis].take(matrix) * feed.batch_steps[axis];
      }
    }

    // Calls visit(corner, offset in the tile) for each box of the tile that starts at `k`.
    template <class Visit>
    XK_DEVICE void for_each_box(int k, Visit visit) const {
      Corner at = corner;
      (Tile::Order == Major::K ? at.position : at.line) += k;
#pragma unroll
      for (int panel = 0; panel < Tile::Panels; ++panel, at.position += Tile::PanelLength) {
        visit(at, offset + panel * Tile::Lines * Tile::PanelBytes);
      }
    }

    // The clusters that need the same tiles take turns, since asking twice is slow.
    XK_DEVICE void prefetch(const TensorMap& map, const Feed& feed, u32 turn, int first_k,
                            int end_k) const {
#pragma unroll 1
      for (i64 k = first_k + i64{turn} * TileK; k < end_k; k += feed.users * TileK) {
        for_each_box(k, [&](const Corner& at, u32) { map.prefetch(at); });
      }
    }
  };

  XK_DEVICE static void load(const Params& params, const ClusterPlace& place, Ring ring) {
    const Schedule& schedule = params.schedule;
    for (u32 index = cluster_index(); index < schedule.items; index += cluster_count()) {
      const Job job(params, place, index);
      const Slice<TileA> a(params.a, schedule, job.item.matrix, job.row, place.column);
      const Slice<TileB> b(params.b, schedule, job.item.matrix, job.column, place.row);
      const int first_k = job.range.first * TileK, end_k = first_k + job.range.count * TileK;

      if (index == cluster_index()) {
        // Memory would idle while the kernel before this one drains.
        const int prefetch_end = lesser<int>(end_k, first_k + params.prefetched_steps * TileK);
        a.prefetch(params.a_map, params.a, job.item.tile_column, first_k, prefetch_end);
        b.prefetch(params.b_map, params.b, job.item.tile_row, first_k, prefetch_end);
        wait_for_earlier_kernels();
      }
      const bool is_last = index + cluster_count() >= schedule.items;
      const int signal_k = is_last ? greater<int>(first_k, end_k - params.early_steps * TileK) : -1;

#pragma unroll 1
      for (int k = first_k; k < end_k; k += TileK, ring.advance()) {
        if (k == signal_k) let_next_kernel_start();
        const Barrier full = ring.full(ring.stage);
        ring.wait_until_empty();
        full.arrive_expecting(params.a.tile_bytes + params.b.tile_bytes);
        a.for_each_box(k, [&](const Corner& at, u32 offset) {
          params.a_map.copy(at, ring.tiles + offset, full, place.same_row);
        });
        b.for_each_box(k, [&](const Corner& at, u32 offset) {
          params.b_map.copy(at, ring.tiles + params.a.tile_bytes + offset, full, place.same_column);
        });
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
