// Chunks that are not aligned, or not whole.
#pragma once

#include <xk/types.h>

namespace xk {

// How many bytes `pointer` lies past a chunk boundary.
XK_DEVICE int misalignment(const void* pointer) {
  return reinterpret_cast<u64>(pointer) % VectorBytes;
}

// The chunk that starts `bytes` into two neighbouring ones. Selects keep it all in registers.
XK_DEVICE Chunk realign(const Chunk& low, const Chunk& high, int bytes) {
  u32 words[8] = {low[0], low[1], low[2], low[3], high[0], high[1], high[2], high[3]};
  // A choice between elements, not values, can become an index that is only known at run time.
  const auto pick = [](bool first, u32 a, u32 b) { return first ? a : b; };
#pragma unroll
  for (int word = 0; word < 6; ++word) words[word] = pick(bytes & 8, words[word + 2], words[word]);
#pragma unroll
  for (int word = 0; word < 5; ++word) words[word] = pick(bytes & 4, words[word + 1], words[word]);
  Chunk result;
#pragma unroll
  for (int word = 0; word < 4; ++word) {
    result[word] = (u64{words[word + 1]} << 32 | words[word]) >> (bytes & 3) * 8;
  }
  return result;
}

// The first `count` elements from `source` on, and zeros in place of the rest, which are not read.
template <class T>
XK_DEVICE Chunk gather_chunk(const T* source, i64 stride, int count) {
  Vector<T, PerChunk<T>> elements;
#pragma unroll
  for (int index = 0; index < PerChunk<T>; ++index) {
    elements[index] = index < count ? source[index * stride] : T{};
  }
  return bit_cast<Chunk>(elements);
}

}  // namespace xk
