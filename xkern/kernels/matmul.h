// The portable matrix product: a block computes one work item through a ring of shared tiles.
#pragma once

#include <kernels/schedule.h>
#include <xk/tile_copy.h>
#include <xk/tiled_mma.h>

namespace xk {

// How an operand lies in global memory, and so how it reaches shared memory. `Chunked` means that
// its lines can be read in chunks.
template <Major MajorAxis, bool Chunked>
struct OperandAccess {
  template <class T>
  static constexpr bool Turned = MajorAxis == Major::Row && Chunked && !MatrixAtom<T>::Transposes;

  template <class T, int Rows, int Depth>
  using Tile = SharedTile<T, Rows, Depth, Turned<T> ? Major::K : MajorAxis,
                          Turned<T> || (MajorAxis == Major::Row && Lanes == 64)>;

  template <class Tile, int Threads>
  using Loader = Select<Turned<typename Tile::Element>, TransposingLoader<Tile, Threads>,
                        Select<Chunked, ChunkLoader<Tile, Threads>, ElementLoader<Tile, Threads>>>;
};

template <class T, class Results, class AccessA, class AccessB, int TileM, int TileN, int TileK,
          int WavesM, int WavesN, int Stages>
struct Matmul {
  using Mma = TiledMma<T, TileM, TileN, WavesM, WavesN>;
  using TileA = typename AccessA::template Tile<T, TileM, TileK>;
  using TileB = typename AccessB::template Tile<T, TileN, TileK>;
  static constexpr int Threads = Mma::Threads;
  using LoaderA = typename AccessA::template Loader<TileA, Threads>;
  using LoaderB = typename AccessB::template Loader<TileB, Threads>;
  // Small tiles wait for memory, and only other blocks hide that. Left alone, a compiler spends on
  // addresses the registers that those blocks need.
  static constexpr int ThreadsPerUnit = TileM * TileN <= 2048   ? 512
                                        : TileM * TileN <= 4096 ? 384
                                                                : 0;
  static constexpr int BlocksPerUnit = greater(ThreadsPerUnit / Threads, 1);
  static_assert(Stages > 1 || !AsyncCopy, "an asynchronous copy needs a stage to itself");

  struct Params {
    Strided<const T> a, b;  // Both as (..., row, k).
    Results out;
    Schedule schedule;
  };

  XK_DEVICE static TileA tile_a(int stage) { return {shared_memory() + stage * TileA::Bytes}; }
  XK_DEVICE static TileB tile_b(int stage) {
    return {shared_memory() + Stages * TileA::Bytes + stage * TileB::Bytes};
  }

  XK_DEVICE static Window<T> window(const Schedule& schedule, const Strided<const T>& operand,
                                    u32 matrix, i64 row, i64 k, int rows) {
    const i64 row_stride = operand.strides[1], k_stride = operand.strides[0];
    const T* corner = schedule.matrix(operand, matrix) + row * row_stride + k * k_stride;
    return {corner, row_stride, k_stride, rows};
  }

  // Both operands' loaders, which move in step.
  struct Loaders {
    LoaderA a;
    LoaderB b;

    XK_DEVICE Loaders(const Window<T>& of_a, const Window<T>& of_b) : a(of_a), b(of_b) {}

    XK_DEVICE void start(int stage, int index) {
      a.start(tile_a(stage), index);
      b.start(tile_b(stage), index);
    }

    XK_DEVICE void start_short(int stage, int index, int depth) {
      a.start_short(tile_a(stage), index, depth);
      b.start_short(tile_b(stage), index, depth);
    }

    // Like loaders take turns, as one instruction can often store to the same place in both tiles.
    XK_DEVICE void finish(int stage) const {
      constexpr bool InTurns = LoaderA::Parts == LoaderB::Parts;
#pragma unroll
      for (int part = 0; part < LoaderA::Parts; ++part) {
        a.finish(tile_a(stage), part);
        if constexpr (InTurns) b.finish(tile_b(stage), part);
      }
#pragma unroll
      for (int part = InTurns ? LoaderB::Parts : 0; part < LoaderB::Parts; ++part)
        b.finish(tile_b(stage), part);
    }
  };

