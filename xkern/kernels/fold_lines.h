// Runs a fold (see fold.h) over each line of an array.
//
// A team of threads takes a line: one thread, some lanes, some waves, a block or a cluster. Its
// members are neighbours, and read neighbouring pieces. If instead the lines lie side by side in
// memory (Across), neighbouring threads are in different teams, and a team takes Width lines.
// If Ragged, those start anywhere in a chunk, and the last team of a row may have fewer. Only a
// fold that writes no elements can be so.
#pragma once

#include <kernels/fold_stash.h>
#include <kernels/interleaving.h>
#include <xk/indexing.h>
#include <xk/reduce.h>

namespace xk {

// A line that is too much for one team is cut into runs, and takes two launches.
enum class Pass {
  Whole,   // Folds and writes. If it writes elements, the line must fit in the team's registers.
  Stash,   // The same, for a line of chunks that fits in registers and shared memory together.
  Fold,    // Leaves the state of each run in `states`.
  Merge,   // Leaves the state of each line in place of that of its first run.
  Finish,  // Merges the states of a line's runs, and writes its own run.
};

template <class Fold, Pass pass, bool Ragged, bool Across, int Width, int Steps, int MaxThreads>
struct FoldLines {
  static constexpr int Threads = MaxThreads;
  static constexpr int BlocksPerUnit = 1;

  using In = typename Fold::In;
  using State = typename Fold::State;
  using Summary = typename Fold::Summary;
  using Element = typename Fold::Element;
  using Result = typename Fold::Result;
  static constexpr bool Keeps = KeepsValues<Fold> && (pass == Pass::Whole || pass == Pass::Stash);
  using Body = Share<Fold, Width, Steps, Across, 8, Keeps>;
  using Edge = Share<Fold, 1, 1, false, 1, Keeps>;
  static constexpr int Lines = Body::Lines;
  static constexpr int Run = Body::Run;
  // With 32 bits an address takes one instruction, which counts where a member has many.
  using Stride = Select<(Run > 1), int, Select<(Steps > 8), u32, i64>>;
  static constexpr int Outermost = MaxRank - 1;
  static constexpr bool WritesStates = pass == Pass::Fold || pass == Pass::Merge;
  static constexpr bool WritesElements = !WritesStates && !IsSame<Element, Nothing>;
  static constexpr bool WritesResults = !WritesStates && !IsSame<Result, Nothing>;
  static constexpr bool Interleaves = pass == Pass::Whole && WritesElements && WritesResults;
  static constexpr bool Stashes = pass == Pass::Stash;
  static constexpr bool KeepsLine = pass != Pass::Finish && WritesElements && Fold::Rereads;
  static_assert(!Ragged || (Lines > 1 && pass == Pass::Whole && !WritesElements));

  // The strides go from team to team: along each of `axes`, and last along the outermost axis,
  // which takes no division and is often the only one. Steps go along a line.
  struct Params {
    u32 first_block;
    Strided<const In> x;
    Strided<Element> elements;
    Strided<Result> results;
    Strided<State> states;
    i64 x_step, element_step, state_step;
    i64 x_stride, element_stride;  // Between the pieces of one member.
    i64 result_gap, state_gap;     // Between the lines of one team.
    Axes<u64, Outermost> axes;
    i64 teams;
    i64 short_place;  // The lines at this place along `short_axis` have `short_length`.
    i64 side_by_side;
    const In *lowest, *highest;  // Ragged pieces that start from here to there are flanked by x.
    int length, short_axis, short_length;
    int members;
    int runs;                                     // The states that Finish merges.
    int team_shift, member_shift, cluster_shift;  // Logarithms: in a block, and blocks in a team.
    int stash_chunks, stash_offset;
    int makes_way;  // Whether the next kernel may start before this one ends.
    Interleaving order;
    typename Fold::Params fold;
  };

  // One member's view of its team's line. The whole pieces lie between a head and a tail that are
  // not aligned, of which each of the first members takes an element.
  struct Line {
    const In* x;
    Element* elements;
    Result* results;
    State* states;
    bool exists;
    int member, members;
    int first, steps;  // Where this member's first piece is, and how many it has.
    int edge = -1;     // Where its element of the head or tail is.
    int lines = Lines;

