// Conversions for chips that have no instruction for them. They give the instructions' bits.
#pragma once

#include <backend/functions.h>
#include <xk/types.h>

namespace xk {

// Rounds to nearest even, and leaves the bfloat16 in the upper half.
XK_DEVICE u32 round_to_bfloat16_bits(float value) {
  const u32 bits = bit_cast<u32>(value);
  // Rounding up could turn a NaN into a number.
  return value != value ? 0x7FFF0000u : bits + 0x7FFFu + (bits >> 16 & 1);
}

XK_DEVICE u32 pack_bfloat16_in_software(float low, float high) {
  return round_to_bfloat16_bits(low) >> 16 | (round_to_bfloat16_bits(high) & 0xFFFF0000u);
}

// Rounds to nearest even and saturates. NaN gives 0.
XK_DEVICE i8 round_to_int8(float value) {
  const float clamped = value != value ? 0.0f : lesser(greater(value, -128.0f), 127.0f);
  // The sum's last place is 1, so the addition rounds, and the integer is in its lowest bits.
  return static_cast<i8>(bit_cast<u32>(clamped + 0x1.8p23f));
}

// Rounds to nearest even and saturates. NaN stays NaN.
template <class T>
XK_DEVICE u32 encode_fp8_in_software(float value) {
  constexpr u32 Dropped = 23 - T::MantissaBits, Lowest = 128 - T::Bias;
  const float magnitude = lesser(T::Largest, magnitude_of(value));
  const u32 exponent = greater(bit_cast<u32>(magnitude) >> 23, Lowest);
  // The last place of `ruler` is the format's step at this exponent, so the addition rounds. Its
  // low bits count the steps of the lower exponents, so those of the sum are the code.
  const u32 ruler = ((exponent + Dropped) << 23) + ((exponent - Lowest) << T::MantissaBits);
  const u32 code = bit_cast<u32>(magnitude + bit_cast<float>(ruler)) & 0x7F;
  // FNUZ has no -0. Any other code carries into the sign's place.
  const u32 sign = bit_cast<u32>(value) >> 24 & 0x80 & (T::Fnuz ? code + 0x7F : ~0u);
  return value != value ? T::NaNCode : sign | code;
}

template <class T>
XK_DEVICE float decode_fp8_in_software(u32 code) {
  // Read as a float32, the fields are off by the difference of the biases, subnormals included.
  const u32 magnitude = code & 0x7F;
  const u32 fields = (code & 0x80) << 24 | magnitude << (23 - T::MantissaBits);
  const float value = bit_cast<float>(fields) * bit_cast<float>(u32{254 - T::Bias} << 23);
  if (T::HasInfinity && magnitude == T::OverflowCode) return bit_cast<float>(fields | 0x7F800000u);
  const bool is_nan = T::Fnuz ? code == T::NaNCode : magnitude >= T::OverflowCode;
  return is_nan ? bit_cast<float>(0x7FC00000u) : value;
}

XK_DEVICE tfloat32 round_to_tfloat32_in_software(float value) {
  const u32 bits = bit_cast<u32>(value);
  // Rounding up could turn a NaN into a number.
  return {value != value ? 0x7FC00000u : (bits + 0xFFFu + (bits >> 13 & 1)) & ~0x1FFFu};
}

}  // namespace xk
