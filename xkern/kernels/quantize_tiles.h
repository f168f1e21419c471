// Quantizes a tile that it reads once into one or two results, each with blocks of its own: one
// whose lines run along the rows of x, and one whose lines run down its columns. The sides of a
// block are powers of two that divide the tile's.
#pragma once

#include <kernels/quantize.h>
#include <kernels/quantize_store.h>
#include <xk/indexing.h>
#include <xk/reduce.h>

namespace xk {

template <int Power>
constexpr int Shift = 1 + Shift<Power / 2>;
template <>
constexpr int Shift<1> = 0;

// A wide tile makes only the straight result, in blocks that are no narrower than a chunk. A tall
// one makes only the transposed, in blocks that are.
template <class In, class Out, bool Aligned, int Rows, int Columns, int UnitThreads>
struct QuantizeTiles {
  // A thread holds a patch of Height x Width elements.
  static constexpr int Height = 8, Width = PerChunk<In>;
  static constexpr int HeightShift = Shift<Height>, WidthShift = Shift<Width>;
  static constexpr u32 PerRow = Columns / Width;
  static constexpr int Threads = Rows / Height * PerRow;
  static constexpr int BlocksPerUnit = UnitThreads / Threads;
  using Patch = Run<In, Width>[Height];
  using StraightLines = QuantizedLines<Out, Rows, Columns, Height, Threads>;
  using TransposedLines = QuantizedLines<Out, Columns, Rows, Width, Threads>;

  // Axis 0 runs along the rows of x, and axis 1 down its columns.
  struct Result {
    Strided<Out> data;  // Null if there is no such result.
    Strided<float> scales;
    int column_shift, row_shift;  // The logarithms of a block's sides.
    Fit fit;
  };

  struct Params {
    u32 first_block;
    Strided<const In> x;
    Result straight, transposed;
    Axes<u64> tiles;
    i64 rows, columns;
  };

  // A cell is the part of a block that is in one row of a patch or, for blocks that are narrower
  // than a patch, in one column. Rows are padded so that threads on different rows don't collide.
  static constexpr int MostCells = Threads * Height + (Rows > Columns ? Rows : Columns);
  struct Shared {
    float absmax[MostCells];              // Of each cell.
    float multipliers[Threads * Height];  // Of each block.
    float slots[Threads / 32];
    // A launch that does not use them may leave them out.
    alignas(VectorBytes) u8 lines[Columns > Rows ? StraightLines::Bytes : TransposedLines::Bytes];
  };

  struct Place {
    i64 top, left;      // Of the tile.
    int rows, columns;  // How much of it is inside x.
    int row, column;    // Of this thread's patch in it.
  };

  // Whether its blocks are narrower than a patch.
  XK_DEVICE static bool is_narrow(const Result& result) {
    return Rows == Columns ? result.column_shift < WidthShift : Rows > Columns;
  }

  // Magnitudes are ordered as their bits are, with NaN above all. Were they compared as floats, the
  // compiler would keep those for later, in twice the registers.
  template <int Down, int Across>
  XK_DEVICE static float absmax_of(const Patch& patch, int top, int left) {
    constexpr int PerWord = sizeof(u32) / sizeof(In), Unused = 32 - 8 * sizeof(In);
    u32 largest = 0;  // Without its sign, in the top bits.
#pragma unroll
    for (int index = 0; index < Down * Across; ++index) {
      const int row = top + index / Across, column = left + index % Across;
      largest =
          greater(largest, patch[row][column / PerWord] << (column % PerWord ? 1 : Unused + 1));
    }
    return to_float(bit_cast<In>(Select<PerWord == 2, u16, u32>(largest >> (Unused + 1))));
  }

  // Stores the scales of the tile's blocks, and leaves their reciprocals in shared memory, column
  // by column. Each block gets a team of threads, or each thread several blocks.
  XK_DEVICE static void find_scales(const Result& result, float* scales, const Place& place,
                                    const Patch& patch, Shared& shared) {
    const bool narrow = is_narrow(result);
    const int cell_row_shift = narrow ? HeightShift : 0,
              cell_column_shift = narrow ? 0 : WidthShift;
    const int pitch = (Columns >> cell_column_shift) + 1;
    float* own =
        shared.absmax + (place.row >> cell_row_shift) * pitch + (place.column >> cell_column_shift);
    if (narrow) {
#pragma unroll
      for (int column = 0; column < Width; ++column) {
        own[column] = absmax_of<Height, 1>(patch, 0, column);
      }
    } else {
#pragma unroll
      for (int row = 0; row < Height; ++row) own[row * pitch] = absmax_of<1, Width>(patch, row, 0);
    }
    sync_block();

    const int down_shift = Shift<Rows> - result.row_shift;
    const int blocks = 1 << (down_shift + Shift<Columns> - result.column_shift);
    const int team_shift =
        greater(0, result.row_shift + result.column_shift - HeightShift - WidthShift);
    const int member = thread_index() & ((1 << team_shift) - 1);
    const int across_shift = result.column_shift - cell_column_shift;
    const int cells = 1 << (result.row_shift - cell_row_shift + across_shift);
#pragma unroll 1
    for (int block = thread_index() >> team_shift; block < blocks; block += Threads) {
      const int row = (block & ((1 << down_shift) - 1)) << result.row_shift;
      const int column = block >> down_shift << result.column_shift;
      const float* first =
          shared.absmax + (row >> cell_row_shift) * pitch + (column >> cell_column_shift);
      float absmax = 0;
#pragma unroll 4
      for (int cell = member; cell < cells; cell += 1 << team_shift) {
        absmax = maximum(
            absmax, first[(cell >> across_shift) * pitch + (cell & ((1 << across_shift) - 1))]);
      }
      const float scale =
          scale_for<Out>(allreduce_block(absmax, Max{}, 1 << team_shift, shared.slots));
      if (member > 0) continue;
      shared.multipliers[block] = 1 / scale;
      if (row < place.rows && column < place.columns) {
        scales[((place.top + row) >> result.row_shift) * result.scales.strides[1] +
               ((place.left + column) >> result.column_shift) * result.scales.strides[0]] = scale;
      }
    }
    sync_block();
  }

