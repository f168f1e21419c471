// A fold: how a line of an array is boiled down, and what is then written for it. The kernels of
// fold_lines.h and fold_packed.h run any fold. reduce.h and softmax.h hold some.
//
//   In                  the type of the line's elements
//   Value               an element as it is computed with
//   State               what is known of a part of the line: 4, 8 or 16 bytes
//   Summary             what is known of the whole line, in the form that writing needs
//   Element, Result     the types written for each element and for each line, or Nothing
//   Rereads             whether `map` looks at the value
//   Params              run-time values, from which each thread constructs the fold
//
//   In neutral()                                  an element that leaves a State as it is
//   Value read(In)
//   State start()
//   void add(State&, const Value (&)[Count])
//   State merge(State, State)
//   Summary summarize(State)
//   Value map(Summary, Value), Vector<Element, Count> elements<Count>(const Value*)
//   Result result(Summary)
#pragma once

#include <xk/chunk.h>
#include <xk/reduce_ops.h>
#include <xk/runs.h>

namespace xk {

struct Nothing {};

// An asynchronous copy asks the cache for each sector twice, unless its chunks lie alike in the
// lines of both memories.
constexpr u32 CacheLine = 128;

constexpr u32 FirstBlocks = 1024;  // About as many as a chip starts at once.

// An aligned vector of any size, in the widest accesses.
template <class T, int Count>
XK_DEVICE void store_vector(T* target, const Vector<T, Count>& vector) {
  if constexpr (Count == 1) {
    *target = vector[0];
  } else {
    constexpr int Run = Count < PerChunk<T> ? Count : PerChunk<T>;
    const auto runs = bit_cast<Vector<Vector<T, Run>, Count / Run>>(vector);
#pragma unroll
    for (int run = 0; run < Count / Run; ++run) {
      store_global(reinterpret_cast<Vector<T, Run>*>(target) + run, runs[run]);
    }
  }
}

template <class T>
XK_DEVICE T element_of(const Chunk& chunk, int index) {
  if constexpr (sizeof(T) == 2) {
    // Spelled as a shift, an upper bfloat16 is widened by one instruction and not two.
    return T{static_cast<u16>(chunk[index / 2] >> index % 2 * 16)};
  } else {
    return bit_cast<Vector<T, PerChunk<T>>>(chunk)[index];
  }
}

// How many of `count` elements from `first` on lie before a multiple of `bytes`.
template <class T>
XK_DEVICE int elements_before_chunk(const T* first, int count, u32 bytes = VectorBytes) {
  return lesser<int>(count, -u32(reinterpret_cast<u64>(first)) % bytes / sizeof(T));
}

// Starts `count` chunks on their way to shared memory. The strides count elements.
template <bool Async = AsyncCopy, class T>
XK_DEVICE void start_chunks(T* shared, int shared_stride, const T* global, i64 global_stride,
                            int count) {
  if constexpr (Async) {
#pragma unroll 4
    for (; count > 0; --count, shared += shared_stride, global += global_stride) {
      copy_async(shared, global, VectorBytes);
    }
  } else {
    constexpr int InFlight = 4;
#pragma unroll 1
    for (int first = 0; first < count; first += InFlight) {
      Chunk held[InFlight];
#pragma unroll
      for (int step = 0; step < InFlight; ++step) {
        // Reading the last one again is cheaper than a test around each read.
        const T* source = global + lesser(first + step, count - 1) * global_stride;
        held[step] = load_global(reinterpret_cast<const Chunk*>(source));
      }
#pragma unroll
      for (int step = 0; step < InFlight; ++step) {
        Chunk* target = reinterpret_cast<Chunk*>(shared + (first + step) * shared_stride);
        if (first + step < count) *target = held[step];
      }
    }
  }
}

// Waits for all of this thread's copies to shared memory.
template <bool Async = AsyncCopy>
XK_DEVICE void finish_chunks() {
  if constexpr (Async) {
    commit_copies();
    wait_copies<0>();
  }
}

// Specialize it for a fold whose work is too costly to be repeated when the line is written. Where
// a line stays on the chip, a thread then takes these steps in place of `start`, `add` and `map`:
//   State start_keeping()
//   void survey(State&, const Value (&)[Count])    of all its values, if `Surveys`
//   void keep(State&, Value (&)[Count])            adds them, and leaves what is kept of them
//   Summary for_kept(Summary, State)               with the State as `keep` left it; not needed
//                                                  by a thread that has the whole line
//   void map_kept(const Summary*, int lines, Value (&)[Count])   value i is of line i % lines
template <class Fold>
constexpr bool KeepsValues = false;

// Specialize it for any fold that has those steps. They are taken where values cost no more room.
template <class Fold>
constexpr bool CanKeepValues = false;

template <class Fold, class In, class Value, int Count>
XK_DEVICE void read_each(const Fold& fold, const In (&elements)[Count], Value (&values)[Count]) {
#pragma unroll
  for (int at = 0; at < Count; ++at) values[at] = fold.read(elements[at]);
}

// Overload it for a fold that reads several elements, of any lines, faster than each alone.
template <class Fold, class Elements, class Values>
XK_DEVICE void read_together(const Fold& fold, const Elements& elements, Values& values) {
  read_each(fold, elements, values);
}

// Overload these for a fold that learns from a chunk of each of the lanes that share a line, and
// then reads the values that it keeps of that line faster. All the wave calls the first.
template <class Fold, class Piece>
XK_DEVICE void sample(Fold&, const Piece&, bool exists, u32 lane_bits) {}
template <class Fold, class Elements, class Values>
XK_DEVICE void read_sampled(const Fold& fold, const Elements& elements, Values& values) {
  read_each(fold, elements, values);
}

// The merge of a fold, as <xk/reduce.h> takes it. A fold may overload the rungs for it.
template <class Fold>
struct MergeOf {
  const Fold& fold;

