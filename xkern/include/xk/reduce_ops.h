// The usual merges for <xk/reduce.h>, and the way from elements to what is merged and back.
#pragma once

#include <xk/convert.h>
#include <xk/math.h>

namespace xk {

template <class T>
constexpr bool IsInteger = IsSame<T, i32> || IsSame<T, i64>;

// An element as a float, double, i32 or i64 that holds it exactly.
template <class Value, class T>
XK_DEVICE Value widen(T element) {
  if constexpr (sizeof(T) == 2) {
    return to_float(element);
  } else {
    return element;
  }
}

// Floats are rounded to nearest even, and integers that are too large saturate.
template <class T, int Count, class Value>
XK_DEVICE Vector<T, Count> narrow(const Value* values) {
  if constexpr (sizeof(T) == 2) {
    return from_floats<T, Count>(values);
  } else {
    Vector<T, Count> result;
#pragma unroll
    for (int index = 0; index < Count; ++index) {
      constexpr bool Saturates = IsInteger<T> && sizeof(T) < sizeof(Value);
      result[index] = Saturates ? lesser<Value>(values[index], largest<T>()) : values[index];
    }
    return result;
  }
}

// Each has the `identity` that changes no result, and the `term` that an element stands for.
struct Reducer {
  template <class V>
  XK_DEVICE static V identity() {
    return 0;
  }
  template <class V>
  XK_DEVICE static V term(V value) {
    return value;
  }
};

struct Sum : Reducer {
  template <class V>
  XK_DEVICE V operator()(V a, V b) const {
    return a + b;
  }
};

struct Max : Reducer {
  template <class V>
  XK_DEVICE static V identity() {
    return IsInteger<V> ? -largest<V>() - 1 : -infinity<V>();
  }
  template <class V>
  XK_DEVICE V operator()(V a, V b) const {
    return maximum(a, b);
  }
};

struct Min : Reducer {
  template <class V>
  XK_DEVICE static V identity() {
    return IsInteger<V> ? largest<V>() : infinity<V>();
  }
  template <class V>
  XK_DEVICE V operator()(V a, V b) const {
    return minimum(a, b);
  }
};

struct AbsMax : Reducer {
  template <class V>
  XK_DEVICE static V term(V value) {
    return magnitude_of(value);
  }
  template <class V>
  XK_DEVICE V operator()(V a, V b) const {
    return maximum(a, b);
  }
};

}  // namespace xk