  // Calls visit(line, run) for each row of the quantized patch, or if Down for each column.
  template <bool Down, class Visit>
  XK_DEVICE static void quantize(const Result& result, const Place& place, const Patch& patch,
                                 const Shared& shared, Visit visit) {
    constexpr int Lines = Down ? Width : Height, Length = Down ? Height : Width;
    const int down_shift = Shift<Rows> - result.row_shift;
    const float* first = shared.multipliers + (place.column >> result.column_shift << down_shift) +
                         (place.row >> result.row_shift);
    Run<Out, Length> runs[Lines];
    const auto multiply = [&](auto multiplier) {
#pragma unroll
      for (int line = 0; line < Lines; ++line) {
        float values[Length];
#pragma unroll
        for (int at = 0; at < Length; ++at) {
          const int row = Down ? at : line, column = Down ? line : at;
          values[at] = to_floats<In>(patch[row])[column] * multiplier(row, column);
        }
        runs[line] = bit_cast<Run<Out, Length>>(from_floats<Out, Length>(values));
      }
    };
    if (is_narrow(result)) {
      multiply([&](int, int column) { return first[column >> result.column_shift << down_shift]; });
    } else {
      multiply([&](int row, int) { return first[row >> result.row_shift]; });
    }
#pragma unroll
    for (int line = 0; line < Lines; ++line) visit(line, runs[line]);
  }

  XK_DEVICE static void run(const Params& params) {
    const Result &straight = params.straight, &transposed = params.transposed;
    const In* x = params.x.data;
    Out *straight_data = straight.data.data, *transposed_data = transposed.data.data;
    float *straight_scales = straight.scales.data, *transposed_scales = transposed.scales.data;
    Place place{};
    params.tiles.locate(params.first_block + block_index(), [&](int axis, i64 at) {
      if (axis == 0) place.left = at * Columns;
      if (axis == 1) place.top = at * Rows;
      if (axis < 2) return;
      x += at * params.x.strides[axis];
      straight_data += at * straight.data.strides[axis];
      straight_scales += at * straight.scales.strides[axis];
      transposed_data += at * transposed.data.strides[axis];
      transposed_scales += at * transposed.scales.strides[axis];
    });
    place.rows = lesser<i64>(params.rows - place.top, Rows);
    place.columns = lesser<i64>(params.columns - place.left, Columns);
    place.row = thread_index() / PerRow * Height;
    place.column = thread_index() % PerRow * Width;
    const i64 column = place.left + place.column, step = Aligned ? 1 : params.x.strides[0];
    x += (place.top + place.row) * params.x.strides[1] + column * step;
    wait_for_earlier_kernels();
    let_next_kernel_start();

    Patch patch;
    read_runs<In, Width, Aligned>(patch, x, step, params.x.strides[1], place.rows - place.row,
                                  column, params.columns);
    // The tile below writes the rest of each line's last sector, much later. Part of a sector is
    // slow to write unless the cache holds the whole.
    const bool shares_sectors = !Aligned && Rows >= Columns && transposed.fit == Fit::Misaligned;
    if (shares_sectors && thread_index() < place.columns) {
      prefetch_global(transposed_data + (place.left + thread_index()) * transposed.data.strides[0] +
                      place.top + place.rows - 1);
    }

    Shared& shared = *reinterpret_cast<Shared*>(shared_memory());
    if (Columns >= Rows && straight.data.data) {
      const i64 pitch = straight.data.strides[1], stride = Aligned ? 1 : straight.data.strides[0];
      Out* origin = straight_data + place.top * pitch + place.left * stride;
      const StraightLines lines(shared.lines);
      const bool is_direct =
          Aligned || (straight.fit == Fit::Aligned && place.columns % Width == 0);
      Out* first = origin + place.row * pitch + place.column;
      const int rows = place.column < place.columns ? place.rows - place.row : 0;
      find_scales(straight, straight_scales, place, patch, shared);
      quantize<false>(straight, place, patch, shared, [&](int row, const auto& run) {
        if (!is_direct) return lines.put(place.row + row, place.column, run);
        if (row < rows) store_run<Out, Width>(first + row * pitch, 1, run, WholeRun<Width>);
      });
      if (!is_direct) {
        sync_block();
        lines.store({origin, stride, pitch, straight.fit, place.rows, place.columns});
      }
    }
    if (Rows >= Columns && transposed.data.data) {
      const i64 pitch = transposed.data.strides[0],
                stride = Aligned ? 1 : transposed.data.strides[1];
      const TransposedLines lines(shared.lines);
      find_scales(transposed, transposed_scales, place, patch, shared);
      quantize<true>(transposed, place, patch, shared, [&](int column, const auto& run) {
        lines.put(place.column + column, place.row, run);
      });
      sync_block();
      lines.store({transposed_data + place.left * pitch + place.top * stride, stride, pitch,
                   Aligned ? Fit::Aligned : transposed.fit, place.columns, place.rows});
    }
  }
};

}  // namespace xk
