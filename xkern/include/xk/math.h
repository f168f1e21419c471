// Functions of float and double under one name each. A backend supplies most of those for float.
#pragma once

#include <xk/primitives.h>
#include <xk/rounding.h>

namespace xk {

constexpr double Log2OfE = 1.4426950408889634;
constexpr double LogOf2 = 0.6931471805599453;

template <class T>
XK_DEVICE T infinity() {
  return static_cast<T>(bit_cast<float>(0x7F800000u));
}

// The largest finite value.
template <class T>
XK_DEVICE T largest() {
  if constexpr (IsSame<T, float>) return bit_cast<float>(0x7F7FFFFFu);
  if constexpr (IsSame<T, double>) return bit_cast<double>(0x7FEFFFFFFFFFFFFFull);
  return static_cast<T>(~u64{0} >> (65 - 8 * sizeof(T)));
}

// NaN if either is, as for float.
template <class T>
XK_DEVICE T maximum(T a, T b) {
  return a > b || a != a ? a : b;
}

template <class T>
XK_DEVICE T minimum(T a, T b) {
  return a < b || a != a ? a : b;
}

XK_DEVICE double magnitude_of(double value) {
  return bit_cast<double>(bit_cast<u64>(value) & ~u64{0} >> 1);
}
XK_DEVICE i64 magnitude_of(i64 value) { return value < 0 ? -value : value; }

XK_DEVICE double reciprocal(double value) { return 1 / value; }

namespace detail {

// (exp(x) - 1) / x, to double's last place where |x| is at most log(2) / 2.
XK_DEVICE double relative_growth(double x) {
  constexpr int Terms = 13;
  double coefficient = 1.0 / 6227020800, sum = coefficient;  // 13!
#pragma unroll
  for (int term = Terms; term > 1; --term) sum = sum * x + (coefficient *= term);
  return sum;
}

}  // namespace detail

// exp_base2 of a number whose result does not overflow, or of NaN.
XK_DEVICE float bounded_exp_base2(float value) { return exp_base2(value); }

XK_DEVICE double bounded_exp_base2(double value) {
  constexpr double Rounder = 0x1.8p52;  // Adding it leaves the nearest integer in the low bits.
  // (2^x - 1) / x from -1/2 to 1/2, through Chebyshev's points. The highest power is first.
  constexpr double Coefficients[] = {
      0x1.e9d3fe3952179p-32, 0x1.e6063f7217bc6p-28, 0x1.b524fae627834p-24, 0x1.62bfd47773353p-20,
      0x1.ffcbfc670dcd4p-17, 0x1.430913096fd9fp-13, 0x1.5d87fe78a5276p-10, 0x1.3b2ab6fba1ddap-7,
      0x1.c6b08d704a0c2p-5,  0x1.ebfbdff82c598p-3,  0x1.62e42fefa39efp-1};
  const double shifted = value + Rounder, rest = value - (shifted - Rounder);
  double fraction = Coefficients[0];
#pragma unroll
  for (int power = 1; power < 11; ++power) fraction = fraction * rest + Coefficients[power];
  fraction = fraction * rest + 1;
  const double result = fraction * bit_cast<double>((bit_cast<u64>(shifted) + 1023) << 52);
  return value < -1022 ? 0 : result;
}

// As for float, what would be subnormal is zero.
XK_DEVICE double exp_base2(double value) {
  const bool is_huge = value > 1023;  // Its power of two would overflow, though the result may not.
  const double result = bounded_exp_base2(value - is_huge) * (1 + is_huge);
  return value >= 1024 ? infinity<double>() : result;
}

// Of a positive normal number, or NaN.
XK_DEVICE double log_base2(double value) {
  constexpr i64 RootOfHalf = 0x3FE6A09E667F3BCD;
  const i64 exponent = (bit_cast<i64>(value) - RootOfHalf) >> 52;
  const double fraction =
      bit_cast<double>(bit_cast<u64>(value) - (static_cast<u64>(exponent) << 52));
  // log(f) = 2 atanh(z), whose series is short since |z| < 0.18.
  const double z = (fraction - 1) / (fraction + 1);
  double sum = 0;
#pragma unroll
  for (int power = 21; power > 0; power -= 2) sum = sum * (z * z) + 1.0 / power;
  return value != value ? value : exponent + 2 * Log2OfE * z * sum;
}

// tanh(x * gain) within two and a half last places of 1. Near zero that is much of the result.
XK_DEVICE float large_tangent(float x, float gain = 1) {
  const float growth = exp_base2(x * (gain * float(2 * Log2OfE)));
  return fused_multiply_add(reciprocal(growth + 1), -2.0f, 1.0f);
}

// Within a few last places where |x| is less than SmallTangents.
constexpr float SmallTangents = 0.6f;
XK_DEVICE float small_tangent(float x) {
  const float square = x * x;
  // Of the polynomials of this degree, it has the least relative error.
  const float series =
      -0.333325975f + square * (0.133131166f + square * (-0.0522118042f + square * 0.0156126287f));
  return x + x * square * series;
}

// Within a few last places everywhere. The chips' own tanh has 11 bits, too few for a score.
XK_DEVICE float hyperbolic_tangent(float x) {
  const float far = large_tangent(x), near = small_tangent(x);
  return magnitude_of(x) < SmallTangents ? near : far;
}

XK_DEVICE double hyperbolic_tangent(double x) {
  const double twice = minimum(2 * x, 80.0);
  const double growth = magnitude_of(twice) < LogOf2 / 2 ? twice * detail::relative_growth(twice)
                                                         : exp_base2(twice * Log2OfE) - 1;
  return growth / (growth + 2);
}

// exp(scale * (score - peak)), for a positive scale. A row whose peak is -inf gives zeros.
XK_DEVICE float exp_scaled(float score, float scale, float peak) {
  return exp_base2((score - (peak == -infinity<float>() ? 0 : peak)) * (scale * float(Log2OfE)));
}

// cap * tanh(score / cap), for a positive cap. A masked score of -inf stays so.
XK_DEVICE float softcap(float score, float cap) {
  return score == -infinity<float>() ? score : cap * hyperbolic_tangent(score * reciprocal(cap));
}

// By the score. As 1 - tanh^2 it would cancel far from zero.
XK_DEVICE float softcap_derivative(float score, float cap) {
  const float decay = exp_base2(magnitude_of(score) * reciprocal(cap) * float(-2 * Log2OfE));
  return 4 * decay * reciprocal((1 + decay) * (1 + decay));
}

}  // namespace xk
