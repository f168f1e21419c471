// An atom is one wave-wide matrix instruction: D[M][N] += A[M][K] * B[N][K], where both operands
// are indexed (row, k). It gives its shape, and says which element each value of a lane is:
//
//   static constexpr int M, N, K
//   static constexpr int Values       accumulators in a lane
//   static constexpr int Run          how many of them in a row are neighbouring columns
//   static int row(int lane, int value), column(int lane, int value)
//   static constexpr bool Transposes  whether a Major::Row tile loads as cheaply as a Major::K one
//   static void multiply(float (&d)[Values], const A::Fragment&, const B::Fragment&)
//
// and for each operand a struct, A and B, with:
//
//   using Fragment                    a Vector of a lane's values
//   static constexpr int Rows         M or N
//   static constexpr int Run          how many values in a row are neighbours along k
//   static int row(int lane, int value), k(int lane, int value)
//   static void load(Fragment (&)[Count], const SharedTile&, int row, int k, int lane)
//                                     fragments for Count atoms, Rows apart, from (row, k) on
//
// Count is a power of two, `row` a multiple of Count * Rows, and `k` one of K. In an operand's
// maps, the lane and the value set different bits.
#pragma once

#include <xk/shared_tile.h>
#include <xk/types.h>

namespace xk {

// Loads fragments with plain shared memory reads, for any operand map and either major axis.
template <class Operand, int Count, class Tile>
XK_DEVICE void gather_fragments(typename Operand::Fragment (&fragments)[Count], const Tile& tile,
                                int row, int k, int lane) {
  using T = typename Tile::Element;
  constexpr int Run = Tile::Order == Major::K ? Operand::Run : 1;
  constexpr int Values = sizeof(typename Operand::Fragment) / sizeof(T);
#pragma unroll
  for (int index = 0; index < Count; ++index) {
#pragma unroll
    for (int value = 0; value < Values; value += Run) {
      const T* source =
          tile.at(row + Operand::row(lane, 0), Operand::k(lane, 0),
                  index * Operand::Rows + Operand::row(0, value), k + Operand::k(0, value));
      const auto run = read_whole<Vector<T, Run>>(source);
#pragma unroll
      for (int step = 0; step < Run; ++step) fragments[index][value + step] = run[step];
    }
  }
}

// The atom of a chip with no matrix instruction for T: each lane multiplies its own patch.
template <class T, int WaveLanes>
struct ScalarAtom {
  static constexpr int M = 16, N = 16, K = 2;
  static constexpr int Values = M * N / WaveLanes;
  static constexpr int Run = 4;
  static constexpr bool Transposes = true;  // Either way, it reads a few elements at a time.
  static constexpr int LanesAcross = N / Run, LanesDown = WaveLanes / LanesAcross;

  XK_DEVICE static int row(int lane, int value) {
    return lane / LanesAcross + value / Run * LanesDown;
  }
  XK_DEVICE static int column(int lane, int value) {
    return lane % LanesAcross * Run + value % Run;
  }

  template <bool IsA>
  struct Operand {
    using Fragment = Vector<T, (IsA ? Values / ScalarAtom::Run : ScalarAtom::Run) * K>;
    static constexpr int Rows = IsA ? M : N;
    static constexpr int Run = K;

    XK_DEVICE static int row(int lane, int value) {
      return IsA ? ScalarAtom::row(lane, value / K * ScalarAtom::Run) : column(lane, value / K);
    }
    XK_DEVICE static int k(int, int value) { return value % K; }

    template <int Count, class Tile>
    XK_DEVICE static void load(Fragment (&out)[Count], const Tile& tile, int row, int k, int lane) {
      gather_fragments<Operand>(out, tile, row, k, lane);
    }
  };
  using A = Operand<true>;
  using B = Operand<false>;

  XK_DEVICE static void multiply(float (&d)[Values], const typename A::Fragment& a,
                                 const typename B::Fragment& b) {
#pragma unroll
    for (int k = 0; k < K; ++k) {
#pragma unroll
      for (int value = 0; value < Values; ++value) {
        d[value] += to_float(a[value / Run * K + k]) * to_float(b[value % Run * K + k]);
      }
    }
  }
};

}  // namespace xk
