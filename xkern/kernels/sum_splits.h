// Adds the partial sums of a product that was split along k, always in the same order.
#pragma once

#include <xk/indexing.h>
#include <xk/output_tile.h>

namespace xk {

template <class Out, int BlockThreads>
struct SumSplits {
  static constexpr int Threads = BlockThreads;
  static constexpr int BlocksPerUnit = 1;
  static constexpr int Run = PerChunk<float>;
  static constexpr int InFlight = 16;
  using Sums = Vector<float, Run>;

  struct Params {
    const Sums* partials;  // [split][run], with each row padded to whole runs.
    Strided<Out> out;
    Axes<u64> axes;  // The result's, the last counted in runs.
    i64 runs, columns;
    int splits;
  };

  XK_DEVICE static void run(const Params& params) {
    const i64 index = i64{block_index()} * Threads + thread_index();
    OutputTile<Out> place{params.out.data, 0, params.out.strides[0], 1, Run};
    params.axes.locate(index, [&](int axis, i64 at) {
      place.origin += (axis ? at : at * Run) * params.out.strides[axis];
      if (axis == 0) place.columns = lesser<i64>(Run, params.columns - at * Run);
    });
    wait_for_earlier_kernels();
    let_next_kernel_start();
    if (index >= params.runs) return;

    Sums total = {};
    for (int first = 0; first < params.splits; first += InFlight) {
      Sums parts[InFlight];
#pragma unroll
      for (int step = 0; step < InFlight; ++step) {
        parts[step] = {};
        if (first + step < params.splits) {
          parts[step] = params.partials[(first + step) * params.runs + index];
        }
      }
#pragma unroll
      for (const Sums& part : parts) {
#pragma unroll
        for (int value = 0; value < Run; ++value) total[value] += part[value];
      }
    }
    place.template store_run<Run>(0, 0, total.values);
  }
};

}  // namespace xk
