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

#include <xk/reduce_ops.h>

namespace xk {

struct Nothing {};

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

// Up to Steps pieces in one thread's registers, as they lie in memory. A piece is one element or a
// chunk, whose elements belong to one line or, if Across, each to a line of its own.
template <class Fold, int Width, int Steps, bool Across = false>
struct Share {
  using In = typename Fold::In;
  using Value = typename Fold::Value;
  using Piece = Select<Width == 1, In, Chunk>;
  static constexpr int Lines = Across ? Width : 1;
  // How many steps of one line are added at a time.
  static constexpr int Group = Width > 1 && !Across ? 1 : Steps < 8 ? Steps : 8;

  Piece pieces[Steps];
  int count;  // May be more than Steps, or less than none.

  XK_DEVICE void load(const In* source, i64 stride) {
    Vector<In, Width> padding;
#pragma unroll
    for (In& element : padding.values) element = Fold::neutral();
#pragma unroll
    for (int step = 0; step < Steps; ++step) {
      if (Group > 1) pieces[step] = bit_cast<Piece>(padding);
      if (step >= count) continue;
      if constexpr (Width == 1) {
        pieces[step] = source[step * stride];
      } else {
        pieces[step] = load_global(reinterpret_cast<const Chunk*>(source + step * stride));
      }
    }
  }

  XK_DEVICE Value value(const Fold& fold, int step, int index) const {
    if constexpr (Width > 1 && sizeof(In) == 2) {
      // Spelled as a shift, an upper bfloat16 is widened by one instruction and not two.
      return fold.read(In{static_cast<u16>(pieces[step][index / 2] >> index % 2 * 16)});
    } else {
      return fold.read(bit_cast<Vector<In, Width>>(pieces[step])[index]);
    }
  }

  XK_DEVICE void add_to(typename Fold::State* states, const Fold& fold) const {
    constexpr int Run = Width / Lines;
#pragma unroll
    for (int first = 0; first < Steps; first += Group) {
      if (first >= count) break;
#pragma unroll
      for (int line = 0; line < Lines; ++line) {
        Value values[Group * Run];
#pragma unroll
        for (int at = 0; at < Group * Run; ++at) {
          values[at] = value(fold, first + at / Run, line + at % Run);
        }
        fold.add(states[line], values);
      }
    }
  }

  XK_DEVICE void store(typename Fold::Element* target, i64 stride,
                       const typename Fold::Summary* summaries, const Fold& fold) const {
#pragma unroll
    for (int step = 0; step < Steps; ++step) {
      if ((Width > 1 || step % Group == 0) && step >= count) break;
      Value values[Width];
#pragma unroll
      for (int index = 0; index < Width; ++index) {
        values[index] =
            fold.map(summaries[index % Lines], Fold::Rereads ? value(fold, step, index) : Value{});
      }
      const auto elements = fold.template elements<Width>(values);
      if (step < count) store_vector(target + step * stride, elements);
    }
  }
};

}  // namespace xk
