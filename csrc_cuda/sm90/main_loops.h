// What a warpgroup does with each stage of the ring. There are two main loops, and each has:
//   begin()                              before a tile's first step
//   step(stage, release, meanwhile)      `release(index)` gives a stage back to the loader, and
//                                        `meanwhile()` is work to do while the tensor cores are
//                                        busy
//   end(release)                         after which `tile` and `row_sums` are whole
//   close()                              after the block's last tile
#pragma once

#include <backend/sm90/float32.h>
#include <backend/sm90/scales.h>
#include <backend/sm90/tma.h>
#include <backend/sm90/wgmma.h>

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
  static constexpr bool SumsRows = WithRowSums;

  GroupSums<Sum, B::Rows> tile;
  GroupSums<Sum, 8> row_sums;
  u32 stage_in_use;

  XK_DEVICE explicit Accumulating(int) {}
  XK_DEVICE void close() {}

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

// Lets warpgroups at the tensor cores one after the other. Left alone they fall into step, share
// the cores, and then all leave them idle together.
template <int Groups>
struct Turnstile {
  const int own, next;  // Named barriers. Number 0 is the whole block's.

  XK_DEVICE explicit Turnstile(int group) : own(1 + group), next(1 + (group + 1) % Groups) {
    if (group == Groups - 1) leave();
  }

  XK_DEVICE void enter() const {
    if (Groups > 1) asm volatile("bar.sync %0, %1;" ::"r"(own), "n"(2 * GroupThreads) : "memory");
  }

  XK_DEVICE void leave() const {
    if (Groups > 1)
      asm volatile("bar.arrive %0, %1;" ::"r"(next), "n"(2 * GroupThreads) : "memory");
  }

  // Takes up the last group's last arrival.
  XK_DEVICE void close() const {
    if (own == 1) enter();
  }
};

// Each step's product leaves the tensor cores, which keep too few bits, and is scaled and added in
// float. A wide tile takes two turns, for want of registers. Another warpgroup fills the gaps.
template <class A, class B, bool WithRowSums, class PieceKind, int ScalesOfA, int ScalesOfB>
struct Promoting {
  using TileA = A;
  using TileB = B;
  using Sum = float;
  using Pieces = PieceKind;
  using Scales = StageScales<A::Rows, B::Rows, ScalesOfA, ScalesOfB>;
  static constexpr bool SumsRows = WithRowSums;
  static constexpr int Turns = B::Rows > 128 ? 2 : 1, TurnColumns = B::Rows / Turns;
  static constexpr bool ScalesEachColumn = ScalesOfB == B::Rows;

  GroupSums<float, B::Rows> tile;
  GroupSums<float, 8> row_sums;

  XK_DEVICE explicit Promoting(int group) : turnstile(group) {}
  XK_DEVICE void begin() { tile = {}, row_sums = {}; }
  XK_DEVICE void close() { turnstile.close(); }

  // A step's last turn ends in the next step, so that the wait for a stage is hidden too.
  template <class Release, class Work>
  XK_DEVICE void step(const Stage& stage, Release release, Work meanwhile) {
    const TileDescriptor<A> a(stage.a);
    const Scales scales(stage.scales, stage.index);
    const Pieces pieces(stage.step);
    const float of_rows[2] = {scales.of_a(tile.row(0)) * pieces.weight(),
                              scales.of_a(tile.row(2)) * pieces.weight()};
    wait_for_turn();
    if (!stage.is_first) end_last_turn(release);
    stage_in_use = stage.index;
    scales_in_use = scales.address;
    if constexpr (SumsRows) {
      if (stage.sums_rows && pieces.of_b == 0) sum_rows(a, stage.ones, of_rows);
    }
#pragma unroll
    for (int turn = 0; turn < Turns; ++turn) {
      if (turn > 0) {
        wait_for_turn();
        promote(turn - 1);
      }
      turnstile.enter();
      part.multiply(a, TileDescriptor<B>(stage.b), turn * TurnColumns, false);
      turnstile.leave();
      const float of_turn = ScalesEachColumn ? 1.0f : scales.of_b(turn * TurnColumns);
      factors[0] = of_rows[0] * of_turn, factors[1] = of_rows[1] * of_turn;
      if (turn == 0) meanwhile();
    }
  }

  template <class Release>
  XK_DEVICE void end(Release release) {
    wait_for_turn();
    end_last_turn(release);
  }

 private:
  const Turnstile<A::Rows / GroupRows> turnstile;
  GroupSums<CoreSum<A>, TurnColumns> part;  // The turn in flight,
  float factors[2];                         // and what scales its two rows.
  u32 stage_in_use, scales_in_use;

  XK_DEVICE void wait_for_turn() {
    wait_for_batches<0>();
    part.settle();
  }

  template <class Release>
  XK_DEVICE void end_last_turn(Release release) {
    if (!ScalesEachColumn) release(stage_in_use);
    promote(Turns - 1);
    if (ScalesEachColumn) release(stage_in_use);
  }

  XK_DEVICE void promote(int turn) {
    float* sums = tile.sums + turn * (TurnColumns / 2);
#pragma unroll
    for (int first = 0; first < TurnColumns / 2; first += 4) {
      Vector<float, 2> of_columns = {1.0f, 1.0f};
      if constexpr (ScalesEachColumn) {
        of_columns = Scales(scales_in_use, 0).pair_of_b(turn * TurnColumns + tile.column(first));
      }
#pragma unroll
      for (int value = 0; value < 4; ++value) {
        const float factor = factors[value / 2] * of_columns[value % 2];
        sums[first + value] = fmaf(part.sums[first + value], factor, sums[first + value]);
      }
    }
    tile.settle();  // The next turn overwrites `part`, so these must be done before it starts.
  }

  XK_DEVICE void sum_rows(TileDescriptor<A> a, u32 ones, const float (&of_rows)[2]) {
    GroupSums<CoreSum<A>, 8> of_step;
    of_step.multiply(a, TileDescriptor<OnesTile<B>>(ones), 0, false);
    wait_for_batches<0>();
    of_step.settle();
    row_sums.sums[0] += of_step.sums[0] * of_rows[0];
    row_sums.sums[2] += of_step.sums[2] * of_rows[1];
  }
};

}  // namespace xk::sm90
