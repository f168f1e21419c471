// Predicated stores of sums into a tile of a result, with any strides and alignment.
#pragma once

#include <xk/convert.h>

namespace xk {

// To the float whose last bit is set, unless one is exact. A second rounding then does no harm.
XK_DEVICE float round_to_odd(double value) {
  const float nearest = float(value);
  const double error = value < 0 ? value - nearest : nearest - value;  // Away from zero.
  if (!(error < 0 || error > 0)) return nearest;
  return bit_cast<float>((bit_cast<u32>(nearest) - (error > 0)) | 1);
}

// Values of float, i32 or double, rounded once to the type of a result.
template <class Out, int Count, class Value>
XK_DEVICE Vector<Out, Count> rounded(const Value* values) {
  if constexpr (sizeof(Out) >= sizeof(float) && !IsSame<Out, tfloat32>) {
    Vector<Out, Count> result;
#pragma unroll
    for (int index = 0; index < Count; ++index) result[index] = Out(values[index]);
    return result;
  } else if constexpr (IsSame<Value, float>) {
    return from_floats<Out, Count>(values);
  } else {
    float floats[Count];
#pragma unroll
    for (int index = 0; index < Count; ++index) {
      floats[index] = IsSame<Value, double> ? round_to_odd(values[index]) : float(values[index]);
    }
    return from_floats<Out, Count>(floats);
  }
}

// The sums are the result. <kernels/epilogue.h> has the other way to finish them.
struct PlainSums {
  static constexpr bool Plain = true, ReadsElements = false;
  static constexpr bool ColumnFactors = false;
  static constexpr bool RowAddends = false, ColumnAddends = false;
  struct Terms {};
  using RowTerms = Terms;

  XK_DEVICE Terms row_terms(int) const { return {}; }
  XK_DEVICE Terms column_terms(int) const { return {}; }

  template <class Sum>
  XK_DEVICE Sum finish(Sum sum, Terms, Terms, int, int) const {
    return sum;
  }
};

template <class Out, class Finisher = PlainSums>
struct OutputTile : Finisher {
  Out* origin;
  i64 row_stride, column_stride;
  int rows, columns;  // How much of the tile lies inside the result.

  // Finishes and stores Run neighbouring sums, from a column that is a multiple of Run.
  template <int Run, class Sum>
  XK_DEVICE void store_run(int row, int column, const Sum* sums) const {
    if constexpr (Finisher::Plain) {
      store_finished<Run>(row, column, sums);
    } else {
      typename Finisher::Value values[Run];
      finish_run<Run>(row, column, sums, values);
      store_finished<Run>(row, column, values);
    }
  }

  template <int Run, class Value>
  XK_DEVICE void store_finished(int row, int column, const Value* values) const {
    if (takes_whole_runs<Run>()) {
      store_together<Run>(row, column, values);
    } else {
      store_apart<Run>(row, column, values);
    }
  }

  // The same for Count runs, each `Down` rows or `Across` columns from the one before. They must
  // be single sums, or pass takes_whole_runs(). With no branch, their waits overlap.
  template <int Down, int Across, class Sum, int Run, int Count>
  XK_DEVICE void store_spaced(int row, int column, const Vector<Sum, Run> (&runs)[Count]) const {
    Vector<Out, Run> results[Count];
#pragma unroll
    for (int at = 0; at < Count; ++at) {
      if constexpr (Finisher::Plain) {
        results[at] = rounded<Out, Run>(runs[at].values);
      } else {
        typename Finisher::Value values[Run];
        finish_run<Run>(row + at * Down, column + at * Across, runs[at].values, values);
        results[at] = rounded<Out, Run>(values);
      }
    }
    Out* target = origin + row * row_stride + column * column_stride;
    const i64 step = Down * row_stride + Across * column_stride;
    const int room = row < rows && column < columns ? (Down ? rows - row : columns - column) : 0;
#pragma unroll
    for (int at = 0; at < Count; ++at, target += step) {
      if (at * (Down + Across) < room) {
        store_global(reinterpret_cast<Vector<Out, Run>*>(target), results[at]);
      }
    }
  }

  // Finishes and stores everything that `sums.for_each_run` visits.
  template <class Sums>
  XK_DEVICE void store(const Sums& sums) const {
    constexpr int Run = Sums::Run;
    if constexpr (Finisher::Plain) {
      store_all<Run>([&](auto visit) { sums.for_each_run(visit); });
    } else {
      // A read cannot pass a store, so as many sums as the registers allow are finished before any
      // is stored. They allow fewer where each has an element to read.
      store_from<0, Finisher::ReadsElements ? 16 : 64, sizeof(Sums) / sizeof(float)>(sums);
    }
  }

  template <int Run>
  XK_DEVICE bool takes_whole_runs() const {
    const u64 first = reinterpret_cast<u64>(origin) / sizeof(Out);
    return column_stride == 1 && (first | row_stride | columns) % Run == 0;
  }

 private:
  // A recursion, since compilers give up unrolling a loop of this size.
  template <int First, int Count, int End, class Sums>
  XK_DEVICE void store_from(const Sums& sums) const {
    constexpr int Run = Sums::Run;
    typename Finisher::Value values[Count];
    const auto for_each_run = [&](auto visit) {
      int index = -First;
      sums.for_each_run([&](int row, int column, const auto* run) {
        if (index >= 0 && index < Count) visit(row, column, values + index, run);
        index += Run;
      });
    };
    for_each_run([&](int row, int column, auto* finished, const auto* run) {
      finish_run<Run>(row, column, run, finished);
    });
    store_all<Run>(for_each_run);
    if constexpr (First + Count < End) store_from<First + Count, Count, End>(sums);
  }

  template <int Run, class Sum, class Value>
  XK_DEVICE void finish_run(int row, int column, const Sum* sums, Value* values) const {
    const auto of_row = this->row_terms(row);
#pragma unroll
    for (int step = 0; step < Run; ++step) {
      const int at = column + step;
      values[step] = this->finish(sums[step], of_row, this->column_terms(at), row, at);
    }
  }

  template <int Run, class ForEachRun>
  XK_DEVICE void store_all(ForEachRun for_each_run) const {
    if (takes_whole_runs<Run>()) {
      for_each_run([&](int row, int column, const auto* values, auto...) {
        store_together<Run>(row, column, values);
      });
    } else {
      for_each_run([&](int row, int column, const auto* values, auto...) {
        store_apart<Run>(row, column, values);
      });
    }
  }

  template <int Run, class Value>
  XK_DEVICE void store_together(int row, int column, const Value* values) const {
    if (row < rows && column < columns) {
      store_global(reinterpret_cast<Vector<Out, Run>*>(origin + row * row_stride + column),
                   rounded<Out, Run>(values));
    }
  }

  template <int Run, class Value>
  XK_DEVICE void store_apart(int row, int column, const Value* values) const {
    // Leaving early keeps a compiler from working out every address first, and spilling them.
    if (row >= rows || column >= columns) return;
    Out* target = origin + row * row_stride + column * column_stride;
#pragma unroll
    for (int step = 0; step < Run; ++step, target += column_stride) {
      if (step == 0 || column + step < columns) *target = rounded<Out, 1>(values + step)[0];
    }
  }
};

}  // namespace xk
