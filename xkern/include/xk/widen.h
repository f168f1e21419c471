// From the type in which an operand is stored to that in which it is multiplied or summed.
#pragma once

#include <xk/convert.h>

namespace xk {

// Quicker than the instructions that convert: the byte becomes the last bits of a float of 2^23.
XK_DEVICE float byte_as_float(u32 word, int byte) {
  return bit_cast<float>((word ^ 0x80808080u) >> 8 * byte & 0xFFu | 0x4B000000u) - (0x1p23f + 128);
}

// Bytes `first` and `first + 2` of a word of FP8, as two halves that are too small by the
// difference of the biases. With no instruction to convert them, this is the shortest way.
template <class T>
XK_DEVICE u32 as_small_halves(u32 word, int first) {
  constexpr u32 Signs = 0x80008000, Ones = 0x01000100;
  const u32 codes = word << 8 * (1 - first) & 0xFF00FF00, magnitudes = codes & ~Signs;
  if constexpr (T::HasInfinity) return codes;
  // A carry into the sign's place finds the largest magnitude, or the lack of one finds zero.
  const u32 nans = (T::Fnuz ? codes & ~(magnitudes + 0x7F * Ones) : magnitudes + Ones) & Signs;
  return (codes & Signs) | (magnitudes | nans | (T::Fnuz ? nans - (nans >> 7) : 0)) >> 1;
}

// The largest values of e5m2fnuz have the exponent of half's infinity.
template <class T>
constexpr bool WidensThroughHalf = IsFp8<T> && !NativeFp8<T> && !IsSame<T, float8_e5m2fnuz>;

// Exact, NaN and -0 included, except that tfloat32 is rounded. Both 16-bit types hold every value
// of every 8-bit one. `values` is a Packed of From.
template <class To, class From, class Values>
XK_DEVICE Packed<To, sizeof(Values) / sizeof(From)> widen(const Values& values) {
  constexpr int Count = sizeof(values) / sizeof(From);
  constexpr int Words = sizeof(values) / sizeof(u32);
  if constexpr (IsSame<To, From>) {
    return values;
  } else if constexpr (IsSame<To, half>) {
    return bit_cast<Packed<To, Count>>(from_floats<To, Count>(widen<float, From>(values).values));
  } else if constexpr (IsSame<To, bfloat16>) {
    const auto bits = bit_cast<Vector<u32, Count>>(widen<float, From>(values));
    Vector<u32, Count / 2> pairs;
#pragma unroll
    for (int pair = 0; pair < Count / 2; ++pair) {
      pairs[pair] = high_halves(bits[2 * pair], bits[2 * pair + 1]);
    }
    return pairs;
  } else if constexpr (IsSame<To, float> && WidensThroughHalf<From> && Words > 0) {
    Vector<float, Count> result;
#pragma unroll
    for (int index = 0; index < Count; ++index) {
      const u32 pair = as_small_halves<From>(values[index / 4], index % 2);
      result[index] = to_float(half{u16(pair >> index % 4 / 2 * 16)}) * (1 << (15 - From::Bias));
    }
    return result;
  } else if constexpr (IsSame<To, float> && !IsSame<From, i8> && Words > 0) {
    return to_floats<From>(bit_cast<Vector<u32, Words>>(values));
  } else {
    const auto elements = bit_cast<Vector<From, Count>>(values);
    Vector<To, Count> result;
#pragma unroll
    for (int index = 0; index < Count; ++index) {
      if constexpr (IsSame<To, tfloat32>) {
        result[index] = to_tfloat32(elements[index]);
      } else if constexpr (!IsSame<To, float>) {
        result[index] = elements[index];
      } else if constexpr (Words > 0) {
        result[index] = byte_as_float(values[index / 4], index % 4);
      } else {
        result[index] = to_float(elements[index]);
      }
    }
    return result;
  }
}

}  // namespace xk
