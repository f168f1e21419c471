// Two kernels that do not depend on each other, in one launch. xkern.plans.both builds it.
#pragma once

#include <xk/primitives.h>

namespace xk {

// Each adds its `first_block` to the block's index, so the second's is minus `first_blocks`.
template <class First, class Second>
struct Both {
  static constexpr int Threads = First::Threads;
  static constexpr int BlocksPerUnit = lesser(First::BlocksPerUnit, Second::BlocksPerUnit);

  struct Params {
    typename First::Params first;
    typename Second::Params second;
    u32 first_blocks;
  };

  XK_DEVICE static void run(const Params& params) {
    if (block_index() < params.first_blocks) {
      First::run(params.first);
    } else {
      Second::run(params.second);
    }
  }
};

}  // namespace xk
