// Runs a fold (see fold.h) over short lines that are not whole chunks. A block moves many of them
// together, and folds them in shared memory, where a team of some lanes can read any element.
#pragma once

#include <kernels/fold_spans.h>
#include <xk/chunk.h>
#include <xk/indexing.h>
#include <xk/reduce.h>

namespace xk {

// How the lines of the input follow each other. Those of the elements written never have gaps.
enum class Spacing {
  Even,       // What lies between them, if anything, is read along with them.
  ShortRuns,  // They are the runs of longer rows, and the last of each row lacks some elements.
  Gaps,       // What lies between them is too much for that.
};

template <class Fold, Spacing spacing, int BlockThreads, int Steps>
struct FoldPacked {
  static constexpr int Threads = BlockThreads;
  static constexpr int BlocksPerUnit = Steps == 8 ? 640 / Threads : 1;  // Only doubles have 8.

  using In = typename Fold::In;
  using State = typename Fold::State;
  using Element = typename Fold::Element;
  using Result = typename Fold::Result;
  static constexpr bool HasShortRuns = spacing == Spacing::ShortRuns;
  static constexpr bool WritesElements = !IsSame<Element, Nothing>;
  // Whether a line's number is split into a row and a run, as the results' two strides need.
  static constexpr bool HasRows = HasShortRuns || !IsSame<Result, Nothing>;

  struct Params {
    u32 first_block;
    In* x;
    Element* elements;
    Result* results;
    i64 result_row_stride, result_stride, lines;
    Divisor<u64> long_runs;  // In a row, to divide any line's number by.
    Divisor<u32> runs;       // The same, for the numbers in a block.
    SpacedRows rows;
    int length, lacking, lines_per_block, member_shift;
    int per_member;       // Neighbouring elements, at most Steps.
    int elements_offset;  // In shared memory. It is 0 if they can take the input's place.
    typename Fold::Params fold;
  };

  // A line of this block, whose first is run `first_run` of its row.
  struct Place {
    u32 row = 0, run;
    int start, length;  // Among the elements that are written.

    XK_DEVICE Place(const Params& params, u32 first_run, u32 line)
        : run(first_run + line), start(line * params.length), length(params.length) {
      if constexpr (HasRows) {
        row = run;
        run = params.runs.take(row);
      }
      if constexpr (HasShortRuns) {
        start -= row * params.lacking;
        if (run + 1 == params.runs.value) length -= params.lacking;
      }
    }
  };

  XK_DEVICE static void run(const Params& params) {
    const u64 first_line = u64{params.first_block + block_index()} * params.lines_per_block;
    const int lines = lesser<i64>(params.lines_per_block, params.lines - first_line);
    u64 first_row = first_line;
    const u32 first_run = HasRows ? params.long_runs.take(first_row) : 0;
    const i64 start = first_line * params.length - (HasShortRuns ? first_row * params.lacking : 0);
    const int count = Place(params, first_run, lines).start;
    const int pitch = params.rows.shared_pitch;
    In* first_read = params.x + (HasShortRuns ? start : i64(first_line) * params.rows.pitch);
    const Span<In, Threads> x(first_read, placed_like(first_read, shared_memory()),
                              HasShortRuns ? count : (lines - 1) * pitch + params.length);
    Element* first_written = params.elements + start;
    const Span<Element, Threads> elements(
        first_written,
        params.elements_offset
            ? placed_like(first_written, shared_memory() + params.elements_offset)
            : reinterpret_cast<Element*>(x.shared),
        count);
    Result* results = params.results + i64(first_row) * params.result_row_stride;
    const int members = 1 << params.member_shift, member = thread_index() & (members - 1);
    const Fold fold(params.fold);
    const MergeOf<Fold> merge{fold};
    wait_for_earlier_kernels();
    let_next_kernel_start();
    if constexpr (spacing == Spacing::Gaps) {
      params.rows.template load<Threads>(x.shared, first_read, lines, params.length);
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
      State own = share.start(fold);
      share.load(x.shared + (HasShortRuns ? first : line * pitch + skipped), 1);
      share.survey(&own, fold);
      share.add_to(&own, fold);
      const State whole = members > 1 ? allreduce_lanes(own, merge, members - 1) : own;
      const auto summary = share.summarize(whole, own, fold);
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
