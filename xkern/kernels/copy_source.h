// What a copy reads, and how that becomes a run of its result. Runs lie along axis 0.
#pragma once

#include <xk/convert.h>
#include <xk/indexing.h>
#include <xk/runs.h>

namespace xk {

// Which elements of a run `where` and `lengths` let through. Either array may be null. Unless
// Varies, each has one value for a whole line.
template <int Width, class Index, bool Varies>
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
      } else if constexpr (Width >= sizeof(u32)) {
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
    if constexpr (Width < sizeof(u32)) return chosen;
    const auto words = flags.finish(params.where.strides[0], chosen);
    u32 bits = 0;
#pragma unroll
    for (int word = 0; word < Width / 4; ++word) {
      // Any byte but 0 is true. The product gathers the four top bits.
      const u32 tops = (((words[word] & 0x7F7F7F7F) + 0x7F7F7F7F) | words[word]) & 0x80808080;
      bits |= tops * 0x204081 >> 28 << 4 * word;
    }
    return chosen & bits;
  }

 private:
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
  RunReader<u8, greater(Width, 4), false> flags;
};

template <class Index>
struct ScaleParams {
  Strided<const float> scales;
  Divisor<Index> blocks[MaxRank];
  int in_aligned_runs;  // Whether each element has a scale, in lines that are aligned.
  int reciprocal;
};

// Multiplies each element by its block's scale, or by the reciprocal of that. A run meets at most
// MostBlocks blocks: 1, 2 or Width.
template <int Width, class Index, int MostBlocks>
class BlockScales {
 public:
  using Params = ScaleParams<Index>;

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

  XK_DEVICE void apply(const Params& params, Vector<float, Width>& values) const {
    Vector<float, MostBlocks> factors = scales;
    if (params.reciprocal) {
#pragma unroll
      for (float& factor : factors.values) factor = 1 / factor;
    }
#pragma unroll
    for (int index = 0; index < Width; ++index) {
      if constexpr (MostBlocks == 2) {
        values[index] *= index < in_first ? factors[0] : factors[1];
      } else {
        values[index] *= factors[index % MostBlocks];
      }
    }
  }

 private:
  const float* line;
  Vector<float, MostBlocks> scales;
  int in_first;  // How many of the run's elements are in its first block.
};

// What a copy does besides moving and converting. Each costs registers, so a kernel has one.
enum class Extra {
  None,
  Mask,    // Of one value for each line.
  Masks,   // Any.
  Scale,   // Blocks are whole runs if Aligned, and else no shorter than a run.
  Scales,  // Any blocks.
};

// Unsigned types are moved as they are, and others converted through float.
template <class T>
constexpr bool IsBits = IsSame<T, u8> || IsSame<T, u16> || IsSame<T, u32> || IsSame<T, u64>;

template <class Out, int Count>
XK_DEVICE Run<Out, Count> narrowed(const Vector<float, Count>& values, bool saturate) {
  using Words = Run<Out, Count>;
  if (IsFp8<Out> && !saturate)
    return bit_cast<Words>(from_floats_unsaturated<Out, Count>(values.values));
  return bit_cast<Words>(from_floats<Out, Count>(values.values));
}

// One run on its way.
template <class In, class Out, int Width, class Index, bool Aligned, Extra extra>
class CopySource {
 public:
  static constexpr bool Masked = extra == Extra::Mask || extra == Extra::Masks;
  static constexpr bool Scaled = extra == Extra::Scale || extra == Extra::Scales;

  struct Plain {
    struct Params {
      int unused;
    };
    XK_DEVICE void begin(const Params&) {}
    XK_DEVICE void move(const Params&, int, Index) {}
  };
  using Added = Select<Masked, Mask<Width, Index, extra == Extra::Masks>,
                       Select<Scaled,
                              BlockScales<Width, Index,
                                          extra == Extra::Scales ? Width
                                          : Aligned              ? 1
                                                                 : 2>,
                              Plain>>;

  struct Params {
    Strided<const In> array;
    Index bounds[MaxRank];  // Its extents, which may be less than the result's.
    typename Added::Params added;
    u64 fill;
    float multiplier;
    int saturate;
  };

  Index column = 0;
  u32 wanted = WholeRun<Width>;  // The elements that come from the source.

  XK_DEVICE void begin(const Params& params) {
    first = params.array.data;
    added.begin(params.added);
  }

  // From coordinate 0 of `axis`. Each axis is moved along once.
  XK_DEVICE void move(const Params& params, int axis, Index at) {
    first += Aligned && axis == 0 ? at : at * params.array.strides[axis];
    added.move(params.added, axis, at);
    if (axis == 0) column = at;
    if (axis == 0 && !Aligned) wanted &= elements_before<Width>(at, params.bounds[0]);
    if (at >= params.bounds[axis]) wanted = 0;
  }

  // Puts all the masks on their way, and then all the values.
  template <int Count>
  XK_DEVICE static void read(const Params& params, CopySource (&runs)[Count]) {
    if constexpr (Masked) {
#pragma unroll
      for (CopySource& run : runs) {
        run.added.start(params.added, run.column, params.bounds[0], run.wanted);
      }
    }
#pragma unroll
    for (CopySource& run : runs) {
      if constexpr (Masked) run.wanted = run.added.finish(params.added);
      run.reader.start(run.first, params.array.strides[0], run.column, params.bounds[0],
                       run.wanted);
      if constexpr (Scaled) run.added.start(params.added, run.column, run.wanted);
    }
  }

  XK_DEVICE Run<Out, Width> result(const Params& params) const {
    const Run<Out, Width> run = convert(params, reader.finish(params.array.strides[0], wanted));
    if (sizeof(Out) < sizeof(u32) && wanted == WholeRun<Width>) return run;  // Words blend freely.
    return blend<Out, Width>(run, wanted, params.fill);
  }

 private:
  XK_DEVICE Run<Out, Width> convert(const Params& params, const Run<In, Width>& run) const {
    if constexpr (!IsBits<In>) {
      Vector<float, Width> values = to_floats<In>(run);
      if constexpr (Scaled) {
        if (IsFp8<Out> && params.added.reciprocal) {
          // An infinity becomes NaN. Saturated, it would dequantize to a finite number.
#pragma unroll
          for (float& value : values.values) value += value * 0;
        }
        added.apply(params.added, values);
      } else {
#pragma unroll
        for (float& value : values.values) value *= params.multiplier;
      }
      return narrowed<Out>(values, params.saturate);
    } else {
      return run;
    }
  }

  const In* first;
  Added added;
  RunReader<In, Width, Aligned> reader;
};

}  // namespace xk
