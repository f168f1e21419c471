// What a warpgroup does with each stage of the ring. from_registers.h has one more. All have:
//   begin()                              before a tile's first step
//   step(stage, release, meanwhile)      `release(index)` gives a stage back to the loader, and
//                                        `meanwhile()` is work to do while the tensor cores are
//                                        busy
//   end(release)                         after which `tile` and `row_sums` are whole
#pragma once

#include <backend/sm90/float32.h>
#include <backend/sm90/scales.h>
#include <backend/sm90/tma.h>
#include <backend/sm90/wgmma.h>
#include <xk/split_factor.h>

namespace xk::sm90 {

// One step's operands in shared memory.
struct Stage {
  u32 index;
  u32 a, b, scales, ones;  // Addresses. That of `a` is for this warpgroup's rows.
  u32 step;                // Along the whole of k.
  bool is_first;           // Of this tile.
  bool sums_rows;          // Whether this block adds this step to the sums of a's rows.
};

// What the tensor cores sum in.
template <class Tile>
using CoreSum = Select<IsSame<typename Tile::Element, i8>, i32, float>;

// The sums of a's rows over k are its product with a narrow tile of ones.
template <class TileB>
using OnesTile = BoxedTile<typename TileB::Element, 8, TileB::Depth, Major::K, TileB::Depth>;

// Sums stay in the tensor cores, and a step is issued before the one ahead of it has ended.
template <class A, class B, bool WithRowSums>
struct Accumulating {
  using TileA = A;
  using TileB = B;
  using Sum = CoreSum<A>;
  using Pieces = OnePiece;
  using Scales = StageScales<A::Rows, B::Rows, 0, 0>;
  static constexpr bool SumsRows = WithRowSums, OnlyWgmmaReads = true;

  GroupSums<Sum, B::Rows> tile;
  GroupSums<Sum, 8> row_sums;
  u32 stage_in_use;

  XK_DEVICE void begin() {
    if constexpr (SumsRows) row_sums = {}, row_sums.settle();
  }

  template <class Release, class Work>
  XK_DEVICE void step(const Stage& stage, Release release, Work meanwhile) {
    const TileDescriptor<A> a(stage.a);
    if constexpr (SumsRows) {
      if (stage.sums_rows) row_sums.multiply(a, TileDescriptor<OnesTile<B>>(stage.ones), 0, true);
    }
    tile.multiply(a, TileDescriptor<B>(stage.b), 0, !stage.is_first);
    wait_for_batches<1>();
    if (!stage.is_first) release(stage_in_use);
    stage_in_use = stage.index;
    meanwhile();
  }

  template <class Release>
  XK_DEVICE void end(Release release) {
    wait_for_batches<0>();
    tile.settle();
    if constexpr (SumsRows) row_sums.settle();
    release(stage_in_use);
  }
};

// Each step's product leaves the tensor cores, which keep too few bits, and is scaled and added in
// float while another warpgroup uses them. A wide tile takes two turns, for want of registers.
// A second buffer, an order among the warpgroups, or `a` from registers gains nothing.
template <class A, class B, bool WithRowSums, class PieceKind, int ScalesOfA, int ScalesOfB,
          int Turns>
struct Promoting {
  using TileA = A;
  using TileB = B;
  using Sum = float;
  using Pieces = PieceKind;
  using Scales = StageScales<A::Rows, B::Rows, ScalesOfA, ScalesOfB>;
  static constexpr bool SumsRows = WithRowSums, OnlyWgmmaReads = false;
  static constexpr int TurnColumns = B::Rows / Turns;
  // Otherwise each column has one. Those are read as a turn is added, which holds the stage longer.
  static constexpr bool OneScaleATurn = ScalesOfB <= Turns;

  GroupSums<float, B::Rows> tile;
  GroupSums<float, 8> row_sums;

  XK_DEVICE void begin() { tile = {}, row_sums = {}; }

