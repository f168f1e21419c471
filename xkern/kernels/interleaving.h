// An order of blocks in which several long stretches of an array advance together. The cache then
// holds the sectors that they share, such as those of the scales of a few long rows.
#pragma once

#include <xk/indexing.h>

namespace xk {

struct Interleaving {
  Divisor<u32> stretches;  // Those that advance together.
  Divisor<u32> blocks;     // Of a stretch.

  // The block's place in memory. The last places may be past the array's end.
  XK_DEVICE u32 place_of(u32 block) const {
    const u32 stretch = stretches.take(block), in_stretch = blocks.take(block);
    return (block * stretches.value + stretch) * blocks.value + in_stretch;
  }
};

}  // namespace xk
