// Turns what would kill the process into the launch's error.
#pragma once

#include <sim/runtime/lds.h>

namespace xk_sim {

// Installed for one launch at a time, so that the rest of the process keeps its own handlers.
class FaultHandlers {
 public:
  FaultHandlers() {
    thread = pthread_self();
    const SignalStack stack{stack_bottom(HandlerStack), 0, StackBytes};
    sigaltstack(&stack, nullptr);
    // A handler leaves by a fiber switch, which would not unblock its signal.
    const SignalAction action{handle, {}, SaSigInfo | SaOnStack | SaNoDefer};
    for (int signal : Signals) {
      SignalAction found;
      sigaction(signal, nullptr, &found);
      // A process that was forked during a launch still has ours.
      if (found.handler != handle) previous[signal] = found;
      sigaction(signal, &action, nullptr);
    }
  }

  ~FaultHandlers() {
    for (int signal : Signals) sigaction(signal, &previous[signal], nullptr);
  }

 private:
  // runtime.py sends SigUrg to cancel a launch. It is ignored if it comes too late.
  static constexpr int Signals[] = {SigIll, SigTrap, SigBus, SigFpe, SigSegv, SigUrg};
  static inline SignalAction previous[SigUrg + 1];
  static inline u64 thread;

  static void handle(int signal, SignalInfo* info, void* context) {
    const bool ours = pthread_self() == thread && running;
    if (signal == SigUrg) {
      if (ours && is_cancelled()) leave();
    } else if (ours && info->code > 0) {  // Not one that another process sent.
      launch->blamed[0] = read<u64>(static_cast<u8*>(context) + ContextInstructionOffset);
      report(signal, info->address);
    } else {
      sigaction(signal, &previous[signal], nullptr);
      if (info->code <= 0) raise(signal);  // A real fault comes again by itself.
    }
  }

  static void report(int signal, const u8* address) {
    if (signal == SigFpe) fail("divided an integer by zero");
    if (signal == SigIll || signal == SigTrap) fail("reached a trap");
    if (is_near_lds(address)) {
      fail("accessed byte %ld of the launch's LDS, which has %u bytes",
           address - xk_sim_dynamic_shared.address, launch->shared_bytes);
    }
    if (u64(address) - u64(stacks) < Stacks * StackPitch) {
      fail("overflowed its stack of %lu KiB", StackBytes >> 10);
    }
    fail("accessed the invalid address 0x%lx", u64(address));
  }
};

}  // namespace xk_sim

// alignment.py puts calls to this into kernels.
XK_SIM_EXPORT void xk_sim_check_alignment(xk_sim::u64 address, xk_sim::u64 alignment) {
  if (address & (alignment - 1)) {
    XK_SIM_FAIL_AT(XK_SIM_CALL, "made a misaligned access: 0x%lx is no multiple of %lu", address,
                   alignment);
  }
}
