// Quantizes a tile that it reads once into one or two results, each with blocks of its own: one
// whose lines run along the rows of x, and one whose lines run down its columns. The sides of a
// block are powers of two that divide the tile's, or else the block is as high as the tile.
#pragma once

#include <kernels/quantize.h>
#include <kernels/quantize_store.h>
#include <xk/indexing.h>
#include <xk/reduce.h>

namespace xk {

template <u32 BlockRows, u32 BlockColumns>
struct BlocksOf {
  static constexpr u32 Rows = BlockRows, Columns = BlockColumns;
};

template <class Blocks, u32 Rows, u32 Columns>
constexpr u32 BlocksIn = 1;
template <u32 BlockRows, u32 BlockColumns, u32 Rows, u32 Columns>
constexpr u32 BlocksIn<BlocksOf<BlockRows, BlockColumns>, Rows, Columns> =
    Rows / BlockRows * (Columns / BlockColumns);

// In place of BlocksOf: the result's `scales` is its one multiplier, which was found beforehand.
struct KnownScale {};

// Straight and Transposed are the BlocksOf each result, or Nothing if there is no such result. A
// cluster has ClusterRows x ClusterColumns tiles: see QuantizedLines. If Aligned, x and the
// straight result are whole, aligned runs, and so is the transposed one unless ClusterRows is more
// than 1.
template <class In, class Out, class Straight, class Transposed, bool Aligned, int Rows,
          int Columns, int UnitThreads, u32 ClusterRows, u32 ClusterColumns>
struct QuantizeTiles {
  // A thread holds a patch of Height x Width elements.
  static constexpr int Height = 8, Width = PerChunk<In>;
  static constexpr u32 PerRow = Columns / Width;
  static constexpr int Threads = Rows / Height * PerRow;
  static constexpr int BlocksPerUnit = UnitThreads / Threads;
  static constexpr bool HasStraight = !IsSame<Straight, Nothing>;
  static constexpr bool HasTransposed = !IsSame<Transposed, Nothing>;
  static constexpr bool HasBoth = HasStraight && HasTransposed;
  using Patch = Run<In, Width>[Height];
  // Lines are whole sectors, which the rows of the narrowest tile are not, nor the columns of a low
  // one with no transposed result.
  using StraightLines = QuantizedLines<Out, Rows, greater<u32>(Columns, SectorBytes), Height,
                                       Threads, (ClusterColumns > 1)>;
  using TransposedLines = QuantizedLines<Out, Columns, HasTransposed ? Rows : SectorBytes, Width,
                                         Threads, (ClusterRows > 1)>;
  static constexpr u32 Cluster = ClusterRows * ClusterColumns;
  // In a cluster each result has lines of its own, since another block may fill them at any time.
  static constexpr bool HasStraightLines = HasStraight && (!Aligned || ClusterColumns > 1);
  static constexpr int TransposedOffset =
      HasStraightLines && Cluster > 1 ? StraightLines::Bytes : 0;

  // Axis 0 runs along the rows of x, and axis 1 down its columns.
  struct Result {
    Strided<Out> data;
    Strided<float> scales;
    Fit fit;  // Of chunks.
  };

  struct Params {
    u32 first_block;
    Strided<const In> x;
    Result straight, transposed;
    Axes<u32> tiles;
    i64 rows, columns;
    i64 dense;  // How many elements of x follow each other with no gaps: none, a matrix or all.
    int has_dense_batch;
    int has_aligned_runs;  // The straight result, in the rows of each patch.
    int shares_sectors;
    int goes_down;  // Whether the first two axes of `tiles` are exchanged.
  };

  // A cell is the part of a block that is in one row of a patch or, for blocks that are narrower
  // than a patch, in one column. Rows are padded so that threads on different rows don't collide.
  static constexpr int MostCells = Threads * Height + (Rows > Columns ? Rows : Columns);
  static constexpr int MostBlocks =
      greater(BlocksIn<Straight, Rows, Columns>, BlocksIn<Transposed, Rows, Columns>);
  struct Shared {
    u64 inbox;
    float absmax[MostCells];        // Of each cell.
    float multipliers[MostBlocks];  // Of each block.
    float slots[Threads / 32];
    // A launch that does not use them may leave them out.
    alignas(VectorBytes)
        u8 lines[greater(StraightLines::Bytes, TransposedOffset + TransposedLines::Bytes)];
  };

