// Boxes: parts of an array with any size along each axis, on their way through shared memory.
//
// In each array a box is some rows of contiguous elements, which lie along up to three nested axes.
// A row is misaligned alike in both memories, and so moves in aligned chunks. In shared memory
// threads can then take the elements in any order. box_parts.h shares them out.
#pragma once

#include <kernels/fold.h>
#include <xk/indexing.h>

namespace xk {

constexpr int MostNesting = 3;
// For each unit. Their registers should allow so many, so that some load while others work.
constexpr int BoxThreads = AsyncCopy ? 1280 : 1024;

// Parameters that one phase of a kernel needs, and that should take no registers before it.
template <class Params>
XK_DEVICE const Params& read_later(const Params& params) {
  return (&params)[late_zero()];
}

// The boxes of a launch, one for each block.
struct Boxes {
  Axes<u32> counts;
  // How many neighbours along an axis share one scale or state.
  Divisor<u32> sharing[MaxRank];
  int overlap_axis;  // Along which each box has a little of the next, if not -1.

  // Whether a box overlaps those before and after it.
  struct Overlaps {
    bool follows = false, precedes = false;
  };

  // Calls visit(axis, the box's place along it, the place of its scales or states).
  template <class Visit>
  XK_DEVICE Overlaps locate(u32 number, Visit visit) const {
    Overlaps overlaps;
#pragma unroll 1
    for (int axis = 0; axis < counts.rank; ++axis) {
      const u32 at = counts.extents[axis].take(number);
      u32 shared_at = at;
      sharing[axis].take(shared_at);
      visit(axis, at, shared_at);
      if (axis == overlap_axis) overlaps = {at > 0, at + 1 < counts.extents[axis].value};
    }
    return overlaps;
  }
};

// One box of one array.
struct Box {
  // What is less of a box at an end of the array: the bytes of a row, the rows along each nested
  // axis, and the limits of Parts.
  enum Measure { Bytes, Rows, Limits = Rows + MostNesting, Measures };
  enum Place { Inside, AtAnEnd, Outside };  // Of the chunks that it meets, in the array's memory.

  // Of its first element, in bytes. A pointer would come out of shared memory as a generic one.
  i64 offset;
  u32 shared;
  Place place;
  alignas(VectorBytes) u32 measures[Measures];
  i64 reach;  // The bytes from its first element to the end of its highest.

  XK_DEVICE int bytes() const { return measures[Bytes]; }
  XK_DEVICE u32 limits() const { return measures[Limits]; }
};

// Finding its boxes takes a thread a few hundred instructions. One therefore does it for the block,
// and leaves the Own that it makes in the first bytes of shared memory.
constexpr int OwnBytes = 256;
template <class Own, class Make>
XK_DEVICE const Own& made_once(Make make) {
  static_assert(sizeof(Own) <= OwnBytes);
  Own& own = *reinterpret_cast<Own*>(shared_memory());
  if (thread_index() == 0) own = make();
  sync_block();
  return own;
}

// An array, and how its boxes lie. Strides count bytes.
template <class T>
struct BoxedArray {
  struct Axis {
    i64 stride;       // From box to box.
    i64 reach;        // Of each place.
    u32 first_short;  // The first box that the array's end cuts,
    int lack;         // and by how many places.
    int step, size;   // In places: from box to box, and of one.
    u32 per_place[Box::Measures];
  };

  u8* data;
  const u8 *begin, *end;  // The memory from the array's lowest element to its highest.
  i64 below, reach;       // How far a whole box reaches before its first element, and from it on.
  // After a period, chunks are misaligned alike again, so a thread only adds to its addresses. It
  // is some places along the first nested axis, or some bytes of each row if those `are_long`.
  i64 period_bytes;
  i64 pitches[MostNesting];
  int period, shared_period_bytes;
  int shared_pitches[MostNesting];  // No chunk there holds parts of two rows.
  u32 whole[Box::Measures];
  int nesting, are_long;
  u32 rows, chunks;  // The rows of a period, and the most chunks that one meets in it.
  // 2^32 over those chunks, and over the rows of the second axis and of the last two, rounded up.
  u32 reciprocals[MostNesting];
  u32 room;       // Where that starts in shared memory.
  int are_alone;  // Whether no block soon wants what lies around its rows.
  int are_whole;  // Whether all rows are whole chunks.
  Axis axes[MaxRank];

  // A box is found by moving the first along each axis, and then settling it.
  XK_DEVICE Box first() const {
    Box box = {0, 0, Box::Inside, {}, reach};
#pragma unroll
    for (int each = 0; each < Box::Measures; ++each) box.measures[each] = whole[each];
    return box;
  }