  template <class State>
  XK_DEVICE State operator()(const State& a, const State& b) const {
    return fold.merge(a, b);
  }
};

// Whether the cache should keep chunks that pass through it.
enum class Use { Again, Last };

// Up to Steps pieces in one thread's registers, as they lie in memory. A piece is one element or a
// chunk, whose elements belong to one line or, if Across, each to a line of its own. If it
// Keeps values, the pieces that it stores must be those that it added.
template <class Fold, int Width, int Steps, bool Across = false, int AtOnce = 8,
          bool Keeps = KeepsValues<Fold>>
struct Share {
  using In = typename Fold::In;
  using Value = typename Fold::Value;
  using State = typename Fold::State;
  using Piece = Select<Width == 1, In, Chunk>;
  static constexpr int Lines = Across ? Width : 1;
  static constexpr int Run = Width / Lines;  // The elements of one line in a piece.
  // How many steps are added to a line's state at a time. Those past `count` are then neutral.
  static constexpr int Group = Run > (KeepsValues<Fold> ? AtOnce / 2 : 2) ? 1
                               : Steps < AtOnce / Run                     ? Steps
                                                                          : AtOnce / Run;

  // What a fold that keeps its values needs in place of the pieces, once they are added.
  using Kept =
      Vector<Value, Keeps ? (Steps * Width + 1) / 2 * 2 : 1>;  // A Vector of 3 has no alignment.

  Piece pieces[Steps];
  Kept kept;
  int count;  // May be more than Steps, or less than none.

  template <Use use = Use::Again>
  XK_DEVICE void load(const In* source, i64 stride) {
    load_each([&](int step) -> Piece {
      if constexpr (Width == 1) {
        return source[step * stride];
      } else if constexpr (use == Use::Last) {
        return read_last(reinterpret_cast<const Chunk*>(source + step * stride));
      } else if constexpr (Across && Fold::Rereads) {
        return read_among_neighbours(reinterpret_cast<const Chunk*>(source + step * stride));
      } else {
        return load_global(reinterpret_cast<const Chunk*>(source + step * stride));
      }
    });
  }

  // Pieces that start anywhere, of which the first `lines` elements count. See read_runs.
  XK_DEVICE void load_ragged(const In* source, i64 stride, int lines, bool are_flanked) {
    Chunk runs[Steps];
    read_runs<In, Width, false>(runs, source, 1, stride, count, 0, are_flanked ? Width : lines,
                                are_flanked);
    take(runs, 1);
  }

  // From shared memory or registers.
  XK_DEVICE void take(const Piece* source, int stride) {
    load_each([&](int step) { return source[step * stride]; });
  }

  XK_DEVICE static State start(const Fold& fold) {
    if constexpr (Keeps) return fold.start_keeping();
    return fold.start();
  }

  // Precedes the first `add_to` of any of the thread's shares.
  XK_DEVICE void survey(State* states, const Fold& fold) const {
    if constexpr (Keeps) {
      if (!Fold::Surveys) return;
      for_each_group(fold, [&](int, int line, auto& values) { fold.survey(states[line], values); });
    }
  }

