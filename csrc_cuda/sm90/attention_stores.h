// From sums of values to results, for the 16 rows that a wave of an attention kernel has.
#pragma once

#include <backend/sm90/attention_rows.h>
#include <kernels/attention/results.h>

namespace xk::sm90 {

// A branch around each store would keep them from overlapping.
XK_DEVICE void store_pair_if(bool condition, void* target, u32 first, u32 second) {
  asm volatile(
      "{ .reg .pred p; setp.ne.b32 p, %3, 0; @p st.global.v2.b32 [%0], {%1,%2}; }" ::"l"(target),
      "r"(first), "r"(second), "r"(int(condition))
      : "memory");
}

// Stores the means of one of the lane's rows, from `column` on. The whole wave must make the call.
template <class Out, bool Split, int Width>
XK_DEVICE void store_means(const Arguments& args, const Job& job, int first_row, int slot,
                           int column, const GroupSums<float, Width>& values,
                           const attention::Weight& weight) {
  const int lane = lane_index(), row = first_row + RowLayout::row(lane, slot);
  const attention::Destination<Out> place(args, job.work, row);
  const bool exists = row < job.work.rows;
  if (exists && column == 0 && lane % 4 == 0) place.store_weight(weight);

  // A row that sees no key gives zeros, even if a value that others see is NaN.
  const float factor = attention::normalizer(weight) * job.value_scale;
  const u32 kept = weight.total == 0 ? 0 : ~0u;
  const auto mean = [&](int eighth, int index) {
    return values.sums[4 * eighth + 2 * slot + index] * factor;
  };
  const int columns = exists ? args.results.width - column : 0;
  if (Split && job.work.is_partial()) {
    float* target =
        args.results.partials + place.partial * args.results.pitch + column + lane % 4 * 2;
#pragma unroll
    for (int eighth = 0; eighth < Width / 8; ++eighth) {
      store_pair_if(8 * eighth < columns, target + 8 * eighth,
                    bit_cast<u32>(mean(eighth, 0)) & kept, bit_cast<u32>(mean(eighth, 1)) & kept);
    }
    return;
  }
  // Neighbours trade pairs for runs of four, so that four lanes fill a 32-byte sector.
  const bool takes_later = lane % 2;
  const int own = takes_later * 8 + lane % 4 / 2 * 4;
  Out* target = args.results.out.row<Out>(place.batch, place.token, place.head) + column + own;
#pragma unroll
  for (int eighth = 0; eighth < Width / 8; eighth += 2) {
    const u32 earlier = pack<Out>(mean(eighth, 0), mean(eighth, 1)) & kept;
    const u32 later = pack<Out>(mean(eighth + 1, 0), mean(eighth + 1, 1)) & kept;
    const u32 traded = shuffle_xor<1>(takes_later ? earlier : later);
    store_pair_if(8 * eighth < columns - own, target + 8 * eighth, takes_later ? traded : earlier,
                  takes_later ? later : traded);
  }
}

}  // namespace xk::sm90
