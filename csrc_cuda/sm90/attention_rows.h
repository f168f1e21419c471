// From scores to weights, for the 16 rows that a wave of an attention kernel has.
#pragma once

#include <backend/sm90/attention_feed.h>
#include <backend/sm90/wgmma.h>
#include <kernels/attention/softmax.h>

namespace xk::sm90 {

// wgmma leaves each wave's sums as a strip of these.
using RowAtom = MatrixAtom<half>;
using RowLayout = Strip<RowAtom>;
using PerRow = Vector<float, RowLayout::Rows>;

// A row's top may lag by this many powers of two, so that sums are seldom rescaled.
constexpr int TopSlack = 8;
// From here on, the rounding of a top could take its own score's weight out of range.
constexpr float HugeTop = 1 << 20;
using Softmax = attention::OnlineSoftmax<RowAtom, true, TopSlack>;

// One instruction, where hyperbolic_tangent would take longer than both products.
XK_DEVICE float quick_tanh(float value) {
  asm("tanh.approx.f32 %0, %0;" : "+f"(value));
  return value;
}

// What the sums of a lane's rows must be multiplied by.
struct Corrections {
  PerRow factors;
  bool are_needed;  // By any lane of the wave.
};

// A job's scores, a block of keys at a time. With `Biased`, a mask is added to them.
template <int Keys, bool Capped, bool Biased = false>
struct Scores : GroupSums<float, Keys> {
  using GroupSums<float, Keys>::sums;
  // A mask may hold the least float, which has no room for the change of base.
  using Softmax = attention::OnlineSoftmax<RowAtom, !Biased, TopSlack>;
  // Whether the scale is part of the softmax's factor.
  static constexpr bool ScalesLate = !Capped && !Biased;

  const Arguments& args;
  const int first_row;  // The wave's, among the job's.
  Softmax softmax;
  int key;         // The block's first.
  KeyRange plain;  // Blocks within this need nothing hidden.
  float scale;

  XK_DEVICE Scores(const Arguments& args, int first_row) : args(args), first_row(first_row) {}

  XK_DEVICE void begin(const Job& job) {
    softmax = {};
    key = job.work.first_block * Keys;
    plain = attention::band_of(args, job.work, first_row / GroupRows * GroupRows, GroupRows).all;
    plain = {greater(plain.first, job.unmasked.first), lesser(plain.end, job.unmasked.end)};
    scale = ScalesLate ? job.scale * float(Log2OfE) : job.scale;
    // The softmax needs a positive factor. Any other is applied along with the hiding.
    if (ScalesLate && !(scale > 0)) scale = 1, plain.end = 0;
  }

  XK_DEVICE bool is_plain() const { return key >= plain.first && key + Keys <= plain.end; }

  // How many blocks, from this one on, need nothing hidden from any row of the warpgroup.
  XK_DEVICE int plain_blocks() const { return key < plain.first ? 0 : (plain.end - key) / Keys; }

  // Turns the block's scores into weights, and gives what rescales the sums of the earlier ones.
  template <class Mask>
  XK_DEVICE Corrections weigh(const Job& job, Mask& mask) {
    cap();
    if constexpr (Biased) add(mask);
    if (!is_plain()) hide(job, mask);
    PerRow highest = fold_rows<RowAtom>(sums, Max{});
    if constexpr (Biased) {
      if (__any_sync(AllLanes, highest[0] != highest[0] || highest[1] != highest[1])) {
        // Adding -inf has not hidden a score that is NaN or infinite.
        mask.for_each([&](int value, float bias) {
          if (bias == -infinity<float>()) sums[value] = bias;
        });
        highest = fold_rows<RowAtom>(sums, Max{});
        finish_shared_reads();  // The vote has waited for the first ones.
      }
      mask.ring.release();
    }
    const bool stays = softmax.is_within_slack(0, highest[0], factor()) &
                       softmax.is_within_slack(1, highest[1], factor()) &
                       (Biased || has_modest_tops());
    Corrections corrections{{1, 1}, !__all_sync(AllLanes, stays)};
    Softmax relative = softmax;
    if (corrections.are_needed) {
      corrections.factors = softmax.raise_tops(highest, factor());
      relative = softmax;
      if (!Biased && __any_sync(AllLanes, is_huge(0) | is_huge(1))) subtract_huge_tops(relative);
    }
    relative.exponentiate(sums, factor());
    count(fold_rows<RowAtom>(sums, Sum{}));
    this->settle();
    return corrections;
  }

