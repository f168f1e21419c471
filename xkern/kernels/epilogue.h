// What turns a product's sums into its result: activation(alpha * scales * sum + beta * c + bias).
// Every main loop shares this with the kernel that adds splits, and xkern.plans.epilogue builds it.
#pragma once

#include <xk/activations.h>
#include <xk/indexing.h>
#include <xk/output_tile.h>
#include <xk/split_factor.h>

namespace xk {

// In place of an array that the call does not have.
struct Absent {
  int unused;
};

// Which scale a row of an operand takes: none, the only one, its own, or its block's.
enum class Scaling : int { None, One, Each, Block };
// What a bias varies with.
enum class BiasBy : int { None, Row, Column, Element };

// Scales that do not vary along k, as (..., block of rows, 1).
template <Scaling Kind>
struct RowScales {
  Strided<const float> array;
  Select<Kind == Scaling::Block, Divisor<u64>, Absent> block_rows;

  XK_DEVICE i64 offset(u64 row) const {
    if constexpr (Kind == Scaling::Block) block_rows.take(row);
    return Kind == Scaling::One ? 0 : i64(row) * array.strides[1];
  }
};

// The arithmetic is in Value: float, double, or for an int32 result i32, which wraps as NumPy's.
// Bias and C are element types, and C is void without a c.
template <class ValueType, Scaling OfA, Scaling OfB, BiasBy By, class Bias, class C,
          class Activation>
struct Epilogue {
  using Value = ValueType;
  static constexpr bool ScalesA = OfA != Scaling::None, ScalesB = OfB != Scaling::None;
  static constexpr bool SplitsFactor = (ScalesA || ScalesB) && IsSame<Value, float>;
  static constexpr bool HasBias = By != BiasBy::None, HasC = !IsSame<C, void>;

  Value alpha, beta;
  Select<ScalesA, RowScales<OfA>, Absent> a_scales;
  Select<ScalesB, RowScales<OfB>, Absent> b_scales;
  Select<HasBias, Strided<const Bias>, Absent> bias;
  Select<HasC, Strided<const C>, Absent> c;

  // A tile's part of it. Rows and columns count from the tile's corner. They may lie outside the
  // result: nothing outside an array is read for them.
  struct Tile {
    using Value = ValueType;
    static constexpr bool Plain = false;
    // Alpha, and scales that are one number, are in the rows' factors.
    static constexpr bool ColumnFactors = ScalesB && OfB != Scaling::One;
    static constexpr bool RowAddends = By == BiasBy::Row, ColumnAddends = By == BiasBy::Column;
    static constexpr bool ReadsElements = HasC || By == BiasBy::Element;

    struct Terms {
      Value factor = 1, addend = 0;
    };
    struct RowTerms : Terms {
      Value early = 1;  // See SplitFactor.
    };

    const Epilogue* whole;
    i64 first_row, first_column;
    int last_row, last_column;
    const float *a_scales = nullptr, *b_scales = nullptr;  // Those of the tile's matrix.
    const Bias* bias = nullptr;                            // This and c point at the tile's corner.
    const C* c = nullptr;

    XK_DEVICE RowTerms row_terms(int row) const {
      const int at = lesser(row, last_row);
      Value scale = 1;
      if constexpr (ScalesA) scale = a_scales[whole->a_scales.offset(first_row + at)];
      RowTerms terms{{whole->alpha * scale}};
      if constexpr (SplitsFactor) {
        const SplitFactor split = SplitFactor::of(whole->alpha, scale);
        terms.early = split.early, terms.factor = split.late;
      }
      if constexpr (OfB == Scaling::One) terms.factor *= *b_scales;
      if constexpr (RowAddends) terms.addend = read(bias, whole->bias, row, 0, row <= last_row);
      return terms;
    }

    XK_DEVICE Terms column_terms(int column) const {
      const int at = lesser(column, last_column);
      Terms terms;
      if constexpr (ColumnFactors)
        terms.factor = b_scales[whole->b_scales.offset(first_column + at)];
      if constexpr (ColumnAddends)
        terms.addend = read(bias, whole->bias, 0, column, column <= last_column);
      return terms;
    }

    // Brings the terms of a row and of a column to the last-level cache.
    XK_DEVICE void prefetch(int index) const {
      const int down = lesser(index, last_row), at = lesser(index, last_column);
      if constexpr (ScalesA) prefetch_global(a_scales + whole->a_scales.offset(first_row + down));
      if constexpr (RowAddends) prefetch_global(bias + down * whole->bias.strides[1]);
      if constexpr (ScalesB) prefetch_global(b_scales + whole->b_scales.offset(first_column + at));
      if constexpr (ColumnAddends) prefetch_global(bias + at * whole->bias.strides[0]);
    }

    // `of_c` is the element of c, for a caller that has read it already.
    template <class Sum>
    XK_DEVICE Value finish(Sum sum, RowTerms of_row, Terms of_column, int row, int column,
                           const C* of_c = nullptr) const {
      const bool is_inside = row <= last_row && column <= last_column;
      const Value factor = ColumnFactors ? of_row.factor * of_column.factor : of_row.factor;
      Value addend = RowAddends ? of_row.addend : of_column.addend;
      if constexpr (By == BiasBy::Element) addend = read(bias, whole->bias, row, column, is_inside);
      if constexpr (HasC) {
        const Value element = of_c ? value_of(*of_c) : read(c, whole->c, row, column, is_inside);
        addend = add_product(addend, whole->beta, element);
      }
      const Value value = SplitsFactor ? Value(sum) * of_row.early : Value(sum);
      return Activation::of(add_product(addend, factor, value));
    }

   private:
    // Clamping the indices in place of this choice would keep every column's offset in registers.
    template <class T>
    XK_DEVICE static Value read(const T* corner, const Strided<const T>& array, int row, int column,
                                bool is_inside) {
      const T* place = corner + row * array.strides[1] + column * array.strides[0];
      return value_of(*(is_inside ? place : array.data));
    }

    template <class T>
    XK_DEVICE static Value value_of(T element) {
      if constexpr (sizeof(T) < sizeof(float) && !IsSame<T, i8>) {
        return to_float(element);
      } else {
        return Value(element);
      }
    }

    // Fused by name, so that every kernel and compiler rounds alike.
    XK_DEVICE static Value add_product(Value addend, Value x, Value y) {
      if constexpr (IsSame<Value, i32>) {
        return i32(u32(addend) + u32(x) * u32(y));
      } else {
        return fused_multiply_add(x, y, addend);
      }
    }
  };

  // `matrix_of(array)` is the start of the tile's matrix in an array.
  template <class MatrixOf>
  XK_DEVICE Tile tile_of(MatrixOf matrix_of, i64 row, i64 column, int rows, int columns) const {
    const auto corner_of = [&](const auto& array) {
      return matrix_of(array) + row * array.strides[1] + column * array.strides[0];
    };
    Tile tile{this, row, column, rows - 1, columns - 1};
    if constexpr (ScalesA) tile.a_scales = matrix_of(a_scales.array);
    if constexpr (ScalesB) tile.b_scales = matrix_of(b_scales.array);
    if constexpr (HasBias) tile.bias = corner_of(bias);
    if constexpr (HasC) tile.c = corner_of(c);
    return tile;
  }
};

struct NoEpilogue {
  using Tile = PlainSums;

  template <class MatrixOf>
  XK_DEVICE Tile tile_of(MatrixOf, i64, i64, int, int) const {
    return {};
  }
};

}  // namespace xk