  XK_DEVICE void move(Box& box, int axis, u32 at) const {
    const Axis& along = axes[axis];
    box.offset += at * along.stride;
    if (at < along.first_short) return;
    const u32 further = lesser<u32>(at - along.first_short, along.size);
    const u32 lack = lesser<u32>(along.lack + further * along.step, along.size);
    if (lack == along.size) box.place = Box::Outside;
    box.reach -= lack * along.reach;
#pragma unroll
    for (int each = 0; each < Box::Measures; ++each) {
      box.measures[each] -= lack * along.per_place[each];
    }
  }

  XK_DEVICE void settle(Box& box) const {
    box.shared = room + reinterpret_cast<u64>(data + box.offset) % CacheLine;
  }

  XK_DEVICE void settle_for_loading(Box& box) const {
    settle(box);
    if (are_whole || box.place == Box::Outside) return;
    const u8 *low = data + box.offset - below, *high = data + box.offset + box.reach;
    if (low - misalignment(low) < begin || high + VectorBytes > end) box.place = Box::AtAnEnd;
  }

  // Starts each chunk that a row meets on its way, if is_wanted(its byte in shared memory). Nothing
  // outside the array's memory is read. finish_chunks() waits for them.
  template <int Threads, class Wanted>
  XK_DEVICE void start_loading(Box box, Wanted is_wanted) const {
    const auto bounds = [&](u32) -> Bounds { return {1 - VectorBytes, box.bytes()}; };
    for_each_series<Threads>(box, bounds, [&](Series series) {
      if (box.place == Box::AtAnEnd) return load_at_an_end(series, is_wanted);
      load_inside(series, is_wanted);
    });
  }

  template <int Threads>
  XK_DEVICE void start_loading(Box box) const {
    start_loading<Threads>(box, [](u32) { return true; });
  }

  // Rows have `common_bytes` in common with a box that they precede. The two meet at the start of a
  // sector, since a part of one is slow to write.
  template <int Threads>
  XK_DEVICE void store(Box box, Boxes::Overlaps overlaps, int common_bytes,
                       const u8* source) const {
    const int own = box.bytes() - (overlaps.precedes ? common_bytes : 0);
    // In place, the next box may have overwritten what they share. The ops refuse a result that
    // overlaps its source in any other way.
    if (source == data) overlaps = {};
    const u32 head_bits = overlaps.follows ? SectorBytes - 1 : 0;
    const u32 tail_bits = overlaps.precedes ? SectorBytes - 1 : 0;
    const auto bounds = [&](u32 line) -> Bounds {
      return {int(-line & head_bits), own + int(-(line + own) & tail_bits) - (VectorBytes - 1)};
    };
    for_each_series<Threads>(box, bounds, [&](Series series) {
      for_each_chunk(series, [](Chunk* global, u32 shared) {
        store_global(global, *in_shared<Chunk>(shared));
      });
    });
    if (are_whole || (overlaps.follows && overlaps.precedes) || box.place == Box::Outside) return;
    store_edges<Threads>(box, overlaps, u32(own) / sizeof(T));
  }

 private:
  static constexpr int InFlight = 4;

  // Places in the two memories that are a period apart, while `at` is less than `end`.
  struct Series {
    u8* global;
    u32 shared;
    int at, end;

    XK_DEVICE void skip(int bytes) { global += bytes, shared += bytes; }
  };

  // A chunk is moved if it starts from byte `low` of its row on, and before `high`.
  struct Bounds {
    int low, high;
  };

  template <class Element>
  XK_DEVICE static Element* in_shared(u32 byte) {
    return reinterpret_cast<Element*>(shared_memory() + byte);
  }

  XK_DEVICE void advance(Series& series) const {
    series.global += period_bytes;
    series.shared += shared_period_bytes;
    series.at += period;
  }

  // The starts of a row of the first period, and of those like it.
  XK_DEVICE Series rows_like(const Box& box, u32 row) const {
    Series series = {data + box.offset, box.shared, int(row), int(box.measures[Box::Rows])};
    if (nesting > 1) {
#pragma unroll
      for (int axis = 1; axis < MostNesting; ++axis) {
        const u32 outer = multiply_high(row, reciprocals[axis]);
        const u32 at = series.at - outer * whole[Box::Rows + axis];
        series.global += at * pitches[axis];
        series.shared += at * shared_pitches[axis];
        series.at = outer;
        if (at >= box.measures[Box::Rows + axis]) series.end = 0;
      }
    }
    series.global += u32(series.at) * pitches[0];
    series.shared += series.at * shared_pitches[0];
    return series;
  }

