// The store for results with contiguous rows, of any alignment. A wave passes its 16 rows through
// shared memory, and writes them as aligned chunks while the tensor cores are on the next tile.
#pragma once

#include <backend/sm90/stores.h>
#include <backend/sm90/tma.h>
#include <xk/chunk.h>

namespace xk::sm90 {

// With `Holds`, the lower eight rows wait in registers, which saves half of the shared memory.
// With `ReadsAhead`, c is of the result's type and lies in aligned pairs. A whole row of it is then
// read at once, into the registers that the finished row will take.
template <class Out, int TileM, int TileN, bool Holds, bool ReadsAhead>
struct RowStore {
  using Pair = Vector<Out, 2>;
  static constexpr int Width = PerChunk<Out>;
  static constexpr int StagedRows = Holds ? 8 : 16;
  static constexpr int Pitch = TileN + greater(Width, 8);  // Puts the rows in different banks.
  static constexpr int SharedBytes = TileM / WaveRows * StagedRows * Pitch * sizeof(Out);
  static constexpr int Pairs = TileN / 8;  // A lane's, in one row.

  // In one pass, a wave writes a span of each of some rows.
  static constexpr int Chunks = TileN / Width, Spans = ceil_div(Chunks, Lanes);
  static constexpr int LanesPerRow = Chunks > 16 ? 32 : Chunks > 8 ? 16 : 8;
  static constexpr int RowsAtOnce = Lanes / LanesPerRow;
  static constexpr int RowsPerStep = RowsAtOnce == 1 && (Spans > 1 || !Holds) ? 2 : 4;
  static constexpr int Passes = RowsPerStep / RowsAtOnce * Spans;

  Out* const staged;
  const i64 row_stride;
  Pair lower_rows[Pairs];
  Out* origin;  // Of the next row.
  int next_row = 0, rows = 0, columns;
  bool is_aligned;

  XK_DEVICE explicit RowStore(const Workspace& workspace)
      : staged(reinterpret_cast<Out*>(workspace.own) + wave_index() * StagedRows * Pitch),
        row_stride(workspace.row_stride) {}

  template <class Tile>
  XK_DEVICE void prefetch(const Tile& tile) const {
    if constexpr (ReadsAhead) {
      constexpr int PerLine = 128 / sizeof(Out);
      const Out* row = row_of_c(tile, wave_index() * WaveRows + lane_index() / 2);
#pragma unroll
      for (int first = 0; first < TileN + PerLine - 1; first += 2 * PerLine) {
        const int column = first + lane_index() % 2 * PerLine;
        if (tile.columns > 0) prefetch_global(row + lesser(column, tile.columns - 1));
      }
    }
  }

  // Every row needs each column's terms. They lie where the rows will, until those are finished.
  template <class Tile>
  XK_DEVICE void prepare(const Tile& tile) {
    if constexpr (ReadsAhead) read_c(tile, 8, lower_rows);
    if constexpr (Tile::ColumnFactors || Tile::ColumnAddends) {
      static_assert(TileN * sizeof(typename Tile::Terms) <= StagedRows * Pitch * sizeof(Out));
      typename Tile::Terms terms[ceil_div(TileN, Lanes)];
#pragma unroll
      for (int first = 0; first < TileN; first += Lanes) {
        terms[first / Lanes] = tile.column_terms(lesser(first + lane_index(), TileN - 1));
      }
      __syncwarp();
#pragma unroll
      for (int first = 0; first < TileN; first += Lanes) {
        const int column = lesser(first + lane_index(), TileN - 1);
        reinterpret_cast<typename Tile::Terms*>(staged)[column] = terms[first / Lanes];
      }
      __syncwarp();
    }
  }

  template <class Sums, class Tile>
  XK_DEVICE void take(const Sums& sums, const Tile& tile) {
    Pair upper_rows[Pairs];
    if constexpr (ReadsAhead) {
      finish_over_c(sums, 2, tile, lower_rows);
      read_c(tile, 0, upper_rows);
      finish_over_c(sums, 0, tile, upper_rows);
    } else {
      finish_both(sums, tile, upper_rows);
    }
    stage(upper_rows, 0);
    if constexpr (!Holds) stage(lower_rows, 8);
    const int first_row = wave_index() * WaveRows;
    origin = tile.origin + first_row * row_stride;
    rows = lesser(tile.rows - first_row, WaveRows);
    columns = tile.columns;
    next_row = 0;
    is_aligned = (misalignment(origin) / sizeof(Out) | row_stride | columns) % Width == 0;
  }

