// Quantized lines in shared memory on their way to an array, in aligned chunks wherever its lines
// start.
#pragma once

#include <xk/staging_tile.h>

namespace xk {

// Lanes that fill it are Period lines apart. All Threads store it, after a sync_block().
//
// A sector of memory that two blocks write parts of is slow. If it Relays, the tiles along the
// lines are those of a cluster, and each leaves the start of its lines' last sectors to the next.
template <class T, u32 Lines, u32 Length, u32 Period, u32 Threads, bool Relays>
class QuantizedLines {
 public:
  static constexpr int Span = VectorBytes;
  static constexpr u32 Received = Relays ? SectorBytes : 0;  // The places before a line's first.
  static constexpr int Bytes = Lines * (Received + Length) + Lines / Period * Span;
  static constexpr int ReceivedBytes = Lines * Received;
  static_assert(sizeof(T) == 1 && Length % SectorBytes == 0);

  XK_DEVICE explicit QuantizedLines(u8* shared)
      : elements(reinterpret_cast<T*>(shared) + Received) {}

  // At one place of the lines from `top` on, which is a multiple of Period.
  template <class Words>
  XK_DEVICE void put(u32 top, u32 place, const Words (&runs)[Period]) const {
#pragma unroll
    for (u32 line = 0; line < Period; ++line) {
      *reinterpret_cast<Words*>(at(top, place) + line * Pitch) = runs[line];
    }
  }

  // The end of each line, to before its start in another block of the cluster.
  XK_DEVICE void send(u32 rank, u64* inbox) const {
    if constexpr (Relays) {
#pragma unroll
      for (u32 done = 0; done < 2 * Lines; done += Threads) {
        const u32 chunk = done + own_thread();
        if (chunk >= 2 * Lines) break;
        Chunk* place = reinterpret_cast<Chunk*>(at(chunk / 2, -SectorBytes)) + chunk % 2;
        send_to_block(rank, inbox, place, place[Length / Span]);
      }
    }
  }

  XK_DEVICE void store(const TileTarget<T>& target) const {
    const u32 thread = own_thread();
    if (!Relays && target.fit == Fit::Strided) {
      return store_by_element<Length, Threads>(
          target, [&](u32 line, u32 place) { return *at(line, place); });
    }
    store_chunks(target, thread);
    const bool has_edges = Relays ? !(target.follows && target.precedes)
                                  : target.fit != Fit::Aligned || target.length % Span;
    if (has_edges) store_edges(target, thread);
  }

 private:
  static constexpr u32 Pitch = Received + Length;
  static constexpr u32 Alike = Relays ? SectorBytes : Span;  // Lines so far apart start alike.

  // With its range known, the lines of a thread are at fixed offsets in shared memory.
  XK_DEVICE static u32 own_thread() { return u32(thread_index()) % Threads; }

  // Where the first whole chunk starts that this tile stores of a line.
  XK_DEVICE static int head_of(const TileTarget<T>& target, const T* line) {
    if (Relays && target.follows) return -int(reinterpret_cast<u64>(line) % SectorBytes);
    return target.fit == Fit::Aligned ? 0 : -misalignment(line) & (Span - 1);
  }

  XK_DEVICE static int end_of(const TileTarget<T>& target, const T* line) {
    return target.length -
           (Relays && target.precedes ? reinterpret_cast<u64>(line) % SectorBytes : 0);
  }

  XK_DEVICE void store_chunks(const TileTarget<T>& target, u32 thread) const {
    constexpr u32 PerLine = Length / Span, AtOnce = Threads / PerLine;
    const u32 top = thread / PerLine, start = thread % PerLine * Span;
    T* const first = target.origin + top * target.pitch;
    T* line = first;
#pragma unroll
    for (u32 done = 0; done < Lines; done += AtOnce, line += AtOnce * target.pitch) {
      const T* alike = done % Alike ? line : first;
      const int head = head_of(target, alike), place = start + head;
      if (top + done >= u32(target.lines) || place + Span > end_of(target, alike)) continue;
      const int chunk = start + (Relays ? head & -Span : 0);
      const Chunk* chunks = reinterpret_cast<const Chunk*>(at(top + done, chunk));
      store_global(reinterpret_cast<Chunk*>(line + place),
                   realign(chunks[0], chunks[1], head & (Span - 1)));
    }
  }

  // Neighbouring lanes take neighbouring elements, so that a head and a tail are one access.
  XK_DEVICE void store_edges(const TileTarget<T>& target, u32 thread) const {
    // A thread's lines start alike, so they are the least common multiple of two counts apart.
    constexpr u32 AtOnce = Threads / Span, Apart = AtOnce * Alike / lesser(AtOnce & -AtOnce, Alike);
#pragma unroll
    for (u32 round = 0; round < lesser(Apart, Lines); round += AtOnce) {
      const u32 top = round + thread / Span;
      T* line = target.origin + top * target.pitch;
      const int end = end_of(target, line), head = lesser(head_of(target, line), end);
      const int in_chunks = lesser(u32(end - head) / Span * Span, Length);
#pragma unroll 1
      for (int edge = lesser(head, 0) + thread % Span; edge < end - in_chunks; edge += Span) {
        const int place = edge < head ? edge : edge + in_chunks;
        T* first = line + place;
#pragma unroll 8
        for (u32 done = 0; done < Lines; done += Apart, first += Apart * target.pitch) {
          if (top + done < u32(target.lines)) *first = at(top, place)[at(done, 0) - elements];
        }
      }
    }
  }

  // The gap puts the lanes that fill it in different banks.
  XK_DEVICE T* at(u32 line, int place) const {
    return elements + int(line * Pitch + line / Period * Span) + place;
  }

  T* elements;
};

}  // namespace xk
