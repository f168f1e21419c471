// The masks and the scales of a copy. Each follows a run to its place with begin() and move(), and
// then reads what it needs there. Runs lie along axis 0.
#pragma once

#include <xk/indexing.h>
#include <xk/runs.h>

namespace xk {

// Which elements of a run `where` and `lengths` let through. Either array may be null. Unless
// Varies, each has one value for a whole line. `where` is read in words, or else ByElement.
template <int Width, class Index, bool Varies, bool ByElement = (Width < sizeof(u32))>
class Mask {
 public:
  struct Params {
    Strided<const u8> where;
    Strided<const u8> lengths;  // Its strides count bytes.
    int length_axis, length_bytes, length_is_signed;
  };

  XK_DEVICE void begin(const Params& params) {
    where = params.where.data;
    length = params.lengths.data;
  }

  XK_DEVICE void move(const Params& params, int axis, Index at) {
    if (Varies || axis > 0) {
      where += at * params.where.strides[axis];
      length += at * params.lengths.strides[axis];
    }
    if (axis == params.length_axis) position = at;
  }

  // The arguments are as for RunReader.
  XK_DEVICE void start(const Params& params, Index column, Index columns, u32 inside) {
    if (params.lengths.data && inside) inside = within_lengths(params, inside);
    if (params.where.data && inside) {
      if (!Varies || params.where.strides[0] == 0) {
        flag = *where;
      } else if constexpr (Varies && !ByElement) {
        flags.start(where, params.where.strides[0], column, columns, inside);
      } else {
#pragma unroll
        for (int index = 0; index < Width; ++index) {
          if (inside >> index & 1 && !where[index * params.where.strides[0]]) inside ^= 1 << index;
        }
      }
    }
    chosen = inside;
  }

  XK_DEVICE u32 finish(const Params& params) const {
    if (!Varies || params.where.strides[0] == 0) return flag ? chosen : 0;
    if constexpr (Varies && !ByElement)
      return chosen & true_among(flags.finish(params.where.strides[0], chosen));
    return chosen;
  }

 private:
  template <class Words>
  XK_DEVICE static u32 true_among(const Words& words) {
    u32 bits = 0;
#pragma unroll
    for (int word = 0; word < Width / 4; ++word) {
      // Any byte but 0 is true. The product gathers the four top bits.
      const u32 tops = (((words[word] & 0x7F7F7F7F) + 0x7F7F7F7F) | words[word]) & 0x80808080;
      bits |= tops * 0x204081 >> 28 << 4 * word;
    }
    return bits;
  }

  // A length may hold anything, since it only ever takes elements away.
  XK_DEVICE static u64 read_length(const Params& params, const u8* length) {
    const int bytes = params.length_bytes;
    const u64 value = bytes == 4   ? *reinterpret_cast<const u32*>(length)
                      : bytes == 8 ? *reinterpret_cast<const u64*>(length)
                      : bytes == 2 ? *reinterpret_cast<const u16*>(length)
                                   : *length;
    return params.length_is_signed && value >> (8 * bytes - 1) ? 0 : value;
  }

  XK_DEVICE u32 within_lengths(const Params& params, u32 inside) const {
    const i64 step = params.lengths.strides[0];
    if (!Varies || step == 0) {
      const u64 end = read_length(params, length);
      if (params.length_axis == 0) return inside & elements_before<Width, u64>(position, end);
      return position < end ? inside : 0;
    }
    u32 within = 0;
#pragma unroll 1
    for (int index = 0; inside >> index; ++index) {
      within |= (position < read_length(params, length + index * step)) << index;
    }
    return within;
  }

  const u8* where;
  const u8* length;
  Index position = 0;
  u32 chosen = 0, flag = 1;
  Select<Varies && !ByElement, RunReader<u8, greater(Width, 4), false>, int> flags;
};

template <class Index>
struct ScaleParams {
  Strided<const float> scales;
  Divisor<Index> blocks[MaxRank];
  int in_aligned_runs;  // Whether each element has a scale, in lines that are aligned.
  int reciprocal;
};

// The scale of each element's block, or the reciprocal of that. A run meets at most MostBlocks
// blocks: 1, 2 or Width.
template <int Width, class Index, int MostBlocks>
class BlockScales {
 public:
  using Params = ScaleParams<Index>;

  XK_DEVICE static bool divides(const Params& params) { return params.reciprocal; }

  XK_DEVICE void begin(const Params& params) { line = params.scales.data; }

  XK_DEVICE void move(const Params& params, int axis, Index at) {
    if (axis == 0) return;
    params.blocks[axis].take(at);
    line += at * params.scales.strides[axis];
  }

  XK_DEVICE void start(const Params& params, Index column, u32 wanted) {
    const i64 stride = params.scales.strides[0];
    if constexpr (MostBlocks <= 2) {
      const Index place = params.blocks[0].take(column);
      in_first = lesser<Index>(params.blocks[0].value - place, Width);
      scales[0] = wanted ? line[column * stride] : 1;
      if (MostBlocks == 2)
        scales[MostBlocks - 1] = wanted >> in_first ? line[(column + 1) * stride] : 1;
    } else if (params.in_aligned_runs && wanted == WholeRun<Width> && column % 4 == 0) {
      scales = *reinterpret_cast<const Vector<float, Width>*>(line + column);
    } else {
      Index place = params.blocks[0].take(column);
      const float* next = line + column * stride;
#pragma unroll
      for (int index = 0; index < Width; ++index) {
        scales[index] = wanted >> index & 1 ? *next : 1;
        if (++place == params.blocks[0].value) place = 0, next += stride;
      }
    }
  }

  XK_DEVICE float of_first(const Params& params) const {
    return params.reciprocal ? 1 / scales[0] : scales[0];
  }

  XK_DEVICE Vector<float, Width> finish(const Params& params) const {
    Vector<float, MostBlocks> of_blocks = scales;
    if (params.reciprocal) {
#pragma unroll
      for (float& factor : of_blocks.values) factor = 1 / factor;
    }
    Vector<float, Width> factors;
#pragma unroll
    for (int index = 0; index < Width; ++index) {
      if constexpr (MostBlocks == 2) {
        factors[index] = index < in_first ? +of_blocks[0] : +of_blocks[1];
      } else {
        factors[index] = of_blocks[index % MostBlocks];
      }
    }
    return factors;
  }

 private:
  const float* line;
  Vector<float, MostBlocks> scales = {1};  // Dividing by what is left of 0 would be slow.
  int in_first = Width;                    // How many of the run's elements are in its first block.
};

}  // namespace xk
