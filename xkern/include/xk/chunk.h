// Chunks that are not aligned, or not whole.
#pragma once

#include <xk/types.h>

namespace xk {

// How many bytes `pointer` lies past a chunk boundary.
XK_DEVICE int misalignment(const void* pointer) {
  return reinterpret_cast<u64>(pointer) % VectorBytes;
}

// The words that start `bytes` into two neighbouring vectors. Selects keep it all in registers.
template <int Count>
XK_DEVICE Vector<u32, Count> realign(const Vector<u32, Count>& low, const Vector<u32, Count>& high,
                                     int bytes) {
  // A choice between elements, not values, can become an index that is only known at run time.
  const auto pick = [](bool first, u32 a, u32 b) { return first ? a : b; };
  u32 words[2 * Count];
#pragma unroll
  for (int word = 0; word < 2 * Count; ++word)
    words[word] = (word < Count ? low : high)[word % Count];
#pragma unroll
  for (int jump = Count / 2; jump > 0; jump /= 2) {
#pragma unroll
    for (int word = 0; word < Count + jump; ++word) {
      words[word] = pick(bytes & 4 * jump, words[word + jump], words[word]);
    }
  }
  Vector<u32, Count> result;
#pragma unroll
  for (int word = 0; word < Count; ++word) {
    result[word] = (u64{words[word + 1]} << 32 | words[word]) >> (bytes & 3) * 8;
  }
  return result;
}

// The first `count` elements from `source` on, and `other` in place of the rest, which are not
// read.
template <class T>
XK_DEVICE Chunk gather_chunk(const T* source, i64 stride, int count, T other = {}) {
  Vector<T, PerChunk<T>> elements;
#pragma unroll
  for (int index = 0; index < PerChunk<T>; ++index) {
    elements[index] = index < count ? source[index * stride] : other;
  }
  return bit_cast<Chunk>(elements);
}

}  // namespace xk
