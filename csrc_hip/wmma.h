// The matrix atom of RDNA 3 and 4.
#pragma once

#include <backend/arithmetic.h>
#include <xk/atom.h>

namespace xk {

// The hardware gives a lane eight sums down a column. With the operands exchanged, it computes the
// transpose, so they lie along a row and can be stored together.
template <class T>
struct MatrixAtom {
  static constexpr int M = 16, N = 16, K = 16;
  static constexpr int Values = 8;
  static constexpr int Run = 8;
  static constexpr bool Transposes = false;

  XK_DEVICE static int row(int lane, int) { return lane % 16; }
  XK_DEVICE static int column(int lane, int value) { return lane / 16 * 8 + value; }

  template <bool IsA>
  struct Operand {
    static constexpr int Rows = 16;
    static constexpr int Run = 8;
#if defined(XK_RDNA3)
    // Both halves of the wave hold the whole operand, and they take alternate sums. Interleaving
    // B's rows the same way makes a lane's sums neighbours.
    using Fragment = Vector<T, 16>;
    XK_DEVICE static int row(int lane, int) {
      return IsA ? lane % 16 : lane % 2 * 8 + lane % 16 / 2;
    }
    XK_DEVICE static int k(int, int value) { return value; }
#else
    // The hardware's order of k is another, but any will do that both operands share.
    using Fragment = Vector<T, 8>;
    XK_DEVICE static int row(int lane, int) { return lane % 16; }
    XK_DEVICE static int k(int lane, int value) { return lane / 16 * 8 + value; }
#endif

    template <int Count, class Tile>
    XK_DEVICE static void load(Fragment (&out)[Count], const Tile& tile, int row, int k, int lane) {
      gather_fragments<Operand>(out, tile, row, k, lane);
    }
  };
  using A = Operand<true>;
  using B = Operand<false>;

  XK_DEVICE static void multiply(float (&d)[Values], const typename A::Fragment& a,
                                 const typename B::Fragment& b) {
    using Input = Native<NativeElement<T>, sizeof(a) / sizeof(T)>;
    const auto x = bit_cast<Input>(b), y = bit_cast<Input>(a);
#if defined(XK_RDNA3)
#define XK_WMMA(type) __builtin_amdgcn_wmma_f32_16x16x16_##type##_w32(x, y, to_native(d))
#else
#define XK_WMMA(type) __builtin_amdgcn_wmma_f32_16x16x16_##type##_w32_gfx12(x, y, to_native(d))
#endif
    if constexpr (IsSame<T, half>) {
      from_native(d, XK_WMMA(f16));
    } else {
      from_native(d, XK_WMMA(bf16));
    }
#undef XK_WMMA
  }
};

}  // namespace xk
