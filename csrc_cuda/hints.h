// The hints of <xk/no_hints.h>. ptxas orders and allocates anew, so few would reach the code.
#pragma once

#include <backend/execution.h>
#include <backend/memory.h>
#include <xk/no_hints.h>

namespace xk {

XK_DEVICE i64 afresh(i64 value) {
  asm volatile("" : "+l"(value));
  return value;
}

}  // namespace xk
