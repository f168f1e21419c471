// A block's product of two tiles in shared memory, by a grid of waves that each repeat one atom.
#pragma once

#include <xk/primitives.h>

namespace xk {

template <class T, int TileM, int TileN, int WavesM, int WavesN>
struct TiledMma {
  using Atom = MatrixAtom<T>;
  static constexpr int Threads = WavesM * WavesN * Lanes;
  static constexpr int WaveM = TileM / WavesM, WaveN = TileN / WavesN;
  static constexpr int AtomsM = WaveM / Atom::M, AtomsN = WaveN / Atom::N;
  static constexpr int Run = Atom::Run;
  static_assert(AtomsM * Atom::M * WavesM == TileM && AtomsN * Atom::N * WavesN == TileN,
                "each wave's share of the tile must be a whole number of atoms");
  static_assert((AtomsM & (AtomsM - 1)) == 0 && (AtomsN & (AtomsN - 1)) == 0,
                "fragments are loaded in powers of two");

  float sums[AtomsM][AtomsN][Atom::Values] = {};
  const int lane = lane_index();
  const int first_row = u32(wave_index()) / WavesN * WaveM;
  const int first_column = u32(wave_index()) % WavesN * WaveN;

  // A wave's operands for one atom's depth.
  struct Slice {
    typename Atom::A::Fragment a[AtomsM];
    typename Atom::B::Fragment b[AtomsN];
  };

  template <class TileA, class TileB>
  XK_DEVICE Slice read(const TileA& a, const TileB& b, int k) const {
    static_assert(TileA::Depth == TileB::Depth && TileA::Depth % Atom::K == 0,
                  "the tiles need one depth, of a whole number of atoms");
    Slice slice;
    Atom::A::load(slice.a, a, first_row, k, lane);
    Atom::B::load(slice.b, b, first_column, k, lane);
    return slice;
  }

  XK_DEVICE void multiply(const Slice& slice) {
#pragma unroll
    for (int m = 0; m < AtomsM; ++m) {
#pragma unroll
      for (int n = 0; n < AtomsN; ++n) Atom::multiply(sums[m][n], slice.a[m], slice.b[n]);
    }
  }

  template <class TileA, class TileB>
  XK_DEVICE void accumulate(const TileA& a, const TileB& b) {
    // Shallow atoms have many steps, and their reads would be gathered into too many registers.
    constexpr int Unrolled = Atom::K < 16 ? 1 : 4;
#pragma unroll Unrolled
    for (int k = 0; k < TileA::Depth; k += Atom::K) {
      multiply(read(a, b, k));
      if constexpr (AtomsM * AtomsN >= 32) keep_order();  // Two slices would not fit the registers.
    }
  }

  // Calls visit(row, column, values) for each of this lane's runs of Run neighbouring sums.
  template <class Visit>
  XK_DEVICE void for_each_run(Visit visit) const {
#pragma unroll
    for (int m = 0; m < AtomsM; ++m) {
#pragma unroll
      for (int n = 0; n < AtomsN; ++n) {
#pragma unroll
        for (int value = 0; value < Atom::Values; value += Run) {
          visit(first_row + m * Atom::M + Atom::row(lane, value),
                first_column + n * Atom::N + Atom::column(lane, value), &sums[m][n][value]);
        }
      }
    }
  }
};

}  // namespace xk
