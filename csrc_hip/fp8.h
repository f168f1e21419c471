// Conversions to and from FP8. The same builtins mean FNUZ on gfx942, and OCP on later chips.
#pragma once

#include <backend/family.h>
#include <xk/types.h>

namespace xk {

#if defined(__gfx942__) || defined(__gfx950__) || defined(XK_RDNA4)

template <class T>
#if defined(__gfx942__)
constexpr bool NativeFp8 = IsSame<T, float8_e4m3fnuz> || IsSame<T, float8_e5m2fnuz>;
#else
constexpr bool NativeFp8 = IsSame<T, float8_e4m3fn> || IsSame<T, float8_e5m2>;
#endif

template <class T>
XK_DEVICE u32 pack_fp8(float first, float second, float third, float fourth) {
  // The conversion does not saturate, and the median alone would lose NaN.
  const auto clamp = [](float value) {
    return value != value ? value : __builtin_amdgcn_fmed3f(value, T::Largest, -T::Largest);
  };
  if constexpr (T::MantissaBits == 3) {
    const int low = __builtin_amdgcn_cvt_pk_fp8_f32(clamp(first), clamp(second), 0, false);
    return __builtin_amdgcn_cvt_pk_fp8_f32(clamp(third), clamp(fourth), low, true);
  } else {
    const int low = __builtin_amdgcn_cvt_pk_bf8_f32(clamp(first), clamp(second), 0, false);
    return __builtin_amdgcn_cvt_pk_bf8_f32(clamp(third), clamp(fourth), low, true);
  }
}

template <class T>
XK_DEVICE Vector<float, 4> unpack_fp8(u32 word) {
  if constexpr (T::MantissaBits == 3) {
    const auto low = __builtin_amdgcn_cvt_pk_f32_fp8(word, false);
    const auto high = __builtin_amdgcn_cvt_pk_f32_fp8(word, true);
    return {low[0], low[1], high[0], high[1]};
  } else {
    const auto low = __builtin_amdgcn_cvt_pk_f32_bf8(word, false);
    const auto high = __builtin_amdgcn_cvt_pk_f32_bf8(word, true);
    return {low[0], low[1], high[0], high[1]};
  }
}

#else

template <class T>
constexpr bool NativeFp8 = false;
template <class T>
__device__ u32 pack_fp8(float first, float second, float third, float fourth);
template <class T>
__device__ Vector<float, 4> unpack_fp8(u32 word);

#endif

}  // namespace xk
