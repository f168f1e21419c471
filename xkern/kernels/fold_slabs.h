// Runs a fold (see fold.h) that writes elements down the columns of dense, narrow matrices. They
// are read once, and both arrays move as one line of aligned chunks, however odd the width.
//
// A block keeps a slab of whole rows on the chip, and the slabs of a matrix are a cluster. The
// chunks of a thread are a period apart, which is a whole number of rows, so all hold the same
// columns.
#pragma once

#include <kernels/fold_stash.h>
#include <xk/indexing.h>
#include <xk/reduce.h>

namespace xk {

template <class Fold, int MaxThreads, int Blocks>
struct FoldSlabs {
  static constexpr int Threads = MaxThreads;
  static constexpr int BlocksPerUnit = Blocks;

  using In = typename Fold::In;
  using State = typename Fold::State;
  using Summary = typename Fold::Summary;
  using Element = typename Fold::Element;
  using Result = typename Fold::Result;
  static constexpr int Width = PerChunk<In>;
  // Periods start at a sector of the result, so that no two waves write parts of one.
  static constexpr int PerSector = SectorBytes / sizeof(Element);
  static constexpr int MergedAtOnce = 8;
  static_assert(!KeepsValues<Fold>, "boxes are as quick for such a fold");

  struct Params {
    u32 first_block;
    const In* x;
    Element* elements;
    Result* results;
    i64 result_matrix, result_column;  // Their strides.
    Divisor<u32> columns, period;      // These and the sizes count elements.
    int slab_size, matrix_size;
    int period_rows, threads, cluster_shift;
    int stash_chunks, stash_offset;
    typename Fold::Params fold;
  };

  // A thread's first or last chunk, in which the matrix may begin or end.
  struct End : Share<Fold, Width, 1, true> {
    u32 wanted;

    // The matrix is from `begin` to `end`, counted from the chunk.
    XK_DEVICE void read(const In* chunk, bool exists, int begin, int end) {
      wanted = exists ? elements_before<Width>(0, end) & ~elements_before<Width>(0, begin) : 0;
      this->count = wanted != 0;
      if (wanted == WholeRun<Width>) return this->load(chunk, 0);
      if (!wanted) return;
      const Vector<In, sizeof(u64) / sizeof(In)> neutral = {Fold::neutral()};
      this->pieces[0] = {};
      detail::gather_runs<In, Width>(this->pieces, chunk, 1, wanted);
      this->pieces[0] = blend<In, Width>(this->pieces[0], wanted, bit_cast<u64>(neutral));
    }
  };

  // Leaves the total of each column in the first row of `slots`, which has a period's rows.
  XK_DEVICE static void merge_rows(const Params& params, const Fold& fold, State* slots,
                                   const ClusterExchange<State>& exchange) {
    const int columns = params.columns.value;
    int rows = params.period_rows;
#pragma unroll 1
    while (rows > MergedAtOnce) {
      const int count = rows * columns;
      rows = ceil_div(rows, MergedAtOnce);
      sync_block();
#pragma unroll 1
      for (int at = thread_index(); at < rows * columns; at += params.threads) {
        State total = slots[at];
#pragma unroll
        for (int step = 1; step < MergedAtOnce; ++step) {
          const int other = at + step * rows * columns;
          total = fold.merge(total, other < count ? slots[other] : fold.start());
        }
        slots[at] = total;
      }
    }
    merge_layers(slots, columns, rows, params.threads, MergeOf<Fold>{fold}, exchange);
  }

  XK_DEVICE static void run(const Params& params) {
    const int columns = params.columns.value, period = params.period.value;
    const ClusterExchange<State> exchange(shared_memory(), 1 << params.cluster_shift, columns);
    const i64 matrix = (params.first_block + block_index()) >> params.cluster_shift;
    // Places count from the sector in which the matrix begins.
    const i64 origin = matrix * params.matrix_size & -PerSector;
    const int begin = matrix * params.matrix_size - origin, end = begin + params.matrix_size;
    const int own = thread_index() * Width, slab = exchange.rank() * params.slab_size;
    const int first = slab + own, slab_end = lesser(slab + params.slab_size, end);
    u32 chunks = own < period ? greater(0, slab_end - first) + period - 1 : 0;
    params.period.take(chunks);
    const int last = first + (chunks - 1) * period;
    const Stash<Fold, true> middle(shared_memory() + params.stash_offset, params.stash_chunks,
                                   chunks - 2);
    const Fold fold(params.fold);
    wait_for_earlier_kernels();
    let_next_kernel_start();

    const In* x = params.x + origin;
    End head, tail;
    head.read(x + first, chunks > 0, begin - first, end - first);
    middle.start_filling(x + first + period, period);
    tail.read(x + last, chunks > 1, begin - last, end - last);
    State states[Width];
#pragma unroll
    for (State& state : states) state = fold.start();
    head.add_to(states, fold);
    middle.add_to(states, fold);
    tail.add_to(states, fold);

    State* slots = exchange.after_slots();
    if (own < period) {
#pragma unroll
      for (int at = 0; at < Width; ++at) slots[own + at] = states[at];
    }
    merge_rows(params, fold, slots, exchange);

    u32 row = own, slot = params.columns.take(row);
    Summary summaries[Width];
#pragma unroll
    for (int at = 0; at < Width; ++at) {
      summaries[at] = fold.summarize(slots[slot]);
      if (++slot == columns) slot = 0;
      if constexpr (!IsSame<Result, Nothing>) {
        const u32 column = first + at - begin;
        if (own < period && column < columns) {
          params.results[matrix * params.result_matrix + column * params.result_column] =
              fold.result(summaries[at]);
        }
      }
    }
    Element* elements = params.elements + origin;
    head.store(elements + first, 0, summaries, fold, head.wanted);
    middle.store(elements + first + period, period, summaries, fold);
    tail.store(elements + last, 0, summaries, fold, tail.wanted);
  }
};

}  // namespace xk
