// Runs a fold (see fold.h) over lines that cannot be read and written in the same chunks: those of
// a permuted array, of a slice, or down a narrow matrix of odd width. A line may be a block of
// several axes.
//
// A block reads a box (see box.h) as it lies in x, and folds it in shared memory by element. It
// lays what it makes of them as they will lie in the result, and stores that. The boxes of a line
// are a cluster, or else its runs in three launches.
#pragma once

#include <kernels/fold_lines.h>
#include <kernels/fold_rounds.h>

namespace xk {

// Who folds a line, and how many places of it each thread keeps in registers meanwhile.
enum class Team {
  Thread,  // All, which are at most Held.
  Lanes,   // Of one wave. Each has at most Held places.
  Block,   // Any threads of a cluster. Each has one part, of at most Held places.
  Any,     // Any threads with any parts, which they read from shared memory twice.
};

template <class Fold, Pass pass, int BlockThreads, Team team, int Held>
struct FoldBoxes {
  static constexpr int Threads = BlockThreads;
  static constexpr bool HoldsMuch = Held * sizeof(typename Fold::Value) > Round * sizeof(float);
  static constexpr int UnitThreads = HoldsMuch ? 1024 : BoxThreads;
  static constexpr int BlocksPerUnit =
      (sizeof(typename Fold::State) > 8 ? 512 : UnitThreads) / Threads;

  using In = typename Fold::In;
  using Value = typename Fold::Value;
  using State = typename Fold::State;
  using Summary = typename Fold::Summary;
  using Element = typename Fold::Element;
  using Rounds = FoldRounds<Fold>;
  // What is written for each line.
  using Result = Select<pass == Pass::Fold, State, typename Fold::Result>;
  static constexpr bool HasResults = !IsSame<Result, Nothing>;
  static constexpr bool HasElements = pass != Pass::Fold && !IsSame<Element, Nothing>;

  // Where a part is: in bytes of the two boxes, among the slots, and among the results. A slot has
  // the part's layer above LineBits, and below them its line, or for Finish the byte of its state.
  enum Form { InX, InElements, Slot, InResults, Forms };
  static constexpr u32 LineBits = 18, Line = (1 << LineBits) - 1;
  using Part = typename Parts<Forms>::Part;

  struct Params {
    u32 first_block;
    Strided<Result> results;  // The strides are from box to box.
    u32 last_block;
    Offsets x_offsets, element_offsets;
    u32 lane_bits;      // Those in which the lanes of one line differ.
    int lines, layers;  // The threads of a line are those lanes in each layer.
    int cluster;
    u32 common_places;  // Of its own lines, with a box that it precedes, as Parts has places.
    int common_bytes;
    typename Fold::Params fold;
    Parts<Forms> parts;
    Boxes boxes;
    BoxedArray<In> x;
    BoxedArray<Element> elements;
    BoxedArray<State> states;
  };

  struct Own {
    Box x, elements, states;
    i64 first_result;
    bool is_first;  // Of the boxes of its lines, and so the one that writes their results.
    Boxes::Overlaps overlaps;
  };

  XK_DEVICE static Own located(const Params& params, u32 number) {
    Own own = {params.x.first(), {}, {}, 0, true};
    if constexpr (HasElements) own.elements = params.elements.first();
    if constexpr (pass == Pass::Finish) own.states = params.states.first();
    own.overlaps = params.boxes.locate(number, [&](int axis, u32 at, u32 line) {
      params.x.move(own.x, axis, at);
      if constexpr (HasElements) params.elements.move(own.elements, axis, at);
      if constexpr (pass == Pass::Finish) params.states.move(own.states, axis, line);
      if constexpr (HasResults) {
        own.first_result += (pass == Pass::Fold ? at : line) * params.results.strides[axis];
        own.is_first &= pass == Pass::Fold || at == line * params.boxes.sharing[axis].value;
      }
    });
    params.x.settle_for_loading(own.x);
    params.elements.settle(own.elements);
    if constexpr (pass == Pass::Finish) params.states.settle_for_loading(own.states);
    // Elements take the place of x if the two have one room.
    if (params.elements.room == params.x.room) own.elements.shared = own.x.shared;
    return own;
  }

