// From float accumulators to a result's type, rounded once to nearest even.
#pragma once

#include <xk/primitives.h>

namespace xk {

template <class T>
XK_DEVICE T from_float(float value) {
  if constexpr (IsSame<T, float>) {
    return value;
  } else {
    return T{static_cast<u16>(pack<T>(value, 0.0f))};
  }
}

template <class T, int Count>
XK_DEVICE Vector<T, Count> from_floats(const float* values) {
  if constexpr (sizeof(T) == 2 && Count % 2 == 0) {
    Vector<u32, Count / 2> pairs;
#pragma unroll
    for (int pair = 0; pair < Count / 2; ++pair) {
      pairs[pair] = pack<T>(values[2 * pair], values[2 * pair + 1]);
    }
    return bit_cast<Vector<T, Count>>(pairs);
  } else {
    Vector<T, Count> result;
#pragma unroll
    for (int index = 0; index < Count; ++index) result[index] = from_float<T>(values[index]);
    return result;
  }
}

}  // namespace xk
