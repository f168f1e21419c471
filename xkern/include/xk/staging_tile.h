// A tile in shared memory on its way to an array. It is filled along its rows, and stored by
// columns in aligned chunks, wherever the array's lines start.
#pragma once

#include <xk/runs.h>

namespace xk {

// The place of a tile in an array, and how much of the tile is inside.
template <class T>
struct TileTarget {
  T* origin;
  i64 stride, pitch;  // Along a line, and from line to line.
  Fit fit;
  int lines, length;
  // Whether the tiles before and after it along the lines hold Overlap of its elements too.
  bool follows = false, precedes = false;
};

// For any strides. `element(line, place)` reads the tile, whose lines have Length places.
template <u32 Length, u32 Threads, class T, class ReadElement>
XK_DEVICE void store_by_element(const TileTarget<T>& target, ReadElement element) {
#pragma unroll 1
  for (u32 index = thread_index(); index < target.lines * Length; index += Threads) {
    const u32 line = index / Length, place = index % Length;
    if (place >= u32(target.length)) continue;
    target.origin[line * target.pitch + place * target.stride] = element(line, place);
  }
}

// It is filled by runs of Width. All Threads of the block store it, after a sync_block().
template <class T, int Rows, int Columns, int Width, int Threads>
class StagingTile {
 public:
  static constexpr u32 Span = PerChunk<T>;
  // A sector of memory that two blocks each write a part of is slow. Tiles that overlap by one
  // can meet between two sectors in every line.
  static constexpr u32 Overlap = 2 * Span;
  // Lanes that read down one column start Span rows apart. A gap puts them in different banks.
  static constexpr u32 Gap = lesser<u32>(Width, Span);
  static constexpr int Bytes = (Rows * Columns + Rows / Span * Gap) * sizeof(T);

  XK_DEVICE explicit StagingTile(u8* shared) : elements(reinterpret_cast<T*>(shared)) {}

  XK_DEVICE void put(u32 row, u32 column, const Run<T, Width>& values) const {
    *reinterpret_cast<Run<T, Width>*>(at(row, column)) = values;
  }

  // Each column is a line of the target: a head, whole chunks and a tail.
  XK_DEVICE void store_columns(const TileTarget<T>& target) const {
    constexpr u32 Lines = Columns, Length = Rows;
    const auto element = [&](u32 column, u32 row) { return *at(row, column); };
    // With its range known, the lines of a thread are at fixed offsets in shared memory.
    const u32 thread = u32(thread_index()) % Threads, lines = target.lines, length = target.length;
    if (target.fit == Fit::Strided) return store_by_element<Length, Threads>(target, element);
    struct Part {
      u32 begin, end, head;  // What this tile stores of a line, and where the first chunk is.
    };
    const auto part_of = [&](const T* line) -> Part {
      const u32 seam =
          target.fit == Fit::Aligned ? 0 : -reinterpret_cast<u64>(line) / sizeof(T) % Overlap;
      return {target.follows ? seam : 0, target.precedes ? Length - Overlap + seam : length,
              target.follows ? seam : seam % Span};
    };
    constexpr u32 PerLine = Length / Span, AtOnce = Threads / PerLine, EdgesAtOnce = Threads / Span;
    static_assert(AtOnce % Span == 0 && EdgesAtOnce % Span == 0,
                  "all of one thread's lines must have the same head");
    {
      const u32 top = thread / PerLine, start = thread % PerLine * Span;
      T* first = target.origin + top * target.pitch;
      const Part part = part_of(first);
      const u32 head = part.head % Span;
      first += start + head;
      if (start + head >= part.begin && start + head + Span <= part.end) {
#pragma unroll
        for (u32 done = 0; done < Lines; done += AtOnce, first += AtOnce * target.pitch) {
          if (top + done >= lines) break;
          store_global(reinterpret_cast<Chunk*>(first), chunk_at(top + done, start, head));
        }
      }
    }
    if (target.fit == Fit::Aligned && length % Span == 0) return;

    // Neighbouring lanes take neighbouring elements, so that a head and a tail are one access.
    const u32 top = thread / Span;
    T* line = target.origin + top * target.pitch;
    const Part part = part_of(line);
    const u32 head = lesser(part.head, part.end), in_chunks = (part.end - head) / Span * Span;
#pragma unroll 1
    for (u32 edge = part.begin + thread % Span; edge < part.end - in_chunks; edge += Span) {
      const u32 place = edge < head ? edge : edge + in_chunks;
      T* first = line + place;
#pragma unroll
      for (u32 done = 0; done < Lines; done += EdgesAtOnce, first += EdgesAtOnce * target.pitch) {
        if (top + done < lines) *first = element(top + done, place);
      }
    }
  }

 private:
  XK_DEVICE T* at(u32 row, u32 column) const {
    return elements + row * Columns + row / Span * Gap + column;
  }

  // From `head` rows after `start`, which is a multiple of Span.
  XK_DEVICE Chunk chunk_at(u32 column, u32 start, u32 head) const {
    const T* top = at(start, column) + head * Columns;
    Vector<T, Span> run;
#pragma unroll
    for (u32 index = 0; index < Span; ++index) {
      run[index] = (head < Span - index ? top : top + Gap)[index * Columns];
    }
    return bit_cast<Chunk>(run);
  }

  T* elements;
};

}  // namespace xk