  XK_DEVICE void add_to(State* states, const Fold& fold) {
    for_each_group(fold, [&](int first, int line, auto& values) {
      if constexpr (Keeps) {
        fold.keep(states[line], values);
#pragma unroll
        for (int at = 0; at < Group * Run; ++at)
          kept[first * Width + at * Lines + line] = values[at];
      } else {
        fold.add(states[line], values);
      }
    });
  }

  // What `store` takes. `own` is the thread's state, and `whole` that of the line.
  XK_DEVICE static typename Fold::Summary summarize(State whole, State own, const Fold& fold) {
    if constexpr (Keeps) return fold.for_kept(fold.summarize(whole), own);
    return fold.summarize(whole);
  }

  // Stores the `wanted` elements of each piece.
  template <Use use = Use::Again>
  XK_DEVICE void store(typename Fold::Element* target, i64 stride,
                       const typename Fold::Summary* summaries, const Fold& fold,
                       u32 wanted = WholeRun<Width>) {
    for_each_step([&](int step, bool exists) {
      if (!exists) return;
      Value values[Width] = {};
      if (Fold::Rereads && !Keeps) read_piece(fold, step, values);
#pragma unroll
      for (int index = 0; index < Width; ++index) {
        if constexpr (Keeps) {
          values[index] = kept[step * Width + index];
        } else {
          values[index] = fold.map(summaries[index % Lines], values[index]);
        }
      }
      if constexpr (Keeps) fold.map_kept(summaries, Lines, values);
      auto elements = fold.template elements<Width>(values);
      if (wanted != WholeRun<Width>) {
#pragma unroll
        for (int index = 0; index < Width; ++index) {
          if (wanted >> index & 1) target[step * stride + index] = elements[index];
        }
      } else if constexpr (use == Use::Last) {
        store_last(reinterpret_cast<decltype(elements)*>(target + step * stride), elements);
      } else {
        store_vector(target + step * stride, elements);
      }
    });
  }

 private:
  // Calls visit(first step, line, values).
  template <class Visit>
  XK_DEVICE void for_each_group(const Fold& fold, Visit visit) const {
#pragma unroll
    for (int first = 0; first < Steps; first += Group) {
      if (first >= count) break;
      // One line of a chunk has too few elements to gain from being read together.
      constexpr bool ReadsPieces = Lines > 1 && KeepsValues<Fold>;
      Value of_pieces[Group][Width];
      if constexpr (ReadsPieces) {
#pragma unroll
        for (int step = 0; step < Group; ++step) read_piece(fold, first + step, of_pieces[step]);
      }
#pragma unroll
      for (int line = 0; line < Lines; ++line) {
        In elements[Group * Run];
        Value values[Group * Run];
#pragma unroll
        for (int at = 0; at < Group * Run; ++at) {
          elements[at] = element(first + at / Run, line + at % Run);
          if constexpr (ReadsPieces) values[at] = of_pieces[at][line];
        }
        if constexpr (!ReadsPieces && Keeps) read_sampled(fold, elements, values);
        if constexpr (!ReadsPieces && !Keeps) read_together(fold, elements, values);
        visit(first, line, values);
      }
    }
  }

  XK_DEVICE void read_piece(const Fold& fold, int step, Value (&values)[Width]) const {
    In elements[Width];
#pragma unroll
    for (int index = 0; index < Width; ++index) elements[index] = element(step, index);
    read_together(fold, elements, values);
  }

  template <class Load>
  XK_DEVICE void load_each(Load load_piece) {
    Vector<In, Width> padding;
#pragma unroll
    for (In& element : padding.values) element = Fold::neutral();
    for_each_step([&](int step, bool exists) {
      if (Group > 1) pieces[step] = bit_cast<Piece>(padding);
      if (exists) pieces[step] = load_piece(step);
    });
  }

  // Calls visit(step, exists). With single elements a test for each would cost as much as the
  // work, so a whole group takes one.
  template <class Visit>
  XK_DEVICE void for_each_step(Visit visit) const {
#pragma unroll
    for (int first = 0; first < Steps; first += Group) {
      if (first >= count) break;
      if (Group == 1 || (Width == 1 && first + Group <= count)) {
#pragma unroll
        for (int step = first; step < first + Group; ++step) visit(step, true);
      } else {
#pragma unroll
        for (int step = first; step < first + Group; ++step) visit(step, step < count);
      }
    }
  }

  XK_DEVICE In element(int step, int index) const {
    if constexpr (Width == 1) {
      return pieces[step];
    } else {
      return element_of<In>(pieces[step], index);
    }
  }
};

}  // namespace xk
