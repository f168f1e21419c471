// Spans of global memory on their way to shared memory and back. Each is misaligned alike in both,
// and so moves in aligned chunks.
#pragma once

#include <kernels/fold.h>

namespace xk {

// The place for `first` in the cache line that starts at `room`.
template <class T>
XK_DEVICE T* placed_like(T* first, u8* room) {
  return reinterpret_cast<T*>(room + reinterpret_cast<u64>(first) % CacheLine);
}

// Some elements in global memory, and their copy in shared memory, which is misaligned alike.
template <class T, int Threads>
struct Span {
  T* global;
  T* shared;
  int head, chunks, count;

  XK_DEVICE Span(T* first, T* shared, int count)
      : global(first),
        shared(shared),
        head(elements_before_chunk(first, count)),
        chunks(u32(count - head) / PerChunk<T>),
        count(count) {}

  // This thread's element before or after the whole chunks, if that is less than `count`.
  XK_DEVICE int edge() const {
    return thread_index() < head ? thread_index() : thread_index() + chunks * PerChunk<T>;
  }

  XK_DEVICE void load() const {
    constexpr int Stride = Threads * PerChunk<T>;
    const int first = head + thread_index() * PerChunk<T>;
    const T element = edge() < count ? global[edge()] : T{};
    start_chunks(shared + first, Stride, global + first, Stride,
                 u32(chunks + Threads - 1 - thread_index()) / Threads);
    finish_chunks();
    if (edge() < count) shared[edge()] = element;
  }

  XK_DEVICE void store() const {
#pragma unroll 1
    for (int at = thread_index(); at < chunks; at += Threads) {
      const Chunk chunk = reinterpret_cast<const Chunk*>(shared + head)[at];
      store_global(reinterpret_cast<Chunk*>(global + head) + at, chunk);
    }
    if (edge() < count) global[edge()] = shared[edge()];
  }
};

}  // namespace xk
