// Wide accesses to global memory. Clang keeps the copy of an aligned struct whole.
#pragma once

#include <xk/types.h>

namespace xk {

template <class V>
XK_DEVICE V load_global(const V* source) {
  return *source;
}

template <class V>
XK_DEVICE void store_global(V* target, const V& value) {
  *target = value;
}

XK_DEVICE void prefetch_global(const void*) {}

}  // namespace xk
