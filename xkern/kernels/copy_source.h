// What a copy reads, and how that becomes a run of its result. Runs lie along axis 0.
#pragma once

#include <kernels/copy_flat.h>
#include <xk/convert.h>

namespace xk {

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

template <class In, class Out, int Width>
XK_DEVICE Run<Out, Width> converted(const Run<In, Width>& run, float multiplier, bool saturate) {
  if constexpr (IsBits<In>) {
    return run;
  } else {
    Vector<float, Width> values = to_floats<In>(run);
#pragma unroll
    for (float& value : values.values) value *= multiplier;
    return narrowed<Out>(values, saturate);
  }
}

// For what is quantized to FP8. Saturated, an infinity would dequantize to a finite number.
XK_DEVICE float nan_if_infinite(float value) { return value + value * 0; }

template <class In, class Out, int Width>
XK_DEVICE Run<Out, Width> scaled(const Run<In, Width>& run, const Vector<float, Width>& factors,
                                 bool quantizes, bool saturate) {
  Vector<float, Width> values = to_floats<In>(run);
  if (IsFp8<Out> && quantizes) {
#pragma unroll
    for (float& value : values.values) value = nan_if_infinite(value);
  }
#pragma unroll
  for (int index = 0; index < Width; ++index) values[index] *= factors[index];
  return narrowed<Out>(values, saturate);
}

// One run on its way. copy_flat.h says what Flat may be.
template <class In, class Out, int Width, class Index, bool Aligned, Extra extra,
          class Flat = NotFlat>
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
  static constexpr bool IsFlat = !IsSame<Flat, NotFlat>, MaskVaries = extra == Extra::Masks;
  static constexpr int MostBlocks = extra == Extra::Scales ? Width : Aligned ? 1 : 2;
  using Masking =
      Select<IsFlat, FlatMask<Width, Index, MaskVaries, Flat>, Mask<Width, Index, MaskVaries>>;
  using FlatScaling = Select<extra == Extra::Scales, FlatScalesByElement<Width, Index, Flat>,
                             FlatScales<Width, Index, Flat>>;
  using Scaling = Select<IsFlat, FlatScaling, BlockScales<Width, Index, MostBlocks>>;
  using Added = Select<Masked, Masking, Select<Scaled, Scaling, Plain>>;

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
      for (int step = 0; step < Count; ++step) {
        CopySource& run = runs[step];
        run.added.start(params.added, run.column, params.bounds[0], run.wanted);
      }
    }
#pragma unroll
    for (int step = 0; step < Count; ++step) {
      CopySource& run = runs[step];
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
    if constexpr (Scaled) {
      return scaled<In, Out>(run, added.finish(params.added), Added::divides(params.added),
                             params.saturate);
    } else {
      return converted<In, Out, Width>(run, params.multiplier, params.saturate);
    }
  }

  const In* first;
  Added added;
  Select<IsFlat, FlatReader<In, Width>, RunReader<In, Width, Aligned>> reader;
};

}  // namespace xk
