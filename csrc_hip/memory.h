// Atomic and wide accesses to memory. Clang keeps the copy of an aligned struct whole.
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

template <class T>
XK_DEVICE T atomic_add(T* target, T value) {
  return __atomic_fetch_add(target, value, __ATOMIC_RELAXED);
}
template <class T>
XK_DEVICE T atomic_max(T* target, T value) {
  return __atomic_fetch_max(target, value, __ATOMIC_RELAXED);
}
template <class T>
XK_DEVICE T atomic_min(T* target, T value) {
  return __atomic_fetch_min(target, value, __ATOMIC_RELAXED);
}
template <class T>
XK_DEVICE T atomic_replace(T* target, T expected, T value) {
  __atomic_compare_exchange_n(target, &expected, value, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
  return expected;
}

template <class T>
XK_DEVICE T atomic_load(const T* source) {
  return __atomic_load_n(source, __ATOMIC_RELAXED);
}
template <class T>
XK_DEVICE void atomic_store(T* target, T value) {
  __atomic_store_n(target, value, __ATOMIC_RELAXED);
}

XK_DEVICE void prefetch_global(const void*) {}

}  // namespace xk
