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
};

// A stage's scales: `OfA` for the rows of a's tile and `OfB` for b's, evenly spaced. Either may be
// 0.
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

  XK_DEVICE StageScales(u32 first_stage, u32 stage) : address(first_stage + stage * Bytes) {}

  XK_DEVICE float of_a(int row) const { return OfA ? read(row) : 1.0f; }
  XK_DEVICE float of_b(int column) const { return OfB ? read(OfA + column * OfB / TileN) : 1.0f; }

  // Two neighbours, where b has a scale for each column.
  XK_DEVICE Vector<float, 2> pair_of_b(int column) const {
    Vector<float, 2> pair;
    asm volatile("ld.shared.v2.f32 {%0,%1}, [%2];"
                 : "=f"(pair[0]), "=f"(pair[1])
                 : "r"(address + (OfA + column) * 4)
                 : "memory");
    return pair;
  }

  // One operand's side of the copies, for one tile of the result. One wave is slow at arithmetic,
  // so all of it that a step can do without is done here.
  template <int Rows, int Count>
  struct Source {
    static constexpr int Rounds = ceil_div(Count, Lanes);

    const ScaleFeed& feed;
    const float* const matrix;
    int offsets[greater(Rounds, 1)];

    XK_DEVICE Source(const ScaleFeed& feed, const float* matrix, u32 first_row, u32 rows)
        : feed(feed), matrix(matrix) {
#pragma unroll
      for (int round = 0; round < Rounds; ++round) {
        // Rows past the end take the last row's scale. Their sums are never stored.
        u32 block = lesser(first_row + (round * Lanes + lane_index()) * (Rows / greater(Count, 1)),
                           rows - 1);
        feed.block_rows.take(block);
        offsets[round] = block * int(feed.scales.strides[1]);
      }
    }

    XK_DEVICE void copy(u32 step, u32 to) const {
      feed.block_steps.take(step);
      const float* of_step = matrix + step * feed.scales.strides[0];
#pragma unroll
      for (int round = 0; round < Rounds; ++round) {
        const int index = round * Lanes + lane_index();
        if (Count % Lanes == 0 || index < Count) {
          asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(to + index * 4),
                       "l"(of_step + offsets[round])
                       : "memory");
        }
      }
    }
  };
  using SourceA = Source<TileM, OfA>;
  using SourceB = Source<TileN, OfB>;

  // Each lane of the wave counts as one arrival at `full`, once its copies have landed.
  XK_DEVICE void fill(const SourceA& a, const SourceB& b, u32 step, Barrier full) const {
    if constexpr (OfA > 0) a.copy(step, address);
    if constexpr (OfB > 0) b.copy(step, address + OfA * 4);
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(full.address)
                 : "memory");
  }

 private:
  XK_DEVICE float read(int index) const {
    float value;
    asm volatile("ld.shared.f32 %0, [%1];" : "=f"(value) : "r"(address + index * 4) : "memory");
    return value;
  }
};

}  // namespace xk::sm90