    XK_DEVICE Line(const Params& params, u32 block, u32 alignment = VectorBytes)
        : x(params.x.data),
          elements(params.elements.data),
          results(params.results.data),
          states(params.states.data) {
      const u32 thread = thread_index();
      const int shift = params.member_shift + params.cluster_shift;
      const u32 team =
          Across ? thread & ((1 << params.team_shift) - 1) : thread >> params.member_shift;
      member = Across ? thread >> params.team_shift : thread & ((1 << params.member_shift) - 1);
      member += (block & ((1 << params.cluster_shift) - 1)) << params.member_shift;
      members = params.members;
      u64 index = (u64{block >> params.cluster_shift} << params.team_shift) + team;
      exists = index < u64(params.teams);

      int length = params.length;
      const auto advance = [&](int axis, i64 at) {
        if (axis == params.short_axis && at == params.short_place) length = params.short_length;
        if (Ragged && (axis == 0 || params.axes.rank == 0)) {
          lines = lesser<i64>(params.side_by_side - at * Lines, Lines);
        }
        x += at * params.x.strides[axis];
        elements += at * params.elements.strides[axis];
        results += at * params.results.strides[axis];
        states += at * params.states.strides[axis];
      };
#pragma unroll
      for (int axis = 0; axis < Outermost; ++axis) {
        if (axis >= params.axes.rank) break;
        advance(axis, params.axes.extents[axis].take(index));
      }
      advance(Outermost, index);
      if (!exists) length = 0;

      const int head = Run > 1 ? elements_before_chunk(x, length, alignment) : 0;
      const int pieces = u32(length - head) / Run;
      first = head + member * Run;
      steps = (pieces - member + members - 1) >> shift;
      if (Run > 1 && member < length - pieces * Run) {
        edge = member < head ? member : member + pieces * Run;
      }
    }
  };

  XK_DEVICE static void merge_runs(const Params& params, const Line& line, const Fold& fold,
                                   State* states) {
    if (!line.exists) return;
#pragma unroll 1
    for (int run = line.member; run < params.runs; run += line.members) {
      const State* parts = line.states + run * params.state_step;
#pragma unroll
      for (int index = 0; index < Lines; ++index) {
        states[index] = fold.merge(states[index], parts[index * params.state_gap]);
      }
    }
  }

  template <class T>
  XK_DEVICE static void store_for_lines(T* target, i64 stride, const Vector<T, Lines>& values,
                                        int lines) {
    const bool is_aligned = misalignment(target) % alignof(Vector<T, Lines>) == 0;
    if (Lines > 1 && lines == Lines && stride == 1 && is_aligned) {
      return store_vector(target, values);
    }
#pragma unroll
    for (int index = 0; index < Lines; ++index) {
      if (index < lines) target[index * stride] = values[index];
    }
  }

  XK_DEVICE static void climb(const Params& params, const Fold& fold, State (&states)[Lines],
                              const ClusterExchange<State>& exchange) {
    const MergeOf<Fold> merge{fold};
    State* slots = exchange.after_slots();
    if constexpr (Across) {
      const int teams = 1 << params.team_shift;
      allreduce_columns(states, merge, teams, teams << params.member_shift, slots, exchange);
    } else {
      states[0] = allreduce_block(states[0], merge, 1 << params.member_shift, slots);
      states[0] = allreduce_cluster(states[0], merge, exchange);
    }
  }

