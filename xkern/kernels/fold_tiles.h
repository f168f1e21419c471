// Runs a fold (see fold.h) over lines that cannot be read and written in the same chunks: those of
// a transposed array, of a slice, or down a narrow matrix of odd width.
//
// A block reads a tile into shared memory as it lies in x, and folds it there by element. It lays
// what it makes of them as they will lie in the result, and stores that. A tile has three axes:
// places along a line, lines, and groups of lines. The tiles of a line are a cluster, or else its
// runs in three launches.
#pragma once

#include <kernels/fold_lines.h>
#include <kernels/fold_spans.h>

namespace xk {

// Unless ShortLength is 0, the lines have so many places, and one thread takes each.
template <class Fold, Pass pass, int BlockThreads, int ShortLength>
struct FoldTiles {
  static constexpr int Threads = BlockThreads;
  static constexpr int BlocksPerUnit = (sizeof(typename Fold::State) > 8 ? 512 : 1024) / Threads;

  using In = typename Fold::In;
  using State = typename Fold::State;
  using Summary = typename Fold::Summary;
  using Element = typename Fold::Element;
  using Result = typename Fold::Result;
  static constexpr int Steps = 8;
  static constexpr bool KeepsType = IsSame<In, Element>;  // Only then can they share memory.

  enum Axis { Places, Lines, Groups, Rank };

  struct Cut {
    i64 extent;
    int step, size;  // From tile to tile, and of one. They differ if tiles overlap.
  };

  // In a tile it has one span, or several rows.
  template <class T>
  struct Array {
    Strided<T> tiles;  // The strides are from tile to tile.
    SpacedRows rows;
    int adds_rows[Rank], adds_length[Rank];  // With each further place along an axis.
    int shared_strides[Rank];
    u32 member_bytes;  // There, from one element of a thread to its next.
  };

  template <class T>
  struct PerLine {
    Strided<T> tiles;
    i64 line_stride, group_stride;
  };

  struct Params {
    u32 first_block;
    Array<In> x;
    Array<Element> elements;
    PerLine<Result> results;
    PerLine<State> states;
    Axes<u32> tiles;
    Cut cuts[Rank];
    Divisor<u32> group_lines, lines;  // Of a whole tile.
    Divisor<u32> members;             // Of a line's team: some lanes in each of some layers.
    int lane_shift, layers;
    int lines_first;  // Whether the first two axes of `tiles` are exchanged.
    int cluster;
    u32 last_block;
    int x_offset, elements_offset;  // In shared memory. If equal, elements take the place of x.
    typename Fold::Params fold;
  };

  struct Tile {
    In* x;
    Element* elements;
    Result* results;
    State* states;
    int sizes[Rank] = {}, own[Rank] = {};  // With and without what the next tile has too.
    bool follows = false, precedes = false, is_first = true;

    XK_DEVICE Tile(const Params& params, u32 number)
        : x(params.x.tiles.data),
          elements(params.elements.tiles.data),
          results(params.results.tiles.data),
          states(params.states.tiles.data) {
      u32 coordinates[Rank] = {};
      params.tiles.locate(number, [&](int axis, i64 at) {
        x += at * params.x.tiles.strides[axis];
        elements += at * params.elements.tiles.strides[axis];
        results += at * params.results.tiles.strides[axis];
        states += at * params.states.tiles.strides[axis];
        if (axis == params.lines_first) coordinates[Places] = at;
        if (axis == !params.lines_first) coordinates[Lines] = at;
        if (axis == Groups) coordinates[Groups] = at;
      });
      is_first = coordinates[Places] == 0;
#pragma unroll
      for (int axis = 0; axis < Rank; ++axis) {
        const Cut& cut = params.cuts[axis];
        const i64 rest = cut.extent - i64{coordinates[axis]} * cut.step;
        sizes[axis] = lesser<i64>(rest, cut.size);
        own[axis] = rest > cut.size ? cut.step : sizes[axis];
        if (cut.size > cut.step) follows = coordinates[axis] > 0, precedes = rest > cut.size;
      }
      // In place, the next tile may have overwritten what they share.
      if (KeepsType && static_cast<void*>(x) == elements) follows = precedes = false;
    }
  };

  XK_DEVICE static int reach(const int (&sizes)[Rank], const int (&adds)[Rank]) {
    int total = 1;
#pragma unroll
    for (int axis = 0; axis < Rank; ++axis) total += (sizes[axis] - 1) * adds[axis];
    return total;
  }

  // One thread's elements of one line.
  struct Part {
    u32 number, layer;  // Of the line in the tile, and of the thread in its team.
    u32 member, line, group;
    bool exists;

