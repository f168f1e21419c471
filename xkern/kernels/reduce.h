// The fold of xk.reduce, which writes an Out for each line, and of xk.allreduce (Everywhere).
#pragma once

#include <kernels/fold.h>

namespace xk {

template <class Operator, class T, class Accumulator, class Out, bool Everywhere>
struct Reduction {
  using In = T;
  using Value = Accumulator;
  using State = Value;
  using Summary = Value;
  using Element = Select<Everywhere, Out, Nothing>;
  using Result = Select<Everywhere, Nothing, Out>;
  using Params = Nothing;
  static constexpr bool Rereads = false;

  XK_DEVICE explicit Reduction(Params) {}

  XK_DEVICE static In neutral() {
    const auto identity = Operator::template identity<Select<sizeof(In) == 2, float, In>>();
    return narrow<In, 1>(&identity)[0];
  }

  XK_DEVICE Value read(In element) const { return Operator::term(widen<Value>(element)); }
  XK_DEVICE State start() const { return Operator::template identity<Value>(); }
  XK_DEVICE State merge(State a, State b) const { return Operator{}(a, b); }

  template <int Count>
  XK_DEVICE void add(State& state, const Value (&values)[Count]) const {
    Value part = values[0];
#pragma unroll
    for (int index = 1; index < Count; ++index) part = merge(part, values[index]);
    state = merge(state, part);
  }

  XK_DEVICE Summary summarize(State state) const { return state; }
  XK_DEVICE Value map(Summary total, Value) const { return total; }
  XK_DEVICE Out result(Summary total) const { return elements<1>(&total)[0]; }

  template <int Count>
  XK_DEVICE Vector<Out, Count> elements(const Value* values) const {
    return narrow<Out, Count>(values);
  }
};

}  // namespace xk
