// The mma.sync and ldmatrix instructions.
#pragma once

#include <backend/execution.h>
#include <backend/fp8.h>

namespace xk {

// Four matrices of eight lines of a chunk each. Each eight lanes point at the lines of one.
template <bool Transposed>
XK_DEVICE Chunk load_matrices(const void* line) {
  Chunk words;
#define XK_LDMATRIX(modifier)                                                              \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" modifier ".shared.b16 {%0,%1,%2,%3}, [%4];" \
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])            \
               : "r"(shared_address(line))                                                 \
               : "memory")
  if constexpr (Transposed) {
    XK_LDMATRIX(".trans");
  } else {
    XK_LDMATRIX("");
  }
#undef XK_LDMATRIX
  return words;
}

// 16 by 8 sums, eight registers deep. `a` is the top and the bottom of the first half of k, and
// then of the second. Older chips take that in halves or in quarters.
template <class T, class U, class Sum, class Register>
XK_DEVICE void multiply_16x8(Sum* d, const Vector<Register, 4>& a, Register first,
                             Register second) {
#define XK_MMA(shape, types, sum, input)                           \
  asm("mma.sync.aligned." shape ".row.col." types                  \
      " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"     \
      : "+" sum(d[0]), "+" sum(d[1]), "+" sum(d[2]), "+" sum(d[3]) \
      : input(a[0]), input(a[1]), input(a[2]), input(a[3]), input(first), input(second))
#define XK_MMA_IN_QUARTERS(shape, types, sum, input)                                 \
  _Pragma("unroll") for (int part = 0; part < 4; ++part) asm(                        \
      "mma.sync.aligned." shape ".row.col." types " {%0,%1}, {%2}, {%3}, {%0,%1};" : \
      "+" sum(d[part % 2 * 2]), "+" sum(d[part % 2 * 2 + 1]) : input(a[part]),       \
      input(part < 2 ? first : second))

  if constexpr (IsSame<T, half> && __CUDA_ARCH__ < 800) {
#pragma unroll
    for (int part = 0; part < 2; ++part) {
      asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5}, {%6}, "
          "{%0,%1,%2,%3};"
          : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
          : "r"(a[2 * part]), "r"(a[2 * part + 1]), "r"(part ? second : first));
    }
  } else if constexpr (IsSame<T, half>) {
    XK_MMA("m16n8k16", "f32.f16.f16.f32", "f", "r");
  } else if constexpr (IsSame<T, bfloat16>) {
    XK_MMA("m16n8k16", "f32.bf16.bf16.f32", "f", "r");
  } else if constexpr (IsSame<T, tfloat32>) {
    XK_MMA("m16n8k8", "f32.tf32.tf32.f32", "f", "r");
  } else if constexpr (IsSame<T, i8> && __CUDA_ARCH__ < 800) {
    XK_MMA_IN_QUARTERS("m8n8k16", "s32.s8.s8.s32", "r", "r");
  } else if constexpr (IsSame<T, i8>) {
    XK_MMA("m16n8k32", "s32.s8.s8.s32", "r", "r");
  } else if constexpr (IsSame<T, double> && __CUDA_ARCH__ < 900) {
    XK_MMA_IN_QUARTERS("m8n8k4", "f64.f64.f64.f64", "d", "d");
  } else if constexpr (IsSame<T, double>) {
    XK_MMA("m16n8k8", "f64.f64.f64.f64", "d", "d");
  } else {
    static_assert(NativeFp8<T> && NativeFp8<U>, "no instruction multiplies these types");
    constexpr int Formats = T::MantissaBits * 10 + U::MantissaBits;
    if constexpr (Formats == 33) XK_MMA("m16n8k32", "f32.e4m3.e4m3.f32", "f", "r");
    if constexpr (Formats == 32) XK_MMA("m16n8k32", "f32.e4m3.e5m2.f32", "f", "r");
    if constexpr (Formats == 23) XK_MMA("m16n8k32", "f32.e5m2.e4m3.f32", "f", "r");
    if constexpr (Formats == 22) XK_MMA("m16n8k32", "f32.e5m2.e5m2.f32", "f", "r");
  }
#undef XK_MMA
#undef XK_MMA_IN_QUARTERS
}

}  // namespace xk
