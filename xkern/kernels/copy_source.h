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

// For what is quantized to FP8. Saturated, an infinity would dequantize to a finite number.
XK_DEVICE float nan_if_infinite(float value) { return value + value * 0; }

// Elements is a Run, or a Vector of In, which need not make whole words.
template <class In, int Count, class Elements>
XK_DEVICE Vector<float, Count> widened(const Elements& elements) {
  if constexpr (IsSame<Elements, Vector<In, Count>>) {
    Vector<float, Count> values;
#pragma unroll
    for (int index = 0; index < Count; ++index) values[index] = to_float(elements[index]);
    return values;
  } else {
    return to_floats<In>(elements);
  }
}

// Elements is as for widened(). Factors is a float, or a Vector with one for each of them.
template <class In, class Out, int Count, class Elements, class Factors>
XK_DEVICE Run<Out, Count> converted(const Elements& elements, const Factors& factors, bool saturate,
                                    bool quantizes = false) {
  if constexpr (IsBits<In>) {
    return bit_cast<Run<Out, Count>>(elements);
  } else {
    Vector<float, Count> values = widened<In, Count>(elements);
    if (IsFp8<Out> && quantizes) {
#pragma unroll
      for (float& value : values.values) value = nan_if_infinite(value);
    }
#pragma unroll
    for (int index = 0; index < Count; ++index) {
      if constexpr (IsSame<Factors, float>) {
        values[index] *= factors;
      } else {
        values[index] *= factors[index];
      }
    }
    return narrowed<Out>(values, saturate);
  }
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
      return converted<In, Out, Width>(run, added.finish(params.added), params.saturate,
                                       Added::divides(params.added));
    } else {
      return converted<In, Out, Width>(run, params.multiplier, params.saturate);
    }
  }

  const In* first;
  Added added;
  Select<IsFlat, FlatReader<In, Width>, RunReader<In, Width, Aligned>> reader;
};

}  // namespace xk
