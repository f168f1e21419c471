// The simulator's runtime: one library, shared by every kernel and architecture.
#pragma once

#include <sim/builtins.h>
#include <sim/runtime/arithmetic.h>
#include <sim/runtime/buffers.h>
#include <sim/runtime/execution.h>
#include <sim/runtime/faults.h>
#include <sim/runtime/lanes.h>
#include <sim/runtime/matrix.h>
#include <sim/runtime/scheduler.h>

// Runs a launch on the calling thread, which must always be the same one.
XK_SIM_EXPORT void xk_sim_run(xk_sim::Launch* description) {
  using namespace xk_sim;
  launch = description;
  __atomic_store_n(&launch->active, 1, __ATOMIC_SEQ_CST);
  if (reserve_stacks() && reserve_lds()) {
    const FaultHandlers handlers;
    const auto run = [] {
      running = true;
      run_grid();
      leave();
    };
    xk_sim_switch(&caller, new_context(SchedulerStack, run));
  } else {
    snprintf(launch->error, sizeof(launch->error), "the host has no memory for the simulator");
  }
  __atomic_store_n(&launch->active, 0, __ATOMIC_SEQ_CST);
}