  // A thread's work on a box that has arrived.
  class Folder {
   public:
    XK_DEVICE Folder(const Params& params, const Own& own, const ClusterExchange<State>& exchange)
        : params(params),
          exchange(exchange),
          fold(params.fold),
          x(shared_memory() + own.x.shared),
          elements(shared_memory() + own.elements.shared),
          states(shared_memory() + own.states.shared),
          results(params.results.data + own.first_result),
          is_first(own.is_first),
          limits(own.x.limits()),
          folded_limits(limits - (own.overlaps.precedes ? params.common_places : 0)) {}

    XK_DEVICE void fold_all() const {
      if constexpr (team == Team::Thread) {
        fold_short_lines();
      } else if constexpr (team == Team::Block) {
        fold_held(params.parts.numbered(thread_index()));
      } else if constexpr (team == Team::Lanes) {
        for_each_part([&](const Part& part) { fold_held(part); });
      } else if constexpr (pass == Pass::Finish) {
        for_each_part([&](const Part& part) {
          finish(part, reinterpret_cast<const State*>(states + (part.forms[Slot] & Line)));
        });
      } else {
        const bool is_in_lanes = params.layers == 1 && exchange.blocks == 1;
        if (!is_in_lanes) {
          for_each_part([&](const Part& part) { put(part, folded(part)); });
          merge_slots();
        }
        for_each_part([&](const Part& part) {
          const State state = is_in_lanes ? folded(part) : total(part);
          finish(part, &state);
        });
      }
    }

   private:
    template <class Visit>
    XK_DEVICE void for_each_part(Visit visit) const {
      params.parts.template for_each<Threads>(visit);
    }

    XK_DEVICE Cursor<In> source_of(const Part& part) const {
      return {x + part.forms[InX], params.x_offsets};
    }
    XK_DEVICE Cursor<Element> target_of(const Part& part) const {
      return {elements + part.forms[InElements], params.element_offsets};
    }

    XK_DEVICE bool leads_its_lanes() const { return !(lane_index() & params.lane_bits); }

    XK_DEVICE State over_lanes(const State& state) const {
      if (team == Team::Thread || !params.lane_bits) return state;
      return allreduce_lanes(state, MergeOf<Fold>{fold}, params.lane_bits);
    }

    // The lanes of lines that are not in one wave leave their states in slots.
    XK_DEVICE State* slots() const { return exchange.after_slots(); }
    XK_DEVICE void put(const Part& part, const State& state) const {
      const u32 layer = part.forms[Slot] >> LineBits, line = part.forms[Slot] & Line;
      if (part.exists && leads_its_lanes()) slots()[layer * params.lines + line] = state;
    }
    XK_DEVICE void merge_slots() const {
      merge_layers(slots(), params.lines, params.layers, Threads, MergeOf<Fold>{fold}, exchange);
    }
    XK_DEVICE State total(const Part& part) const {
      return slots()[part.exists ? part.forms[Slot] & Line : 0];
    }

    // Of a part that is not empty.
    XK_DEVICE void write_result(const Part& part, const Result& result) const {
      const bool is_lowest = team == Team::Lanes || !(part.forms[Slot] >> LineBits);
      if (team == Team::Thread || (is_first && is_lowest && leads_its_lanes())) {
        store_global(results + int(part.forms[InResults]), result);
      }
    }

    XK_DEVICE State folded(const Part& part) const {
      State state = fold.start();
      Rounds::for_each(source_of(part), params.parts.length(part, folded_limits), fold,
                       [&](auto& values, int) { fold.add(state, values); });
      return over_lanes(state);
    }

    XK_DEVICE void finish(const Part& part, const State* state) const {
      const int length = params.parts.length(part, limits);
      if (!length) return;
      if constexpr (pass == Pass::Fold) {
        write_result(part, *state);
      } else if constexpr (!HasElements) {
        write_result(part, fold.result(fold.summarize(*state)));
      } else {
        const Summary summary = fold.summarize(*state);
        if constexpr (HasResults) write_result(part, fold.result(summary));
        Cursor<Element> target = target_of(part);
        Rounds::for_each(source_of(part), length, fold, [&](auto& values, int count) {
#pragma unroll
          for (Value& value : values) value = fold.map(summary, value);
          Rounds::template write<Round>(target, count, fold, values);
          target.skip(Round);
        });
      }
    }

