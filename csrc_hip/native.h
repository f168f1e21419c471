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

template <class T, int Count>
XK_DEVICE Native<T, Count> to_native(const T (&values)[Count]) {
  Native<T, Count> vector;
#pragma unroll
  for (int index = 0; index < Count; ++index) vector[index] = values[index];
  return vector;
}

template <class T, int Count, class Values>
XK_DEVICE void from_native(T (&values)[Count], const Values& vector) {
#pragma unroll
  for (int index = 0; index < Count; ++index) values[index] = vector[index];
}

}  // namespace xk
