// Runs a fold (see fold.h) that writes no elements over short lines which are not whole chunks. One
// line is too little for a thread, so it takes several, which are a block's threads apart.
#pragma once

#include <kernels/fold.h>
#include <xk/indexing.h>

namespace xk {

template <class Fold, int BlockThreads, int Lines, int Length>
struct FoldShort {
  static constexpr int Threads = BlockThreads;
  static constexpr int BlocksPerUnit = 1;

  // Lines are counted through the groups of a sheet, and a block stays in one sheet.
  template <class T>
  struct Array {
    Strided<T> blocks;  // The strides go from sheet to sheet, after a first of 0.
    int line_stride, group_stride;
  };

  struct Params {
    u32 first_block;
    Array<const typename Fold::In> x;
    Array<typename Fold::Result> results;
    i64 step;
    Axes<u32> blocks;
    Divisor<u32> group_lines;
    u32 sheet_lines;
    typename Fold::Params fold;
  };

  XK_DEVICE static void run(const Params& params) {
    const auto* x = params.x.blocks.data;
    auto* results = params.results.blocks.data;
    u32 first = 0;
    params.blocks.locate(params.first_block + block_index(), [&](int axis, u32 at) {
      if (axis == 0) {
        first = at * (Threads * Lines) + thread_index();
      } else {
        x += at * params.x.blocks.strides[axis];
        results += at * params.results.blocks.strides[axis];
      }
    });
    // A line past the end stands for the last. Behind a test, each would be waited for in turn.
    const auto offset_in = [&](const auto& array, int index) {
      u32 group = lesser(first + index * Threads, params.sheet_lines - 1);
      const int line = params.group_lines.take(group);
      return i64{line} * array.line_stride + i64{int(group)} * array.group_stride;
    };
    const Fold fold(params.fold);
    wait_for_earlier_kernels();
    let_next_kernel_start();

    Share<Fold, 1, Length, false, Length> lines[Lines];
#pragma unroll
    for (int index = 0; index < Lines; ++index) {
      lines[index].count = Length;
      lines[index].load(x + offset_in(params.x, index), params.step);
    }
#pragma unroll
    for (int index = 0; index < Lines; ++index) {
      auto state = fold.start();
      lines[index].add_to(&state, fold);
      const auto result = fold.result(fold.summarize(state));
      if (first + index * Threads < params.sheet_lines) {
        results[offset_in(params.results, index)] = result;
      }
    }
  }
};

}  // namespace xk
