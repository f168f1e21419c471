// Runs a fold (see fold.h) over short lines that follow each other with no gap, and so do not start
// on chunk boundaries. A block moves many of them as one span of chunks, and folds them in shared
// memory, where a team of some lanes can read any element.
#pragma once

#include <kernels/fold.h>
#include <xk/reduce.h>

namespace xk {

template <class Fold, int BlockThreads, int Steps>
struct FoldPacked {
  static constexpr int Threads = BlockThreads;
  static constexpr int BlocksPerUnit = 1;
  static constexpr int InFlight = 4;

  using In = typename Fold::In;
  using State = typename Fold::State;
  using Element = typename Fold::Element;
  using Result = typename Fold::Result;

  struct Params {
    const In* x;
    Element* elements;
    Result* results;
    i64 result_stride, lines;
    int length, lines_per_block, member_shift;
    int elements_offset;  // In shared memory. Elements of the input's size take its place.
    typename Fold::Params fold;
  };

  XK_DEVICE static void stage(In* shared, const In* source, int count) {
    const int chunks = count / PerChunk<In>;
    const Chunk* from = reinterpret_cast<const Chunk*>(source);
    Chunk* to = reinterpret_cast<Chunk*>(shared);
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
    const int rest = chunks * PerChunk<In> + thread_index();
    if (rest < count) shared[rest] = source[rest];
  }

  XK_DEVICE static void unstage(Element* target, const Element* shared, int count) {
    const int chunks = count / PerChunk<Element>;
#pragma unroll 2
    for (int at = thread_index(); at < chunks; at += Threads) {
      const Chunk chunk = reinterpret_cast<const Chunk*>(shared)[at];
      store_global(reinterpret_cast<Chunk*>(target) + at, chunk);
    }
    const int rest = chunks * PerChunk<Element> + thread_index();
    if (rest < count) target[rest] = shared[rest];
  }

  XK_DEVICE static void run(const Params& params) {
    constexpr bool WritesElements = !IsSame<Element, Nothing>;
    const i64 first_line = i64{block_index()} * params.lines_per_block;
    const int lines = lesser<i64>(params.lines_per_block, params.lines - first_line);
    const int members = 1 << params.member_shift, member = thread_index() & (members - 1);
    const int steps = (params.length - member + members - 1) >> params.member_shift;
    In* x = reinterpret_cast<In*>(shared_memory());
    Element* elements = reinterpret_cast<Element*>(shared_memory() + params.elements_offset);
    const Fold fold(params.fold);
    const auto merge = [&](const State& a, const State& b) { return fold.merge(a, b); };
    wait_for_earlier_kernels();
    let_next_kernel_start();
    stage(x, params.x + first_line * params.length, lines * params.length);
    sync_block();

#pragma unroll 1
    for (int done = 0; done < lines; done += Threads >> params.member_shift) {
      const int line = done + (thread_index() >> params.member_shift);
      const auto for_each_share = [&](auto visit) {
        Share<Fold, 1, Steps> share;
        share.count = line < lines ? steps : 0;
#pragma unroll 1
        for (int at = line * params.length + member; share.count > 0; at += Steps * members) {
          visit(share, at);
          share.count -= Steps;
        }
      };
      State state = fold.start();
      for_each_share([&](auto& share, int at) {
        share.load(x + at, members);
        share.add_to(&state, fold);
      });
      if (members > 1) state = allreduce_lanes(state, merge, members - 1);
      const auto summary = fold.summarize(state);
      if constexpr (!IsSame<Result, Nothing>) {
        if (line < lines && member == 0) {
          params.results[(first_line + line) * params.result_stride] = fold.result(summary);
        }
      }
      if constexpr (WritesElements) {
        for_each_share([&](auto& share, int at) {
          if (Fold::Rereads) share.load(x + at, members);
          share.store(elements + at, members, &summary, fold);
        });
      }
    }
    if constexpr (WritesElements) {
      sync_block();
      unstage(params.elements + first_line * params.length, elements, lines * params.length);
    }
  }
};

}  // namespace xk
