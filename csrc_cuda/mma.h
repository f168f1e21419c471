// The matrix atom over mma.sync and ldmatrix.
#pragma once

#include <backend/arithmetic.h>
#include <backend/execution.h>
#include <xk/atom.h>

namespace xk {

// 16x16x16, as two instructions of 16x8x16. Operands and sums alike are four 8x8 matrices, of
// which lane l holds row l / 4, at columns 2 * (l % 4) and the next.
template <class T>
struct MmaSyncAtom {
  static constexpr int M = 16, N = 16, K = 16;
  static constexpr int Values = 8;
  static constexpr int Run = 2;
  static constexpr bool Transposes = true;

  XK_DEVICE static int row(int lane, int value) { return lane / 4 + value / 2 % 2 * 8; }
  XK_DEVICE static int column(int lane, int value) {
    return value / 4 * 8 + lane % 4 * 2 + value % 2;
  }

  // A's matrices go down first, like the sums. B's go along k first, two for each instruction.
  template <bool IsA>
  struct Operand {
    using Fragment = Vector<T, 8>;
    static constexpr int Rows = 16;
    static constexpr int Run = 2;

    XK_DEVICE static int row(int lane, int value) {
      return lane / 4 + (IsA ? value / 2 % 2 : value / 4) * 8;
    }
    XK_DEVICE static int k(int lane, int value) {
      return (IsA ? value / 4 : value / 2 % 2) * 8 + lane % 4 * 2 + value % 2;
    }

    template <int Count, class Tile>
    XK_DEVICE static void load(Fragment (&out)[Count], const Tile& tile, int first_row, int first_k,
                               int lane) {
      // Each eight lanes point at the eight lines of one matrix.
      constexpr bool Transposed = Tile::Order != Major::K;
      const int corner = lane / 8 * 2, line = lane % 8;
      const int lane_row = first_row + row(0, corner) + (Transposed ? 0 : line);
      const int lane_k = first_k + k(0, corner) + (Transposed ? line : 0);
#pragma unroll
      for (int index = 0; index < Count; ++index) {
        const T* address = tile.at(lane_row + index * Rows, lane_k);
        out[index] = bit_cast<Fragment>(load_matrices<Transposed>(address));
      }
    }
  };
  using A = Operand<true>;
  using B = Operand<false>;

  XK_DEVICE static void multiply(float (&d)[Values], const Vector<T, 8>& a, const Vector<T, 8>& b) {
    const Chunk a_words = bit_cast<Chunk>(a), b_words = bit_cast<Chunk>(b);
    multiply_16x8(d, a_words, b_words[0], b_words[1]);
    multiply_16x8(d + 4, a_words, b_words[2], b_words[3]);
  }

 private:
  template <bool Transposed>
  XK_DEVICE static Chunk load_matrices(const T* line) {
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

  XK_DEVICE static void multiply_16x8(float* d, const Chunk& a, u32 b_low, u32 b_high) {
#define XK_MMA(type)                                               \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type       \
      ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])             \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b_low), "r"(b_high))
    if constexpr (__CUDA_ARCH__ < 800) {
      multiply_16x8x8(d, a[0], a[1], b_low);
      multiply_16x8x8(d, a[2], a[3], b_high);
    } else if constexpr (IsSame<T, half>) {
      XK_MMA("f16");
    } else {
      XK_MMA("bf16");
    }
#undef XK_MMA
  }

  XK_DEVICE static void multiply_16x8x8(float* d, u32 a_top, u32 a_bottom, u32 b) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5}, {%6}, "
        "{%0,%1,%2,%3};"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
        : "r"(a_top), "r"(a_bottom), "r"(b));
  }
};

// Turing's tensor cores do not know bfloat16.
template <class T>
using MatrixAtom =
    Select<(__CUDA_ARCH__ < 800 && IsSame<T, bfloat16>), ScalarAtom<T, Lanes>, MmaSyncAtom<T>>;

}  // namespace xk
