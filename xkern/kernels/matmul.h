// The portable matrix product: a block computes one work item through a ring of shared tiles.
#pragma once

#include <kernels/schedule.h>
#include <xk/tile_copy.h>
#include <xk/tiled_mma.h>

namespace xk {

// How an operand lies in global memory. `Chunked` means that ChunkLoader can read it.
template <Major MajorAxis, bool Chunked>
struct OperandAccess {
  template <class T, int Rows, int Depth>
  using Tile = SharedTile<T, Rows, Depth, MajorAxis>;
  template <class Tile, int Threads>
  using Loader = Select<Chunked, ChunkLoader<Tile, Threads>, ElementLoader<Tile, Threads>>;
};

template <class T, class Out, class AccessA, class AccessB, int TileM, int TileN, int TileK,
          int WavesM, int WavesN, int Stages>
struct Matmul {
  using Mma = TiledMma<T, TileM, TileN, WavesM, WavesN>;
  using TileA = typename AccessA::template Tile<T, TileM, TileK>;
  using TileB = typename AccessB::template Tile<T, TileN, TileK>;
  static constexpr int Threads = Mma::Threads;
  static constexpr int BlocksPerUnit = 1;
  // How far loads run ahead of products. With one stage, the next tile waits in registers.
  static constexpr int Lookahead = greater(Stages - 1, 1);
  static_assert(Stages > 1 || !AsyncCopy, "an asynchronous copy needs a stage to itself");

  struct Params {
    Strided<const T> a, b;  // Both as (..., row, k).
    Results<Out> out;
    Schedule schedule;
  };

  XK_DEVICE static TileA tile_a(int stage) { return {shared_memory() + stage * TileA::Bytes}; }
  XK_DEVICE static TileB tile_b(int stage) {
    return {shared_memory() + Stages * TileA::Bytes + stage * TileB::Bytes};
  }

  template <class Access, class Tile>
  XK_DEVICE static auto loader(const Strided<const T>& operand, const T* matrix, i64 row, i64 rows,
                               i64 k) {
    const i64 row_stride = operand.strides[1], k_stride = operand.strides[0];
    return typename Access::template Loader<Tile, Threads>(matrix + row * row_stride + k * k_stride,
                                                           row_stride, k_stride,
                                                           lesser<i64>(Tile::Rows, rows - row));
  }

  XK_DEVICE static void run(const Params& params) {
    const Schedule& schedule = params.schedule;
    const WorkItem item = schedule.item(block_index());
    const KRange range = schedule.k_range(item.split);
    const i64 row = i64{item.tile_row} * TileM, column = i64{item.tile_column} * TileN;
    const i64 k = i64{range.first} * TileK;
    const int steps = range.count;
    const int last_depth = lesser<i64>(TileK, schedule.k - k - i64{steps - 1} * TileK);

    auto a = loader<AccessA, TileA>(params.a, schedule.matrix(params.a, item.matrix), row,
                                    schedule.m, k);
    auto b = loader<AccessB, TileB>(params.b, schedule.matrix(params.b, item.matrix), column,
                                    schedule.n, k);
    Mma mma;
    wait_for_earlier_kernels();
    let_next_kernel_start();

    // Steps before zero only fill the ring.
    int read_stage = Stages - Lookahead, write_stage = 0;
#pragma unroll 1
    for (int step = -Lookahead; step < steps; ++step) {
      if (step >= 0) {
        if constexpr (AsyncCopy) wait_copies<Lookahead - 1>();
        sync_block();  // This step's tiles are whole, and the last step's are free.
      }
      const int ahead = step + Lookahead;
      if (ahead < steps) {
        const int depth = ahead == steps - 1 ? last_depth : TileK;
        a.start(tile_a(write_stage), depth);
        b.start(tile_b(write_stage), depth);
      }
      if constexpr (AsyncCopy) commit_copies();
      if (step >= 0) mma.accumulate(tile_a(read_stage), tile_b(read_stage));
      if constexpr (Stages == 1) sync_block();
      if (ahead < steps) {
        a.finish(tile_a(write_stage));
        b.finish(tile_b(write_stage));
      }
      read_stage = read_stage + 1 == Stages ? 0 : read_stage + 1;
      write_stage = write_stage + 1 == Stages ? 0 : write_stage + 1;
    }
    params.out.tile(schedule, item, row, column, TileM, TileN).store(mma);
  }
};

}  // namespace xk
