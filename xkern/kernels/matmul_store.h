// The portable product's store for results that are narrow or not aligned. From registers, a wave
// would write a part of each of many sectors, which takes memory about three times as long.
#pragma once

#include <xk/output_tile.h>
#include <xk/shared_tile.h>

namespace xk {

// Every thread calls this, once the tiles are used up. The sums take their place, as type Sum.
template <class Sum, int TileM, int TileN, class Mma, class Output>
XK_DEVICE void store_staged(const Mma& mma, const Output& output) {
  constexpr int Pitch = TileN + 8, Run = PerChunk<Sum>;
  Sum* const staged = reinterpret_cast<Sum*>(shared_memory());
  sync_block();
  mma.for_each_run([&](int row, int column, const auto* sums) {
    constexpr int Together = lesser(Mma::Run, Run);
#pragma unroll
    for (int first = 0; first < Mma::Run; first += Together) {
      write_whole(staged + row * Pitch + column + first, rounded<Sum, Together>(sums + first));
    }
  });
  sync_block();

  if (output.template takes_whole_runs<Run>()) {
#pragma unroll 2
    for (u32 at = thread_index() * Run; at < output.rows * TileN; at += Mma::Threads * Run) {
      const int row = at / TileN, column = at % TileN;
      const auto run = read_whole<Vector<Sum, Run>>(staged + row * Pitch + column);
      output.template store_run<Run>(row, column, run.values);
    }
    return;
  }
  // Neighbouring lanes take neighbours in memory, and a thread keeps its place in a line.
  const auto store_lines = [&](u32 length, int lines, auto store) {
    const u32 place = thread_index() % length;
#pragma unroll 4
    for (int line = thread_index() / length; line < lines; line += Mma::Threads / length) {
      store(line, place);
    }
  };
  const auto store = [&](int row, int column) {
    output.template store_run<1>(row, column, staged + row * Pitch + column);
  };
  static_assert(Mma::Threads % TileM == 0 && Mma::Threads % TileN == 0);
  if (output.row_stride == 1) {
    store_lines(TileM, output.columns, [&](int column, int row) { store(row, column); });
  } else {
    store_lines(TileN, output.rows, store);
  }
}

}  // namespace xk
