// The four FP8 formats. Which two a builtin means depends on the architecture.
#pragma once

#include <sim/runtime/launch.h>

namespace xk_sim {

struct Fp8 {
  int mantissa_bits, bias;
  u32 largest;   // The code of the largest finite value.
  u32 overflow;  // What anything larger becomes: infinity where there is one, and else NaN.
  bool fnuz;     // Whether the code of -0 is the one NaN.

  bool has_infinity() const { return overflow == 0x7C; }

  float decode(u8 code) const {
    const u32 magnitude = code & 0x7F;
    float value;
    if (fnuz ? code == 0x80 : magnitude > largest) {
      value = has_infinity() && magnitude == overflow ? __builtin_inff() : __builtin_nanf("");
    } else {
      const int exponent = magnitude >> mantissa_bits, one = 1 << mantissa_bits;
      const int steps = magnitude % one + (exponent ? one : 0);
      value = steps * power_of_two((exponent ? exponent : 1) - bias - mantissa_bits);
    }
    return code & 0x80 ? -value : value;
  }

  // Rounds to nearest even, and does not saturate.
  u8 encode(float value) const {
    const u32 bits = __builtin_bit_cast(u32, value), sign = bits >> 24 & 0x80;
    if (value != value) return fnuz ? 0x80 : sign | 0x7F;
    int exponent = int(bits >> 23 & 0xFF) - 127;
    if (exponent > 16) return sign | overflow;
    if (exponent < 1 - bias) exponent = 1 - bias;
    const float steps = __builtin_fabsf(value) * power_of_two(mantissa_bits - exponent);
    const u32 code = ((exponent + bias - 1) << mantissa_bits) + u32(__builtin_rintf(steps));
    if (code > largest) return sign | overflow;
    return fnuz && !code ? 0 : sign | code;
  }

  static float power_of_two(int exponent) {
    return __builtin_bit_cast(float, (exponent + 127) << 23);
  }
};

inline Fp8 e4m3() { return launch->fnuz ? Fp8{3, 8, 0x7F, 0x80, true} : Fp8{3, 7, 0x7E, 0x7F}; }
inline Fp8 e5m2() { return launch->fnuz ? Fp8{2, 16, 0x7F, 0x80, true} : Fp8{2, 15, 0x7B, 0x7C}; }

}  // namespace xk_sim