    XK_DEVICE Part(const Params& params, const Tile& tile, u32 index)
        : layer(index >> params.lane_shift) {
      group = number = params.lines.take(layer);
      line = params.group_lines.take(group);
      member = (layer << params.lane_shift) + (index & ((1 << params.lane_shift) - 1));
      exists = layer < params.layers && line < tile.sizes[Lines] && group < tile.sizes[Groups];
    }

    XK_DEVICE int count(const Params& params, int places) const {
      u32 count = places + params.members.value - 1 - member;
      params.members.take(count);
      return exists ? count : 0;
    }

    XK_DEVICE int offset(const int (&strides)[Rank]) const {
      return member * strides[Places] + line * strides[Lines] + group * strides[Groups];
    }

    template <class T>
    XK_DEVICE T& in(const PerLine<T>& array, T* first) const {
      return first[line * array.line_stride + group * array.group_stride];
    }
  };

  // All the lanes of a wave take the same turns.
  template <class Visit>
  XK_DEVICE static void for_each_part(const Params& params, const Tile& tile, Visit visit) {
    const u32 count = params.lines.value * params.members.value;
#pragma unroll 1
    for (u32 index = thread_index(); index - lane_index() < count; index += Threads) {
      visit(Part(params, tile, index));
    }
  }

  // A part's elements in shared memory, from the next on.
  template <class T>
  struct Cursor {
    u32 byte, stride;

    XK_DEVICE Cursor(const Array<T>& array, const T* first, const Part& part)
        : byte(reinterpret_cast<const u8*>(first + part.offset(array.shared_strides)) -
               shared_memory()),
          stride(array.member_bytes) {}

    XK_DEVICE T& next() {
      byte += stride;
      return *reinterpret_cast<T*>(shared_memory() + u32(byte - stride));
    }
  };

  // Calls visit(values, count) for each Steps of them. Whole rounds are compiled with no tests.
  template <class Visit>
  XK_DEVICE static void for_each_round(Cursor<In> x, int count, const Fold& fold, Visit visit) {
    const auto round = [&](int count) {
      In elements[Steps];
#pragma unroll
      for (int step = 0; step < Steps; ++step) {
        const In& element = x.next();
        elements[step] = Fold::neutral();
        if (step < count) elements[step] = element;
      }
      typename Fold::Value values[Steps];
      read_together(fold, elements, values);
      visit(values, count);
    };
#pragma unroll 1
    for (; count >= Steps; count -= Steps) round(Steps);
    if (count > 0) round(count);
  }

  XK_DEVICE static State folded(const Params& params, const Tile& tile, const Part& part,
                                const In* x, const Fold& fold) {
    State state = fold.start();
    for_each_round({params.x, x, part}, part.count(params, tile.own[Places]), fold,
                   [&](auto& values, int) { fold.add(state, values); });
    if (!params.lane_shift) return state;
    return allreduce_lanes(state, MergeOf<Fold>{fold}, (1 << params.lane_shift) - 1);
  }

  XK_DEVICE static void finish(const Params& params, const Tile& tile, const Part& part,
                               const In* x, Element* elements, const State& state,
                               const Fold& fold) {
    if (!part.exists) return;
    if constexpr (pass == Pass::Fold) {
      if (part.member == 0) part.in(params.states, tile.states) = state;
    } else {
      const Summary summary = fold.summarize(state);
      if constexpr (!IsSame<Result, Nothing>) {
        if (tile.is_first && part.member == 0 && part.line < tile.own[Lines]) {
          part.in(params.results, tile.results) = fold.result(summary);
        }
      }
      Cursor<Element> target(params.elements, elements, part);
      for_each_round({params.x, x, part}, part.count(params, tile.sizes[Places]), fold,
                     [&](auto& values, int count) {
#pragma unroll
                       for (auto& value : values) value = fold.map(summary, value);
                       const auto made = fold.template elements<Steps>(values);
#pragma unroll
                       for (int step = 0; step < Steps; ++step) {
                         Element& element = target.next();
                         if (step < count) element = made[step];
                       }
                     });
    }
  }

  XK_DEVICE static void fold_short_lines(const Params& params, const Tile& tile, const In* x,
                                         Element* elements, const Fold& fold) {
    const u32 count = tile.sizes[Groups] * params.group_lines.value;
#pragma unroll 1
    for (u32 index = thread_index(); index < count; index += Threads) {
      u32 group = index;
      const u32 line = params.group_lines.take(group);
      if (line >= tile.sizes[Lines]) continue;
      const auto &read = params.x.shared_strides, &written = params.elements.shared_strides;
      Share<Fold, 1, ShortLength, false, ShortLength> share;
      share.count = ShortLength;
      share.take(x + int(line * read[Lines] + group * read[Groups]), read[Places]);
      State state = share.start(fold);
      share.survey(&state, fold);
      share.add_to(&state, fold);
      const Summary summary = share.summarize(state, state, fold);
      if constexpr (!IsSame<Result, Nothing>) {
        const i64 at = line * params.results.line_stride + group * params.results.group_stride;
        if (line < tile.own[Lines]) tile.results[at] = fold.result(summary);
      }
      Element* first = elements + int(line * written[Lines] + group * written[Groups]);
      share.store(first, written[Places], &summary, fold);
    }
  }

