// A copy or a conversion between arrays whose fastest axes are short. Several such axes together
// are still a long span of memory. A block reads the source's spans into shared memory as they lie,
// and gathers from there the chunks of the result's.
#pragma once

#include <kernels/copy_source.h>

namespace xk {

// A span of the result has Rank axes. Each thread reads at most Steps chunks. If it Pads, the
// source lacks the end of the fastest of those axes. Along that axis, Together elements at a time
// are neighbours in both arrays: one, or a word's worth. If Nested, the spans of an array may lie
// along two axes.
template <class In, class Out, int Rank, int Steps, bool Pads, int Together, bool Nested>
struct SpanCopy {
  static constexpr int Threads = 512;  // At most.
  // Chips that are too old for clusters need more registers for eight addresses than two allow.
  static constexpr int BlocksPerUnit = Steps < 8 || Clusters ? 2 : 1;
  static constexpr int Width = PerChunk<Out>, PerSector = SectorBytes / sizeof(Out);
  // So many lanes take neighbouring chunks of the result. More would crowd into a few banks.
  static constexpr u32 Group = 8;

  // Tiles divide two axes, of which the first is the slowest in a span of the result.
  struct Cut {
    i64 extent;
    int step, places;  // From tile to tile, and in one. They differ if tiles overlap.
  };

  // A number that depends on how many places a tile has along each cut.
  struct Count {
    int per_place[2], rest;

    XK_DEVICE int of(const int (&places)[2]) const {
      return places[0] * per_place[0] + places[1] * per_place[1] + rest;
    }
  };

  // Of a span, from its tile's first.
  struct Place {
    i64 global;
    u32 shared;
  };

  template <class Element>
  struct Array {
    Strided<Element> tiles;  // The strides are from tile to tile.
    // From span to span, along an inner axis that a tile takes whole, and along an outer one.
    i64 pitches[2];
    int shared_pitches[2];  // In bytes. There each span of the source is misaligned as it is here.
    Divisor<u32> inner;
    Count spans, length;

    XK_DEVICE Place place_of(u32 span) const {
      const u32 within = Nested ? inner.take(span) : 0;
      return {within * pitches[0] + span * pitches[1],
              within * shared_pitches[0] + span * shared_pitches[1]};
    }
  };

  // Carries from one axis of a span into the next.
  struct Carry {
    u32 reciprocal;  // 2^32 over the elements that lie between two, rounded up.
    int bytes;
  };

  struct Params {
    u32 first_block;
    Array<const In> source;
    Array<Out> out;
    const u8 *begin, *end;  // The memory from the source's lowest element to its highest.
    Axes<u32> tiles;
    Cut cuts[2];
    int goes_across;  // Whether neighbouring blocks have neighbouring tiles along the second cut.
    Divisor<u32> source_chunks;  // The most that a span meets.
    Divisor<u32> out_spans;      // In a whole tile.
    int threads;
    int slack;        // PerSector - 1, or 0 if the result's spans all start at whole sectors.
    int per_element;  // Bytes in shared memory, along a span of the result.
    Carry carries[greater(Rank - 1, 1)];
    int gap_shift;    // A chunk is left empty after each 2 to this many bytes, to spread the banks.
    u32 line, given;  // The elements along the padded axis, in the result and in the source.
    u64 fill;
    float multiplier;
    int saturate;
  };

  XK_DEVICE static u8* shared_at(const Params& params, u32 byte) {
    return shared_memory() + byte + (byte >> params.gap_shift) * VectorBytes;
  }

  XK_DEVICE static void load(const Params& params, const In* first, int spans, int length) {
    Chunk held[Steps];
    u32 places[Steps];
    bool are_held[Steps];
#pragma unroll
    for (int step = 0; step < Steps; ++step) {
      u32 span = thread_index() + step * params.threads;
      const int chunk = params.source_chunks.take(span);
      const Place place = params.source.place_of(span);
      const In* start = first + place.global;
      const int offset = chunk * VectorBytes - misalignment(start);
      const u8* from = reinterpret_cast<const u8*>(start) + offset;
      places[step] = misalignment(first) + place.shared + offset;
      const bool is_wanted = span < spans && offset < length * int(sizeof(In));
      are_held[step] = is_wanted && from >= params.begin && from + VectorBytes <= params.end;
      if (are_held[step]) held[step] = load_global(reinterpret_cast<const Chunk*>(from));
      if (are_held[step] || !is_wanted) continue;
#pragma unroll 1
      for (int byte = 0; byte < VectorBytes; ++byte) {
        if (from + byte < params.begin || from + byte >= params.end) continue;
        shared_at(params, places[step])[byte] = from[byte];
      }
    }
#pragma unroll
    for (int step = 0; step < Steps; ++step) {
      if (are_held[step]) *reinterpret_cast<Chunk*>(shared_at(params, places[step])) = held[step];
    }
  }

