// A copy through boxes (see box.h), for arrays whose axes lie in different orders. It may scale,
// mask, pad and convert. Scales and masks go through shared memory too.
#pragma once

#include <kernels/box_parts.h>
#include <kernels/copy_source.h>

namespace xk {

// Added is what it reads besides the source: Nothing, the u8 of a mask, or a float scale, of which
// each part has one. If it Pads, the source is smaller than the result. Unless MaskVaries, each
// part has one flag.
template <int BlockThreads, int Steps, class In, class Out, class Added, bool Pads, bool MaskVaries>
struct CopyBoxes {
  static constexpr int Threads = BlockThreads;
  static constexpr int BlocksPerUnit = BoxThreads / Threads;
  static constexpr bool Masked = IsSame<Added, u8>, Scaled = IsSame<Added, float>;

  enum Form { InSource, InOut, InAdded, Forms };  // Where a part is, in bytes of each box.
  using Part = typename Parts<Forms>::Part;

  struct Params {
    u32 first_block;
    u64 fill;
    Offsets offsets[Forms];
    int common_bytes;
    int reciprocal;
    float multiplier;
    int saturate;
    Parts<Forms> parts;
    Boxes boxes;
    BoxedArray<In> source;
    BoxedArray<Out> out;
    BoxedArray<Added> added;
  };

  struct Own {
    Box source, out, added;
    Boxes::Overlaps overlaps;
  };

  XK_DEVICE static Own located(const Params& params, u32 number) {
    Own own = {params.source.first(), params.out.first()};
    if constexpr (Masked || Scaled) own.added = params.added.first();
    own.overlaps = params.boxes.locate(number, [&](int axis, u32 at, u32 block) {
      params.source.move(own.source, axis, at);
      params.out.move(own.out, axis, at);
      if constexpr (Masked || Scaled) params.added.move(own.added, axis, Masked ? at : block);
    });
    params.source.settle_for_loading(own.source);
    params.out.settle(own.out);
    if constexpr (Masked || Scaled) params.added.settle_for_loading(own.added);
    return own;
  }

  // What the parts need of Own, for registers.
  struct Rooms {
    u8* firsts[Forms];
    u32 given_limits, limits;

    XK_DEVICE explicit Rooms(const Own& own)
        : firsts{shared_memory() + own.source.shared, shared_memory() + own.out.shared,
                 shared_memory() + own.added.shared},
          given_limits(own.source.limits()),
          limits(own.out.limits()) {}

    template <class T>
    XK_DEVICE Cursor<T> cursor(const Params& params, const Part& part, Form form) const {
      return {firsts[form] + part.forms[form], params.offsets[form]};
    }
  };

  // Reads the mask, and then only those chunks of the source in which it has an element. They are
  // found by laying the mask where the source will be.
  XK_DEVICE static void load_masked(const Params& params, const Own& own, const Rooms& rooms) {
    read_later(params.added).template start_loading<Threads>(own.added);
    const auto chunk_at = [](u32 byte) { return reinterpret_cast<Chunk*>(shared_memory() + byte); };
#pragma unroll 2
    for (u32 byte = params.source.room + thread_index() * VectorBytes; byte < params.out.room;
         byte += Threads * VectorBytes) {
      *chunk_at(byte) = {};
    }
    finish_chunks();
    sync_block();
    params.parts.template for_each<Threads>([&](const Part& part) {
      auto marks = rooms.template cursor<u8>(params, part, InSource);
      auto mask = rooms.template cursor<u8>(params, part, InAdded);
      int rest = params.parts.length(part, rooms.given_limits);
      if (!MaskVaries && !(rest && mask[0])) return;
      const auto round = [&](int count) {
        u8 flags[Steps] = {};
#pragma unroll
        for (int step = 0; step < Steps; ++step) {
          if (step < count) flags[step] = MaskVaries ? mask[step] : 1;
        }
#pragma unroll
        for (int step = 0; step < Steps; ++step) {
          if (flags[step]) marks[step] = 1;  // A broadcast element has several flags.
        }
        marks.skip(Steps), mask.skip(Steps);
      };
#pragma unroll 1
      for (; rest >= Steps; rest -= Steps) round(Steps);
      if (rest) round(rest);
    });
    sync_block();
    read_later(params.source).template start_loading<Threads>(own.source, [&](u32 byte) {
      const auto marks = *reinterpret_cast<const Vector<u64, 2>*>(chunk_at(byte));
      return (marks[0] | marks[1]) != 0;
    });
  }