  struct Place {
    u64 top, left;      // Of the tile.
    int rows, columns;  // How much of it is inside x.
    int row, column;    // Of this thread's patch in it.

    // Whether the patch is below x, and worth skipping.
    XK_DEVICE bool is_below() const { return !Aligned && row >= rows; }
  };

  // Whether they are narrower than a patch.
  template <class Blocks>
  static constexpr bool IsNarrow = Blocks::Columns < Width;

  template <bool Narrow>
  XK_DEVICE static void put_cells(float* first, int pitch, const Patch& patch) {
    if constexpr (Narrow) {
      constexpr int PerWord = WordAbsmax<In>::PerWord;
#pragma unroll
      for (int word = 0; word < Width / PerWord; ++word) {
        WordAbsmax<In> absmax(patch[0][word]);
#pragma unroll
        for (int row = 1; row < Height; ++row) absmax.add(patch[row][word]);
#pragma unroll
        for (int at = 0; at < PerWord; ++at) first[word * PerWord + at] = absmax.at(at);
      }
    } else {
#pragma unroll
      for (int row = 0; row < Height; ++row) first[row * pitch] = absmax_of<In>(patch[row]);
    }
  }

  // A power of two. If that leaves threads idle, it is at most a wave, and needs no sync_block().
  XK_DEVICE static constexpr u32 team_of(u32 threads) {
    u32 team = 1;
    while (2 * team <= threads) team *= 2;
    return team < threads ? lesser<u32>(team, Lanes) : team;
  }

  // Stores the scales of the tile's blocks, and leaves their reciprocals in shared memory, column
  // by column. Each block gets a team of threads, or each thread several blocks.
  template <class Blocks>
  XK_DEVICE static void find_scales(const Result& result, float* scales, const Place& place,
                                    const Patch& patch, Shared& shared) {
    constexpr bool Narrow = IsNarrow<Blocks>;
    constexpr u32 CellRows = Narrow ? Height : 1, CellColumns = Narrow ? 1 : Width;
    constexpr u32 Pitch = Columns / CellColumns + 1;
    const auto cell_at = [&](u32 row, u32 column) {
      return shared.absmax + row / CellRows * Pitch + column / CellColumns;
    };
    put_cells<Narrow>(cell_at(place.row, place.column), Pitch, patch);
    sync_block();

    constexpr u32 Down = Rows / Blocks::Rows, Count = BlocksIn<Blocks, Rows, Columns>;
    constexpr u32 Team = team_of(Threads / Count), Across = Blocks::Columns / CellColumns;
    constexpr u32 Cells = Blocks::Rows / CellRows * Across;
    const auto offset_of = [](u32 cell) { return cell / Across * Pitch + cell % Across; };
    const u32 member = u32(thread_index()) % Team;
    scales += place.top / Blocks::Rows * result.scales.strides[1] +
              place.left / Blocks::Columns * result.scales.strides[0];
#pragma unroll 1
    for (u32 block = u32(thread_index()) / Team; block < Count; block += Threads) {
      const u32 down = block % Down, across = block / Down;
      const u32 row = down * Blocks::Rows, column = across * Blocks::Columns;
      const float* first = cell_at(row, column) + offset_of(member);
      float absmax = *first;
#pragma unroll
      for (u32 cell = Team; cell < Cells; cell += Team) {
        absmax = maximum(absmax, first[offset_of(cell)]);
      }
      const float scale = scale_for<Out>(allreduce_block(absmax, Max{}, Team, shared.slots));
      if (member > 0) continue;
      shared.multipliers[block] = 1 / scale;
      if (row < place.rows && column < place.columns) {
        scales[down * result.scales.strides[1] + across * result.scales.strides[0]] = scale;
      }
    }
    sync_block();
  }

