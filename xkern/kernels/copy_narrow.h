// The plain transposing copy of matrices with one short side, such as images of a few channels. A
// block takes all of that side and a stretch of the other. Its threads read single elements in the
// order of the source, and write them in the order of the result.
#pragma once

#include <xk/indexing.h>

namespace xk {

// A block has `members` threads for each place on the short side, and each moves Steps elements.
template <int Steps, class T>
struct NarrowTranspose {
  static constexpr int Threads = 1024;
  static constexpr int BlocksPerUnit = 1;

  template <class Element>
  struct Array {
    Strided<Element> tiles;  // The strides are from tile to tile.
    i64 short_stride, long_stride;
    // Neighbouring threads take neighbours along the array's faster side.
    Divisor<u32> faster;
    int is_short_faster;
  };

  struct Params {
    u32 first_block;
    Array<const T> source;
    Array<T> out;
    Axes<u32> tiles;  // Axis 0 runs along the long side.
    i64 length;
    int member_shift;
    int shared_pitch;  // Between places on the long side. It is odd, which spares bank conflicts.
  };

  // This thread's elements of one array.
  template <class Element>
  struct Share {
    Element* global;
    T* shared;
    int count;

    XK_DEVICE Share(const Params& params, const Array<Element>& array) {
      u32 slower = thread_index();
      const u32 faster = array.faster.take(slower);
      const u32 place = array.is_short_faster ? faster : slower;
      const u32 member = array.is_short_faster ? slower : faster;
      global = array.tiles.data + place * array.short_stride + member * array.long_stride;
      shared = reinterpret_cast<T*>(shared_memory()) + member * params.shared_pitch + place;
      params.tiles.locate(params.first_block + block_index(), [&](int axis, i64 at) {
        global += at * array.tiles.strides[axis];
        if (axis > 0) return;
        const i64 rest = params.length - (at * Steps << params.member_shift) - member;
        count = lesser<i64>(Steps, ((rest - 1) >> params.member_shift) + 1);
      });
    }
  };

  XK_DEVICE static void run(const Params& params) {
    Share<const T> source(params, params.source);
    const int shared_step = params.shared_pitch << params.member_shift;
    wait_for_earlier_kernels();
    let_next_kernel_start();

    T held[Steps] = {};
#pragma unroll
    for (int step = 0; step < Steps; ++step) {
      if (step < source.count) held[step] = *source.global;
      source.global += params.source.long_stride * (1 << params.member_shift);
    }
    Share<T> out(params, params.out);
#pragma unroll
    for (int step = 0; step < Steps; ++step) source.shared[step * shared_step] = held[step];
    sync_block();
#pragma unroll
    for (int step = 0; step < Steps; ++step) {
      if (step < out.count) *out.global = out.shared[step * shared_step];
      out.global += params.out.long_stride * (1 << params.member_shift);
    }
  }
};

}  // namespace xk
