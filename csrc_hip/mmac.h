// The matrix atom of Hygon's DCUs.
#pragma once

#include <backend/arithmetic.h>
#include <backend/operand.h>

namespace xk {

template <class T>
struct MatrixAtom {
  static constexpr int M = 16, N = 16, K = 32;
  static constexpr int Values = 4;
  static constexpr int Run = 1;
  using A = Wave64Operand<T>;
  using B = Wave64Operand<T>;
  static constexpr bool Transposes = A::Transposes;

  XK_DEVICE static int row(int lane, int) { return lane % 16; }
  XK_DEVICE static int column(int lane, int value) { return lane / 16 + value * 4; }

  XK_DEVICE static void multiply(float (&d)[Values], const Vector<T, 8>& a, const Vector<T, 8>& b) {
    const auto x = bit_cast<Vector<Input, 2>>(a), y = bit_cast<Vector<Input, 2>>(b);
    from_native(d, mmac(x[1], y[1], mmac(x[0], y[0], to_native(d))));
  }

 private:
  using Input = Native<NativeElement<T>, 4>;
  using Sums = Native<float, Values>;

  // Releases of Hygon's compiler differ in how they spell the builtins.
  XK_DEVICE static Sums mmac(Input a, Input b, Sums c) {
#if defined(__gfx938__)
#define XK_MMAC(type) __builtin_hcu_mmac_f32_16x16x16_##type##_lit_lts(a, b, c, false, false)
#elif __has_builtin(__builtin_hcu_mmac_f32_16x16x16f16)
#define XK_MMAC(type) __builtin_hcu_mmac_f32_16x16x16##type(a, b, c)
#else
#define XK_MMAC(type) __builtin_amdgcn_mmac_f32_16x16x16##type(a, b, c)
#endif
    if constexpr (IsSame<T, half>) {
      return XK_MMAC(f16);
    } else {
      return XK_MMAC(bf16);
    }
#undef XK_MMAC
  }
};

}  // namespace xk