  // The other warpgroup's turn barely covers the time from one of these batches' end to the next
  // one's start. So nothing but the additions lies there, and a step's last turn ends in the next.
  template <class Release, class Work>
  XK_DEVICE void step(const Stage& stage, Release release, Work meanwhile) {
    const auto a = TileDescriptor<A>(stage.a).ready();
    const auto b = TileDescriptor<B>(stage.b).ready();
    const Pieces pieces(stage.step);
    read_scales(Scales{stage.scales}, pieces.weight());
    bool has_tiny_scale = false;
#pragma unroll
    for (int turn = 0; turn < Turns; ++turn) {
      wait_for_batches<0>();
      if (turn > 0) {
        promote(turn - 1);
      } else if (!stage.is_first) {
        end_step(release);
      }
      part.multiply(a, b, turn * TurnColumns, false);
      if (turn == 0) {
        stage_in_use = stage.index, scales_in_use = stage.scales;
        // The store's branch keeps the assembler from putting the test amid the batch. Where each
        // column has a scale, the test is too long to leave until after the batch.
        if (OneScaleATurn) meanwhile();
        if constexpr (ScalesOfA && ScalesOfB) has_tiny_scale = finds_tiny_scale();
      }
      factors[0] = of_rows[0] * of_turns[turn], factors[1] = of_rows[1] * of_turns[turn];
      if (__builtin_expect(has_tiny_scale, false)) promote_with_split_factors(turn);
      if (turn == 0 && !OneScaleATurn) meanwhile();
    }
    if constexpr (SumsRows) {
      if (stage.sums_rows && pieces.of_b == 0) sum_rows(a, stage.ones);
    }
  }

  template <class Release>
  XK_DEVICE void end(Release release) {
    wait_for_batches<0>();
    end_step(release);
  }

 private:
  GroupSums<CoreSum<A>, TurnColumns> part;  // The turn in flight,
  float factors[2];                         // and what scales its two rows.
  float of_rows[2], of_turns[Turns];        // The step's scales.
  u32 stage_in_use, scales_in_use;

  XK_DEVICE void read_scales(const Scales& scales, float weight) {
    for (int row = 0; row < 2; ++row) of_rows[row] = scales.of_a(tile.row(2 * row)) * weight;
    for (int turn = 0; turn < Turns; ++turn) {
      of_turns[turn] = OneScaleATurn ? scales.of_b(turn * TurnColumns) : 1.0f;
    }
  }

  // Whether the product of two of the group's scales may be too small for a float. Its waves must
  // agree, since they may wait for wgmma only all at one instruction.
  XK_DEVICE bool finds_tiny_scale() const {
    const auto of_group = Scales{scales_in_use}.pair_of_a(
        thread_index() / GroupThreads * GroupRows + 2 * lane_index());
    float least = fminf(fabsf(of_group[0]), fabsf(of_group[1]));
    for (const float scale : of_turns) least = fminf(least, fabsf(scale));
#pragma unroll
    for (int first = 0; first < (OneScaleATurn ? 0 : B::Rows); first += 2 * Lanes) {
      const auto pair =
          Scales{scales_in_use}.pair_of_b(lesser(first + 2 * lane_index(), B::Rows - 2));
      least = fminf(least, fminf(fabsf(pair[0]), fabsf(pair[1])));
    }
    return __any_sync(AllLanes, least < SplitFactor::NeededBelow);
  }

  template <class Release>
  XK_DEVICE void end_step(Release release) {
    if (OneScaleATurn) release(stage_in_use);
    promote(Turns - 1);
    if (!OneScaleATurn) release(stage_in_use);
  }

  XK_DEVICE void promote(int turn) { add_part(turn, {{1, factors[0]}, {1, factors[1]}}); }

  // It leaves zeros for the usual promotion to add.
  XK_DEVICE void promote_with_split_factors(int turn) {
    wait_for_batches<0>();
    add_part(turn, {SplitFactor::of(of_rows[0]).times(of_turns[turn]),
                    SplitFactor::of(of_rows[1]).times(of_turns[turn])});
    part = {}, factors[0] = factors[1] = 0;
    part.settle();
  }

  XK_DEVICE void add_part(int turn, const SplitFactor (&by_row)[2]) {
    part.settle();
    const Scales scales{scales_in_use};
    float* sums = tile.sums + turn * (TurnColumns / 2);
    Vector<float, 2> of_columns = {1.0f, 1.0f};
#pragma unroll
    for (int first = 0; first < TurnColumns / 2; first += 4) {
      const int column = turn * TurnColumns + 2 * first;
      if constexpr (!OneScaleATurn) of_columns = scales.pair_of_b(column + tile.column(0));
#pragma unroll
      for (int value = 0; value < 4; ++value) {
        const SplitFactor factor = by_row[value / 2].times(of_columns[value % 2]);
        sums[first + value] = factor.multiply_add(part.sums[first + value], sums[first + value]);
      }
    }
    tile.settle();  // The buffer is about to be overwritten, so these must be done first.
  }

  XK_DEVICE void sum_rows(TileDescriptor<A> a, u32 ones) {
    GroupSums<CoreSum<A>, 8> of_step;
    of_step.multiply(a, TileDescriptor<OnesTile<B>>(ones), 0, false);
    wait_for_batches<0>();
    of_step.settle();
    row_sums.sums[0] += of_step.sums[0] * of_rows[0];
    row_sums.sums[2] += of_step.sums[2] * of_rows[1];
  }
};

}  // namespace xk::sm90
