// A tile in shared memory on its way to an array. It is filled along its rows, and stored by rows
// or by columns in aligned chunks, wherever the array's lines start.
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
};

// It is filled by runs of Width. All Threads of the block store it, after a sync_block().
template <class T, int Rows, int Columns, int Width, int Threads>
class StagingTile {
 public:
  static constexpr u32 Span = PerChunk<T>;
  // Lanes that read down one column start Span rows apart. A gap puts them in different banks.
  static constexpr u32 Gap = lesser<u32>(Width, Span);
  static constexpr int Bytes = (Rows * Columns + Rows / Span * Gap) * sizeof(T);

  XK_DEVICE explicit StagingTile(u8* shared) : elements(reinterpret_cast<T*>(shared)) {}

  XK_DEVICE void put(u32 row, u32 column, const Run<T, Width>& values) const {
    *reinterpret_cast<Run<T, Width>*>(at(row, column)) = values;
  }

  XK_DEVICE void store_rows(const TileTarget<T>& target) const {
    const auto element = [&](u32 row, u32 column) { return *at(row, column); };
    store<Rows, Columns>(target, element, [&](u32 row, u32 start, u32 head) {
      const u32* words = reinterpret_cast<const u32*>(at(row, start + head - head % Few<T>));
      const u32 shift = head % Few<T> * 8 * sizeof(T);
      Chunk chunk;
#pragma unroll
      for (int word = 0; word < 4; ++word) {
        const u32 next = word < 3 || shift ? words[word + 1] : 0;
        chunk[word] = (u64{next} << 32 | words[word]) >> shift;
      }
      return chunk;
    });
  }

  XK_DEVICE void store_columns(const TileTarget<T>& target) const {
    const auto element = [&](u32 column, u32 row) { return *at(row, column); };
    store<Columns, Rows>(target, element, [&](u32 column, u32 start, u32 head) {
      const T* top = at(start, column) + head * Columns;
      Vector<T, Span> run;
#pragma unroll
      for (u32 index = 0; index < Span; ++index) {
        run[index] = (head < Span - index ? top : top + Gap)[index * Columns];
      }
      return bit_cast<Chunk>(run);
    });
  }

 private:
  XK_DEVICE T* at(u32 row, u32 column) const {
    return elements + row * Columns + row / Span * Gap + column;
  }

  // A line is a head, whole chunks and a tail. `chunk(line, start, head)` reads the one that is
  // `head` after `start`, which is a multiple of Span.
  template <u32 Lines, u32 Length, class ReadElement, class ReadChunk>
  XK_DEVICE static void store(const TileTarget<T>& target, ReadElement element, ReadChunk chunk) {
    const u32 thread = thread_index(), lines = target.lines, length = target.length;
    if (target.fit == Fit::Strided) {
#pragma unroll 1
      for (u32 index = thread; index < lines * Length; index += Threads) {
        const u32 line = index / Length, place = index % Length;
        if (place >= length) continue;
        target.origin[line * target.pitch + place * target.stride] = element(line, place);
      }
      return;
    }
    const auto head_of = [&](const T* line) -> u32 {
      return target.fit == Fit::Aligned ? 0 : -reinterpret_cast<u64>(line) / sizeof(T) % Span;
    };

    constexpr u32 PerLine = Length / Span, AtOnce = Threads / PerLine;
    const u32 start = thread % PerLine * Span;
    T* first = target.origin + thread / PerLine * target.pitch;
#pragma unroll 2
    for (u32 done = 0; done < Lines; done += AtOnce, first += AtOnce * target.pitch) {
      const u32 line = done + thread / PerLine, head = head_of(first);
      if (line < lines && start + head + Span <= length) {
        store_global(reinterpret_cast<Chunk*>(first + start + head), chunk(line, start, head));
      }
    }
    if (target.fit == Fit::Aligned && length % Span == 0) return;

    // Neighbouring lanes take neighbouring elements, so that a head or tail is one access.
    const u32 place = thread % Span;
    first = target.origin + thread / Span * target.pitch;
#pragma unroll 2
    for (u32 line = thread / Span; line < lines; line += Threads / Span) {
      const u32 head = lesser(head_of(first), length);
      const u32 in_tail = length - (length - head) % Span + place;
      if (place < head) first[place] = element(line, place);
      if (in_tail < length) first[in_tail] = element(line, in_tail);
      first += Threads / Span * target.pitch;
    }
  }

  T* elements;
};

}  // namespace xk