  // From element `place` of the result's span whose first is at `origin` in shared memory.
  template <int Count>
  XK_DEVICE static Vector<In, Count> elements(const Params& params, u32 origin, u32 place) {
    u32 byte = origin + place * params.per_element;
#pragma unroll
    for (int axis = 0; axis < Rank - 1; ++axis) {
      byte += multiply_high(place, params.carries[axis].reciprocal) * params.carries[axis].bytes;
    }
    if constexpr (Count == 1) {
      return {*reinterpret_cast<const In*>(shared_at(params, byte))};
    } else {
      using Word = Vector<u32, 1>;
      const auto word_of = [&](u32 byte) {
        return *reinterpret_cast<const Word*>(shared_at(params, byte & ~3u));
      };
      return bit_cast<Vector<In, Count>>(realign(word_of(byte), word_of(byte + 3), byte));
    }
  }

  // Which of Count elements from `place` on the source has.
  template <int Count>
  XK_DEVICE static u32 given_from(const Params& params, u32 place) {
    const u32 column = place - multiply_high(place, params.carries[0].reciprocal) * params.line;
    if constexpr (Count == 1) return !Pads || column < params.given;
    return Pads ? elements_before<Count>(column, params.given) : WholeRun<Count>;
  }

  // A run that starts with Taken of the result's elements from `place` on.
  template <int Count, int Taken = Count>
  XK_DEVICE static Run<Out, Count> gathered(const Params& params, u32 origin, u32 place) {
    constexpr int AtOnce = Taken < Together ? 1 : Together;
    Vector<Vector<In, AtOnce>, Count / AtOnce> run = {};
    u32 given = 0;
#pragma unroll
    for (int at = 0; at < Taken; at += AtOnce) {
      const u32 own = given_from<AtOnce>(params, place + at);
      if (own) run[at / AtOnce] = elements<AtOnce>(params, origin, place + at);
      given |= own << at;
    }
    const Run<Out, Count> result = converted<In, Out, Count>(bit_cast<Vector<In, Count>>(run),
                                                             params.multiplier, params.saturate);
    return Pads ? blend<Out, Count>(result, given, params.fill) : result;
  }

  XK_DEVICE static Out one(const Params& params, u32 origin, u32 place) {
    return bit_cast<Vector<Out, Few<Out>>>(gathered<Few<Out>, 1>(params, origin, place))[0];
  }

  XK_DEVICE static u32 tile_of(const Params& params, u32 block) {
    if (!params.goes_across) return block;
    const auto &first = params.tiles.extents[0], &second = params.tiles.extents[1];
    const u32 along_second = second.take(block), along_first = first.take(block);
    return (block * second.value + along_second) * first.value + along_first;
  }

  XK_DEVICE static void run(const Params& params) {
    const In* source = params.source.tiles.data;
    Out* out = params.out.tiles.data;
    int places[2] = {};
    bool follows = false, precedes = false;  // A tile that it overlaps.
    params.tiles.locate(tile_of(params, params.first_block + block_index()), [&](int axis, i64 at) {
      source += at * params.source.tiles.strides[axis];
      out += at * params.out.tiles.strides[axis];
      if (axis > 1) return;
      const Cut& cut = params.cuts[axis];
      const i64 rest = cut.extent - at * cut.step;
      places[axis] = lesser<i64>(rest, cut.places);
      if (axis == 0 && cut.places > cut.step) follows = at > 0, precedes = rest > cut.places;
    });
    wait_for_earlier_kernels();
    let_next_kernel_start();
    load(params, source, params.source.spans.of(places), params.source.length.of(places));
    sync_block();

    // Tiles that overlap meet between two sectors, since a part of one is slow to write.
    const u32 spans = params.out.spans.of(places), origin = misalignment(source);
    const int length = precedes ? params.cuts[0].step * params.out.length.per_place[0]
                                : params.out.length.of(places);
    const auto seam_of = [&](const Out* start) -> int {
      return -u32(reinterpret_cast<u64>(start)) / sizeof(Out) & params.slack;
    };
    const u32 chunks = u32(length + (follows ? 0 : params.slack) + Width - 1) / Width;
    const u32 count = (chunks + Group - 1) / Group * Group * params.out_spans.value;
#pragma unroll 1
    for (u32 index = thread_index(); index < count; index += params.threads) {
      u32 round = index / Group;
      const u32 span = params.out_spans.take(round);
      const Place line = params.out.place_of(span);
      Out* start = out + line.global;
      const int seam = seam_of(start), chunk = round * Group + index % Group;
      const int place = chunk * Width + (follows || !seam ? seam : seam - PerSector);
      if (span >= spans || place < 0 || place + Width > length + (precedes ? seam : 0)) continue;
      store_global(reinterpret_cast<Chunk*>(start + place),
                   gathered<Width>(params, origin + line.shared, place));
    }
    if ((follows && precedes) || (!params.slack && length % Width == 0)) return;

    // Neighbouring lanes take neighbouring elements, so that a head or a tail is one access.
#pragma unroll 1
    for (u32 index = thread_index(); index < spans * Width; index += params.threads) {
      const int span = index / Width, at = index % Width;
      const Place line = params.out.place_of(span);
      Out* start = out + line.global;
      const int seam = seam_of(start), head = lesser(seam % Width, length);
      const int tail = head + (length - head) / Width * Width + at;
      const u32 first = origin + line.shared;
      if (!follows && at < head) start[at] = one(params, first, at);
      if (!precedes && tail < length) start[tail] = one(params, first, tail);
    }
  }
};

}  // namespace xk
