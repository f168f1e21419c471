// Runs a fold (see fold.h) over contiguous lines that are too long to stay on the chip's units. One
// launch reads them twice, so close together that the last-level cache serves the second read.
//
// The runs of all the lines are numbered. A block takes the next number, folds that run and posts
// its state. It then writes the run that is `lag` before, once it has all the states of that line.
// So a block waits only for blocks that are running or done, in whatever order a chip starts them.
#pragma once

#include <kernels/fold_lines.h>
#include <kernels/mailbox.h>

namespace xk {

template <class Fold, int BlockThreads, int Steps>
struct FoldRelay {
  static constexpr int Threads = BlockThreads;
  static constexpr int BlocksPerUnit = (KeepsValues<Fold> ? 768 : 1024) / Threads;

  using State = typename Fold::State;
  static constexpr int Width = PerChunk<typename Fold::In>, Stride = Threads * Width;
  // Runs start at cache lines: the cache gives one up once it is reread, so waves must share none.
  static_assert(CacheLine <= Threads, "each thread takes one element of a run's ends");
  using Lines = FoldLines<Fold, Pass::Finish, false, false, Width, Steps, Threads>;

  // A launch ahead of this one sets every bit of the counter and of the states.
  struct Params {
    u32* counter;
    u32 lag;                       // At least the runs of a line.
    Divisor<u32> runs;             // Of a line.
    typename Lines::Params lines;  // A team is a block, and the runs of a line follow each other.
  };

  // What the block needs of the run that it writes. Registers have no room for it meanwhile.
  struct Later {
    typename Fold::Element* elements;
    typename Fold::Result* result;  // Null unless the run is its line's first.
    State* states;                  // Of the line.
  };

  struct Shared {
    Later later;
    State own[Threads / Lanes], whole[Threads / Lanes];
    u32 number;
  };

  struct Run : Lines::Line {
    typename Lines::Body body;
    typename Lines::Edge ends;

    XK_DEVICE Run(const Params& params, u32 number) : Lines::Line(params.lines, number, CacheLine) {
      body.count = this->steps;
      ends.count = this->edge >= 0;
    }
  };

  XK_DEVICE static void run(const Params& params) {
    const Fold fold(params.lines.fold);
    const MergeOf<Fold> merge{fold};
    Shared& shared = *reinterpret_cast<Shared*>(shared_memory());
    wait_for_earlier_kernels();
    if (thread_index() == 0) shared.number = atomic_add(params.counter, 1u) + 1;
    let_next_kernel_start();
    sync_block();
    const u32 number = shared.number;
    Run folded(params, number), written(params, number - params.lag);
    if (thread_index() == 0) {
      u32 line = number - params.lag;
      const u32 place = params.runs.take(line);
      shared.later = {written.elements, place ? nullptr : written.results, written.states - place};
    }
    folded.body.load(folded.x + folded.first, Stride);
    written.body.template load<Use::Last>(written.x + written.first, Stride);
    // These come last, because the compiler waits for them at once.
    folded.ends.load(folded.x + folded.edge, 0);
    written.ends.load(written.x + written.edge, 0);

    State state = fold.start();
    folded.body.add_to(&state, fold);
    folded.ends.add_to(&state, fold);
    state = allreduce_block(state, merge, Threads, shared.own);
    if (folded.exists && thread_index() == 0) Mailbox<State>(folded.states).post(state);
    if (!written.exists) return;

    const Later& later = shared.later;
    state = fold.start();
#pragma unroll 1
    for (u32 run = thread_index(); run < params.runs.value; run += Threads) {
      state = merge(state, Mailbox<State>(later.states + run).await());
    }
    const auto summary = fold.summarize(allreduce_block(state, merge, Threads, shared.whole));
    if constexpr (Lines::WritesResults) {
      if (later.result && thread_index() == 0) *later.result = fold.result(summary);
    }
    written.body.template store<Use::Last>(later.elements + written.first, Stride, &summary, fold);
    written.ends.store(later.elements + written.edge, 0, &summary, fold);
  }
};

}  // namespace xk