  XK_DEVICE static void run(const Params& params) {
    const ClusterExchange<State> exchange(shared_memory(), 1 << params.cluster_shift,
                                          Lines << params.team_shift);
    // Finish starts at the end, which the cache may still hold.
    const u32 last_block = (params.teams - 1) >> params.team_shift;
    const u32 number = params.first_block + block_index();
    const u32 block = Interleaves ? params.order.place_of(number) : number;
    const Line line(params, pass == Pass::Finish ? last_block - block : block,
                    Stashes ? CacheLine : VectorBytes);
    Fold fold(params.fold);
    // Chunks along a line are contiguous, which spares the multiplications.
    const i64 x_step = Run > 1 ? 1 : params.x_step,
              element_step = Run > 1 ? 1 : params.element_step;
    const i64 x_stride = Stride(params.x_stride), element_stride = Stride(params.element_stride);
    const In* source = line.x + line.first * x_step;
    Body body;
    const Stash<Fold, Across> stash(shared_memory() + params.stash_offset, params.stash_chunks,
                                    line.steps - Steps);
    Edge edge;
    edge.count = line.edge >= 0;
    State states[Lines];
#pragma unroll
    for (State& state : states) state = Body::start(fold);
    // Columns stream through one wave of blocks, whose start would leave memory idle.
    if (Lines > 1 && !Fold::Rereads && !params.cluster_shift && block < FirstBlocks) {
#pragma unroll
      for (int step = 0; step < Steps; ++step) {
        if (step < line.steps) prefetch_global(source + step * x_stride);
      }
    }
    wait_for_earlier_kernels();
    if (params.makes_way) let_next_kernel_start();

    if constexpr (pass == Pass::Merge || pass == Pass::Finish) {
      if (WritesElements && Fold::Rereads) edge.load(line.x + line.edge, 0);
      merge_runs(params, line, fold, states);
    } else {
      edge.load(line.x + line.edge, 0);
      body.count = line.steps;
#pragma unroll 1
      for (const In* next = source;; next += Steps * x_stride, body.count -= Steps) {
        if constexpr (Ragged) {
          const In* last = next + (lesser(body.count, Steps) - 1) * x_stride;
          body.load_ragged(next, x_stride, line.lines,
                           next >= params.lowest && last <= params.highest);
        } else {
          body.load(next, x_stride);
        }
        if constexpr (Stashes) stash.start_filling(source + Steps * x_stride, x_stride);
        if (KeepsLine && !Across)
          sample(fold, body.pieces[0], body.count > 0, (1 << params.member_shift) - 1);
        body.survey(states, fold);
        edge.survey(states, fold);
        if constexpr (Stashes && Keeps) {
          stash.survey(states, fold);
          // Kept values take more registers than pieces do, so the body's are made last.
          stash.add_to(states, fold);
        }
        body.add_to(states, fold);
        if (KeepsLine || body.count <= Steps) break;
      }
      if constexpr (Stashes && !Keeps) stash.add_to(states, fold);
      edge.add_to(states, fold);
    }
    State own[Lines];
#pragma unroll
    for (int index = 0; index < Lines; ++index) own[index] = states[index];
    climb(params, fold, states, exchange);

    const bool leads = line.exists && line.member == 0;
    if constexpr (WritesStates) {
#pragma unroll
      for (int index = 0; index < Lines; ++index) {
        if (leads) line.states[index * params.state_gap] = states[index];
      }
    }
    Summary summaries[Lines];
#pragma unroll
    for (int index = 0; index < Lines; ++index)
      summaries[index] = Body::summarize(states[index], own[index], fold);
    if constexpr (WritesResults) {
      Vector<Result, Lines> results;
#pragma unroll
      for (int index = 0; index < Lines; ++index) results[index] = fold.result(summaries[index]);
      if (leads) store_for_lines(line.results, params.result_gap, results, line.lines);
    }
    if constexpr (WritesElements) {
      edge.store(line.elements + line.edge, 0, summaries, fold);
      Element* target = line.elements + line.first * element_step;
      body.count = line.steps;
#pragma unroll 1
      for (;; source += Steps * x_stride, target += Steps * element_stride, body.count -= Steps) {
        if (Fold::Rereads && !KeepsLine) body.load(source, x_stride);
        body.store(target, element_stride, summaries, fold);
        if (KeepsLine || body.count <= Steps) break;
      }
      if constexpr (Stashes) {
        stash.store(target + Steps * element_stride, element_stride, summaries, fold);
      }
    }
  }
};

}  // namespace xk