    // A line of a few places is too little to keep a thread busy, so it takes several at once.
    XK_DEVICE void fold_short_lines() const {
      constexpr int Lines = Held <= Round / 2 ? 2 : 1;
#pragma unroll 1
      for (u32 first = thread_index(); first < params.parts.count; first += Lines * Threads) {
        Part parts[Lines];
        bool are_whole = true;
#pragma unroll
        for (int line = 0; line < Lines; ++line) {
          parts[line] = params.parts.numbered(first + line * Threads);
          are_whole &= params.parts.template has<Held>(parts[line], limits);
        }
        if (are_whole) {
          Value values[Lines][Held];
#pragma unroll
          for (int line = 0; line < Lines; ++line) {
            Rounds::template read_all<Held>(source_of(parts[line]), Held, fold, values[line]);
          }
#pragma unroll
          for (int line = 0; line < Lines; ++line) fold_values(parts[line], Held, values[line]);
          continue;
        }
#pragma unroll 1
        for (int line = 0; line < Lines; ++line) {
          const Part part = line ? parts[Lines - 1] : parts[0];
          if (params.parts.template has<1>(part, limits)) fold_held(part);
        }
      }
    }

    XK_DEVICE void fold_held(const Part& part) const {
      const int length = params.parts.length(part, limits);
      Value values[Held];
      Rounds::template read_all<Held>(source_of(part), length, fold, values);
      fold_values(part, length, values);
    }

    template <int Count>
    XK_DEVICE void fold_values(const Part& part, int length, Value (&values)[Count]) const {
      State state = fold.start();
      if constexpr (CanKeepValues<Fold>) {
        state = fold.start_keeping();
        if (Fold::Surveys) fold.survey(state, values);
        fold.keep(state, values);
      } else {
        fold.add(state, values);
      }
      State whole = over_lanes(state);
      if constexpr (team == Team::Block) {
        put(part, whole);
        merge_slots();
        whole = total(part);
      }
      if (!length) return;
      const Summary summary = fold.summarize(whole);
      if constexpr (HasResults) write_result(part, fold.result(summary));
      if constexpr (HasElements) write_held(part, length, summary, state, values);
    }

    // `state` is this thread's own.
    template <int Count>
    XK_DEVICE void write_held(const Part& part, int length, const Summary& summary,
                              const State& state, Value (&values)[Count]) const {
      if constexpr (CanKeepValues<Fold>) {
        const Summary for_kept = team == Team::Thread ? summary : fold.for_kept(summary, state);
        fold.map_kept(&for_kept, 1, values);
      } else {
#pragma unroll
        for (Value& value : values) value = fold.map(summary, value);
      }
      Rounds::template write_all<Held>(target_of(part), length, fold, values);
    }

    const Params& params;
    const ClusterExchange<State>& exchange;
    const Fold fold;
    u8 *x, *elements, *states;
    Result* results;
    bool is_first;
    u32 limits, folded_limits;  // With and without what the next box folds.
  };

  XK_DEVICE static void run(const Params& params) {
    const int cluster = team == Team::Block || team == Team::Any ? params.cluster : 1;
    const ClusterExchange<State> exchange(shared_memory() + OwnBytes, cluster, params.lines);
    // Finish starts at the end, which the cache may still hold.
    const u32 block = params.first_block + block_index();
    const u32 number = pass == Pass::Finish ? params.last_block - block : block;
    const Own& own = made_once<Own>([&] { return located(read_later(params), number); });
    wait_for_earlier_kernels();
    let_next_kernel_start();
    read_later(params.x).template start_loading<Threads>(own.x);
    if constexpr (pass == Pass::Finish)
      read_later(params.states).template start_loading<Threads>(own.states);
    const Folder folder(read_later(params), own, exchange);
    finish_chunks();
    sync_block();
    folder.fold_all();
    if constexpr (HasElements) {
      sync_block();
      read_later(params.elements)
          .template store<Threads>(own.elements, own.overlaps, params.common_bytes, params.x.data);
    }
  }
};

}  // namespace xk
