// The builtins that compute within one lane.
#pragma once

#include <sim/runtime/fp8.h>

namespace xk_sim {

// The transcendental instructions take and give no subnormal numbers.
inline float flush(float value) {
  return __builtin_fabsf(value) < __FLT_MIN__ ? __builtin_copysignf(0, value) : value;
}

inline int pack_fp8(Fp8 format, float first, float second, u32 old, bool high) {
  const u32 pair = format.encode(first) | format.encode(second) << 8;
  return high ? (old & 0xFFFF) | pair << 16 : (old & 0xFFFF0000) | pair;
}

inline Vec<float, 2> unpack_fp8(Fp8 format, u32 word, bool high) {
  const u32 pair = high ? word >> 16 : word;
  return {format.decode(pair), format.decode(pair >> 8)};
}

namespace builtins {

u32 __builtin_amdgcn_perm(u32 high, u32 low, u32 selectors) {
  const u64 bytes = u64{high} << 32 | low;
  u32 result = 0;
  for (int shift = 0; shift < 32; shift += 8) {
    const u8 selector = selectors >> shift;
    // 8 to 11 spread the sign of a 16-bit half, 12 is zero, and the rest are all ones.
    const u8 byte = selector < 8    ? bytes >> selector * 8
                    : selector < 12 ? -(bytes >> ((selector - 8) * 16 + 15) & 1)
                                    : -(selector > 12);
    result |= u32{byte} << shift;
  }
  return result;
}

u32 __builtin_amdgcn_alignbit(u32 high, u32 low, u32 bits) {
  return (u64{high} << 32 | low) >> (bits & 31);
}
u32 __builtin_amdgcn_alignbyte(u32 high, u32 low, u32 bytes) {
  return __builtin_amdgcn_alignbit(high, low, bytes * 8);
}

// With a NaN among them, the result is the least of the others.
float __builtin_amdgcn_fmed3f(float a, float b, float c) {
  const float low = __builtin_fminf(a, b), high = __builtin_fmaxf(a, b);
  if (a != a || b != b || c != c) return __builtin_fminf(low, c);
  return __builtin_fmaxf(low, __builtin_fminf(high, c));
}

float __builtin_amdgcn_exp2f(float x) { return flush(__builtin_exp2f(x)); }
float __builtin_amdgcn_logf(float x) { return __builtin_log2f(flush(x)); }
float __builtin_amdgcn_rcpf(float x) { return flush(1 / flush(x)); }
float __builtin_amdgcn_rsqf(float x) { return 1 / __builtin_sqrt(flush(x)); }
float __builtin_amdgcn_sqrtf(float x) { return __builtin_sqrtf(flush(x)); }

int __builtin_amdgcn_cvt_pk_fp8_f32(float first, float second, int old, bool high) {
  return pack_fp8(e4m3(), first, second, old, high);
}
int __builtin_amdgcn_cvt_pk_bf8_f32(float first, float second, int old, bool high) {
  return pack_fp8(e5m2(), first, second, old, high);
}
Vec<float, 2> __builtin_amdgcn_cvt_pk_f32_fp8(int word, bool high) {
  return unpack_fp8(e4m3(), word, high);
}
Vec<float, 2> __builtin_amdgcn_cvt_pk_f32_bf8(int word, bool high) {
  return unpack_fp8(e5m2(), word, high);
}
float __builtin_amdgcn_cvt_f32_fp8(int word, int byte) { return e4m3().decode(word >> byte * 8); }
float __builtin_amdgcn_cvt_f32_bf8(int word, int byte) { return e5m2().decode(word >> byte * 8); }

}  // namespace builtins
}  // namespace xk_sim
