// The scales that vary along k, as the portable product's main loop takes them. The loaders here
// work as those of <xk/tile_copy.h> do.
#pragma once

#include <xk/convert.h>
#include <xk/indexing.h>
#include <xk/tile_copy.h>

namespace xk {

// What the main loop multiplies by an operand's scales: nothing, the sums of each step, or where a
// step's share of k would straddle two blocks, each element.
enum class Scaled { Never, BySteps, ByElements };

struct BlockScales {
  Strided<const float> array;  // As (..., block of rows, block of k).
  Divisor<u64> block_rows, block_k;

  XK_DEVICE i64 row_offset(u64 row) const {
    block_rows.take(row);
    return i64(row) * array.strides[1];
  }
  XK_DEVICE i64 k_offset(u64 k) const {
    block_k.take(k);
    return i64(k) * array.strides[0];
  }
};

// The scales of the part of an operand that a block walks, which starts at (row, k).
struct ScaleWindow {
  const BlockScales* scales;
  const float* matrix;
  i64 row, k;
};

// Gives each stage a scale for each team and row, as [team][row].
template <int Rows, int Depth, int Teams, int Threads>
struct ScaleLoader {
  static constexpr int Share = Depth / Teams, TeamsAtOnce = Threads / Rows;
  static constexpr int Pieces = ceil_div(Teams, TeamsAtOnce);
  static_assert(Threads % Rows == 0, "each row needs a thread");

  const BlockScales& scales;
  const float* of_row;
  const i64 first_k;
  const int first_team = u32(thread_index()) / Rows;
  float held[Pieces];

  XK_DEVICE ScaleLoader(const ScaleWindow& window, int rows)
      : scales(*window.scales), first_k(window.k) {
    const int row = lesser<int>(u32(thread_index()) % Rows, rows - 1);
    of_row = window.matrix + scales.row_offset(window.row + row);
  }

  XK_DEVICE void start(float* stage, int index, int depth) {
#pragma unroll
    for (int piece = 0; piece < Pieces; ++piece) {
      const int team = first_team + piece * TeamsAtOnce;
      if (team >= Teams) break;
      const float* source = of_row + scales.k_offset(first_k + i64{index} * Depth + team * Share);
      if constexpr (!AsyncCopy) {
        held[piece] = team * Share < depth ? *source : 0;
      } else if (team * Share < depth) {
        copy_word_async(slot(stage, piece), source);
      } else {
        *slot(stage, piece) = 0;
      }
    }
  }

  XK_DEVICE void finish(float* stage) const {
#pragma unroll
    for (int piece = 0; piece < (AsyncCopy ? 0 : Pieces); ++piece) {
      if (first_team + piece * TeamsAtOnce < Teams) *slot(stage, piece) = held[piece];
    }
  }

 private:
  XK_DEVICE static float* slot(float* stage, int piece) {
    return stage + piece * Threads + thread_index();
  }
};

struct NoScaleLoader {
  XK_DEVICE NoScaleLoader(const ScaleWindow&, int) {}
  XK_DEVICE void start(float*, int, int) const {}
  XK_DEVICE void finish(float*) const {}
};

// Fills a tile of floats with elements of T times their scales, for any block and any strides.
template <class T, class Tile, int Threads>
struct DequantizingLoader : TileShare<Tile, Tile::Order, Threads, 1> {
  using Share = TileShare<Tile, Tile::Order, Threads, 1>;
  static constexpr int Parts = 0;

  const Window<T> data;
  const ScaleWindow of;

  XK_DEVICE DequantizingLoader(const Window<T>& data, const ScaleWindow& of)
      : Share(data.rows), data(data), of(of) {}

  XK_DEVICE void start(const Tile& tile, int index) const { start_short(tile, index, Tile::Depth); }

  XK_DEVICE void start_short(const Tile& tile, int index, int depth) const {
#pragma unroll 2
    for (int piece = 0; piece < Share::Pieces; ++piece) {
      const int line = this->line(piece), position = this->position;
      const i64 row = Share::KMajor ? line : position;
      const i64 k = i64{index} * Tile::Depth + (Share::KMajor ? position : line);
      float value = 0;
      if (this->count(piece, depth)) {
        value = to_float(data.corner[row * data.row_stride + k * data.k_stride]) *
                of.matrix[of.scales->row_offset(of.row + row) + of.scales->k_offset(of.k + k)];
      }
      if (this->owns(piece)) *tile.in_line(line, position) = value;
    }
  }

  XK_DEVICE void finish(const Tile&, int) const {}
};

}  // namespace xk
