// Predicated stores of float sums into a tile of a result, with any strides and alignment.
#pragma once

#include <xk/convert.h>

namespace xk {

template <class Out>
struct OutputTile {
  Out* origin;
  i64 row_stride, column_stride;
  int rows, columns;  // How much of the tile lies inside the result.

  // Stores Run neighbouring sums, from a column that is a multiple of Run.
  template <int Run>
  XK_DEVICE void store_run(int row, int column, const float* values) const {
    if (takes_whole_runs<Run>()) {
      store_together<Run>(row, column, values);
    } else {
      store_apart<Run>(row, column, values);
    }
  }

  // Stores everything that `sums.for_each_run` visits.
  template <class Sums>
  XK_DEVICE void store(const Sums& sums) const {
    constexpr int Run = Sums::Run;
    if (takes_whole_runs<Run>()) {
      sums.for_each_run([&](int row, int column, const float* values) {
        store_together<Run>(row, column, values);
      });
    } else {
      sums.for_each_run(
          [&](int row, int column, const float* values) { store_apart<Run>(row, column, values); });
    }
  }

 private:
  template <int Run>
  XK_DEVICE bool takes_whole_runs() const {
    const u64 first = reinterpret_cast<u64>(origin) / sizeof(Out);
    return column_stride == 1 && (first | row_stride | columns) % Run == 0;
  }

  template <int Run>
  XK_DEVICE void store_together(int row, int column, const float* values) const {
    if (row < rows && column < columns) {
      store_global(reinterpret_cast<Vector<Out, Run>*>(origin + row * row_stride + column),
                   from_floats<Out, Run>(values));
    }
  }

  template <int Run>
  XK_DEVICE void store_apart(int row, int column, const float* values) const {
    // Leaving early keeps a compiler from working out every address first, and spilling them.
    if (row >= rows || column >= columns) return;
    Out* target = origin + row * row_stride + column * column_stride;
#pragma unroll
    for (int step = 0; step < Run; ++step, target += column_stride) {
      if (step == 0 || column + step < columns) *target = from_float<Out>(values[step]);
    }
  }
};

}  // namespace xk
