// How the threads of a block share a box (see box.h) in shared memory.
//
// A part is some evenly spaced places along one axis, and one thread takes it. Its number has a
// digit for each way in which parts differ, in an order that spares the first lanes bank conflicts.
// All that a thread needs to know of a part is linear in those digits.
#pragma once

#include <kernels/box.h>

namespace xk {

template <int Forms>
struct Parts {
  static constexpr int MostDigits = 7, UsualDigits = 2;

  // It adds `weights` for each multiple of a period that a part's number has reached.
  struct Digit {
    u32 reciprocal;  // 2^32 over the period, rounded up. The first period is 1.
    u32 weights[Forms], places;
  };

  u32 count;
  int digit_count;
  // A part's coordinates are fields of one word, its own axis lowest. Each has a guard bit above
  // it. That is set in a box's limits, and cleared by subtracting a coordinate past the last.
  u32 guards, own_field;
  Divisor<u32> step;  // From place to place of a part.
  int longest;
  Digit digits[MostDigits];

  struct Part {
    u32 forms[Forms], places;
    bool exists;
  };

  // All the lanes of a wave take the same turns.
  template <int Threads, class Visit>
  XK_DEVICE void for_each(Visit visit) const {
    const u32 end = count + lane_index();
#pragma unroll 1
    for (u32 number = thread_index(); number < end; number += Threads) visit(numbered(number));
  }

  // How many of its places are in a box with these limits.
  XK_DEVICE int length(const Part& part, u32 limits) const {
    const u32 room = limits - part.places;
    u32 further = room & own_field;
    step.take(further);
    return part.exists && (room & guards) == guards ? lesser<int>(further + 1, longest) : 0;
  }

  // Whether that is at least Count, where `step` is 1.
  template <int Count>
  XK_DEVICE bool has(const Part& part, u32 limits) const {
    return part.exists & ((limits - part.places - (Count - 1) & guards) == guards);
  }

  XK_DEVICE Part numbered(u32 number) const {
    Part part = {{}, 0, number < count};
#pragma unroll
    for (int each = 0; each < MostDigits; ++each) {
      if (each >= UsualDigits && each >= digit_count) break;
      const Digit& digit = digits[each];
      const u32 periods = each ? multiply_high(number, digit.reciprocal) : number;
      part.places += periods * digit.places;
#pragma unroll
      for (int form = 0; form < Forms; ++form) part.forms[form] += periods * digit.weights[form];
    }
    return part;
  }
};

// The bytes in shared memory from a place of a part to each of a round's, and to the next round.
// With these as constants, an access needs no instruction for its address.
constexpr int Round = 8;
using Offsets = u32[Round + 1];

// A part's elements in shared memory, from the next on.
template <class T>
struct Cursor {
  u8* first;
  const Offsets& offsets;

  XK_DEVICE Cursor(u8* first, const Offsets& offsets)
      : first(summed_address(first)), offsets(offsets) {}

  XK_DEVICE T& operator[](int step) const { return *reinterpret_cast<T*>(first + offsets[step]); }
  XK_DEVICE void skip(int steps) { first = summed_address(first + offsets[steps]); }
};

// `narrow` takes an array of some values, and gives a Vector of as many elements.
template <class Element, int Count, class Value, class Narrow>
XK_DEVICE void narrow_round(const Value* values, Element (&made)[Count], Narrow narrow) {
  // FP8 is made a word at a time. Anything else is quicker alone than taken apart again.
  constexpr int AtOnce = IsFp8<Element> ? 4 : 1;
#pragma unroll
  for (int first = 0; first < Count; first += AtOnce) {
    Value some[AtOnce] = {};
#pragma unroll
    for (int at = 0; at < lesser(AtOnce, Count - first); ++at) some[at] = values[first + at];
    const Vector<Element, AtOnce> narrowed = narrow(some);
#pragma unroll
    for (int at = 0; at < lesser(AtOnce, Count - first); ++at) made[first + at] = narrowed[at];
  }
}

}  // namespace xk
