// The portable product's store for results that are narrow or not aligned. From registers, a wave
// would write a part of each of many sectors, which takes memory about three times as long.
#pragma once

#include <xk/output_tile.h>
#include <xk/shared_tile.h>

namespace xk {

// Neighbouring lanes take neighbours in memory, and a thread keeps its place in a line.
template <class Sum, int TileM, int TileN, int Pitch, int Threads>
struct StagedLines {
  template <bool ByRows, int Run, class Output>
  XK_DEVICE static void store(const Sum* staged, const Output& output) {
    constexpr int Places = (ByRows ? TileN : TileM) / Run, Apart = Threads / Places;
    constexpr int Count = lesser(TileM * TileN / Threads, greater(8, 4 * Run)) / Run;
    constexpr int Down = ByRows * Apart, Across = !ByRows * Apart;
    static_assert(Threads % Places == 0 && Count > 0);
    const int place = u32(thread_index()) % Places * Run;
    const int lines = ByRows ? output.rows : output.columns;
#pragma unroll 1
    for (int line = u32(thread_index()) / Places; line < lines; line += Count * Apart) {
      const int row = ByRows ? line : place, column = ByRows ? place : line;
      Vector<Sum, Run> runs[Count];
#pragma unroll
      for (int at = 0; at < Count; ++at) {
        const Sum* run = staged + (row + at * Down) * Pitch + column + at * Across;
        runs[at] = read_whole<Vector<Sum, Run>>(run);
      }
      output.template store_spaced<Down, Across>(row, column, runs);
    }
  }
};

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

  using Lines = StagedLines<Sum, TileM, TileN, Pitch, Mma::Threads>;
  if (output.template takes_whole_runs<Run>()) {
    Lines::template store<true, Run>(staged, output);
  } else if (Run > 2 && output.template takes_whole_runs<2>()) {
    Lines::template store<true, 2>(staged, output);
  } else if (output.row_stride == 1) {
    Lines::template store<false, 1>(staged, output);
  } else {
    Lines::template store<true, 1>(staged, output);
  }
}

}  // namespace xk
