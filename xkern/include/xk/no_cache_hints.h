// Those hints of <xk/no_hints.h> that are meant for the cache, as plain accesses.
#pragma once

#include <xk/types.h>

namespace xk {

// From global memory, where other blocks are about to read what lies around it.
template <class Value>
XK_DEVICE Value read_among_neighbours(const Value* source) {
  return load_global(source);
}
template <class Value>
XK_DEVICE void copy_among_neighbours_async(Value* shared, const Value* global) {
  copy_async(shared, global, sizeof(Value));
}

// Of global memory that the cache should give up before any other.
template <class Value>
XK_DEVICE Value read_last(const Value* source) {
  return load_global(source);
}
template <class Value>
XK_DEVICE void store_last(Value* target, const Value& value) {
  store_global(target, value);
}

// As copy_async, of a chunk whose neighbours nobody may want.
template <class Value>
XK_DEVICE void copy_alone_async(Value* shared, const Value* global) {
  copy_async(shared, global, sizeof(Value));
}

}  // namespace xk