  // A round is no Run, and calling converted() for each word of it takes more instructions.
  XK_DEVICE static void convert(const Params& params, const In (&elements)[Steps], float factor,
                                Out (&made)[Steps]) {
    if constexpr (IsBits<In>) {
#pragma unroll
      for (int step = 0; step < Steps; ++step) made[step] = elements[step];
    } else {
      float values[Steps];
#pragma unroll
      for (int step = 0; step < Steps; ++step) {
        const float value = to_float(elements[step]);
        const bool quantizes = Scaled && IsFp8<Out> && params.reciprocal;
        values[step] = (quantizes ? nan_if_infinite(value) : value) * factor;
      }
      narrow_round(values, made, [&](const auto& some) {
        if constexpr (IsFp8<Out>) {
          const Vector<float, 4> word = {some[0], some[1], some[2], some[3]};
          return bit_cast<Vector<Out, 4>>(narrowed<Out>(word, params.saturate));
        } else {
          return from_floats<Out, 1>(some);
        }
      });
    }
  }

  XK_DEVICE static void copy_part(const Params& params, const Rooms& rooms, const Part& part) {
    int length = params.parts.length(part, rooms.limits);
    int given = Pads ? params.parts.length(part, rooms.given_limits) : length;
    auto source = rooms.template cursor<In>(params, part, InSource);
    auto out = rooms.template cursor<Out>(params, part, InOut);
    auto added = rooms.template cursor<Added>(params, part, InAdded);
    float factor = params.multiplier;
    if constexpr (Scaled) {
      if (given) factor = params.reciprocal ? 1 / added[0] : added[0];
    }
    bool is_chosen = true;
    if constexpr (Masked && !MaskVaries) is_chosen = given && added[0];
    const Out fill = bit_cast<Vector<Out, sizeof(u64) / sizeof(Out)>>(params.fill)[0];
    const auto round = [&](int length, int given) {
      In elements[Steps] = {};
      bool are_chosen[Steps];
#pragma unroll
      for (int step = 0; step < Steps; ++step) {
        are_chosen[step] = step < given && is_chosen;
        if constexpr (MaskVaries) are_chosen[step] = step < given && added[step];
        if (are_chosen[step]) elements[step] = source[step];
      }
      Out made[Steps];
      convert(params, elements, factor, made);
#pragma unroll
      for (int step = 0; step < Steps; ++step) {
        if (step < length) out[step] = (Masked || Pads) && !are_chosen[step] ? fill : made[step];
      }
      source.skip(Steps), out.skip(Steps), added.skip(Steps);
    };
    // Whole rounds are compiled with no tests.
#pragma unroll 1
    for (; given >= Steps; given -= Steps, length -= Steps) round(Steps, Steps);
#pragma unroll 1
    for (; length > 0; given -= Steps, length -= Steps) round(length, given);
  }

  XK_DEVICE static void copy_parts(const Params& params, const Rooms& rooms) {
    params.parts.template for_each<Threads>(
        [&](const Part& part) { copy_part(params, rooms, part); });
  }

  XK_DEVICE static void run(const Params& params) {
    const u32 number = params.first_block + block_index();
    const Own& own = made_once<Own>([&] { return located(read_later(params), number); });
    const Rooms rooms(own);
    wait_for_earlier_kernels();
    let_next_kernel_start();
    if constexpr (Masked) {
      load_masked(read_later(params), own, rooms);
    } else {
      read_later(params.source).template start_loading<Threads>(own.source);
    }
    if constexpr (Scaled) read_later(params.added).template start_loading<Threads>(own.added);
    finish_chunks();
    sync_block();
    copy_parts(read_later(params), rooms);
    sync_block();
    read_later(params.out)
        .template store<Threads>(own.out, own.overlaps, params.common_bytes, params.source.data);
  }
};

}  // namespace xk
