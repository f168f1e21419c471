// The loop over a ring of stages in shared memory: some are filled while one is used.
//
// `loaders` fills a stage as those of <xk/tile_copy.h> fill a tile, with start(stage, index),
// start_short(stage, index, depth) and finish(stage). <xk/pipeline.h> is the ready-made form.
#pragma once

#include <xk/primitives.h>

namespace xk {

// Loads the tiles numbered `index`, of which `depth` exists, into stage 0.
template <class Loaders>
XK_DEVICE void open_ring(Loaders& loaders, int index, int depth) {
  loaders.start_short(0, index, depth);
  if constexpr (AsyncCopy) commit_copies();
  loaders.finish(0);
}

// Calls use(stage, step) for stage 0, and then for the tiles numbered 0 to `count` - 1. A stage
// stays as it is through the next `Held` steps, for products that are still reading it.
template <int Stages, int Held = 0, class Loaders, class Use>
XK_DEVICE void run_ring(Loaders& loaders, int count, Use use) {
  static_assert(Stages >= Held + 2, "a ring needs two stages, and one more for each that is held");
  constexpr int Filling = Stages - Held - 2;  // The steps that only load.
  const auto after = [](int stage) { return stage + 1 == Stages ? 0 : stage + 1; };
  int read_stage = (Held + 2) % Stages, write_stage = 1;
#pragma unroll 1
  for (int next = 0; next <= count + Filling; ++next) {
    const bool uses = Filling == 0 || next >= Filling;
    if (uses) {
      if constexpr (AsyncCopy) wait_copies<Filling>();
      sync_block();  // This step's tiles are whole, and the oldest are free.
    }
    if (next < count) loaders.start(write_stage, next);
    if constexpr (AsyncCopy) commit_copies();
    if (uses) use(read_stage, next - Filling);
    if (next < count) loaders.finish(write_stage);
    write_stage = Held ? after(write_stage) : read_stage;
    read_stage = after(read_stage);
  }
}

// The same for loaders that need no registers. It calls use(stage, refill), which must call
// refill() once. No step has a branch, so the copies can be started between its products.
template <int Stages, class Loaders, class Use>
XK_DEVICE void run_direct_ring(Loaders& loaders, int count, Use use) {
  int next = 0, read_stage = 0, write_stage = Stages - 1;
#pragma unroll 1
  for (; next < Stages - 2; ++next) {
    if (next < count) loaders.start(next + 1, next);
    commit_copies();
  }
  const auto step = [&](auto start) {
    wait_copies<Stages - 2>();
    sync_block();
    use(read_stage, [&] { start(), commit_copies(); });
    write_stage = read_stage;
    read_stage = read_stage + 1 == Stages ? 0 : read_stage + 1;
  };
#pragma unroll 1
  for (; next < count; ++next) step([&] { loaders.start(write_stage, next); });
#pragma unroll 1
  for (; next < count + Stages - 1; ++next) step([] {});
}

}  // namespace xk