  XK_DEVICE static void fold_lines(const Params& params, const Tile& tile, const In* x,
                                   Element* elements, const Fold& fold, State* slots,
                                   const ClusterExchange<State>& exchange) {
    const bool is_in_lanes = pass != Pass::Finish && params.layers == 1 && exchange.blocks == 1;
    if (pass != Pass::Finish && !is_in_lanes) {
      for_each_part(params, tile, [&](const Part& part) {
        const State state = folded(params, tile, part, x, fold);
        const bool leads = part.member == part.layer << params.lane_shift;
        if (leads && part.layer < params.layers)
          slots[part.layer * params.lines.value + part.number] = state;
      });
      merge_layers(slots, params.lines.value, params.layers, Threads, MergeOf<Fold>{fold},
                   exchange);
    }
    for_each_part(params, tile, [&](const Part& part) {
      const State state = is_in_lanes ? folded(params, tile, part, x, fold) : slots[part.number];
      finish(params, tile, part, x, elements, state, fold);
    });
  }

  XK_DEVICE static void load(const Array<In>& array, const Tile& tile, In* shared) {
    const int rows = reach(tile.sizes, array.adds_rows),
              length = reach(tile.sizes, array.adds_length);
    if (array.rows.shared_pitch)
      return array.rows.template load<Threads>(shared, tile.x, rows, length);
    Span<In, Threads>(tile.x, shared, length).load();
  }

  XK_DEVICE static void store(const Array<Element>& array, const Tile& tile, Element* shared) {
    const int rows = reach(tile.own, array.adds_rows), length = reach(tile.own, array.adds_length);
    if (!array.rows.shared_pitch)
      return Span<Element, Threads>(tile.elements, shared, length).store();
    array.rows.template store<Threads>(tile.elements, shared, rows, length, tile.follows,
                                       tile.precedes);
  }

  XK_DEVICE static void run(const Params& params) {
    const ClusterExchange<State> exchange(shared_memory(), params.cluster, params.lines.value);
    State* slots = exchange.slots + (exchange.blocks > 1 ? exchange.blocks * exchange.count : 0);
    // Finish starts at the end, which the cache may still hold.
    const u32 block = params.first_block + block_index();
    const u32 number = pass == Pass::Finish ? params.last_block - block : block;
    // The constants of a double's exponential leave AMD's scalar registers no room for a tile.
    constexpr bool IsCrowded = sizeof(State) > 8;
    const Tile tile(params, IsCrowded ? afresh(i64{number}) : number);
    const Fold fold(params.fold);
    In* x = placed_like(tile.x, shared_memory() + params.x_offset);
    Element* elements = KeepsType && params.elements_offset == params.x_offset
                            ? reinterpret_cast<Element*>(x)
                            : placed_like(tile.elements, shared_memory() + params.elements_offset);
    wait_for_earlier_kernels();
    let_next_kernel_start();
    if constexpr (pass == Pass::Finish) {
      // They are then on their way together with the tile.
      for_each_part(params, tile, [&](const Part& part) {
        if (part.exists && part.member == 0)
          copy_state(slots + part.number, &part.in(params.states, tile.states));
      });
    }
    load(params.x, tile, x);
    sync_block();
    if constexpr (ShortLength > 0) {
      fold_short_lines(params, tile, x, elements, fold);
    } else {
      fold_lines(params, tile, x, elements, fold, slots, exchange);
    }
    if constexpr (pass != Pass::Fold) {
      sync_block();
      if constexpr (IsCrowded) {
        store(params.elements, Tile(params, afresh(i64{number})), elements);
      } else {
        store(params.elements, tile, elements);
      }
    }
  }

  XK_DEVICE static void copy_state(State* shared, const State* global) {
    if constexpr (AsyncCopy) {
#pragma unroll
      for (int word = 0; word < Words<State>::Count; ++word) {
        copy_word_async(reinterpret_cast<u32*>(shared) + word,
                        reinterpret_cast<const u32*>(global) + word);
      }
    } else {
      *shared = *global;
    }
  }
};

}  // namespace xk
