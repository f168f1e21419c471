// The group product of <xk/group_mma.h>, as Hopper's wgmma.
#pragma once

#include <backend/sm90/barrier.h>
#include <backend/sm90/wgmma.h>
// Written by backends/cuda/sm90/wgmma.py: sm90::Wgmma for each width that is a power of two.
#include <backend/sm90/wgmma_instructions.h>

namespace xk {

struct GroupMma {
  static constexpr int Waves = sm90::GroupThreads / Lanes, MaxColumns = 256;

  // Only 16-bit tiles can be transposed, and then in whole panels.
  template <class Tile, int Rows>
  static constexpr bool Reads =
      Tile::Pattern == Swizzle::Plain && Tile::PanelBytes >= sm90::WgmmaBytes &&
      (Tile::Order == Major::K ||
       (sizeof(typename Tile::Element) == 2 && Rows % Tile::PanelLength == 0));

  template <class Sums, class TileA, class TileB>
  XK_DEVICE static void start(Sums& sums, const TileA& a, int row, const TileB& b, int column,
                              bool accumulate) {
    const sm90::TileDescriptor<TileA> of_a(shared_address(a.base));
    issue<Named<typename TileA::Element>, TileA::Order>(
        sums, b, column, accumulate,
        [&](int part, int m) { return of_a.at(part, row + m * sm90::GroupRows); });
  }

  template <class Sums, class Fragment, int Steps, int AtomsM, class TileB>
  XK_DEVICE static void start(Sums& sums, const Fragment (&a)[Steps][AtomsM], const TileB& b,
                              int column, bool accumulate) {
    // NVRTC 13.0 can reuse a fragment's registers after the wait, though a later turn needs it.
    // So wgmma gets a copy, through a mask of ones that the assembler can neither drop nor hoist.
    // Being volatile, the copy also stays ahead of the fence.
    const u32 ones = __ballot_sync(AllLanes, true);
    Chunk ready[Steps * AtomsM];
#pragma unroll
    for (int index = 0; index < Steps * AtomsM; ++index) {
      ready[index] = bit_cast<Chunk>(a[index / AtomsM][index % AtomsM]);
#pragma unroll
      for (u32& word : ready[index].values) {
        asm volatile("and.b32 %0, %0, %1;" : "+r"(word) : "r"(ones) : "memory");
      }
    }
    issue<Chunk, Major::K>(sums, b, column, accumulate,
                           [&](int part, int m) { return ready[part * AtomsM + m]; });
  }

  template <int Pending, class Sum, int AtomsM, int AtomsN, int Values>
  XK_DEVICE static void wait(Sum (&sums)[AtomsM][AtomsN][Values]) {
    sm90::wait_for_batches<Pending>();
    if constexpr (!IsSame<Sum, double>) settle(sums);
  }

 private:
  template <class T>
  using Named = Select<IsSame<T, tfloat32>, float, T>;

  // Atoms that lie side by side have their values in wgmma's order.
  template <class Sum, int AtomsN, int Values>
  XK_DEVICE static auto& as_group(Sum (&atoms)[AtomsN][Values]) {
    return reinterpret_cast<sm90::GroupSums<Sum, 2 * AtomsN * Values>&>(atoms);
  }

  template <class Strip, int AtomsM>
  XK_DEVICE static void settle(Strip (&sums)[AtomsM]) {
#pragma unroll
    for (int m = 0; m < AtomsM; ++m) as_group(sums[m]).settle();
  }

  template <class A, Major OrderA, class Sum, int AtomsM, int AtomsN, class TileB, class OperandA>
  XK_DEVICE static void issue(Sum (&sums)[AtomsM][AtomsN][8], const TileB& b, int column,
                              bool accumulate, OperandA operand_a) {
    using Instruction = sm90::Wgmma<A, Named<typename TileB::Element>, 16 * AtomsN>;
    const sm90::TileDescriptor<TileB> of_b(shared_address(b.base));
    // wgmma reads through another proxy than stores write. With the fence on this side of the
    // caller's barrier, sync_block() is all that a tile needs on any chip.
    sm90::publish_shared_writes();
    settle(sums);
    sm90::in_one_batch([&] {
#pragma unroll
      for (int part = 0; part < of_b.Parts; ++part) {
#pragma unroll
        for (int m = 0; m < AtomsM; ++m) {
          Instruction::template issue<OrderA == Major::Row, TileB::Order == Major::Row>(
              as_group(sums[m]).sums, operand_a(part, m), of_b.at(part, column),
              accumulate || part > 0);
        }
      }
    });
  }
};

}  // namespace xk
