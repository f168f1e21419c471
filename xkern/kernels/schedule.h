// How a batch of products is cut into work items: a tile of one result, over one split of k.
// Every main loop shares this, and xkern.plans.schedule builds it.
#pragma once

#include <kernels/epilogue.h>
#include <xk/indexing.h>

namespace xk {

// In a batch of matrices, the strides of the two matrix axes come before those of the batch.
constexpr int MatrixRank = 2;

struct WorkItem {
  u32 tile_row, tile_column;
  u32 split;
  u32 matrix;
};

// A split's share of the tiles along k.
struct KRange {
  u32 first, count;
};

struct Schedule {
  i64 m, n, k;
  u32 items;
  // Tiles go down the columns of a band of rows, band after band, so that those in flight together
  // share their operands in the cache.
  Divisor<u32> tiles_per_matrix, tiles_per_band, band_rows, last_band_rows;
  u32 last_band, tile_columns;
  Divisor<u32> splits;
  u32 k_tiles_per_split, longer_splits;
  Axes<u32, MaxRank - MatrixRank> batch;

  XK_DEVICE WorkItem item(u32 index) const {
    u32 band = tiles_per_matrix.take(index);
    const u32 split = splits.take(index);
    u32 column = tiles_per_band.take(band);
    const u32 row = band == last_band ? last_band_rows.take(column) : band_rows.take(column);
    // Odd bands run backwards, to begin with the columns that the band before left in the cache.
    if (band % 2) column = tile_columns - 1 - column;
    return {band * band_rows.value + row, column, split, index};
  }

  XK_DEVICE KRange k_range(u32 split) const {
    return {split * k_tiles_per_split + lesser(split, longer_splits),
            k_tiles_per_split + (split < longer_splits)};
  }

  template <class T>
  XK_DEVICE T* matrix(const Strided<T>& array, u32 index) const {
    T* data = array.data;
    batch.locate(index, [&](int axis, u32 at) { data += at * array.strides[MatrixRank + axis]; });
    return data;
  }
};

// The results, or with several splits their partial sums. As a base, NoEpilogue takes no room.
template <class Element, class Epilogue = NoEpilogue>
struct Results : Epilogue {
  using Out = Element;
  using Tile = OutputTile<Out, typename Epilogue::Tile>;
  static constexpr bool Plain = Tile::Plain;

  Strided<Out> array;
  i64 split_stride;

  // The tile of up to `rows` by `columns` whose corner is (row, column).
  XK_DEVICE Tile tile(const Schedule& schedule, const WorkItem& item, i64 row, i64 column, int rows,
                      int columns) const {
    return tile_in([&](const auto& of) { return schedule.matrix(of, item.matrix); }, item.split,
                   row, column, lesser<i64>(rows, schedule.m - row),
                   lesser<i64>(columns, schedule.n - column));
  }

  template <class MatrixOf>
  XK_DEVICE Tile tile_in(MatrixOf matrix_of, u32 split, i64 row, i64 column, int rows,
                         int columns) const {
    const i64 row_stride = array.strides[1], column_stride = array.strides[0];
    Out* matrix = matrix_of(array) + split * split_stride;
    return {this->tile_of(matrix_of, row, column, rows, columns),
            matrix + row * row_stride + column * column_stride,
            row_stride,
            column_stride,
            rows,
            columns};
  }
};

// The parts of an operand's sums over k, which a second launch adds up.
template <class Sum>
struct KSums {
  Sum* data;
  i64 part_stride, matrix_stride;

  // `row` must be one of the operand's.
  XK_DEVICE void store(u32 part, u32 matrix, i64 row, Sum value) const {
    data[part * part_stride + matrix * matrix_stride + row] = value;
  }
};

}  // namespace xk
