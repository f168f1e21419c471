// Conversions for backends whose chips have no instruction for them.
#pragma once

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

}  // namespace xk
