// The fold of xk.softmax.
//
// A score is `key * factor` with a positive factor. Keys are subtracted before they are multiplied,
// so the largest has a weight of exactly 1 however large it is.
#pragma once

#include <kernels/fold.h>
#include <xk/reduce.h>

namespace xk {

enum class Scores {
  Plain,   // The scale is positive, and the key is the element.
  Signed,  // The scale is negative or zero, and the key is the element times its sign.
  Capped,  // The key is the hyperbolic tangent.
};

template <class T, class Accumulator, Scores scores, bool Log>
struct Softmax {
  using In = T;
  using Value = Accumulator;
  using Element = T;
  using Result = Nothing;
  static constexpr bool Rereads = true;
  static constexpr float SmallCap = 60;  // A float holds the sum of 2^40 times exp(60).

  struct Params {
    Value scale, softcap;
  };
  struct alignas(2 * sizeof(Value)) State {
    Value top;  // The largest key. It starts finite, so that -inf never meets itself.
    Value sum;  // Of the weights, relative to the top's.
  };
  struct alignas(2 * sizeof(Value)) Summary {
    Value top;
    Value norm;  // The sum's reciprocal, or its logarithm.
  };

  Value gain, factor;
  bool is_long = false;  // Whether the line is known to be, as `sample` says.

  XK_DEVICE explicit Softmax(const Params& params) {
    if constexpr (scores == Scores::Capped) {
      gain = params.scale * reciprocal(params.softcap);
      factor = params.softcap;
    } else if constexpr (scores == Scores::Signed) {
      gain = params.scale < 0 ? -1 : 0;
      factor = params.scale < 0 ? -params.scale : 1;
    } else {
      gain = 1;
      factor = params.scale;
    }
  }

  XK_DEVICE static In neutral() {
    const Value masked = -infinity<Value>();
    return narrow<In, 1>(&masked)[0];
  }

  XK_DEVICE Value read(In element) const {
    const Value value = widen<Value>(element);
    if constexpr (scores == Scores::Plain) return value;
    const Value key = scores == Scores::Capped ? hyperbolic_tangent(value * gain) : value * gain;
    return value == -infinity<Value>() ? value : key;
  }

  XK_DEVICE Value weight(Value below_top) const {
    return bounded_exp_base2(below_top * (factor * Value(Log2OfE)));
  }

  XK_DEVICE State start() const { return {-largest<Value>(), 0}; }

  template <int Count>
  XK_DEVICE void add(State& state, const Value (&keys)[Count]) const {
    Value top = state.top;
#pragma unroll
    for (Value key : keys) top = maximum(top, key);
    Value sum = weight(keys[0] - top);
#pragma unroll
    for (int index = 1; index < Count; ++index) sum += weight(keys[index] - top);
    state = {top, state.sum * weight(state.top - top) + sum};
  }

  XK_DEVICE State merge(const State& a, const State& b) const {
    const bool a_leads = a.top > b.top;
    const Value high = a_leads ? a.sum : b.sum, low = a_leads ? b.sum : a.sum;
    return {maximum(a.top, b.top), high + low * weight(-magnitude_of(a.top - b.top))};
  }

  XK_DEVICE Summary summarize(const State& state) const {
    const Value sum = state.sum == 0 ? 1 : state.sum;  // All are masked, and have no weight.
    return {state.top, Log ? log_base2(sum) * Value(LogOf2) : reciprocal(sum)};
  }

  XK_DEVICE Value map(const Summary& line, Value key) const {
    return Log ? (key - line.top) * factor - line.norm : weight(key - line.top) * line.norm;
  }

  // A thread whose top is settled before it takes any weight can keep the weights. Without a cap
  // it surveys its keys. Under a small cap, a key of 0 does as well as the largest.
  static constexpr bool Surveys = scores != Scores::Capped;
  XK_DEVICE bool has_small_cap() const { return !Surveys && sizeof(T) == 2 && factor <= SmallCap; }
  XK_DEVICE bool has_zero_top() const { return !Log && has_small_cap(); }
  XK_DEVICE bool keeps_weights() const { return !Log && (Surveys || has_small_cap()); }
  XK_DEVICE State start_keeping() const { return has_zero_top() ? State{0, 0} : start(); }

  template <int Count>
  XK_DEVICE void survey(State& state, const Value (&keys)[Count]) const {
#pragma unroll
    for (Value key : keys) state.top = maximum(state.top, key);
  }

