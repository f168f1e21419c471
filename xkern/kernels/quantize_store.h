// Quantized lines in shared memory on their way to an array, in aligned chunks wherever its lines
// start.
#pragma once

#include <xk/staging_tile.h>

namespace xk {

// Lanes that fill it are Period lines apart. All Threads store it, after a sync_block().
template <class T, u32 Lines, u32 Length, u32 Period, u32 Threads>
class QuantizedLines {
 public:
  static constexpr u32 Span = VectorBytes;
  static constexpr int Bytes = Lines * Length + Lines / Period * Span;
  static_assert(sizeof(T) == 1);

  XK_DEVICE explicit QuantizedLines(u8* shared) : elements(reinterpret_cast<T*>(shared)) {}

  // At one place of the lines from `top` on, which is a multiple of Period.
  template <class Words>
  XK_DEVICE void put(u32 top, u32 place, const Words (&runs)[Period]) const {
#pragma unroll
    for (u32 line = 0; line < Period; ++line) {
      *reinterpret_cast<Words*>(at(top, place) + line * Length) = runs[line];
    }
  }

  XK_DEVICE void store(const TileTarget<T>& target) const {
    // With its range known, the lines of a thread are at fixed offsets in shared memory.
    const u32 thread = u32(thread_index()) % Threads, lines = target.lines, length = target.length;
    if (target.fit == Fit::Strided) {
      return store_by_element<Length, Threads>(
          target, [&](u32 line, u32 place) { return *at(line, place); });
    }
    const auto head_of = [&](const T* first) -> u32 {
      return target.fit == Fit::Aligned ? 0 : -misalignment(first) & (Span - 1);
    };
    {
      constexpr u32 PerLine = Length / Span, AtOnce = Threads / PerLine;
      const u32 top = thread / PerLine, start = thread % PerLine * Span;
      T* first = target.origin + top * target.pitch + start;
      const u32 first_head = head_of(first);
#pragma unroll
      for (u32 done = 0; done < Lines; done += AtOnce, first += AtOnce * target.pitch) {
        const u32 head = done % Span ? head_of(first) : first_head;
        if (top + done >= lines || start + head + Span > length) continue;
        const Chunk* chunks = reinterpret_cast<const Chunk*>(at(top + done, start));
        store_global(reinterpret_cast<Chunk*>(first + head), realign(chunks[0], chunks[1], head));
      }
    }
    if (target.fit == Fit::Aligned && length % Span == 0) return;

    // Neighbouring lanes take neighbouring elements, so that a head and a tail are one access.
    // All the lines of one thread have the same head.
    constexpr u32 AtOnce = Threads / Span;
    static_assert(AtOnce % Span == 0);
    const u32 top = thread / Span;
    T* line = target.origin + top * target.pitch;
    const u32 head = lesser(head_of(line), length), in_chunks = (length - head) / Span * Span;
#pragma unroll 1
    for (u32 edge = thread % Span; edge < length - in_chunks; edge += Span) {
      const u32 place = edge < head ? edge : edge + in_chunks;
      T* first = line + place;
#pragma unroll 8
      for (u32 done = 0; done < Lines; done += AtOnce, first += AtOnce * target.pitch) {
        if (top + done < lines) *first = at(top, place)[at(done, 0) - elements];
      }
    }
  }

 private:
  // The gap puts the lanes that fill it in different banks.
  XK_DEVICE T* at(u32 line, u32 place) const {
    return elements + line * Length + line / Period * Span + place;
  }

  T* elements;
};

}  // namespace xk
