// The warpgroup's matrix instruction: four waves compute 64 rows, asynchronously.
#pragma once

#include <xk/primitives.h>

namespace xk::sm90 {

constexpr int GroupThreads = 4 * Lanes;
constexpr int GroupRows = 64, WaveRows = 16;
constexpr int WgmmaK = 16;

// C++ cannot vary the length of an operand list, so the plan writes the one it needs:
//   template <bool RowMajorA, bool RowMajorB>
//   static void issue(float (&d)[N / 2], u64 a, u64 b, bool accumulate);
template <class T, int N>
struct Wgmma;

// How wgmma finds a BoxedTile.
template <class Tile>
struct TileDescriptor {
  static constexpr bool KMajor = Tile::Order == Major::K;
  static constexpr u64 Swizzle = Tile::PanelBytes == 128 ? 1 : Tile::PanelBytes == 64 ? 2 : 3;
  static constexpr u64 EightLines = 8 * Tile::PanelBytes, Panel = Tile::Lines * Tile::PanelBytes;
  static constexpr u64 Layout = Swizzle << 62 | EightLines / 16 << 32 | Panel / 16 << 16;
  static constexpr u32 StepBytes =
      WgmmaK * (KMajor ? sizeof(typename Tile::Element) : Tile::PanelBytes);

  u32 start;

  // A block's addresses carry its rank in the cluster above the bits that the field has.
  XK_DEVICE explicit TileDescriptor(u32 address) : start(address / 16 % (1 << 14)) {}

  XK_DEVICE u64 at_step(int step) const {
    return (Layout & ~0xFFFFFFFFull) | (u32(Layout) + start + step * (StepBytes / 16));
  }
};

// A warpgroup's 64 by N sums. Each wave has 16 rows, laid out as in mma.sync.
template <class T, int N>
struct GroupMma {
  static constexpr int Run = 2;

  float sums[N / 2];

  // Issues the product of two tiles at these addresses as one batch.
  template <class TileA, class TileB>
  XK_DEVICE void start(u32 a_address, u32 b_address, bool accumulate) {
    const TileDescriptor<TileA> a(a_address);
    const TileDescriptor<TileB> b(b_address);
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
    for (int step = 0; step < TileA::Depth / WgmmaK; ++step) {
      Wgmma<T, N>::template issue<TileA::Order == Major::Row, TileB::Order == Major::Row>(
          sums, a.at_step(step), b.at_step(step), accumulate || step > 0);
    }
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
  }

  XK_DEVICE void wait_for_all_but_last() {
    asm volatile("wgmma.wait_group.sync.aligned 1;" ::: "memory");
  }

  XK_DEVICE void wait_for_all() {
    asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
    // Keeps the compiler from reading the sums before the wait.
#pragma unroll
    for (float& sum : sums) asm volatile("" : "+f"(sum)::"memory");
  }

  // Where one of this lane's sums lies. Rows count over the whole block.
  XK_DEVICE static int row(int value) {
    return thread_index() / Lanes * WaveRows + MmaSyncAtom<T>::row(lane_index(), value);
  }
  XK_DEVICE static int column(int value) { return MmaSyncAtom<T>::column(lane_index(), value); }

  // Calls visit(row, column, values) for each pair of neighbours.
  template <class Visit>
  XK_DEVICE void for_each_run(Visit visit) const {
#pragma unroll
    for (int value = 0; value < N / 2; value += Run) visit(row(value), column(value), &sums[value]);
  }
};

}  // namespace xk::sm90