  template <int Count>
  XK_DEVICE void keep(State& state, Value (&keys)[Count]) const {
    if (!Surveys && !has_zero_top()) return add(state, keys);
    Value sum;
#pragma unroll
    for (int index = 0; index < Count; ++index) {
      const Value share = weight(Surveys ? keys[index] - state.top : keys[index]);
      sum = index ? sum + share : share;
      if (!Log) keys[index] = share;
    }
    state.sum += sum;
  }

  XK_DEVICE Summary for_kept(const Summary& line, const State& own) const {
    return keeps_weights() ? Summary{line.top, map(line, own.top)} : line;
  }

  template <int Count>
  XK_DEVICE void map_kept(const Summary* lines, int count, Value (&kept)[Count]) const {
    if (keeps_weights()) {
#pragma unroll
      for (int index = 0; index < Count; ++index) kept[index] *= lines[index % count].norm;
    } else {
#pragma unroll
      for (int index = 0; index < Count; ++index)
        kept[index] = map(lines[index % count], kept[index]);
    }
  }

  template <int Count>
  XK_DEVICE Vector<T, Count> elements(const Value* values) const {
    return narrow<T, Count>(values);
  }
};

// An exponential of a double is slow. Where many states merge, the top is therefore found first.
template <class State, Scores scores, bool Log>
XK_DEVICE State allreduce_lanes(State own, MergeOf<Softmax<double, double, scores, Log>> merge,
                                u32 bits) {
  if (!(bits % Lanes)) return own;
  const double top = allreduce_lanes(own.top, Max{}, bits);
  return {top, allreduce_lanes(own.sum * merge.fold.weight(own.top - top), Sum{}, bits)};
}

template <class State, Scores scores, bool Log>
XK_DEVICE State merge_all(const State* first, int stride, int count,
                          MergeOf<Softmax<double, double, scores, Log>> merge) {
  State total = {first->top, 0};
#pragma unroll 4
  for (int index = 1; index < count; ++index) {
    total.top = maximum(total.top, first[index * stride].top);
  }
#pragma unroll 4
  for (; count > 0; --count, first += stride) {
    total.sum += first->sum * merge.fold.weight(first->top - total.top);
  }
  return total;
}

// Half the work of a tangent is for keys near zero. Without it a weight may be off by 5 last places
// for each unit of the cap, and the error bound has 4 for each element that is not masked. So the
// lanes of a team count some of those.
template <class T, bool Log>
XK_DEVICE void sample(Softmax<T, float, Scores::Capped, Log>& fold, const Chunk& chunk, bool exists,
                      u32 lane_bits) {
  if (sizeof(T) > 2) return;  // A float32 result would show it.
  float unmasked = 0;
#pragma unroll
  for (int at = 0; at < PerChunk<T>; ++at) {
    unmasked += exists && widen<float>(element_of<T>(chunk, at)) != -infinity<float>();
  }
  fold.is_long = allreduce_lanes(unmasked, Sum{}, lane_bits) >= 2 * fold.factor;
}

template <class T, bool Log>
XK_DEVICE void read_sampled(const Softmax<T, float, Scores::Capped, Log>& fold,
                            const T (&elements)[8], float (&keys)[8]) {
  if (!fold.is_long) return read_each(fold, elements, keys);
#pragma unroll
  for (int at = 0; at < 8; ++at) {
    const float value = widen<float>(elements[at]), key = large_tangent(value, fold.gain);
    keys[at] = value == -infinity<float>() ? value : key;
  }
}

// Scores are mostly well under the cap, where the other half gives the same bits as the whole.
template <class T, bool Log, int Count>
XK_DEVICE void read_together(const Softmax<T, float, Scores::Capped, Log>& fold,
                             const T (&elements)[Count], float (&keys)[Count]) {
  float farthest = 0;
#pragma unroll
  for (int at = 0; at < Count; ++at) {
    const float ratio = widen<float>(elements[at]) * fold.gain;
    keys[at] = small_tangent(ratio);
    farthest = maximum(farthest, magnitude_of(ratio));
  }
  if (Count == 1 || !(farthest < SmallTangents)) read_each(fold, elements, keys);
}

template <class T, class Accumulator, Scores scores, bool Log>
constexpr bool KeepsValues<Softmax<T, Accumulator, scores, Log>> =
    scores == Scores::Capped || IsSame<Accumulator, double>;
template <class T, class Accumulator, Scores scores, bool Log>
constexpr bool CanKeepValues<Softmax<T, Accumulator, scores, Log>> = true;

}  // namespace xk
