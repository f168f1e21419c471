// The main loop for an operand that wgmma cannot read as it lies: 8-bit weights under 16-bit
// activations, which are widened, or TF32 whose k is strided, which is transposed. It has to be
// operand a, which alone can come from registers. See main_loops.h for the interface.
#pragma once

#include <backend/sm90/main_loops.h>
#include <xk/widen.h>

namespace xk::sm90 {

template <class A, class B, int ScalesOfA>
struct FromRegisters {
  using TileA = A;
  using TileB = B;
  using Sum = float;
  using Pieces = OnePiece;
  using Scales = StageScales<A::Rows, B::Rows, ScalesOfA, 0>;
  using Wide = typename B::Element;
  static constexpr bool SumsRows = false, OnlyWgmmaReads = false;
  static constexpr int Parts = TileDescriptor<B>::Parts;

  GroupSums<float, B::Rows> tile;

  XK_DEVICE void begin() {
    if constexpr (Scales::Exist) tile = {};
  }

  template <class Release, class Work>
  XK_DEVICE void step(const Stage& stage, Release release, Work meanwhile) {
    // wgmma reads its registers as it runs, so a half's fragments must outlast its batch. Adding a
    // step's scaled sums takes long enough that the next half should be ready by then.
    wait_for_batches<Scales::Exist>();
    if (!Scales::Exist && !stage.is_first) end_step(release);
    auto& into = Scales::Exist ? of_step : tile;
    const TileDescriptor<B> b(stage.b);
    // The second half is read while the first is multiplied.
#pragma unroll
    for (int first = 0; first < Parts; first += Parts / 2) {
      Chunk fragments[Parts / 2];
#pragma unroll
      for (int part = 0; part < Parts / 2; ++part) {
        if constexpr (A::Order == Major::K) {
          fragments[part] = widened_fragment(stage.a, first + part);
        } else {
          fragments[part] = transposed_fragment(stage.a, first + part);
        }
      }
      if (Scales::Exist && first == 0 && !stage.is_first) {
        wait_for_batches<0>();
        end_step(release);
      }
      in_one_batch([&] {
#pragma unroll
        for (int part = 0; part < Parts / 2; ++part) {
          const bool accumulate = first + part > 0 || !(Scales::Exist || stage.is_first);
          Wgmma<Chunk, Wide, B::Rows>::issue(into.sums, fragments[part], b.at(first + part),
                                             accumulate);
        }
      });
    }
    const Scales scales{stage.scales};
    factors[0] = scales.of_a(tile.row(0)), factors[1] = scales.of_a(tile.row(2));
    stage_in_use = stage.index;
    meanwhile();
  }

  template <class Release>
  XK_DEVICE void end(Release release) {
    wait_for_batches<0>();
    end_step(release);
    tile.settle();
  }

 private:
  GroupSums<float, B::Rows> of_step;
  float factors[2];
  u32 stage_in_use;

  // As in mma.sync: a lane has two rows, and in each a pair in both halves of 16 along k.
  XK_DEVICE static Chunk widened_fragment(u32 rows, int part) {
    const u32 row = thread_index() % GroupThreads / Lanes * WaveRows + lane_index() / 4;
    const u32 first =
        rows + row * A::PanelBytes + (part ^ row % 8) * VectorBytes + lane_index() % 4 * 2;
    Vector<u32, 2> codes;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      u32 upper, lower;
      asm volatile("ld.shared.u16 %0, [%2]; ld.shared.u16 %1, [%2 + %3];"
                   : "=&r"(upper), "=r"(lower)
                   : "r"(first + 8 * half), "n"(8 * A::PanelBytes)
                   : "memory");
      codes[half] = low_halves(upper, lower);
    }
    return bit_cast<Chunk>(widen<Wide, typename A::Element>(codes));
  }

  // A lane has two rows, and in each one value in both halves of 8 along k.
  XK_DEVICE static Chunk transposed_fragment(u32 rows, int part) {
    const u32 row = thread_index() % GroupThreads / Lanes * WaveRows + lane_index() / 4;
    const u32 lines = rows + (row / A::PanelLength * A::Lines + 8 * part) * A::PanelBytes;
    // Odd lanes read the later half first, so that no two lanes meet in a bank.
    const bool is_odd = lane_index() % 2;
    const auto read = [&](u32 row, bool is_later) {
      const u32 k = lane_index() % 4 + 4 * is_later;
      const u32 in_line = row % A::PanelLength * sizeof(float) ^ k * VectorBytes;
      u32 value;
      asm volatile("ld.shared.u32 %0, [%1];"
                   : "=r"(value)
                   : "r"(lines + k * A::PanelBytes + in_line)
                   : "memory");
      return value;
    };
    Chunk fragment;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const u32 first = read(row + 8 * half, is_odd), second = read(row + 8 * half, !is_odd);
      fragment[half] = is_odd ? second : first;
      fragment[2 + half] = is_odd ? first : second;
    }
    return fragment;
  }

  template <class Release>
  XK_DEVICE void end_step(Release release) {
    release(stage_in_use);
    if constexpr (Scales::Exist) {
      of_step.settle();
#pragma unroll
      for (int value = 0; value < B::Rows / 2; ++value) {
        tile.sums[value] = fmaf(of_step.sums[value], factors[value / 2 % 2], tile.sums[value]);
      }
      tile.settle();
    }
  }
};

}  // namespace xk::sm90