  XK_DEVICE void step() {
    if (next_row >= rows) return;
    if (Holds && next_row == StagedRows) stage(lower_rows, 0);
    if (is_aligned) {
      store_aligned();
    } else {
      store_edges();
      store_realigned();
    }
    next_row += RowsPerStep;
    origin += RowsPerStep * row_stride;
  }

  XK_DEVICE void finish() {
#pragma unroll 1
    while (next_row < rows) step();
  }

 private:
  template <class Tile>
  XK_DEVICE static const Out* row_of_c(const Tile& tile, int row) {
    return tile.c + lesser(row, tile.last_row) * tile.whole->c.strides[1];
  }

  // Reads a lane's pairs in one of the eight rows from its wave's `first_row` on.
  template <class Tile>
  XK_DEVICE static void read_c(const Tile& tile, int first_row, Pair (&pairs)[Pairs]) {
    const int row = wave_index() * WaveRows + first_row + lane_index() / 4;
    const int column = lane_index() % 4 * 2, columns = tile.columns - column;
    using Words = Vector<u32, sizeof(Pair) / 4>;  // Halves of a word would take a register each.
    const Out* line = row_of_c(tile, row) + column;
    asm volatile("" : "+l"(line));  // Or the compiler works out each pair's address anew.
#pragma unroll
    for (int pair = 0; pair < Pairs; ++pair) {
      Words words = {};
      if (8 * pair < columns) words = load_global(reinterpret_cast<const Words*>(line + 8 * pair));
      pairs[pair] = bit_cast<Pair>(words);
    }
  }

  template <class Sums, class Tile>
  XK_DEVICE Vector<typename Tile::Terms, 2> column_terms(const Tile&, int pair) const {
    using Terms = Vector<typename Tile::Terms, 2>;
    if constexpr (!Tile::ColumnFactors && !Tile::ColumnAddends) return {};
    return reinterpret_cast<const Terms*>(staged)[Sums::column(4 * pair) / 2];
  }

  // Finishes the row of the lane's sum number `first`.
  template <class Sums, class Tile>
  XK_DEVICE void finish_over_c(const Sums& sums, int first, const Tile& tile,
                               Pair (&pairs)[Pairs]) const {
    const auto of_row = tile.row_terms(Sums::row(first));
#pragma unroll
    for (int pair = 0; pair < Pairs; ++pair) {
      pairs[pair] = finished_pair(sums, first + 4 * pair, tile, of_row,
                                  column_terms<Sums>(tile, pair), pairs[pair]);
    }
  }

  template <class Sums, class Tile>
  XK_DEVICE void finish_both(const Sums& sums, const Tile& tile, Pair (&upper_rows)[Pairs]) {
    const typename Tile::RowTerms of_rows[2] = {tile.row_terms(Sums::row(0)),
                                                tile.row_terms(Sums::row(2))};
    constexpr int PairsAtOnce = Tile::ReadsElements ? 3 : 4;
#pragma unroll
    for (int first = 0; first < Pairs; first += PairsAtOnce) {
      // The branch also keeps the compiler from reading every term first, and spilling them.
      const bool is_needed = Tile::Plain || 8 * first < tile.columns;
#pragma unroll
      for (int pair = first; pair < lesser(first + PairsAtOnce, Pairs); ++pair) {
        upper_rows[pair] = lower_rows[pair] = {};
      }
      if (!is_needed) continue;
#pragma unroll
      for (int pair = first; pair < lesser(first + PairsAtOnce, Pairs); ++pair) {
        const auto of_columns = column_terms<Sums>(tile, pair);
        upper_rows[pair] = finished_pair(sums, 4 * pair, tile, of_rows[0], of_columns);
        lower_rows[pair] = finished_pair(sums, 4 * pair + 2, tile, of_rows[1], of_columns);
      }
    }
  }