  // Makes a run of each row of the patch, or if Down of each column. It has a sync_block().
  template <class Blocks, bool Down, int Lines, class Words>
  XK_DEVICE static void quantize(Words (&runs)[Lines], const Result& result, float* scales,
                                 const Place& place, const Patch& patch, Shared& shared) {
    if constexpr (IsSame<Blocks, KnownScale>) {
      const float multiplier = *scales;
      sync_block();
      multiply<Down>(runs, patch, [&](u32, u32) { return multiplier; });
    } else {
      find_scales<Blocks>(result, scales, place, patch, shared);
      const auto block_at = [](u32 row, u32 column) {
        return column / Blocks::Columns * (Rows / Blocks::Rows) + row / Blocks::Rows;
      };
      if (place.is_below()) return;
      const float* first = shared.multipliers + block_at(place.row, place.column);
      multiply<Down>(runs, patch,
                     [&](u32 row, u32 column) { return first[block_at(row, column)]; });
    }
  }

  template <bool Down, int Lines, class Words, class Multiplier>
  XK_DEVICE static void multiply(Words (&runs)[Lines], const Patch& patch, Multiplier multiplier) {
    constexpr int Length = Down ? Height : Width;
#pragma unroll
    for (int line = 0; line < Lines; ++line) {
      float values[Length];
#pragma unroll
      for (int at = 0; at < Length; ++at) {
        const int row = Down ? at : line, column = Down ? line : at;
        values[at] = to_floats<In>(patch[row])[column] * multiplier(row, column);
      }
      runs[line] = bit_cast<Words>(from_floats<Out, Length>(values));
    }
  }

  // The tile that writes the rest of each line's last sector may come much later. Part of a sector
  // is slow to write unless the cache holds the whole.
  XK_DEVICE static void prefetch_last_sectors(const TileTarget<Out>& target) {
    if (target.precedes || thread_index() >= target.lines) return;
    const Out* end = target.origin + thread_index() * target.pitch + target.length;
    if (reinterpret_cast<u64>(end) % SectorBytes) prefetch_global(end - 1);
  }

  // Whether all that lies around a patch's runs is x, so that their ends may be read in chunks.
  XK_DEVICE static bool is_flanked(const Params& params, const In* matrix, const In* first) {
    const i64 before = first - (params.has_dense_batch ? params.x.data : matrix);
    const i64 reach = before + (Height - 1) * params.x.strides[1] + 2 * Width;
    return params.dense && before >= Width && reach <= params.dense;
  }

