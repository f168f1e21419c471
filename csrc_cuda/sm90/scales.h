// Scales that change along k. A wave of their own copies each step's into the ring, whatever their
// strides, so that they arrive with the tiles that they belong to.
#pragma once

#include <backend/sm90/barrier.h>
#include <kernels/schedule.h>

namespace xk::sm90 {

// What the plan says of one operand's scales.
struct ScaleFeed {
  Strided<const float> scales;
  Divisor<u32> block_rows, block_steps;
  u32 is_in_chunks;  // Whether each row has a scale, and a step's are aligned and contiguous.
};

// A stage's scales: `OfA` for the rows of a's tile and `OfB` for b's, evenly spaced, or none.
template <int TileM, int TileN, int OfA, int OfB>
struct StageScales {
  static constexpr bool Exist = OfA + OfB > 0, AreMany = OfB > Lanes;
  static constexpr int Bytes =
      ceil_div<int>((OfA + OfB) * sizeof(float), VectorBytes) * VectorBytes;

  struct Feeds {
    ScaleFeed a, b;
  };
  using Params = Select<Exist, Feeds, int>;

  u32 address;

  // A stage has room for the scales of two laps. They are then sent for before it is empty, and
  // never come after its tiles.
  static constexpr int Laps = 2;
  XK_DEVICE static StageScales at(u32 first, const Ring& ring) {
    return {first + (ring.stage * Laps + ring.lap) * Bytes};
  }

  XK_DEVICE float of_a(int row) const { return OfA ? read(row) : 1.0f; }
  XK_DEVICE float of_b(int column) const { return OfB ? read(OfA + column * OfB / TileN) : 1.0f; }

  // Two neighbours, where each row, or each column, has a scale.
  XK_DEVICE Vector<float, 2> pair_of_a(int row) const { return read_pair(row); }
  XK_DEVICE Vector<float, 2> pair_of_b(int column) const { return read_pair(OfA + column); }

  // One operand's side of the copies, for one tile of the result. Each instruction of a step delays
  // the waves that promote sums beside this one, so all that a step can do without is done here.
  template <int Rows, int Count>
  struct Source {
    static constexpr int Rounds = ceil_div(Count, Lanes), PerChunk = VectorBytes / sizeof(float);

    const ScaleFeed& feed;
    const bool takes_chunks;
    const float* of_step;
    u32 steps_left;  // In this block.
    int offsets[greater(Rounds, 1)];

    XK_DEVICE Source(const ScaleFeed& feed, const float* matrix, u32 first_row, u32 rows, u32 step)
        : feed(feed), takes_chunks(Count > Lanes && feed.is_in_chunks && first_row + Rows <= rows) {
      steps_left = feed.block_steps.value - feed.block_steps.take(step);
      of_step = matrix + step * feed.scales.strides[0];
      if (takes_chunks) of_step += first_row + lane_index() * PerChunk;
#pragma unroll
      for (int round = 0; round < Rounds; ++round) {
        // Rows past the end take the last row's scale. Their sums are never stored.
        u32 block = lesser(first_row + (round * Lanes + lane_index()) * (Rows / greater(Count, 1)),
                           rows - 1);
        feed.block_rows.take(block);
        offsets[round] = block * int(feed.scales.strides[1]);
      }
    }

    // Those of the next step.
    template <bool InChunks>
    XK_DEVICE void copy(u32 to) {
      if constexpr (InChunks) {
#pragma unroll
        for (int first = 0; first < Count; first += Lanes * PerChunk) {
          copy_if<VectorBytes>(first + lane_index() * PerChunk, to, of_step + first);
        }
      } else {
#pragma unroll
        for (int round = 0; round < Rounds; ++round) {
          copy_if<sizeof(float)>(round * Lanes + lane_index(), to, of_step + offsets[round]);
        }
      }
      if (--steps_left == 0) steps_left = feed.block_steps.value, of_step += feed.scales.strides[0];
    }

   private:
    template <int Size>
    XK_DEVICE static void copy_if(int index, u32 to, const float* from) {
      if (Count % (Lanes * Size / 4) != 0 && index >= Count) return;
      if constexpr (Size == VectorBytes) {
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to + index * 4), "l"(from)
                     : "memory");
      } else {
        asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(to + index * 4), "l"(from)
                     : "memory");
      }
    }
  };
  using SourceA = Source<TileM, OfA>;
  using SourceB = Source<TileN, OfB>;

  // Sends a tile's scales through the ring, in a loop of its own for each way to copy them.
  XK_DEVICE static void feed(SourceA a, SourceB b, u32 steps, u32 first, Ring& ring) {
    if (a.takes_chunks && b.takes_chunks) return feed_as<true, true>(a, b, steps, first, ring);
    if (a.takes_chunks) return feed_as<true, false>(a, b, steps, first, ring);
    if (b.takes_chunks) return feed_as<false, true>(a, b, steps, first, ring);
    feed_as<false, false>(a, b, steps, first, ring);
  }

 private:
  // Each lane of the wave counts as one arrival at a stage, once its copies have landed.
  template <bool ChunksOfA, bool ChunksOfB>
  XK_DEVICE static void feed_as(SourceA& a, SourceB& b, u32 steps, u32 first, Ring& ring) {
#pragma unroll 1
    for (; steps > 0; --steps, ring.advance()) {
      const u32 to = at(first, ring).address, full = ring.full(ring.stage).address;
      if constexpr (OfA > 0) a.template copy<ChunksOfA>(to);
      if constexpr (OfB > 0) b.template copy<ChunksOfB>(to + OfA * 4);
      ring.wait_until_empty();
      asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(full) : "memory");
    }
  }

  XK_DEVICE float read(int index) const {
    float value;
    asm volatile("ld.shared.f32 %0, [%1];" : "=f"(value) : "r"(address + index * 4) : "memory");
    return value;
  }

  XK_DEVICE Vector<float, 2> read_pair(int index) const {
    Vector<float, 2> pair;
    asm volatile("ld.shared.v2.f32 {%0,%1}, [%2];"
                 : "=f"(pair[0]), "=f"(pair[1])
                 : "r"(address + index * 4)
                 : "memory");
    return pair;
  }
};

}  // namespace xk::sm90
