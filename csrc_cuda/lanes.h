// Exchanges between the lanes of a wave.
#pragma once

#include <backend/execution.h>

namespace xk {

constexpr u32 AllLanes = 0xFFFFFFFFu;

XK_DEVICE u32 shuffle(u32 value, int lane) { return __shfl_sync(AllLanes, value, lane); }

template <int Mask>
XK_DEVICE u32 shuffle_xor(u32 value) {
  static_assert(0 < Mask && Mask < Lanes, "the partner must be another lane of the wave");
  return __shfl_xor_sync(AllLanes, value, Mask);
}

}  // namespace xk
