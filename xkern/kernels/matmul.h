// The portable matrix product: a block computes one work item through a ring of shared tiles.
#pragma once

#include <kernels/matmul_operand.h>
#include <kernels/matmul_store.h>
#include <kernels/matmul_sums.h>
#include <kernels/schedule.h>
#include <xk/ring.h>
#include <xk/shared_sums.h>
#include <xk/tiled_mma.h>

namespace xk {

// A and B are each an OperandAccess. With `Promoted`, each step's sums leave the atom and are added
// to floats, which is also where scales come in. The `Blocks` of a cluster share out an item's
// steps, and the `Teams` of a block each step's depth. `Staged` results pass through shared memory.
template <class A, class B, class Results, SumsOf Summed, bool Promoted, bool Staged,
          bool ReadsAhead, int TileM, int TileN, int TileK, int WavesM, int WavesN, int Teams,
          int Blocks, int Stages>
struct Matmul {
  using InputA = typename A::Input;
  using InputB = typename B::Input;
  static constexpr bool Widens = A::Widens || B::Widens;
  using Atom = Select<Widens, WideningAtom<InputA, !A::Widens>, MatrixAtom<InputA, InputB>>;
  using Sum = Select<Promoted, float, typename Atom::Sum>;
  using Mma = TiledMma<Atom, InputA, InputB, Sum, TileM, TileN, WavesM, WavesN, Teams>;
  // Floats may be multiplied as doubles.
  using FinalSum = Select<IsSame<typename A::Stored, float>, float, Sum>;
  static constexpr int Threads = Mma::Threads;

  // Shared memory has the tiles of a, the tiles of b, the scales of a, and the scales of b.
  static constexpr int TilesOfB = Stages * TileM * TileK * sizeof(typename A::Element);
  static constexpr int ScalesOfA = TilesOfB + Stages * TileN * TileK * sizeof(typename B::Element);
  static constexpr int ScalesOfB =
      ScalesOfA + (A::Scaling == Scaled::BySteps) * Stages * Teams * TileM * sizeof(float);
  using RingA = OperandRing<A, Atom, TileM, TileK, Teams, Threads, 0, ScalesOfA>;
  using RingB = OperandRing<B, Atom, TileN, TileK, Teams, Threads, TilesOfB, ScalesOfB>;
  using LoaderA = typename RingA::Loader;
  using LoaderB = typename RingB::Loader;

  static constexpr bool OnlyMultiplies = !Promoted && Summed == SumsOf::Neither;
  static constexpr bool Streams = Teams * Blocks > 1 && LoaderA::Parts + LoaderB::Parts == 0;

  // Small tiles wait for memory, and only other blocks hide that. Left alone, a compiler spends on
  // addresses the registers that those blocks need. Beside a block that streams runs the next
  // launch.
  static constexpr int ThreadsPerUnit = [] {
    constexpr int TileBytes = TileM * TileN * sizeof(Sum), LaneBytes = sizeof(Mma::sums);
    if (Streams) {
      const bool is_light = Summed == SumsOf::Neither && A::Widens != B::Widens;
      return is_light && LaneBytes <= (Promoted ? 64 : 128) ? 512 : 0;
    }
    if (Widens || !OnlyMultiplies || (ReadsAhead && IsSame<Sum, double>)) return 0;
    return TileBytes <= 8192 ? 512 : TileBytes <= 16384 ? 384 : 0;
  }();
  static constexpr int BlocksPerUnit = greater(ThreadsPerUnit / Threads, 1);
  static_assert(Stages > 1 || (OnlyMultiplies && !AsyncCopy),
                "one stage serves only the plain product, through registers");
  static_assert(!ReadsAhead || (!Promoted && LoaderA::Parts + LoaderB::Parts == 0),
                "reading ahead leaves no step whole, and no registers for tiles");
  // With fewer, a turn of the loop may end and begin with products into the same sums. NVIDIA's
  // compiler 13.0 can leave out the wait between those two.
  static_assert(!ReadsAhead || !IsSame<Sum, double> || sizeof(Mma::sums) >= 16 * sizeof(double),
                "too few sums of doubles to read ahead");
  static_assert(Promoted || !(RingA::HasScales || RingB::HasScales), "scales apply to promotions");

  struct Params {
    typename A::Params a;
    typename B::Params b;
    Results out;
    Schedule schedule;
    Select<Summed == SumsOf::Neither, Absent, typename RowSums<FinalSum>::Params> sums;
  };

  // Both operands' loaders, which move in step.
  struct Loaders {
    RingA a;
    RingB b;

    XK_DEVICE void start(int stage, int index) {
      a.start(stage, index);
      b.start(stage, index);
    }

    XK_DEVICE void start_short(int stage, int index, int depth) {
      a.start_short(stage, index, depth);
      b.start_short(stage, index, depth);
    }

    // Like loaders take turns, as one instruction can often store to the same place in both tiles.
    XK_DEVICE void finish(int stage) const {
      constexpr bool InTurns = LoaderA::Parts == LoaderB::Parts;
#pragma unroll
      for (int part = 0; part < LoaderA::Parts; ++part) {
        a.finish_part(stage, part);
        if constexpr (InTurns) b.finish_part(stage, part);
      }
#pragma unroll
      for (int part = InTurns ? LoaderB::Parts : 0; part < LoaderB::Parts; ++part) {
        b.finish_part(stage, part);
      }
      a.finish_scales(stage);
      b.finish_scales(stage);
    }
  };

