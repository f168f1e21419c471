// Runs a fold (see fold.h) that writes one result over several axes that do not make one line.
// It finds each element's address anew, so it suits arrays that take less time than a launch does.
#pragma once

#include <kernels/fold.h>
#include <xk/indexing.h>
#include <xk/reduce.h>

namespace xk {

// `1 << member_shift` threads in each block of a cluster take a result. If there are several
// blocks, those are all their threads.
template <class Fold, int MaxThreads, int Rank>
struct FoldAxes {
  static constexpr int Threads = MaxThreads;
  static constexpr int BlocksPerUnit = 1;
  static constexpr int AtOnce = 4;

  using In = typename Fold::In;
  using State = typename Fold::State;

  struct Params {
    Strided<const In> x;  // The strides go from result to result.
    Strided<typename Fold::Result> results;
    i64 steps[Rank];
    Axes<u32> kept;
    Divisor<u32> folded[Rank];
    u32 count, length;                            // Of the results, and of the elements of each.
    int team_shift, member_shift, cluster_shift;  // Logarithms: in a block, and blocks in a team.
    typename Fold::Params fold;
  };

  XK_DEVICE static void run(const Params& params) {
    const int blocks = 1 << params.cluster_shift, members = 1 << params.member_shift;
    const ClusterExchange<State> exchange(shared_memory(), blocks);
    const Fold fold(params.fold);
    const u32 team = (block_index() >> params.cluster_shift << params.team_shift) +
                     (thread_index() >> params.member_shift);
    const u32 member = exchange.rank() * members + (thread_index() & (members - 1));
    const u32 length = team < params.count ? params.length : 0, stride = blocks * members;
    const In* x = params.x.data;
    auto* result = params.results.data;
    params.kept.locate(team, [&](int axis, i64 at) {
      x += at * params.x.strides[axis];
      result += at * params.results.strides[axis];
    });
    wait_for_earlier_kernels();
    let_next_kernel_start();

    State state = fold.start();
#pragma unroll 1
    for (u32 first = member; first < length; first += AtOnce * stride) {
      In elements[AtOnce];
#pragma unroll
      for (int step = 0; step < AtOnce; ++step) {
        u32 index = first + step * stride;
        const bool exists = index < length;
        i64 offset = 0;
#pragma unroll
        for (int axis = 0; axis < Rank; ++axis) {
          offset +=
              (axis < Rank - 1 ? params.folded[axis].take(index) : index) * params.steps[axis];
        }
        elements[step] = exists ? x[offset] : Fold::neutral();
      }
      typename Fold::Value values[AtOnce];
      read_together(fold, elements, values);
      fold.add(state, values);
    }
    const MergeOf<Fold> merge{fold};
    state = allreduce_block(state, merge, members, exchange.slots + (blocks > 1 ? blocks : 0));
    state = allreduce_cluster(state, merge, exchange);
    if (team < params.count && member == 0) *result = fold.result(fold.summarize(state));
  }
};

}  // namespace xk
