// Runs a fold (see fold.h) over short lines that follow each other with no gap, and so do not start
// on chunk boundaries. A block moves many of them as one span of chunks, and folds them in shared
// memory, where a team of some lanes can read any element.
#pragma once

#include <kernels/fold.h>
#include <xk/chunk.h>
#include <xk/indexing.h>
#include <xk/reduce.h>

namespace xk {

// Some elements in global memory, and their copy in shared memory, which is misaligned alike.
template <class T, int Threads>
struct Span {
  T* global;
  T* shared;
  int head, chunks, count;

  XK_DEVICE Span(T* first, u8* room, int count)
      : global(first),
        shared(reinterpret_cast<T*>(room + misalignment(first))),
        head(elements_before_chunk(first, count)),
        chunks(u32(count - head) / PerChunk<T>),
        count(count) {}

  // This thread's element before or after the whole chunks, if that is less than `count`.
  XK_DEVICE int edge() const {
    return thread_index() < head ? thread_index() : thread_index() + chunks * PerChunk<T>;
  }

  XK_DEVICE void load() const {
    constexpr int InFlight = 4;
    const Chunk* from = reinterpret_cast<const Chunk*>(global + head);
    Chunk* to = reinterpret_cast<Chunk*>(shared + head);
    const T element = edge() < count ? global[edge()] : T{};
#pragma unroll 1
    for (int first = thread_index(); first < chunks; first += InFlight * Threads) {
      Chunk held[InFlight];
#pragma unroll
      for (int step = 0, at = first; step < InFlight; ++step, at += Threads) {
        if (at < chunks) held[step] = load_global(from + at);
      }
#pragma unroll
      for (int step = 0, at = first; step < InFlight; ++step, at += Threads) {
        if (at < chunks) to[at] = held[step];
      }
    }
    if (edge() < count) shared[edge()] = element;
  }

  XK_DEVICE void store() const {
#pragma unroll 1
    for (int at = thread_index(); at < chunks; at += Threads) {
      const Chunk chunk = reinterpret_cast<const Chunk*>(shared + head)[at];
      store_global(reinterpret_cast<Chunk*>(global + head) + at, chunk);
    }
    if (edge() < count) global[edge()] = shared[edge()];
  }
};

// If HasShortRuns, the lines are the runs of longer rows, and the last of each row lacks some.
template <class Fold, bool HasShortRuns, int BlockThreads, int Steps>
struct FoldPacked {
  static constexpr int Threads = BlockThreads;
  static constexpr int BlocksPerUnit = 1;

  using In = typename Fold::In;
  using State = typename Fold::State;
  using Element = typename Fold::Element;
  using Result = typename Fold::Result;
  static constexpr bool WritesElements = !IsSame<Element, Nothing>;

  struct Params {
    In* x;
    Element* elements;
    Result* results;
    i64 result_row_stride, result_stride, lines;
    Divisor<u64> long_runs;  // In a row, to divide any line's number by.
    Divisor<u32> runs;       // The same, for the numbers in a block.
    int length, lacking, lines_per_block, member_shift;
    int elements_offset;  // In shared memory. It is 0 if they can take the input's place.
    typename Fold::Params fold;
  };

  // A line of this block, whose first is run `first_run` of its row.
  struct Place {
    u32 row = 0, run;
    int start, length;

    XK_DEVICE Place(const Params& params, u32 first_run, u32 line)
        : run(first_run + line), start(line * params.length), length(params.length) {
      if constexpr (HasShortRuns) {
        row = run;
        run = params.runs.take(row);
        start -= row * params.lacking;
        if (run + 1 == params.runs.value) length -= params.lacking;
      }
    }
  };

  XK_DEVICE static void run(const Params& params) {
    const u64 first_line = u64{block_index()} * params.lines_per_block;
    const int lines = lesser<i64>(params.lines_per_block, params.lines - first_line);
    u64 first_row = first_line;
    const u32 first_run = HasShortRuns ? params.long_runs.take(first_row) : 0;
    const i64 start = first_line * params.length - first_row * params.lacking;
    const int count = Place(params, first_run, lines).start;
    const Span<In, Threads> x(params.x + start, shared_memory(), count);
    const Span<Element, Threads> elements(params.elements + start,
                                          shared_memory() + params.elements_offset, count);
    Result* results = params.results + i64(first_row) * params.result_row_stride;
    const int members = 1 << params.member_shift, member = thread_index() & (members - 1);
    const Fold fold(params.fold);
    const auto merge = [&](const State& a, const State& b) { return fold.merge(a, b); };
    wait_for_earlier_kernels();
    let_next_kernel_start();
    x.load();
    sync_block();

#pragma unroll 1
    for (int done = 0; done < lines; done += Threads >> params.member_shift) {
      const int line = done + (thread_index() >> params.member_shift);
      const Place place(params, first_run, line);
      const int first = place.start + member;
      // The first share stays in registers. For the shortest lines it is the only one.
      Share<Fold, 1, Steps> kept;
      kept.count = line < lines ? (place.length - member + members - 1) >> params.member_shift : 0;
      const auto for_each_other_share = [&](auto visit) {
        Share<Fold, 1, Steps> share;
#pragma unroll 1
        for (int step = Steps; step < kept.count; step += Steps) {
          share.count = kept.count - step;
          visit(share, first + step * members);
        }
      };

      State state = fold.start();
      kept.load(x.shared + first, members);
      kept.add_to(&state, fold);
      for_each_other_share([&](auto& share, int at) {
        share.load(x.shared + at, members);
        share.add_to(&state, fold);
      });
      if (members > 1) state = allreduce_lanes(state, merge, members - 1);
      const auto summary = fold.summarize(state);
      if constexpr (!IsSame<Result, Nothing>) {
        const i64 at = place.row * params.result_row_stride + place.run * params.result_stride;
        if (line < lines && member == 0) results[at] = fold.result(summary);
      }
      if constexpr (WritesElements) {
        kept.store(elements.shared + first, members, &summary, fold);
        for_each_other_share([&](auto& share, int at) {
          if (Fold::Rereads) share.reload(x.shared + at, members, fold);
          share.store(elements.shared + at, members, &summary, fold);
        });
      }
    }
    if constexpr (WritesElements) {
      sync_block();
      elements.store();
    }
  }
};

}  // namespace xk