  XK_DEVICE void stage(const Pair (&pairs)[Pairs], int first_row) const {
    __syncwarp();
    if constexpr (sizeof(Out) == 2) {
      // Each eight lanes point at the rows of one 8x8 matrix.
      const Out* line = staged + (first_row + lane_index() % 8) * Pitch + lane_index() / 8 * Width;
#pragma unroll
      for (int pair = 0; pair < Pairs; pair += 4) {
        store_pairs(shared_address(line + pair * Width), pairs + pair, lesser(4, Pairs - pair));
      }
    } else {
      Out* line = staged + (first_row + lane_index() / 4) * Pitch + lane_index() % 4 * 2;
#pragma unroll
      for (int pair = 0; pair < Pairs; ++pair)
        *reinterpret_cast<Pair*>(line + 8 * pair) = pairs[pair];
    }
    __syncwarp();
  }

  XK_DEVICE static void store_pairs(u32 address, const Pair* pairs, int count) {
    const auto word = [&](int index) { return bit_cast<u32>(pairs[index]); };
    if (count == 4) {
      store_matrices(address, {word(0), word(1), word(2), word(3)});
    } else {
      asm volatile("stmatrix.sync.aligned.m8n8.x2.shared.b16 [%0], {%1,%2};" ::"r"(address),
                   "r"(word(0)), "r"(word(1))
                   : "memory");
    }
  }

  // Rows count from the step's first, here and below.
  XK_DEVICE const Out* staged_row(int row) const {
    return staged + (u32(next_row) % StagedRows + row) * Pitch;
  }

  XK_DEVICE static int lane_row(int pass) {
    return pass / Spans * RowsAtOnce + lane_index() / LanesPerRow;
  }
  XK_DEVICE static int lane_column(int pass) {
    return (pass % Spans * Lanes + lane_index() % LanesPerRow) * Width;
  }

  // Lanes past the tile's width read its last chunk, and store nothing.
  XK_DEVICE Chunk staged_chunk(int pass, int further = 0) const {
    const int column =
        Chunks % LanesPerRow ? lesser(lane_column(pass), TileN - Width) : lane_column(pass);
    return load_shared(shared_address(staged_row(lane_row(pass)) + column + further));
  }

  // Calls visit(pass, row) with the start of the lane's row in the result, if there is such a row.
  template <class Visit>
  XK_DEVICE void for_each_pass(Visit visit) const {
    Out* row = origin + lane_row(0) * row_stride;
#pragma unroll
    for (int pass = 0; pass < Passes; ++pass) {
      if (next_row + lane_row(pass) < rows) visit(pass, row);
      if (pass % Spans == Spans - 1) row += RowsAtOnce * row_stride;
    }
  }

  XK_DEVICE void store_aligned() const {
    Chunk chunks[Passes];
#pragma unroll
    for (int pass = 0; pass < Passes; ++pass) chunks[pass] = staged_chunk(pass);
    for_each_pass([&](int pass, Out* row) {
      if (lane_column(pass) >= columns) return;
      store_global(reinterpret_cast<Chunk*>(row + lane_column(pass)), chunks[pass]);
    });
  }

  // The elements before a row's first chunk boundary, and after its last, go one by one.
  XK_DEVICE void store_edges() const {
    const int edge = lane_index() % Width;
#pragma unroll
    for (int first = 0; first < RowsPerStep; first += Lanes / Width) {
      const int row = first + lane_index() / Width;
      if (row >= RowsPerStep || next_row + row >= rows) return;
      Out* to = origin + row * row_stride;
      const int head = head_length(to), tail = head + (columns - head) / Width * Width + edge;
      if (edge < head) to[edge] = staged_row(row)[edge];
      if (tail < columns) to[tail] = staged_row(row)[tail];
    }
  }

  XK_DEVICE void store_realigned() const {
    Chunk low[Passes], high[Passes];
#pragma unroll
    for (int pass = 0; pass < Passes; ++pass) {
      low[pass] = staged_chunk(pass);
      high[pass] = staged_chunk(pass, Width);
    }
    for_each_pass([&](int pass, Out* row) {
      const int head = head_length(row), column = head + lane_column(pass);
      const Chunk chunk = realign(low[pass], high[pass], head * sizeof(Out));
      if (column + Width <= columns) store_global(reinterpret_cast<Chunk*>(row + column), chunk);
    });
  }

  XK_DEVICE int head_length(const Out* row) const {
    return lesser<int>((VectorBytes - misalignment(row)) % VectorBytes / sizeof(Out), columns);
  }
};

}  // namespace xk::sm90
