// Adds the partial sums of a product that was split along k, always in the same order.
#pragma once

#include <xk/indexing.h>
#include <xk/output_tile.h>

namespace xk {

// A block is some teams of threads. Each team adds a share of the splits, for the same sums, so
// that a small result with many splits still has all its reads in flight at once.
template <class Out, int BlockThreads, int InFlight>
struct SumSplits {
  static constexpr int Threads = BlockThreads;
  static constexpr int BlocksPerUnit = 1;
  static constexpr int Run = PerChunk<float>;
  using Sums = Vector<float, Run>;

  struct Params {
    const Sums* partials;  // [split][run], with each row padded to whole runs.
    Strided<Out> out;
    Axes<u64> axes;  // The result's, the last counted in runs.
    i64 runs, columns;
    int splits, splits_per_team;
    Divisor<u32> team_size;
  };

  XK_DEVICE static void add(Sums& total, const Sums& part) {
#pragma unroll
    for (int value = 0; value < Run; ++value) total[value] += part[value];
  }

  XK_DEVICE static Sums add_share(const Params& params, i64 index, int team) {
    const int end = lesser(params.splits, (team + 1) * params.splits_per_team);
    Sums total = {};
#pragma unroll 1
    for (int first = team * params.splits_per_team; first < end; first += InFlight) {
      Sums parts[InFlight] = {};
#pragma unroll
      for (int step = 0; step < InFlight; ++step) {
        if (first + step < end) {
          parts[step] = load_global(params.partials + (first + step) * params.runs + index);
        }
      }
#pragma unroll
      for (const Sums& part : parts) add(total, part);
    }
    return total;
  }

  XK_DEVICE static void run(const Params& params) {
    const int team_size = params.team_size.value;
    u32 team = thread_index();
    const i64 index = i64{block_index()} * team_size + params.team_size.take(team);
    const bool exists = index < params.runs;
    OutputTile<Out> place{params.out.data, 0, params.out.strides[0], 1, Run};
    params.axes.locate(index, [&](int axis, i64 at) {
      place.origin += (axis ? at : at * Run) * params.out.strides[axis];
      if (axis == 0) place.columns = lesser<i64>(Run, params.columns - at * Run);
    });
    wait_for_earlier_kernels();
    let_next_kernel_start();

    Sums total = exists ? add_share(params, index, team) : Sums{};
    Sums* shares = reinterpret_cast<Sums*>(shared_memory());
    shares[thread_index()] = total;
    sync_block();
    if (team > 0 || !exists) return;
    for (int other = thread_index() + team_size; other < Threads; other += team_size) {
      add(total, shares[other]);
    }
    place.template store_run<Run>(0, 0, total.values);
  }
};

}  // namespace xk
