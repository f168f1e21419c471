// The float functions that are one instruction, or nearly.
#pragma once

#include <xk/types.h>

namespace xk {

XK_DEVICE float exp_base2(float value) { return __builtin_amdgcn_exp2f(value); }
XK_DEVICE float log_base2(float value) { return __builtin_amdgcn_logf(value); }
XK_DEVICE float reciprocal(float value) { return __builtin_amdgcn_rcpf(value); }

XK_DEVICE float fused_multiply_add(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
XK_DEVICE double fused_multiply_add(double a, double b, double c) { return __builtin_fma(a, b, c); }

XK_DEVICE float magnitude_of(float value) { return __builtin_fabsf(value); }

XK_DEVICE float maximum(float a, float b) {
  return __builtin_isunordered(a, b) ? __builtin_nanf("") : __builtin_fmaxf(a, b);
}

XK_DEVICE float minimum(float a, float b) {
  return __builtin_isunordered(a, b) ? __builtin_nanf("") : __builtin_fminf(a, b);
}

}  // namespace xk
