// The matrix atom of CDNA.
#pragma once

#include <backend/arithmetic.h>
#include <backend/operand.h>

namespace xk {

// The hardware gives a lane four sums down a column. With the operands exchanged, it computes the
// transpose, so they lie along a row and can be stored together.
template <class T>
struct MatrixAtom {
  static constexpr int M = 16, N = 16, K = 32;
  static constexpr int Values = 4;
  static constexpr int Run = 4;
  using A = Wave64Operand<T>;
  using B = Wave64Operand<T>;
  static constexpr bool Transposes = A::Transposes;

  XK_DEVICE static int row(int lane, int) { return lane % 16; }
  XK_DEVICE static int column(int lane, int value) { return lane / 16 * 4 + value; }

  XK_DEVICE static void multiply(float (&d)[Values], const Vector<T, 8>& a, const Vector<T, 8>& b) {
    Native<float, Values> sums = to_native(d);
#if defined(__gfx950__)
    using Input = Native<Select<IsSame<T, half>, _Float16, __bf16>, 8>;
    const auto x = bit_cast<Input>(b), y = bit_cast<Input>(a);
    if constexpr (IsSame<T, half>) {
      sums = __builtin_amdgcn_mfma_f32_16x16x32_f16(x, y, sums, 0, 0, 0);
    } else {
      sums = __builtin_amdgcn_mfma_f32_16x16x32_bf16(x, y, sums, 0, 0, 0);
    }
#else
    using Halves = Vector<Native<NativeElement<T>, 4>, 2>;
    const auto x = bit_cast<Halves>(b), y = bit_cast<Halves>(a);
#pragma unroll
    for (int part = 0; part < 2; ++part) {
      if constexpr (IsSame<T, half>) {
        sums = __builtin_amdgcn_mfma_f32_16x16x16f16(x[part], y[part], sums, 0, 0, 0);
      } else {
        sums = __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(x[part], y[part], sums, 0, 0, 0);
      }
    }
#endif
    from_native(d, sums);
  }
};

}  // namespace xk
