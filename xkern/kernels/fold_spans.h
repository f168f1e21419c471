// Spans of global memory on their way to shared memory and back. Each is misaligned alike in both,
// and so moves in aligned chunks.
#pragma once

#include <kernels/fold.h>
#include <xk/indexing.h>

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

// Rows that lie apart. Their pitches in the two memories differ by whole chunks. BoxedArray can
// move them too, but makes narrow tiles up to 12% slower.
struct SpacedRows {
  i64 pitch;
  const u8 *begin, *end;  // The memory from the array's lowest element to its highest.
  int shared_pitch;       // No chunk there holds parts of two rows.
  u32 chunks;             // The most that a row meets, and at least two.
  u32 reciprocal;         // 2^32 over that, rounded up.
  int are_alone;          // Whether no block wants what lies around them.

  // Reads all of each chunk that a row meets, but nothing outside the array's memory.
  template <int Threads, class T>
  XK_DEVICE void load(T* shared, const T* global, int rows, int columns) const {
    const T *last = global + (rows - 1) * pitch, *low = lesser(global, last);
    if (holds(low - PerChunk<T>) && holds(greater(global, last) + columns)) {
      load_inside<Threads>(shared, global, rows, columns);
    } else {
      load_at_an_end<Threads>(shared, global, rows, columns);
    }
    finish_chunks();
  }

  // Stores the columns from 0 to `columns`.
  template <int Threads, class T>
  XK_DEVICE void store(T* global, const T* shared, int rows, int columns) const {
    constexpr u32 Width = PerChunk<T>;
    const int bytes = columns * sizeof(T);
#pragma unroll 2
    for (u32 index = thread_index(); index < rows * chunks; index += Threads) {
      const Piece piece(*this, shared, global, index);
      if (piece.byte >= 0 && piece.byte + VectorBytes <= bytes)
        store_global(piece.global, *piece.shared);
    }
    if (!misalignment(global) && u32(pitch | columns) % Width == 0) return;

    // Neighbouring lanes take neighbouring elements, so that a head and a tail are one access. All
    // the rows of one thread have the same head.
    constexpr u32 AtOnce = Threads / Width;
    const int top = u32(thread_index()) / Width;
    T* line = global + top * pitch;
    const int head = elements_before_chunk(line, columns),
              whole = u32(columns - head) / Width * Width;
    static_assert(AtOnce % Width == 0);
#pragma unroll 1
    for (int edge = u32(thread_index()) % Width; edge < columns - whole; edge += Width) {
      const int column = edge < head ? edge : edge + whole;
      const T* source = shared + top * shared_pitch + column;
      T* target = line + column;
#pragma unroll 1
      for (int row = top; row < rows;
           row += AtOnce, source += AtOnce * shared_pitch, target += AtOnce * pitch) {
        *target = *source;
      }
    }
  }

 private:
  // One of the chunks that the rows may meet.
  struct Piece {
    Chunk *shared, *global;
    int byte;  // Of its row, where it starts.

    template <class T>
    XK_DEVICE Piece(const SpacedRows& rows, const T* in_shared, const T* in_global, u32 index) {
      const u32 row = multiply_high(index, rows.reciprocal);
      const T* line = in_global + row * rows.pitch;
      byte = (index - row * rows.chunks) * VectorBytes - misalignment(line);
      global = at(line);
      shared = at(in_shared + row * rows.shared_pitch);
    }

    XK_DEVICE Chunk* at(const void* line) const {
      return reinterpret_cast<Chunk*>(static_cast<u8*>(const_cast<void*>(line)) + byte);
    }
  };

  template <int Threads, bool Async = AsyncCopy, class T>
  XK_DEVICE void load_inside(T* shared, const T* global, int rows, int columns) const {
    constexpr int InFlight = 4;
#pragma unroll 1
    for (u32 first = thread_index(); first < rows * chunks; first += InFlight * Threads) {
      Chunk held[InFlight] = {}, *targets[InFlight];
      bool are_wanted[InFlight];
#pragma unroll
      for (int step = 0; step < InFlight; ++step) {
        const u32 index = first + step * Threads;
        const Piece piece(*this, shared, global, index);
        targets[step] = piece.shared;
        are_wanted[step] = index < rows * chunks && piece.byte < columns * int(sizeof(T));
        if constexpr (Async) {
          if (are_wanted[step] && are_alone) copy_alone_async(piece.shared, piece.global);
          if (are_wanted[step] && !are_alone)
            copy_among_neighbours_async(piece.shared, piece.global);
        } else {
          if (are_wanted[step]) held[step] = load_global(piece.global);
        }
      }
#pragma unroll
      for (int step = 0; step < InFlight; ++step) {
        if (!Async && are_wanted[step]) *targets[step] = held[step];
      }
    }
  }

  template <int Threads, class T>
  XK_DEVICE void load_at_an_end(T* shared, const T* global, int rows, int columns) const {
#pragma unroll 1
    for (u32 index = thread_index(); index < rows * chunks; index += Threads) {
      const Piece piece(*this, shared, global, index);
      const int column = piece.byte / int(sizeof(T));
      T* target = reinterpret_cast<T*>(piece.shared);
      const T* source = reinterpret_cast<const T*>(piece.global);
      if (column >= columns) continue;
      if (holds(source)) {
        start_chunks(target, 0, source, 0, 1);
        continue;
      }
#pragma unroll 1
      for (int at = greater(0, -column); at < lesser(PerChunk<T>, columns - column); ++at) {
        target[at] = source[at];
      }
    }
  }

  XK_DEVICE bool holds(const void* chunk) const {
    const u8* first = static_cast<const u8*>(chunk);
    return first >= begin && first + VectorBytes <= end;
  }
};

}  // namespace xk
