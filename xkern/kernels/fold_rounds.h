// A fold's values on their way from a part of a box (see box_parts.h), and its elements back.
// Whole rounds are compiled with no tests. Values past `count` are neutral.
#pragma once

#include <kernels/box_parts.h>

namespace xk {

template <class Fold>
struct FoldRounds {
  using In = typename Fold::In;
  using Value = typename Fold::Value;
  using Element = typename Fold::Element;

  // Up to a round of them.
  template <int Count>
  XK_DEVICE static void read(const Cursor<In>& x, int count, const Fold& fold, Value* values) {
    In elements[Count];
#pragma unroll
    for (int step = 0; step < Count; ++step) {
      elements[step] = Fold::neutral();
      if (step < count) elements[step] = x[step];
    }
    Value some[Count];
    read_together(fold, elements, some);
#pragma unroll
    for (int step = 0; step < Count; ++step) values[step] = some[step];
  }

  template <int Count>
  XK_DEVICE static void write(const Cursor<Element>& target, int count, const Fold& fold,
                              const Value* values) {
    Element made[Count];
    narrow_round(values, made, [&](const auto& some) {
      return fold.template elements<sizeof(some) / sizeof(Value)>(some);
    });
#pragma unroll
    for (int step = 0; step < Count; ++step) {
      if (step < count) target[step] = made[step];
    }
  }

  // Calls visit(values, count) for each round.
  template <class Visit>
  XK_DEVICE static void for_each(Cursor<In> x, int count, const Fold& fold, Visit visit) {
    const auto round = [&](int count) {
      Value values[Round];
      read<Round>(x, count, fold, values);
      visit(values, count);
    };
#pragma unroll 1
    for (; count >= Round; count -= Round, x.skip(Round)) round(Round);
    if (count > 0) round(count);
  }

  // Up to Count of them, in any number of rounds.
  template <int Count>
  XK_DEVICE static void read_all(Cursor<In> x, int count, const Fold& fold, Value* values) {
    constexpr int First = Count < Round ? Count : Round;
    if (count >= First) {
      read<First>(x, First, fold, values);
    } else {
      read<First>(x, count, fold, values);
    }
    x.skip(Round);
    if constexpr (Count > Round) read_all<Count - Round>(x, count - Round, fold, values + Round);
  }

  template <int Count>
  XK_DEVICE static void write_all(Cursor<Element> target, int count, const Fold& fold,
                                  const Value* values) {
    constexpr int First = Count < Round ? Count : Round;
    if (count < First) return write<First>(target, count, fold, values);
    write<First>(target, First, fold, values);
    target.skip(Round);
    if constexpr (Count > Round)
      write_all<Count - Round>(target, count - Round, fold, values + Round);
  }
};

}  // namespace xk
