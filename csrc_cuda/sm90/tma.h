// Copies of boxes from global to shared memory by the tensor memory accelerator.
#pragma once

#include <backend/sm90/barrier.h>

namespace xk::sm90 {

constexpr int BatchRank = 3;

// A box's corner in a batch of matrices whose lines are contiguous.
struct Corner {
  int position, line;
  int batch[BatchRank];
};

// The driver's description of an array and of the box that is copied from it. Whatever of a box
// lies outside the array arrives as zeros.
struct alignas(64) TensorMap {
  u64 opaque[16];

  XK_DEVICE void prefetch_descriptor() const {
    asm volatile("prefetch.tensormap [%0];" ::"l"(this) : "memory");
  }

  // Brings a box into L2. That cache is coherent, so this may precede the writes to the box.
  XK_DEVICE void prefetch(const Corner& at) const {
    asm volatile("cp.async.bulk.prefetch.tensor.5d.L2.global [%0, {%1,%2,%3,%4,%5}];" ::"l"(this),
                 "r"(at.position), "r"(at.line), "r"(at.batch[0]), "r"(at.batch[1]),
                 "r"(at.batch[2])
                 : "memory");
  }

  // Copies a box to `shared` in each block of the mask `blocks`, or in this one if that is zero,
  // and counts its bytes at `barrier` there.
  XK_DEVICE void copy(const Corner& at, u32 shared, Barrier barrier, u16 blocks) const {
#define XK_TMA(modifier, operand)                                                            \
  asm volatile(                                                                              \
      "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes" modifier \
      " [%0], [%1, {%2,%3,%4,%5,%6}], [%7]" operand ";" ::"r"(shared),                       \
      "l"(this), "r"(at.position), "r"(at.line), "r"(at.batch[0]), "r"(at.batch[1]),         \
      "r"(at.batch[2]), "r"(barrier.address), "h"(blocks)                                    \
      : "memory")
    if (blocks) {
      XK_TMA(".multicast::cluster", ", %8");
    } else {
      XK_TMA("", "");
    }
#undef XK_TMA
  }
};

}  // namespace xk::sm90