  // `bounds_of` takes the low bits of a row's address.
  template <int Threads, class BoundsOf, class Visit>
  XK_DEVICE void for_each_series(const Box& box, BoundsOf bounds_of, Visit visit) const {
    if (box.place == Box::Outside) return;
#pragma unroll 1
    for (u32 index = thread_index(); index < rows * chunks; index += Threads) {
      const u32 row = multiply_high(index, reciprocals[0]);
      Series series = rows_like(box, row);
      const Bounds bounds = bounds_of(reinterpret_cast<u64>(series.global));
      const int byte = (index - row * chunks) * VectorBytes - misalignment(series.global);
      series.skip(byte);
      if (are_long) {
        if (series.at >= series.end) continue;
        series.at = byte, series.end = bounds.high;
        if (byte < bounds.low) advance(series);
      } else if (byte < bounds.low || byte >= bounds.high) {
        series.end = 0;
      }
      visit(series);
    }
  }

  template <class Visit>
  XK_DEVICE void for_each_chunk(Series series, Visit visit) const {
#pragma unroll 1
    while (series.at < series.end) {
#pragma unroll
      for (int step = 0; step < InFlight; ++step, advance(series)) {
        if (series.at < series.end) visit(reinterpret_cast<Chunk*>(series.global), series.shared);
      }
    }
  }

  template <bool Async = AsyncCopy, class Wanted>
  XK_DEVICE void load_inside(Series series, Wanted is_wanted) const {
    if constexpr (Async) {
      if (are_alone) {
        return for_each_chunk(series, [&](const Chunk* global, u32 shared) {
          if (is_wanted(shared)) copy_alone_async(in_shared<Chunk>(shared), global);
        });
      }
      for_each_chunk(series, [&](const Chunk* global, u32 shared) {
        if (is_wanted(shared)) copy_among_neighbours_async(in_shared<Chunk>(shared), global);
      });
    } else {
#pragma unroll 1
      while (series.at < series.end) {
        const u32 first = series.shared;
        Chunk held[InFlight] = {};
        bool are_held[InFlight];
#pragma unroll
        for (int step = 0; step < InFlight; ++step, advance(series)) {
          are_held[step] = series.at < series.end && is_wanted(series.shared);
          if (are_held[step]) held[step] = load_global(reinterpret_cast<Chunk*>(series.global));
        }
#pragma unroll
        for (int step = 0; step < InFlight; ++step) {
          if (are_held[step]) *in_shared<Chunk>(first + step * shared_period_bytes) = held[step];
        }
      }
    }
  }

  template <class Wanted>
  XK_DEVICE void load_at_an_end(Series series, Wanted is_wanted) const {
#pragma unroll 1
    for (; series.at < series.end; advance(series)) {
      if (!is_wanted(series.shared)) continue;
      const u8* source = series.global;
      u8* target = in_shared<u8>(series.shared);
      if (source >= begin && source + VectorBytes <= end) {
        start_chunks(target, 0, source, 0, 1);
        continue;
      }
#pragma unroll 1
      for (int at = 0; at < VectorBytes; ++at) {
        if (source + at >= begin && source + at < end) target[at] = source[at];
      }
    }
  }

  // Neighbouring lanes take neighbouring elements, so that a head or a tail is one access.
  template <int Threads>
  XK_DEVICE void store_edges(const Box& box, Boxes::Overlaps overlaps, int columns) const {
    constexpr u32 Width = PerChunk<T>;
    const int at = u32(thread_index()) % Width;
#pragma unroll 1
    for (u32 row = u32(thread_index()) / Width; row < rows; row += Threads / Width) {
      Series series = rows_like(box, row);
      const int head = elements_before_chunk(reinterpret_cast<T*>(series.global), columns);
      const int tail = head + u32(columns - head) / Width * Width;
      const bool has_head = !overlaps.follows && at < head;
      const bool has_tail = !overlaps.precedes && tail + at < columns;
      series.skip(at * sizeof(T));
      if (are_long) series.end = lesser(series.end, series.at + 1);
#pragma unroll 1
      for (; series.at < series.end; advance(series)) {
        T* target = reinterpret_cast<T*>(series.global);
        const T* source = in_shared<T>(series.shared);
        if (has_head) store_global(target, source[0]);
        if (has_tail) store_global(target + tail, source[tail]);
      }
    }
  }
};

}  // namespace xk
