// The product with no shared tiles, for those that would leave a tile mostly empty: vectors, a few
// rows, a short k, and batches of tiny matrices. A thread reads its operands from global memory
// and multiplies a patch of the result. A team of threads shares out a patch's steps along k.
#pragma once

#include <kernels/schedule.h>
#include <xk/shared_tile.h>
#include <xk/widen.h>

namespace xk {

// The axis along which a patch's elements are read together, if any.
enum class Runs { AlongK, AlongRows, None };

// One step of an operand. With Runs::AlongRows, all its rows must exist.
template <class T, int RowCount, int KCount, Runs Way>
struct Patch {
  using Element = T;
  using Sum = Select<IsSame<T, double>, double, float>;
  static constexpr int Rows = RowCount, Depth = KCount;
  static constexpr int RunRows = Way == Runs::AlongRows ? Rows : 1;
  static constexpr int RunDepth = Way == Runs::AlongK ? Depth : 1;
  using Run = Packed<T, RunRows * RunDepth>;

  Run runs[Rows / RunRows][Depth / RunDepth];

  // Rows past `last_row` repeat it.
  XK_DEVICE void read(const T* corner, const Strided<const T>& array, int last_row) {
#pragma unroll
    for (int row = 0; row < Rows; row += RunRows) {
      const T* line = corner + (row ? lesser(row, last_row) : 0) * array.strides[1];
#pragma unroll
      for (int k = 0; k < Depth; k += RunDepth) {
        runs[row / RunRows][k / RunDepth] =
            load_global(reinterpret_cast<const Run*>(line + k * array.strides[0]));
      }
    }
  }

  XK_DEVICE Sum at(int row, int k) const {
    return widen<Sum, T>(runs[row / RunRows][k / RunDepth])[row % RunRows + k % RunDepth];
  }
};

// A and B are each a Patch, of a depth that divides k. A thread reads `InFlight` steps at once.
template <class A, class B, class Results, int BlockThreads, int InFlight>
struct UntiledMatmul {
  using T = typename A::Element;
  using Sum = typename A::Sum;
  static constexpr int Threads = BlockThreads, BlocksPerUnit = 2;
  static constexpr int Rows = A::Rows, Columns = B::Rows, Depth = A::Depth;

  // The bits of a thread's index, from the lowest on: `spacing` patches side by side, the members
  // of their teams, and then more such patches.
  struct Params {
    Strided<const T> a, b;  // As (..., row, k).
    Results out;
    Schedule schedule;
    u32 spacing_bits, team_bits;
  };

  struct Sums {
    static constexpr int Run = lesser(Columns, PerChunk<typename Results::Out>);
    Sum values[Rows * Columns] = {};

    XK_DEVICE void add_product(const A& a, const B& b) {
#pragma unroll
      for (int k = 0; k < Depth; ++k) {
#pragma unroll
        for (int at = 0; at < Rows * Columns; ++at) {
          values[at] = fused_multiply_add(a.at(at / Columns, k), b.at(at % Columns, k), values[at]);
        }
      }
    }

    template <class Visit>
    XK_DEVICE void for_each_run(Visit visit) const {
#pragma unroll
      for (int at = 0; at < Rows * Columns; at += Run) {
        visit(at / Columns, at % Columns, values + at);
      }
    }
  };

  XK_DEVICE static void run(const Params& params) {
    const Schedule& schedule = params.schedule;
    const u32 spacing = 1 << params.spacing_bits, team = 1 << params.team_bits;
    const u32 thread = thread_index(), member = thread >> params.spacing_bits & (team - 1);
    const u32 index = block_index() * (Threads >> params.team_bits) +
                      (thread >> params.team_bits & -spacing) + (thread & (spacing - 1));
    // Threads past the last patch repeat it, so that all take part in the exchanges.
    const WorkItem item = schedule.item(lesser(index, schedule.items - 1));
    const KRange range = schedule.k_range(item.split);
    const i64 row = i64{item.tile_row} * Rows, column = i64{item.tile_column} * Columns;
    const auto out = params.out.tile(schedule, item, row, column, Rows, Columns);

    const i64 k = (i64{range.first} + member) * Depth;
    const auto corner_of = [&](const Strided<const T>& array, i64 first_row) {
      return schedule.matrix(array, item.matrix) + first_row * array.strides[1] +
             k * array.strides[0];
    };
    const T *a = corner_of(params.a, row), *b = corner_of(params.b, column);
    const i64 a_step = team * Depth * params.a.strides[0];
    const i64 b_step = team * Depth * params.b.strides[0];
    int steps = (range.count + team - 1 - member) >> params.team_bits;
    wait_for_earlier_kernels();
    let_next_kernel_start();

    Sums sums;
#pragma unroll 1
    for (; steps > 0; steps -= InFlight) {
      A of_a[InFlight];
      B of_b[InFlight];
#pragma unroll
      for (int step = 0; step < InFlight; ++step) {
        of_b[step].read(b, params.b, out.columns - 1);
        of_a[step].read(a, params.a, out.rows - 1);
        // Steps past the last read it again. A branch would keep the reads from going out together.
        if (step + 1 < steps) a += a_step, b += b_step;
      }
#pragma unroll
      for (int step = 0; step < InFlight; ++step) {
        if (step > 0 && step >= steps) of_a[step] = {}, of_b[step] = {};
        sums.add_product(of_a[step], of_b[step]);
      }
    }
    add_up_team(sums, spacing, spacing * team, member == 0);
    if (member == 0 && index < schedule.items) out.store(sums);
  }

  // Leaves the total with the leader. Members lie `spacing` apart, within `span` threads.
  XK_DEVICE static void add_up_team(Sums& sums, u32 spacing, u32 span, bool is_leader) {
#pragma unroll 1
    for (; spacing < lesser<u32>(span, Lanes); spacing *= 2) {
#pragma unroll
      for (Sum& sum : sums.values) {
        auto words = bit_cast<Vector<u32, sizeof(Sum) / sizeof(u32)>>(sum);
#pragma unroll
        for (u32& word : words.values) word = shuffle(word, lane_index() ^ spacing);
        sum += bit_cast<Sum>(words);
      }
    }
    if (spacing == span) return;

    Sum* const own = reinterpret_cast<Sum*>(shared_memory()) + thread_index();
#pragma unroll
    for (int at = 0; at < Rows * Columns; ++at) own[at * Threads] = sums.values[at];
    sync_block();
#pragma unroll 1
    for (u32 other = spacing; is_leader && other < span; other += spacing) {
#pragma unroll
      for (int at = 0; at < Rows * Columns; ++at) sums.values[at] += own[at * Threads + other];
    }
  }
};

}  // namespace xk