  XK_DEVICE static void run(const Params& params) {
    const Result &straight = params.straight, &transposed = params.transposed;
    const In* x = params.x.data;
    Out *straight_data = straight.data.data, *transposed_data = transposed.data.data;
    float *straight_scales = straight.scales.data, *transposed_scales = transposed.scales.data;
    const bool goes_down = HasTransposed && params.goes_down;
    const u32 block = params.first_block + block_index(), rank = block % Cluster;
    const u32 down = rank / ClusterColumns, across = rank % ClusterColumns;
    Place place{};
    params.tiles.locate(block / Cluster, [&](int axis, i64 at) {
      if (axis == goes_down) place.left = (at * ClusterColumns + across) * Columns;
      if (axis == !goes_down) place.top = (at * ClusterRows + down) * Rows;
      if (axis < 2) return;
      x += at * params.x.strides[axis];
      straight_data += at * straight.data.strides[axis];
      straight_scales += at * straight.scales.strides[axis];
      transposed_data += at * transposed.data.strides[axis];
      transposed_scales += at * transposed.scales.strides[axis];
    });
    const i64 rows_left = params.rows - place.top, columns_left = params.columns - place.left;
    place.rows = lesser<i64>(rows_left, Rows);
    place.columns = lesser<i64>(columns_left, Columns);
    place.row = thread_index() / PerRow * Height;
    place.column = thread_index() % PerRow * Width;
    const i64 column = place.left + place.column, step = Aligned ? 1 : params.x.strides[0];
    const In* first_read = x + (place.top + place.row) * params.x.strides[1] + column * step;

    // These are made where they are needed, since registers have no room to keep them.
    const auto straight_target = [&]() -> TileTarget<Out> {
      const i64 pitch = straight.data.strides[1], stride = Aligned ? 1 : straight.data.strides[0];
      const bool precedes = across + 1 < ClusterColumns && columns_left > Columns;
      Out* origin = straight_data + place.top * pitch + place.left * stride;
      return {origin, stride, pitch, straight.fit, place.rows, place.columns, across > 0, precedes};
    };
    const auto transposed_target = [&]() -> TileTarget<Out> {
      const i64 pitch = transposed.data.strides[0],
                stride = Aligned ? 1 : transposed.data.strides[1];
      const bool precedes = down + 1 < ClusterRows && rows_left > Rows;
      const Fit fit = Aligned && ClusterRows == 1 ? Fit::Aligned : transposed.fit;
      Out* origin = transposed_data + place.left * pitch + place.top * stride;
      return {origin, stride, pitch, fit, place.columns, place.rows, down > 0, precedes};
    };
    Shared& shared = *reinterpret_cast<Shared*>(shared_memory());
    if constexpr (Cluster > 1) {
      if (rows_left <= 0 || columns_left <= 0) return;
      open_inbox(&shared.inbox, (down > 0) * TransposedLines::ReceivedBytes +
                                    (across > 0) * StraightLines::ReceivedBytes);
    }
    wait_for_earlier_kernels();
    let_next_kernel_start();

    Patch patch = {};
    if (!place.is_below()) {
      read_runs<In, Width, Aligned>(patch, first_read, step, params.x.strides[1],
                                    place.rows - place.row, column, params.columns,
                                    is_flanked(params, x, first_read));
    }
    if (HasTransposed && params.shares_sectors) prefetch_last_sectors(transposed_target());
    if constexpr (Cluster > 1) wait_for_open_inboxes();

    const StraightLines straight_lines(shared.lines);
    const TransposedLines transposed_lines(shared.lines + TransposedOffset);
    if constexpr (HasStraight) {
      Run<Out, Width> runs[Height] = {};
      quantize<Straight, false>(runs, straight, straight_scales, place, patch, shared);
      const TileTarget<Out> target = straight_target();
      const bool has_whole_runs = params.has_aligned_runs && place.columns % Width == 0;
      if (ClusterColumns == 1 && (Aligned || has_whole_runs)) {
        Out* first = target.origin + place.row * target.pitch + place.column;
        const int rows = place.column < place.columns ? place.rows - place.row : 0;
#pragma unroll
        for (int row = 0; row < Height; ++row) {
          if (row >= rows) continue;
          store_run<Out, Width>(first + row * target.pitch, 1, runs[row], WholeRun<Width>);
        }
      } else {
        straight_lines.put(place.row, place.column, runs);
        sync_block();
        if (target.precedes) straight_lines.send(rank + 1, &shared.inbox);
        if (ClusterColumns == 1) straight_lines.store(target);
      }
    }
    if constexpr (HasTransposed) {
      if constexpr (HasBoth) {
        // What the first result made of the patch is not worth the registers to keep it.
#pragma unroll
        for (Chunk& row : patch) {
          const auto halves = bit_cast<Vector<i64, 2>>(row);
          row = bit_cast<Chunk>(Vector<i64, 2>{afresh(halves[0]), afresh(halves[1])});
        }
      }
      Run<Out, Height> runs[Width] = {};
      quantize<Transposed, true>(runs, transposed, transposed_scales, place, patch, shared);
      transposed_lines.put(place.column, place.row, runs);
      sync_block();
      if (transposed_target().precedes) transposed_lines.send(rank + ClusterColumns, &shared.inbox);
    }
    if constexpr (Cluster > 1) wait_for_inbox(&shared.inbox);
    if constexpr (ClusterColumns > 1) straight_lines.store(straight_target());
    if constexpr (HasTransposed) transposed_lines.store(transposed_target());
  }
};

}  // namespace xk