  XK_DEVICE static void run(const Params& params) {
    const Schedule& schedule = params.schedule;
    const WorkItem item = schedule.item(block_index());
    const KRange range = schedule.k_range(item.split);
    const i64 row = i64{item.tile_row} * TileM, column = i64{item.tile_column} * TileN;
    const i64 k = i64{range.first} * TileK;
    const int last = int(range.count) - 1;

    Loaders loaders(
        window(schedule, params.a, item.matrix, row, k, lesser<i64>(TileM, schedule.m - row)),
        window(schedule, params.b, item.matrix, column, k,
               lesser<i64>(TileN, schedule.n - column)));
    Mma mma;
    wait_for_earlier_kernels();
    let_next_kernel_start();

    // Only the last tile can be short. It goes first, which leaves the loops nothing to check.
    if (last >= 0) {
      loaders.start_short(0, last, lesser<i64>(TileK, schedule.k - k - i64{last} * TileK));
      if constexpr (AsyncCopy) commit_copies();
      loaders.finish(0);
      if constexpr (Stages > 1) {
        multiply_in_ring(mma, loaders, last);
      } else {
        multiply_in_place(mma, loaders, last);
      }
    }
    params.out.tile(schedule, item, row, column, TileM, TileN).store(mma);
  }

  // Both loops multiply the tiles that are in stage 0, and then the first `count` whole ones.
  XK_DEVICE static void multiply_in_ring(Mma& mma, Loaders& loaders, int count) {
    constexpr int Filling = Stages - 2;  // The steps that only load.
    int read_stage = 2 % Stages, write_stage = 1;
#pragma unroll 1
    for (int next = 0; next <= count + Filling; ++next) {
      const bool multiplies = Filling == 0 || next >= Filling;
      if (multiplies) {
        if constexpr (AsyncCopy) wait_copies<Filling>();
        sync_block();  // This step's tiles are whole, and the last step's are free.
      }
      if (next < count) loaders.start(write_stage, next);
      if constexpr (AsyncCopy) commit_copies();
      if (multiplies) mma.accumulate(tile_a(read_stage), tile_b(read_stage));
      if (next < count) loaders.finish(write_stage);
      write_stage = read_stage;
      read_stage = read_stage + 1 == Stages ? 0 : read_stage + 1;
    }
  }

  // For tiles so large that only one stage fits. The next tiles wait in registers, and take the
  // place of these during the products of their last slice.
  XK_DEVICE static void multiply_in_place(Mma& mma, Loaders& loaders, int count) {
    constexpr int SliceK = Mma::Atom::K, Loads = LoaderA::Pieces + LoaderB::Pieces;
    // Stores that are narrower than chunks pair up if both operands have them.
    constexpr int Stores =
        LoaderA::Parts == LoaderB::Parts ? Loads : LoaderA::Parts + LoaderB::Parts;
    const TileA a = tile_a(0);
    const TileB b = tile_b(0);
    if (count > 0) loaders.start(0, 0);
#pragma unroll 1
    for (int next = 1; next < count; ++next) {
      sync_block();
      auto slice = mma.read(a, b, 0);
#pragma unroll
      for (int k = SliceK; k < TileK; k += SliceK) {
        await_shared_reads();
        mma.multiply(slice);
        keep_order();
        slice = mma.read(a, b, k);
      }
      await_reads_and_sync();
      loaders.finish(0);
      loaders.start(0, next);
      mma.multiply(slice);
      spread_among_products<Stores, Loads, Mma::AtomsM * Mma::AtomsN>();
    }
    // The last two steps have nothing more to load.
#pragma unroll 1
    for (int left = lesser(count, 1);; --left) {
      sync_block();
      mma.accumulate(a, b);
      if (left == 0) break;
      sync_block();
      loaders.finish(0);
    }
  }
};

}  // namespace xk
