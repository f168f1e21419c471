// The portable product's other sums: an operand's over k, and those of waves that shared out k.
#pragma once

#include <kernels/schedule.h>
#include <xk/shared_tile.h>
#include <xk/widen.h>

namespace xk {

enum class SumsOf { Neither, A, B };

// The sums over k of an operand's rows, from the tiles in shared memory. A thread adds one row in
// the order of k. Blocks that hold the same rows take turns at the steps, and each makes a part.
template <class Sum>
struct RowSums {
  struct Params {
    KSums<Sum> parts;
    u32 turns;  // A power of two.
  };

  const Params& params;
  const u32 turn;  // Blocks past the last turn have none.
  Sum total = 0;

  template <class Ring, int Teams>
  XK_DEVICE void add(int stage, u32 step) {
    using Tile = typename Ring::Tile;
    using T = typename Tile::Element;
    constexpr int Run = Tile::Order == Major::K ? PerChunk<T> : 1;
    constexpr int Share = Tile::Depth / Teams, Unrolled = Run > 1 ? 1 : 8;
    const int row = thread_index();
    if ((step & (params.turns - 1)) != turn || row >= Tile::Rows) return;
#pragma unroll 1
    for (int team = 0; team < Teams; ++team) {
      Sum part = 0;
#pragma unroll Unrolled
      for (int k = 0; k < Share; k += Run) {
        const void* run = Ring::tile(stage).at(row, team * Share + k);
        const auto values = widen<Sum, T>(read_whole<Packed<T, Run>>(run));
#pragma unroll
        for (int index = 0; index < Run; ++index) part += values[index];
      }
      if constexpr (Ring::HasScales) {
        total = fused_multiply_add(part, Ring::scale(stage, team, row), total);
      } else {
        total += part;
      }
    }
  }

  XK_DEVICE void store(u32 split, u32 matrix, i64 first_row, i64 rows) const {
    if (turn < params.turns && thread_index() < rows) {
      params.parts.store(split * params.turns + turn, matrix, first_row + thread_index(), total);
    }
  }
};

// Adds up the sums of a block's teams and of a cluster's blocks, in a fixed order. They pass
// through the ring's memory in pieces, each a chunk from every lane, so that all waves share the
// epilogue.
template <class Mma, int Teams, int Blocks>
struct SharedSums {
  using Atom = typename Mma::Atom;
  using Sum = typename Mma::Sum;
  static constexpr int Width = PerChunk<Sum>;
  using Sums = Vector<Sum, Width>;
  static constexpr int WavePieces = sizeof(Mma::sums) / VectorBytes;
  static constexpr int TilePieces = Mma::TeamWaves * WavePieces;
  // A block is home to the sums of some of a team's waves, and gets a part of them from each
  // source.
  static constexpr int Guests = Mma::TeamWaves / Blocks, Pieces = Guests * WavePieces;
  static constexpr int Sources = Blocks > 1 ? Blocks : Teams;
  static_assert(Guests * Blocks == Mma::TeamWaves, "each block must be home to as many waves");

  Mma& mma;

  // Every thread calls this, once the tiles are used up.
  template <class Output>
  XK_DEVICE void add_up_and_store(const Output& output) {
    sync_block();
    const u32 rank = block_index() % Blocks;
    if constexpr (Blocks > 1) {
      exchange_in_cluster(rank);
    } else {
      write_at(mma.wave * WavePieces);
      sync_block();
    }
#pragma unroll
    for (int first = 0; first < Pieces; first += Teams * Mma::TeamWaves) {
      const u32 piece = first + mma.wave;
      if (piece >= Pieces) break;
      Sums total = read_whole<Sums>(place(piece));
#pragma unroll
      for (int source = 1; source < Sources; ++source) add(total.values, source * Pieces + piece);
      store(output, rank * Pieces + piece, total);
    }
  }

 private:
  XK_DEVICE Chunk* place(int piece) const {
    return reinterpret_cast<Chunk*>(shared_memory()) + piece * Lanes + mma.lane;
  }

  XK_DEVICE static Chunk chunk_of(const Sum* sums) {
    Sums chunk;
#pragma unroll
    for (int index = 0; index < Width; ++index) chunk[index] = sums[index];
    return bit_cast<Chunk>(chunk);
  }

  XK_DEVICE void add(Sum* sums, int piece) const {
    const Sums others = read_whole<Sums>(place(piece));
#pragma unroll
    for (int index = 0; index < Width; ++index) sums[index] += others[index];
  }

  // Calls visit(piece, sums) for this wave's pieces, numbered from `piece` on.
  template <class Visit>
  XK_DEVICE void for_each_piece(int piece, Visit visit) {
    Mma::template for_each<Width>(
        [&](int m, int n, int value) { visit(piece++, &mma.sums[m][n][value]); });
  }

  XK_DEVICE void write_at(int first) {
    for_each_piece(first, [&](int piece, Sum* sums) { write_whole(place(piece), chunk_of(sums)); });
  }

  // The teams' sums meet first, behind the place of those that arrive, so that less is sent.
  XK_DEVICE void exchange_in_cluster(u32 rank) {
    u64* const inbox =
        reinterpret_cast<u64*>(shared_memory() + Teams * TilePieces * Lanes * VectorBytes);
    open_inbox(inbox, TilePieces * Lanes * VectorBytes);
    if (mma.team > 0) write_at(mma.wave * WavePieces);
    sync_block();
    wait_for_open_inboxes();
    if (mma.team == 0) {
      const u32 home = u32(mma.member) / Guests, guest = u32(mma.member) % Guests;
      for_each_piece(0, [&](int piece, Sum* sums) {
#pragma unroll
        for (int team = 1; team < Teams; ++team) {
          add(sums, team * TilePieces + mma.member * WavePieces + piece);
        }
      });
      for_each_piece(rank * Pieces + guest * WavePieces, [&](int piece, Sum* sums) {
        send_to_block(home, inbox, place(piece), chunk_of(sums));
      });
    }
    wait_for_inbox(inbox);
  }

  template <class Output>
  XK_DEVICE void store(const Output& output, u32 piece, const Sums& total) const {
    constexpr int Run = lesser(Atom::Run, Width), AtomPieces = Atom::Values / Width;
    const u32 member = piece / WavePieces, atom = piece % WavePieces / AtomPieces;
    const int row = Mma::first_row_of(member) + atom / Mma::AtomsN * Atom::M;
    const int column = Mma::first_column_of(member) + atom % Mma::AtomsN * Atom::N;
    const auto for_each_run = [&](auto visit) {
#pragma unroll
      for (int index = 0; index < Width; index += Run) {
        const int value = piece % AtomPieces * Width + index;
        visit(row + Atom::row(mma.lane, value), column + Atom::column(mma.lane, value),
              total.values + index);
      }
    };
    output.store(Piece<Run, decltype(for_each_run)>{for_each_run, total});
  }

  // What OutputTile::store takes. It makes room for as many values as this has bytes for.
  template <int RunLength, class ForEachRun>
  struct Piece {
    static constexpr int Run = RunLength;
    ForEachRun for_each_run;
    Sums sums;
  };
};

}  // namespace xk
