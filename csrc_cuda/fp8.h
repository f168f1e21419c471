// Conversions to and from the OCP FP8 formats, from sm_89 on.
#pragma once

#include <backend/arithmetic.h>

namespace xk {

template <class T>
constexpr bool NativeFp8 =
    __CUDA_ARCH__ >= 890 && (IsSame<T, float8_e4m3fn> || IsSame<T, float8_e5m2>);

#define XK_PACK_FP8(format)        \
  asm("{ .reg .b16 low, high;"     \
      "cvt.rn.satfinite." format   \
      "x2.f32 low, %2, %1;"        \
      "cvt.rn.satfinite." format   \
      "x2.f32 high, %4, %3;"       \
      "mov.b32 %0, {low, high}; }" \
      : "=r"(word)                 \
      : "f"(first), "f"(second), "f"(third), "f"(fourth))

template <class T>
XK_DEVICE u32 pack_fp8(float first, float second, float third, float fourth) {
  u32 word;
  if constexpr (T::MantissaBits == 3) {
    XK_PACK_FP8("e4m3");
  } else {
    XK_PACK_FP8("e5m2");
  }
  return word;
}
#undef XK_PACK_FP8

// The instruction reaches float16, which holds every value of both formats.
template <class T>
XK_DEVICE Vector<float, 4> unpack_fp8(u32 word) {
  Vector<u32, 2> pairs;
  u16 codes[2];
  asm("mov.b32 {%0, %1}, %2;" : "=h"(codes[0]), "=h"(codes[1]) : "r"(word));  // A shift would stay.
#pragma unroll
  for (int pair = 0; pair < 2; ++pair) {
    if constexpr (T::MantissaBits == 3) {
      asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pairs[pair]) : "h"(codes[pair]));
    } else {
      asm("cvt.rn.f16x2.e5m2x2 %0, %1;" : "=r"(pairs[pair]) : "h"(codes[pair]));
    }
  }
  const auto halves = bit_cast<Vector<half, 4>>(pairs);
  return {to_float(halves[0]), to_float(halves[1]), to_float(halves[2]), to_float(halves[3])};
}

}  // namespace xk
