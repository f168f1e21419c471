// Runs a fold (see fold.h) over short lines that are not whole chunks. A block moves many of them
// as one span, and folds them in shared memory, where a team of some lanes can read any element.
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
    const Chunk* from = reinterpret_cast<const Chunk*>(global + head);
    Chunk* to = reinterpret_cast<Chunk*>(shared + head);
    const T element = edge() < count ? global[edge()] : T{};
    if constexpr (AsyncCopy) {
#pragma unroll 1
      for (int at = thread_index(); at < chunks; at += Threads) {
        copy_async(to + at, from + at, VectorBytes);
      }
      commit_copies();
      wait_copies<0>();
    } else {
      fill<4>(to, chunks, [&](int at) { return load_global(from + at); });
    }
    if (edge() < count) shared[edge()] = element;
  }

  // In place of `load`, for lines that are `pitch` apart in global memory.
  XK_DEVICE void gather(const Divisor<u32>& length, u32 pitch) const {
    const u32 gap = pitch - length.value;  // It wraps where lines overlap, and the sum wraps back.
    fill<16>(shared, count, [&](u32 at) {
      u32 line = at;
      length.take(line);
      return global[at + line * gap];
    });
  }

  XK_DEVICE void store() const {
#pragma unroll 1
    for (int at = thread_index(); at < chunks; at += Threads) {
      const Chunk chunk = reinterpret_cast<const Chunk*>(shared + head)[at];
      store_global(reinterpret_cast<Chunk*>(global + head) + at, chunk);
    }
    if (edge() < count) global[edge()] = shared[edge()];
  }

 private:
  // Reading the last one again is cheaper than a test around each read.
  template <int InFlight, class V, class Read>
  XK_DEVICE static void fill(V* to, int count, Read read) {
#pragma unroll 1
    for (int first = thread_index(); first < count; first += InFlight * Threads) {
      V held[InFlight];
#pragma unroll
      for (int step = 0; step < InFlight; ++step) {
        held[step] = read(lesser(first + step * Threads, count - 1));
      }
#pragma unroll
      for (int step = 0; step < InFlight; ++step) {
        if (first + step * Threads < count) to[first + step * Threads] = held[step];
      }
    }
  }
};

// How the lines of the input follow each other. Those of the elements written never have gaps.
enum class Spacing {
  Even,
  ShortRuns,  // They are the runs of longer rows, and the last of each row lacks some elements.
  Gaps,
};

template <class Fold, Spacing spacing, int BlockThreads, int Steps>
struct FoldPacked {
  static constexpr int Threads = BlockThreads;
  static constexpr int BlocksPerUnit = 1;

  using In = typename Fold::In;
  using State = typename Fold::State;
  using Element = typename Fold::Element;
  using Result = typename Fold::Result;
  static constexpr bool HasShortRuns = spacing == Spacing::ShortRuns;
  static constexpr bool WritesElements = !IsSame<Element, Nothing>;

  struct Params {
    In* x;
    Element* elements;
    Result* results;
    i64 result_row_stride, result_stride, lines;
    Divisor<u64> long_runs;  // In a row, to divide any line's number by.
    Divisor<u32> runs;       // The same, for the numbers in a block.
    Divisor<u32> length;
    int pitch, lacking, lines_per_block, member_shift;
    int per_member;       // Neighbouring elements, at most Steps.
    int elements_offset;  // In shared memory. It is 0 if they can take the input's place.
    typename Fold::Params fold;
  };

  // A line of this block, whose first is run `first_run` of its row.
  struct Place {
    u32 row = 0, run;
    int start, length;

    XK_DEVICE Place(const Params& params, u32 first_run, u32 line)
        : run(first_run + line), start(line * params.length.value), length(params.length.value) {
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
    const i64 start = first_line * params.length.value - first_row * params.lacking;
    const int count = Place(params, first_run, lines).start;
    const Span<In, Threads> x(
        params.x + (spacing == Spacing::Gaps ? first_line * params.pitch : start), shared_memory(),
        count);
    const Span<Element, Threads> elements(params.elements + start,
                                          shared_memory() + params.elements_offset, count);
    Result* results = params.results + i64(first_row) * params.result_row_stride;
    const int members = 1 << params.member_shift, member = thread_index() & (members - 1);
    const Fold fold(params.fold);
    const auto merge = [&](const State& a, const State& b) { return fold.merge(a, b); };
    wait_for_earlier_kernels();
    let_next_kernel_start();
    if constexpr (spacing == Spacing::Gaps) {
      x.gather(params.length, params.pitch);
    } else {
      x.load();
    }
    sync_block();

#pragma unroll 1
    for (int done = 0; done < lines; done += Threads >> params.member_shift) {
      const int line = done + (thread_index() >> params.member_shift);
      const Place place(params, first_run, line);
      const int skipped = member * params.per_member, first = place.start + skipped;
      Share<Fold, 1, Steps, false, 4> share;
      share.count = line < lines ? lesser(params.per_member, place.length - skipped) : 0;
      State state = fold.start();
      share.load(x.shared + first, 1);
      share.add_to(&state, fold);
      if (members > 1) state = allreduce_lanes(state, merge, members - 1);
      const auto summary = fold.summarize(state);
      if constexpr (!IsSame<Result, Nothing>) {
        const i64 at = place.row * params.result_row_stride + place.run * params.result_stride;
        if (line < lines && member == 0) results[at] = fold.result(summary);
      }
      if constexpr (WritesElements) share.store(elements.shared + first, 1, &summary, fold);
    }
    if constexpr (WritesElements) {
      sync_block();
      elements.store();
    }
  }
};

}  // namespace xk
