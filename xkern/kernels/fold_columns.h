// Runs a fold (see fold.h) down short columns whose rows are not whole chunks. One column is too
// little for a thread, so it takes several, which are a block's threads apart.
#pragma once

#include <kernels/fold.h>
#include <xk/indexing.h>

namespace xk {

template <class Fold, int BlockThreads, int Columns, int Length>
struct FoldColumns {
  static constexpr int Threads = BlockThreads;
  static constexpr int BlocksPerUnit = 1;

  using In = typename Fold::In;
  using Element = typename Fold::Element;
  using Result = typename Fold::Result;
  using Column = Share<Fold, 1, Length, false, Length>;

  // The strides go from block to block.
  struct Params {
    u32 first_block;
    Strided<const In> x;
    Strided<Element> elements;
    Strided<Result> results;
    i64 x_step, element_step, result_gap;
    Axes<u32> blocks;
    i64 side_by_side;
    typename Fold::Params fold;
  };

  XK_DEVICE static void run(const Params& params) {
    const In* x = params.x.data + thread_index();
    Element* elements = params.elements.data + thread_index();
    Result* results = params.results.data + thread_index() * params.result_gap;
    int room = 0;  // The columns from this thread's first to the block's last.
    params.blocks.locate(params.first_block + block_index(), [&](int axis, i64 at) {
      x += at * params.x.strides[axis];
      elements += at * params.elements.strides[axis];
      results += at * params.results.strides[axis];
      if (axis > 0) return;
      constexpr int PerBlock = Threads * Columns;
      room = lesser<i64>(params.side_by_side - at * PerBlock, PerBlock) - thread_index();
    });
    const Fold fold(params.fold);
    wait_for_earlier_kernels();
    let_next_kernel_start();
    if (room <= 0) return;

    Column columns[Columns];
    const auto load = [&](auto exists) {
#pragma unroll
      for (int index = 0; index < Columns; ++index) {
        columns[index].count = Length;
        // Behind a test, each column would be waited for before the next is asked for.
        columns[index].load(x + (exists(index) ? index * Threads : 0), params.x_step);
      }
    };
    if ((Columns - 1) * Threads < room) {
      load([](int) { return true; });
    } else {
      load([&](int index) { return index * Threads < room; });
    }
#pragma unroll
    for (int index = 0; index < Columns; ++index) {
      Column& column = columns[index];
      if (index * Threads >= room) break;
      auto state = column.start(fold);
      column.survey(&state, fold);
      column.add_to(&state, fold);
      const auto summary = column.summarize(state, state, fold);
      if constexpr (!IsSame<Result, Nothing>) {
        results[index * Threads * params.result_gap] = fold.result(summary);
      }
      if constexpr (!IsSame<Element, Nothing>) {
        column.store(elements + index * Threads, params.element_step, &summary, fold);
      }
    }
  }
};

}  // namespace xk
