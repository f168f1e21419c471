// Runs a grid: one block at a time, and in it one wave at a time from barrier to barrier. A wave's
// lanes take turns, each running until its next wave operation, which then happens for all.
#pragma once

#include <sim/runtime/lds.h>

namespace xk_sim {

constexpr int MaxLanes = 64;

enum class Stop {
  Ended,
  Barrier,
  Wave,     // An operation that every lane must reach.
  Subwave,  // One that works on whichever lanes reach it together.
};

struct Lane;

// The lanes that take part in an operation.
struct Wave {
  Lane* lanes;
  u64 mask;
};

using Operation = void (*)(Wave);

struct alignas(64) Lane {
  void* context;
  Call call;
  Operation operation;
  const void* operand;
  Stop stop;
  Dim3 thread;
  int index;  // In its wave.
};

inline Lane block_lanes[MaxThreads];
inline Lane* current;
inline Wave due;  // The lanes that have yet to take their turn.
inline void* scheduler;

inline int lane_index() { return current->index; }

inline void pass_turn(void** from) {
  if (!due.mask) {
    xk_sim_position.thread = nullptr;
    return xk_sim_switch(from, scheduler);
  }
  current = due.lanes + __builtin_ctzl(due.mask);
  due.mask &= due.mask - 1;
  xk_sim_position.thread = &current->thread;
  xk_sim_switch(from, current->context);
}

// Suspends the running lane. For a wave operation, returns once `operation` has been done.
inline void stop_at(Stop stop, Call call, Operation operation = nullptr,
                    const void* operand = nullptr) {
  Lane& lane = *current;
  lane.call = call;
  lane.operation = operation;
  lane.operand = operand;
  lane.stop = stop;
  pass_turn(&lane.context);
}

inline void run_lane() {
  launch->call(launch->arguments);
  stop_at(Stop::Ended, {});
}

[[noreturn]] inline void fail_apart(const Lane& one, const Lane& other) {
  const bool swap = one.stop == Stop::Ended;
  const Lane &waiting = swap ? other : one, &absent = swap ? one : other;
  const auto what = [](const Lane& lane) {
    return lane.stop == Stop::Barrier ? "a barrier" : lane.call.name;
  };
  xk_sim_position.thread = &waiting.thread;
  blame(waiting.call);
  blame(absent.call, 1);
  const Text thread = spell(absent.thread);
  if (absent.stop == Stop::Ended) {
    fail("waits at %s that thread %s never reaches, since it has ended", what(waiting),
         thread.characters);
  }
  fail("waits at %s that thread %s of its wave never reaches, since it waits elsewhere, at %s",
       what(waiting), thread.characters, what(absent));
}

inline u64 lanes_with(const Lane& leader, const Lane* lanes, int count) {
  u64 mask = 0;
  for (int lane = 0; lane < count; ++lane) {
    mask |= u64{lanes[lane].call.site == leader.call.site} << lane;
  }
  return mask;
}

// Unoptimised code lies in the order of its source. So going on with the lanes that are furthest
// behind lets them catch up with the rest after a branch, as they do in hardware.
inline const Lane* earliest_subwave(const Lane* lanes, int count) {
  const Lane* earliest = nullptr;
  for (const Lane* lane = lanes; lane < lanes + count; ++lane) {
    if (lane->stop != Stop::Subwave) continue;
    if (!earliest || lane->call.site < earliest->call.site) earliest = lane;
  }
  return earliest;
}

// Runs a wave until all of it has ended or waits at a barrier.
inline void run_wave(Lane* lanes, int count) {
  const u64 all = ~u64{0} >> (MaxLanes - count);
  for (u64 ready = all;;) {
    due = {lanes, ready};
    pass_turn(&scheduler);
    const Lane* leader = lanes;
    ready = lanes_with(*leader, lanes, count);
    if (ready != all) {
      leader = earliest_subwave(lanes, count);
      if (!leader) fail_apart(lanes[0], lanes[__builtin_ctzl(~ready)]);
      ready = lanes_with(*leader, lanes, count);
    }
    if (leader->stop == Stop::Ended || leader->stop == Stop::Barrier) return;
    if (leader->operation) leader->operation({lanes, ready});
  }
}

// Puts the waves in the order in which they run to the next barrier.
inline void order_waves(int* order, int waves, u64& random) {
  for (int wave = 0; wave < waves; ++wave) {
    order[wave] = launch->order == Order::Reverse ? waves - 1 - wave : wave;
    if (launch->order != Order::Shuffle) continue;
    random = random * 6364136223846793005u + 1442695040888963407u;  // Knuth's generator.
    const int other = (random >> 33) % (wave + 1);
    order[wave] = order[other];
    order[other] = wave;
  }
}

inline void run_block(int threads, u64& random) {
  const int width = launch->lanes, waves = (threads + width - 1) / width;
  for (int thread = 0; thread < threads; ++thread) {
    block_lanes[thread].context = new_context(thread, run_lane);
  }
  poison_lds();
  do {
    int order[MaxThreads / 32];
    order_waves(order, waves, random);
    for (int turn = 0; turn < waves; ++turn) {
      const int first = order[turn] * width;
      run_wave(block_lanes + first, threads - first < width ? threads - first : width);
    }
    // Barriers are only counted, as in hardware: waves may meet from different places.
    for (int first = 0; first < threads; first += width) {
      if (block_lanes[first].stop != block_lanes[0].stop) {
        fail_apart(block_lanes[0], block_lanes[first]);
      }
    }
  } while (block_lanes[0].stop != Stop::Ended);
  check_lds_margins();
}

inline void run_grid() {
  const Dim3 size = launch->block, grid = launch->grid;
  const u32 threads = size.x * size.y * size.z;
  for (u32 thread = 0; thread < threads; ++thread) {
    block_lanes[thread].thread = {thread % size.x, thread / size.x % size.y,
                                  thread / size.x / size.y};
    block_lanes[thread].index = thread % launch->lanes;
  }
  xk_sim_position = {nullptr, {}, size, grid};
  reset_lds();
  u64 random = launch->seed;
  Dim3& block = xk_sim_position.block;
  for (block.z = 0; block.z < grid.z; ++block.z) {
    for (block.y = 0; block.y < grid.y; ++block.y) {
      for (block.x = 0; block.x < grid.x; ++block.x) {
        if (is_cancelled()) return;
        run_block(threads, random);
      }
    }
  }
}

}  // namespace xk_sim
