// The types that builtins take and return.
#pragma once

#include <xk/types.h>

#define XK_IN_SHARED __attribute__((address_space(3)))

namespace xk {

template <class T, int Count>
using Native = T __attribute__((ext_vector_type(Count)));

// Builtins from before the compiler had a bfloat16 type take its bits.
template <class T>
using NativeElement = Select<IsSame<T, half>, _Float16, i16>;

template <int Count>
XK_DEVICE Native<float, Count> to_native(const float (&values)[Count]) {
  Native<float, Count> vector;
#pragma unroll
  for (int index = 0; index < Count; ++index) vector[index] = values[index];
  return vector;
}

template <int Count, class Floats>
XK_DEVICE void from_native(float (&values)[Count], const Floats& vector) {
#pragma unroll
  for (int index = 0; index < Count; ++index) values[index] = vector[index];
}

}  // namespace xk
