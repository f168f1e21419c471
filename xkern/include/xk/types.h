// Element types and the few traits that the library needs. No standard header is at hand.
#pragma once

#define XK_DEVICE __device__ inline __attribute__((always_inline))

// Defines a function that a chip lacks, so that a call of it fails to compile with `sentence`.
#define XK_UNAVAILABLE(name, sentence)                    \
  template <class... Arguments>                           \
  XK_DEVICE void name(const Arguments&...) {              \
    static_assert(sizeof...(Arguments) == ~0u, sentence); \
  }

namespace xk {

using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;

// Storage only: arithmetic goes through float. See <xk/convert.h>.
struct half {
  u16 bits;
};
struct bfloat16 {
  u16 bits;
};

// A float whose last 13 bits are zero, as some matrix instructions want it.
struct tfloat32 {
  u32 bits;
};

// The OCP formats have -0. Their FNUZ twins have a bias of one more, and the one NaN in its place.
template <int Mantissa, bool IsFnuz>
struct Fp8 {
  static constexpr int MantissaBits = Mantissa;
  static constexpr bool Fnuz = IsFnuz;
  static constexpr int Bias = (Mantissa == 3 ? 7 : 15) + Fnuz;
  static constexpr bool HasInfinity = Mantissa == 2 && !Fnuz;
  static constexpr float Largest = Mantissa == 2 ? 57344 : Fnuz ? 240 : 448;
  // The least float that rounds past Largest. In e4m3fn alone, the tie goes down.
  static constexpr float LeastOverflow = Mantissa == 2 ? 61440 : Fnuz ? 248 : 0x1.D00002p8f;
  static constexpr u32 NaNCode = Fnuz ? 0x80 : 0x7F;
  static constexpr u32 OverflowCode = HasInfinity ? 0x7C : NaNCode;

  u8 bits;
};
using float8_e4m3fn = Fp8<3, false>;
using float8_e5m2 = Fp8<2, false>;
using float8_e4m3fnuz = Fp8<3, true>;
using float8_e5m2fnuz = Fp8<2, true>;

template <class T>
constexpr bool IsFp8 = false;
template <int Mantissa, bool Fnuz>
constexpr bool IsFp8<Fp8<Mantissa, Fnuz>> = true;

template <class A, class B>
constexpr bool IsSame = false;
template <class A>
constexpr bool IsSame<A, A> = true;

template <class T>
struct Unqualifier {
  using Type = T;
};
template <class T>
struct Unqualifier<const T> : Unqualifier<T> {};
template <class T>
using Unqualified = typename Unqualifier<T>::Type;

template <bool Condition, class IfTrue, class IfFalse>
struct Selector {
  using Type = IfTrue;
};
template <class IfTrue, class IfFalse>
struct Selector<false, IfTrue, IfFalse> {
  using Type = IfFalse;
};
template <bool Condition, class IfTrue, class IfFalse>
using Select = typename Selector<Condition, IfTrue, IfFalse>::Type;

// The widest access that a lane makes.
constexpr int VectorBytes = 16;
// The least that a cache moves. One that several blocks write parts of is slow.
constexpr int SectorBytes = 32;

// Values that move to and from memory together.
template <class T, int Count>
struct alignas(sizeof(T) * Count < VectorBytes ? sizeof(T) * Count : VectorBytes) Vector {
  T values[Count];

  XK_DEVICE T& operator[](int index) { return values[index]; }
  XK_DEVICE const T& operator[](int index) const { return values[index]; }
};

// One widest access, of any element type.
using Chunk = Vector<u32, VectorBytes / 4>;
template <class T>
constexpr int PerChunk = VectorBytes / sizeof(T);

// Values in registers. Narrow ones stay in words, which a compiler would take apart and mend.
template <class T, int Count, int Bytes = sizeof(T) * Count>
using Packed =
    Select<sizeof(T) <= 2 && Bytes % 4 == 0, Vector<u32, (Bytes + 3) / 4>, Vector<T, Count>>;

template <class To, class From>
XK_DEVICE To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From), "bit_cast needs types of one size");
  union Both {
    From from;
    To to;
  };
  return Both{from}.to;
}

template <class T>
XK_DEVICE constexpr T lesser(T a, T b) {
  return b < a ? b : a;
}

template <class T>
XK_DEVICE constexpr T greater(T a, T b) {
  return a < b ? b : a;
}

template <class T>
XK_DEVICE constexpr T ceil_div(T a, T b) {
  return (a + b - 1) / b;
}

}  // namespace xk
