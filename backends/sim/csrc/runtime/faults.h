// Turns what would kill the process into the launch's error.
#pragma once

#include <sim/runtime/lds.h>

namespace xk_sim {

// Installed for one launch at a time, so that the rest of the process keeps its own handlers.
class FaultHandlers {
 public:
  FaultHandlers() {
    thread = pthread_self();
    if (reserve_stacks()) {
      const SignalStack stack{stack_bottom(HandlerStack), 0, StackBytes};
      sigaltstack(&stack, nullptr);
    }
    // A handler leaves by a fiber switch, which would not unblock its signal.
    const SignalAction action{handle, {}, SaSigInfo | SaOnStack | SaNoDefer};
    for (int signal : Signals) sigaction(signal, &action, &previous[signal]);
  }

  ~FaultHandlers() {
    for (int signal : Signals) sigaction(signal, &previous[signal], nullptr);
  }

 private:
  // runtime.py sends SigUrg to cancel a launch. It is ignored if it comes too late.
  static constexpr int Signals[] = {SigIll, SigTrap, SigBus, SigFpe, SigSegv, SigUrg};
  static inline SignalAction previous[SigUrg + 1];
  static inline u64 thread;

  static void handle(int signal, SignalInfo* info, void*) {
    const bool ours = pthread_self() == thread && running;
    if (signal == SigUrg) {
      if (ours && launch->cancelled) leave();
    } else if (ours && info->code > 0) {  // Not one that another process sent.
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

// What -fsanitize=alignment says of an access.
struct AlignmentCheck {
  const char* file;
  u32 line, column;
  const struct {
    u16 kind, info;
    char name[1];
  }* type;
  u8 log_alignment;
};

}  // namespace xk_sim

XK_SIM_EXPORT void xk_sim_misaligned(const void* record, xk_sim::u64 address) {
  const auto& check = *static_cast<const xk_sim::AlignmentCheck*>(record);
  xk_sim::fail("made a misaligned access at %s:%u: 0x%lx is no multiple of %d, as %.200s needs",
               check.file, check.line, address, 1 << check.log_alignment, check.type->name);
}
