// The activations, of float and double. Relu also takes integers.
#pragma once

#include <xk/math.h>

namespace xk {

namespace detail {

// The coefficients go from the highest power to the lowest.
template <class T, class... Rest>
XK_DEVICE T polynomial(T x, double highest, Rest... rest) {
  T sum = T(highest);
  ((sum = sum * x + T(rest)), ...);
  return sum;
}

// Chebyshev fits of P(X > z) exp(z^2 / 2) / t for a normal X, where t = 4 / (4 + z), in 2t - 1.
XK_DEVICE float scaled_tail(float u) {
  return polynomial(u, 4.02213785e-5, 3.18925108e-5, -3.92715219e-4, -8.68289992e-4, 1.87921089e-3,
                    1.50984333e-2, 4.66314023e-2, 9.67844536e-2, 1.51974119e-1, 1.8882128e-1);
}

XK_DEVICE double scaled_tail(double u) {
  return polynomial(
      u, -2.5335971182309154e-10, 1.1243312814896398e-11, 3.500075088652468e-9,
      -3.7386522595987055e-9, -1.908412063120268e-8, 3.8693340377998647e-8, 6.587193510196647e-8,
      -2.5504699124455912e-7, -1.5623317646079928e-7, 1.47976670739441e-6, 1.7872491269277163e-7,
      -8.7860575858079406e-6, -4.7695841065731121e-7, 5.7773706717727626e-5, 3.3336061994356416e-5,
      -4.0770461069133809e-4, -8.6992309040386032e-4, 1.8850472414102834e-3, 1.5099143722666691e-2,
      4.6630464489923245e-2, 9.6784350185554884e-2, 1.5197416049297294e-1, 1.8882128260393787e-1);
}

template <class T>
XK_DEVICE T logistic(T x) {
  return reciprocal(1 + exp_base2(x * T(-Log2OfE)));
}

}  // namespace detail

struct Identity {
  template <class T>
  XK_DEVICE static T of(T x) {
    return x;
  }
};

struct Relu {
  template <class T>
  XK_DEVICE static T of(T x) {
    return x < 0 ? 0 : x;  // NaN stays.
  }
};

struct Gelu {
  template <class T>
  XK_DEVICE static T of(T x) {
    const T t = reciprocal(1 + magnitude_of(x) * T(0.25));
    const T tail = t * detail::scaled_tail(2 * t - 1) * exp_base2(x * x * T(-Log2OfE / 2));
    return x * (x < 0 ? tail : 1 - tail);
  }
};

struct GeluTanh {
  // (1 + tanh(y)) / 2 is logistic(2y), which does not cancel where y is negative.
  template <class T>
  XK_DEVICE static T of(T x) {
    constexpr double Linear = 1.5957691216057308, Cubic = 0.044715 * Linear;  // 2 sqrt(2 / pi)
    return x * detail::logistic(x * (T(Linear) + T(Cubic) * x * x));
  }
};

struct Silu {
  template <class T>
  XK_DEVICE static T of(T x) {
    return x * detail::logistic(x);
  }
};

}  // namespace xk
