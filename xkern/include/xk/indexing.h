// From a flat index to coordinates and addresses. Python builds these in xkern.plans.
#pragma once

#include <xk/primitives.h>

namespace xk {

// Division by a constant that the host prepared, for dividends whose top bit is clear.
template <class Index>
struct Divisor {
  Index value;
  Index multiplier;
  u32 shift;

  // Replaces `index` with its quotient, and returns the remainder.
  XK_DEVICE Index take(Index& index) const {
    const Index quotient = (multiply_high(index, multiplier) + index) >> shift;
    const Index remainder = index - quotient * value;
    index = quotient;
    return remainder;
  }
};

constexpr int MaxRank = 8;

// An array in global memory. Strides count elements and go from the last axis to the first.
template <class T>
struct Strided {
  T* data;
  i64 strides[MaxRank];
};

// The extents of up to Capacity axes, from the last to the first.
template <class Index, int Capacity = MaxRank>
struct Axes {
  int rank;
  Divisor<Index> extents[Capacity];

  // Calls visit(axis, coordinate) for each axis.
  template <class Visit>
  XK_DEVICE void locate(Index index, Visit visit) const {
#pragma unroll
    for (int axis = 0; axis < Capacity; ++axis) {
      if (axis >= rank) break;
      visit(axis, extents[axis].take(index));
    }
  }
};

// Tiles over the first two axes of an array, and the places along its others. Blocks go down a
// band of tiles before they go across, so that those which run together are near in both
// directions.
template <class Index>
struct Tiles {
  Divisor<Index> band;
  Axes<Index> axes;  // The first counts tiles, and the second bands.

  // Calls visit(axis, coordinate) for each later axis. A last band may reach past the array.
  template <class Visit>
  XK_DEVICE void locate(Index index, Index& across, Index& down, Visit visit) const {
    across = 0;
    down = band.take(index);
    axes.locate(index, [&](int axis, Index at) {
      if (axis == 0) across = at;
      if (axis == 1) down += at * band.value;
      if (axis > 1) visit(axis, at);
    });
  }
};

}  // namespace xk