  XK_DEVICE static void run(const Params& params) {
    const Schedule& schedule = params.schedule;
    const WorkItem item = schedule.item(block_index() / Blocks);
    const u32 split = item.split * Blocks + block_index() % Blocks;
    const KRange range = schedule.k_range(split);
    const i64 row = i64{item.tile_row} * TileM, column = i64{item.tile_column} * TileN;
    const i64 k = i64{range.first} * TileK;
    const int last = int(range.count) - 1;

    Loaders loaders{RingA::at(params.a, schedule, item.matrix, row, k, schedule.m),
                    RingB::at(params.b, schedule, item.matrix, column, k, schedule.n)};
    const auto output = [&] { return params.out.tile(schedule, item, row, column, TileM, TileN); };
    Mma mma;
    // These products are so short that each wait for memory counts.
    if constexpr (Streams && !Results::Plain) output().prefetch(thread_index());
    wait_for_earlier_kernels();
    let_next_kernel_start();

    const auto multiply_all = [&](auto also) {
      if (last < 0) return;
      // Only the last tile can be short. It goes first, which leaves the loops nothing to check.
      open_ring(loaders, last, lesser<i64>(TileK, schedule.k - k - i64{last} * TileK));
      if constexpr (ReadsAhead) {
        multiply_a_slice_behind(mma, loaders, last, also);
      } else if constexpr (Stages > 1) {
        run_ring<Stages>(loaders, last, [&](int stage, int step) {
          multiply_stage(mma, stage);
          also(stage, step);
        });
      } else {
        multiply_in_place(mma, loaders, last);
      }
    };
    if constexpr (Summed == SumsOf::Neither) {
      multiply_all([](int, int) {});
    } else {
      constexpr bool OfA = Summed == SumsOf::A;
      using Ring = Select<OfA, RingA, RingB>;
      static_assert(Ring::Tile::Rows <= Threads, "each row needs a thread");
      RowSums<FinalSum> sums{params.sums, OfA ? item.tile_column : item.tile_row};
      multiply_all([&](int stage, int step) { sums.template add<Ring, Teams>(stage, step); });
      const i64 first = OfA ? row : column, extent = OfA ? schedule.m : schedule.n;
      sums.store(split, item.matrix, first, lesser<i64>(Ring::Tile::Rows, extent - first));
    }

    if constexpr (Teams * Blocks > 1) {
      SharedSums<Mma, Teams, Blocks>{mma}.add_up_and_store(output());
    } else if constexpr (Staged) {
      store_staged<FinalSum, TileM, TileN>(mma, output());
    } else {
      output().store(mma);
    }
  }

  XK_DEVICE static void multiply_stage(Mma& mma, int stage) {
    if constexpr (Promoted) {
      mma.accumulate_scaled(RingA::tile(stage), RingB::tile(stage), [&](int row, int column) {
        const float of_row = RingA::scale(stage, mma.team, row);
        constexpr bool HasBoth = RingA::HasScales && RingB::HasScales;
        return (HasBoth ? SplitFactor::of(of_row) : SplitFactor{1, of_row})
            .times(RingB::scale(stage, mma.team, column));
      });
    } else {
      mma.accumulate(RingA::tile(stage), RingB::tile(stage));
    }
  }

  // With `ReadsAhead`, each slice is multiplied while the next is read, across barriers too.
  template <class Also>
  XK_DEVICE static void multiply_a_slice_behind(Mma& mma, Loaders& loaders, int count, Also also) {
    constexpr int Share = TileK / Teams;
    typename Mma::Slice held = {};
    int step = 0;
    run_direct_ring<Stages>(loaders, count, [&](int stage, auto refill) {
#pragma unroll
      for (int k = 0; k < Share; k += Atom::K) {
        const auto next = mma.read(RingA::tile(stage), RingB::tile(stage), mma.team * Share + k);
        if (k == 0) refill();
        Mma::multiply(mma.sums, held);
        held = next;
      }
      also(stage, step++);
    });
    Mma::multiply(mma.sums, held);
  }

  // For tiles so large that only one stage fits. The next tiles wait in registers, and take the
  // place of these during the products of their last slice. Like run_ring, it takes the tiles in
  // stage 0, and then the first `count` whole ones.
  XK_DEVICE static void multiply_in_place(Mma& mma, Loaders& loaders, int count) {
    constexpr int SliceK = Mma::Atom::K, Loads = LoaderA::Pieces + LoaderB::Pieces;
    // Stores that are narrower than chunks pair up if both operands have them.
    constexpr int Stores =
        LoaderA::Parts == LoaderB::Parts ? Loads : LoaderA::Parts + LoaderB::Parts;
    const auto a = RingA::tile(0);
    const auto b = RingB::tile(0);
    if (count > 0) loaders.start(0, 0);
#pragma unroll 1
    for (int next = 1; next < count; ++next) {
      sync_block();
      auto slice = mma.read(a, b, 0);
#pragma unroll
      for (int k = SliceK; k < TileK; k += SliceK) {
        await_shared_reads();
        Mma::multiply(mma.sums, slice);
        keep_order();
        slice = mma.read(a, b, k);
      }
      await_reads_and_sync();
      loaders.finish(0);
      loaders.start(0, next);
      Mma::multiply(mma.sums, slice);
      spread_among_products<Stores, Loads, Mma::AtomsM * Mma::AtomsN>();
    }
    // The last two steps have nothing more to load.
#pragma unroll 1
    for (int left = lesser(count, 1);; --left) {
      sync_block();
      mma.accumulate(a, b);
      if (left == 0) break;
      sync_block();
      loaders.finish(0);
    }
  }
};

}  // namespace xk
