// One routine for every matrix instruction. matrices.py writes the builtins and their lane maps.
#pragma once

#include <sim/runtime/fp8.h>
#include <sim/runtime/scheduler.h>

namespace xk_sim {

enum Element { F16, BF16, F32, XF32, F64, I8, U8, FP8, BF8 };

constexpr int MaxElements = 1024;

// For D[m][m] += A[m][k] * B[k][m]: where each value lies in its matrix, lane after lane.
struct LaneMap {
  int m, k;
  int inputs;  // Values of A, and of B, in a lane.
  u16 a[MaxElements], b[MaxElements], d[MaxElements];
};

// A lane's part in an instruction.
struct Product {
  const LaneMap& map;
  Element a_type, b_type;
  const void *a, *b;
  void* sums;
};

inline const Product& product_of(const Lane& lane) {
  return *static_cast<const Product*>(lane.operand);
}

// Brings the lanes' A, or B, together as a matrix.
template <class Stored, class Sum, class Decode>
void collect(Wave wave, bool is_a, Sum* __restrict matrix, Decode decode) {
  const LaneMap& map = product_of(wave.lanes[0]).map;
  const int inputs = map.inputs, distinct = map.m * map.k / inputs;
  const auto values_of = [&](int lane) {
    const Product& product = product_of(wave.lanes[lane]);
    return static_cast<const Stored*>(is_a ? product.a : product.b);
  };
  const u16* place = is_a ? map.a : map.b;
  for (int lane = 0; lane < distinct; ++lane) {
    const Stored* values = values_of(lane);
#pragma clang loop vectorize(disable) unroll(disable)
    for (int value = 0; value < inputs; ++value) matrix[*place++] = decode(values[value]);
  }
  for (int lane = distinct; lane < launch->lanes; ++lane) {
    if (__builtin_memcmp(values_of(lane), values_of(lane - distinct), inputs * sizeof(Stored))) {
      xk_sim_position.thread = &wave.lanes[lane].thread;
      XK_SIM_FAIL_AT(
          wave.lanes[lane].call,
          "gives %s an operand %c that differs from that of lane %d, which it must repeat",
          wave.lanes[0].call.name, is_a ? 'A' : 'B', lane - distinct);
    }
  }
}

inline void collect(Wave wave, bool is_a, Element type, float* matrix) {
  const auto as_float = [](u32 bits) { return __builtin_bit_cast(float, bits); };
  if (launch->flushes_subnormals && (type == F16 || type == BF16)) {
    const u16 exponent = type == F16 ? 0x7C00 : 0x7F80, sign = 0x8000;
    collect<u16>(wave, is_a, matrix, [&](u16 bits) {
      if (!(bits & exponent)) bits &= sign;
      return type == F16 ? float(__builtin_bit_cast(_Float16, bits)) : as_float(u32{bits} << 16);
    });
  } else if (type == F16) {
    collect<_Float16>(wave, is_a, matrix, [](_Float16 value) { return value; });
  } else if (type == BF16) {
    collect<u16>(wave, is_a, matrix, [&](u32 bits) { return as_float(bits << 16); });
  } else if (type == F32 || type == XF32) {
    const u32 kept = type == F32 ? ~0u : ~0u << 13;
    collect<u32>(wave, is_a, matrix, [&](u32 bits) { return as_float(bits & kept); });
  } else {
    const Fp8 format = type == FP8 ? e4m3() : e5m2();
    collect<u8>(wave, is_a, matrix, [&](u8 code) { return format.decode(code); });
  }
}

inline void collect(Wave wave, bool is_a, Element, double* matrix) {
  collect<double>(wave, is_a, matrix, [](double value) { return value; });
}

// Integer sums are unsigned, since they wrap around.
inline void collect(Wave wave, bool is_a, Element type, u32* matrix) {
  collect<u8>(wave, is_a, matrix, [&](u8 byte) { return type == I8 ? int(char(byte)) : byte; });
}

template <class Sum, int M, int Lanes>
void multiply_wave(Wave wave) {
  if (__builtin_popcountl(wave.mask) != Lanes) {
    XK_SIM_FAIL_AT(wave.lanes[0].call, "a wave that lacks some lanes runs %s",
                   wave.lanes[0].call.name);
  }
  const Product& first = product_of(wave.lanes[0]);
  const LaneMap& map = first.map;
  Sum a[MaxElements];
  Vec<Sum, M> b[MaxElements / M], d[M];
  collect(wave, true, first.a_type, a);
  collect(wave, false, first.b_type, reinterpret_cast<Sum*>(b));

  // Several rows at once keep the host's multipliers busy.
  constexpr int Rows = 64 / M;
  const int depth = map.k;
  for (int row = 0; row < M; row += Rows) {
    Vec<Sum, M> sums[Rows] = {};
    for (int k = 0; k < depth; ++k) {
      for (int step = 0; step < Rows; ++step) sums[step] += a[(row + step) * depth + k] * b[k];
    }
    for (int step = 0; step < Rows; ++step) d[row + step] = sums[step];
  }

  constexpr int Values = M * M / Lanes;
  for (int lane = 0; lane < Lanes; ++lane) {
    Vec<Sum, Values> own;
    for (int value = 0; value < Values; ++value) {
      own[value] = reinterpret_cast<const Sum*>(d)[map.d[lane * Values + value]];
    }
    *static_cast<Vec<Sum, Values>*>(product_of(wave.lanes[lane]).sums) += own;
  }
}

template <class Sum, int M, int Lanes>
void multiply(Call call, const Product& product, bool has_modifiers) {
  if (has_modifiers) {
    XK_SIM_FAIL_AT(call, "gives %s a modifier, which is not simulated", call.name);
  }
  stop_at(Stop::Wave, call, multiply_wave<Sum, M, Lanes>, &product);
}

}  // namespace xk_sim
