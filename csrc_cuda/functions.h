// The float functions that are one instruction.
#pragma once

#include <xk/types.h>

namespace xk {

XK_DEVICE float exp_base2(float value) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(value));
  return value;
}

XK_DEVICE float log_base2(float value) {
  asm("lg2.approx.ftz.f32 %0, %0;" : "+f"(value));
  return value;
}

XK_DEVICE float reciprocal(float value) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(value));
  return value;
}

XK_DEVICE float fused_multiply_add(float a, float b, float c) { return fmaf(a, b, c); }
XK_DEVICE double fused_multiply_add(double a, double b, double c) { return fma(a, b, c); }

XK_DEVICE float magnitude_of(float value) { return fabsf(value); }

XK_DEVICE float maximum(float a, float b) {
#if __CUDA_ARCH__ >= 800
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
#else
  return a != a || b != b ? a + b : fmaxf(a, b);
#endif
}

XK_DEVICE float minimum(float a, float b) {
#if __CUDA_ARCH__ >= 800
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
#else
  return a != a || b != b ? a + b : fminf(a, b);
#endif
}

}  // namespace xk
