// Adds the partial sums of a product that was split along k, always in the same order.
#pragma once

#include <kernels/schedule.h>

namespace xk {

// A block is some teams of threads. Each team adds a share of the splits, for the same sums, so
// that a small result with many splits still has all its reads in flight at once.
template <class Sum, class Final, int BlockThreads, int InFlight>
struct SumSplits {
  static constexpr int Threads = BlockThreads;
  static constexpr int BlocksPerUnit = 1;
  static constexpr int Run = PerChunk<Sum>;
  using Sums = Vector<Sum, Run>;

  struct Params {
    u32 first_block;
    Results<Sum> partials;  // Each row is padded to whole runs.
    Final out;
    Axes<u64> axes;  // The result's, the last counted in runs.
    i64 runs, columns;
    int splits, splits_per_team;
    Divisor<u32> team_size;
  };

  XK_DEVICE static void add(Sums& total, const Sums& part) {
#pragma unroll
    for (int value = 0; value < Run; ++value) total[value] += part[value];
  }

  XK_DEVICE static Sums add_share(const Params& params, const Sum* run, int team) {
    const int end = lesser(params.splits, (team + 1) * params.splits_per_team);
    Sums total = {};
#pragma unroll 1
    for (int first = team * params.splits_per_team; first < end; first += InFlight) {
      Sums parts[InFlight] = {};
#pragma unroll
      for (int step = 0; step < InFlight; ++step) {
        if (first + step < end) {
          const Sum* part = run + (first + step) * params.partials.split_stride;
          parts[step] = load_global(reinterpret_cast<const Sums*>(part));
        }
      }
#pragma unroll
      for (const Sums& part : parts) add(total, part);
    }
    return total;
  }

  XK_DEVICE static void run(const Params& params) {
    const u32 block = params.first_block + block_index();
    const int team_size = params.team_size.value;
    u32 team = thread_index();
    const i64 index = i64{block} * team_size + params.team_size.take(team);
    const bool exists = index < params.runs;
    i64 at[MaxRank] = {};
    params.axes.locate(index, [&](int axis, i64 coordinate) { at[axis] = coordinate; });
    const auto matrix_of = [&](const auto& array) {
      auto* data = array.data;
#pragma unroll
      for (int axis = MatrixRank; axis < MaxRank; ++axis) {
        if (axis >= params.axes.rank) break;
        data += at[axis] * array.strides[axis];
      }
      return data;
    };
    const i64 row = at[1], column = at[0] * Run;
    const int columns = lesser<i64>(Run, params.columns - column);
    const Sum* run = params.partials.tile_in(matrix_of, 0, row, column, 1, columns).origin;
    const auto place = params.out.tile_in(matrix_of, 0, row, column, 1, columns);
    wait_for_earlier_kernels();
    let_next_kernel_start();

    Sums total = exists ? add_share(params, run, team) : Sums{};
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