  // The same for a plain block, on the guess that no top must be raised, which spares the search
  // for the highest scores. If a weight of the warpgroup's is too large, its scores are lost.
  // Otherwise the bits are those of weigh(), so no row's depend on its neighbours.
  XK_DEVICE bool try_to_weigh(int barrier) {
    cap();
    softmax.exponentiate(sums, factor());
    const PerRow added = fold_rows<RowAtom>(sums, Sum{});
    const float limit = has_modest_tops() ? 1 << TopSlack : 0;
    if (!sync_some_and(barrier, GroupThreads, added[0] + added[1] < limit)) return false;
    count(added);
    return true;
  }

  // Of one of the lane's rows. The whole wave must make the call.
  XK_DEVICE attention::Weight finish(int slot) const { return softmax.finish(slot, factor()); }

  XK_DEVICE void clear() {
#pragma unroll
    for (int value = 0; value < Keys / 2; ++value) sums[value] = 0;
    this->settle();
  }

  // The weights, as the first operand of the product with the values.
  template <class T>
  XK_DEVICE void take_weights(Chunk (&weights)[Keys / 16]) {
#pragma unroll
    for (int part = 0; part < Keys / 16; ++part) {
      Chunk& words = weights[part] = to_operand<RowAtom, MatrixAtom<T>, T>(sums, part);
      asm volatile("" : "+r"(words[0]), "+r"(words[1]), "+r"(words[2]), "+r"(words[3]));
    }
  }

 private:
  XK_DEVICE float factor() const {
    return ScalesLate ? scale : (Biased ? 1 : args.softcap) * float(Log2OfE);
  }

  // Neither is huge, or is yet to be found.
  XK_DEVICE bool has_modest_tops() const {
    return fabsf(softmax.top[0]) + fabsf(softmax.top[1]) < HugeTop;
  }

  XK_DEVICE bool is_huge(int row) const {
    return fabsf(softmax.top[row]) >= HugeTop && softmax.top[row] > -infinity<float>();
  }

  // Such a row's scores are rounded as its top was, and then stand relative to a top of 0.
  XK_DEVICE void subtract_huge_tops(Softmax& relative) {
    const float inverse = reciprocal(factor());
#pragma unroll
    for (int value = 0; value < Keys / 2; ++value) {
      const int row = RowLayout::slot(value);
      if (!is_huge(row)) continue;
      sums[value] = (__fmul_rn(sums[value], factor()) - softmax.top[row]) * inverse;
      relative.top[row] = 0;
    }
  }

  XK_DEVICE void count(const PerRow& weights) {
    softmax.total[0] += weights[0], softmax.total[1] += weights[1];
    key += Keys;
  }

  XK_DEVICE void cap() {
    this->settle();
    if constexpr (Capped) {
#pragma unroll
      for (int value = 0; value < Keys / 2; ++value) sums[value] = quick_tanh(sums[value] * scale);
    }
  }

  template <class Mask>
  XK_DEVICE void add(const Mask& mask) {
    const float factor = Capped ? args.softcap : scale;
    mask.ring.wait_until_full();
    mask.for_each([&](int value, float bias) {
      sums[value] = fused_multiply_add(sums[value], factor, bias);
    });
  }

  // A bit for each of the lane's columns that lies before the key `end`.
  XK_DEVICE u32 columns_before(int end) const {
    const u32 span = greater(end - key - RowLayout::column(lane_index(), 0), 0);
    return __funnelshift_lc(~0u, 0, span / 8 * 2 + lesser(span % 8, 2u));
  }

  template <class Mask>
  XK_DEVICE void hide(const Job& job, const Mask& mask) {
    if (ScalesLate && !(job.scale > 0)) {
#pragma unroll
      for (int value = 0; value < Keys / 2; ++value) sums[value] *= job.scale * float(Log2OfE);
    }
#pragma unroll
    for (int slot = 0; slot < RowLayout::Rows; ++slot) {
      const int row = first_row + RowLayout::row(lane_index(), slot);
      const int query = attention::row_of(args.heads, job.work, row).query;
      const KeyRange seen = attention::seen_by(args.window, job.work.sequence, query);
      const u32 visible =
          columns_before(seen.end) & ~columns_before(seen.first) & mask.visible(slot);
#pragma unroll
      for (int bit = 0; bit < Keys / 4; ++bit) {
        if (!(visible & 1u << bit)) sums[bit / 2 * 4 + 2 * slot + bit % 2] = -infinity<float>();
      }
    }
  }
};

}  // namespace xk::sm90
