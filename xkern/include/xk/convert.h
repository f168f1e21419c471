// Between float and the narrower types. Every chip gives the same bits, NaN payloads aside.
//
// Narrowing rounds once, to nearest even. FP8 and int8 saturate, and int8 takes NaN to 0. The
// forms that take several values use the instructions that convert several.
#pragma once

#include <xk/primitives.h>
#include <xk/rounding.h>

namespace xk {

XK_DEVICE float to_float(float value) { return value; }
XK_DEVICE float to_float(i8 value) { return value; }

template <int MantissaBits, bool Fnuz>
XK_DEVICE float to_float(Fp8<MantissaBits, Fnuz> value) {
  using T = Fp8<MantissaBits, Fnuz>;
  if constexpr (NativeFp8<T>) {
    return unpack_fp8<T>(value.bits)[0];
  } else {
    return decode_fp8_in_software<T>(value.bits);
  }
}

template <class T, int Count>
XK_DEVICE Vector<float, Count> to_floats(const Vector<T, Count>& values) {
  Vector<float, Count> result;
  if constexpr (NativeFp8<T> && Count % 4 == 0) {
    const auto words = bit_cast<Vector<u32, Count / 4>>(values);
#pragma unroll
    for (int word = 0; word < Count / 4; ++word) {
      const Vector<float, 4> four = unpack_fp8<T>(words[word]);
#pragma unroll
      for (int index = 0; index < 4; ++index) result[4 * word + index] = four[index];
    }
  } else {
#pragma unroll
    for (int index = 0; index < Count; ++index) result[index] = to_float(values[index]);
  }
  return result;
}

template <class T>
XK_DEVICE T from_float(float value) {
  if constexpr (IsSame<T, float>) {
    return value;
  } else if constexpr (IsSame<T, i8>) {
    return round_to_int8(value);
  } else if constexpr (NativeFp8<T>) {
    return T{static_cast<u8>(pack_fp8<T>(value, 0.0f, 0.0f, 0.0f))};
  } else if constexpr (IsFp8<T>) {
    return T{static_cast<u8>(encode_fp8_in_software<T>(value))};
  } else {
    return T{static_cast<u16>(pack<T>(value, 0.0f))};
  }
}

template <class T, int Count>
XK_DEVICE Vector<T, Count> from_floats(const float* values) {
  if constexpr (sizeof(T) == 2 && Count % 2 == 0) {
    Vector<u32, Count / 2> pairs;
#pragma unroll
    for (int pair = 0; pair < Count / 2; ++pair) {
      pairs[pair] = pack<T>(values[2 * pair], values[2 * pair + 1]);
    }
    return bit_cast<Vector<T, Count>>(pairs);
  } else if constexpr (NativeFp8<T> && Count % 4 == 0) {
    Vector<u32, Count / 4> words;
#pragma unroll
    for (int word = 0; word < Count / 4; ++word) {
      const float* four = values + 4 * word;
      words[word] = pack_fp8<T>(four[0], four[1], four[2], four[3]);
    }
    return bit_cast<Vector<T, Count>>(words);
  } else {
    Vector<T, Count> result;
#pragma unroll
    for (int index = 0; index < Count; ++index) result[index] = from_float<T>(values[index]);
    return result;
  }
}

// As from_floats, but what is too large for an FP8 format becomes infinity, or NaN if it has none.
template <class T, int Count>
XK_DEVICE Vector<T, Count> from_floats_unsaturated(const float* values) {
  Vector<T, Count> result = from_floats<T, Count>(values);
  if constexpr (IsFp8<T>) {
#pragma unroll
    for (int index = 0; index < Count; ++index) {
      if (magnitude_of(values[index]) >= T::LeastOverflow) {
        result[index].bits = (result[index].bits & 0x80) | T::OverflowCode;
      }
    }
  }
  return result;
}

}  // namespace xk
