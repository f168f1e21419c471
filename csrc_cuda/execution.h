// Threads, barriers, shared memory and copies into it.
#pragma once

#include <xk/types.h>

#if __CUDA_ARCH__ < 800
#include <xk/no_async_copy.h>
#endif

#define XK_ENTRY(name, Kernel)                                                         \
  extern "C" __global__ void __launch_bounds__(Kernel::Threads, Kernel::BlocksPerUnit) \
      name(const __grid_constant__ Kernel::Params params) {                            \
    Kernel::run(params);                                                               \
  }

namespace xk {

constexpr int Lanes = 32;

XK_DEVICE int thread_index() { return threadIdx.x; }
XK_DEVICE int lane_index() { return threadIdx.x % Lanes; }
// The shuffle tells the compiler that a whole wave has one value, for its uniform registers.
XK_DEVICE int wave_index() { return __shfl_sync(~0u, threadIdx.x / Lanes, 0); }
XK_DEVICE u32 block_index() { return blockIdx.x; }
XK_DEVICE void sync_block() { __syncthreads(); }
XK_DEVICE void sync_wave() { __syncwarp(); }

XK_DEVICE bool elect_one() {
#if __CUDA_ARCH__ >= 900
  u32 elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }"
               : "=r"(elected));
  return elected;
#else
  return lane_index() == 0;
#endif
}

XK_DEVICE void end_thread() { asm volatile("exit;" ::: "memory"); }

XK_DEVICE u8* shared_memory() {
  extern __shared__ __align__(1024) u8 dynamic_shared[];
  return dynamic_shared;
}

// The 32-bit form in which instructions take a pointer to shared memory.
XK_DEVICE u32 shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

XK_DEVICE void wait_for_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

XK_DEVICE void let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

#if __CUDA_ARCH__ >= 800
constexpr bool AsyncCopy = true;

XK_DEVICE void copy_async(void* shared, const void* global, int bytes) {
  asm volatile(
      "cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(shared_address(shared)),
      "l"(global), "r"(bytes)
      : "memory");
}

XK_DEVICE void copy_word_async(void* shared, const void* global) {
  asm volatile("cp.async.ca.shared.global.L2::128B [%0], [%1], 4;" ::"r"(shared_address(shared)),
               "l"(global)
               : "memory");
}

XK_DEVICE void copy_word_async(double* shared, const double* global) {
  asm volatile("cp.async.ca.shared.global.L2::128B [%0], [%1], 8;" ::"r"(shared_address(shared)),
               "l"(global)
               : "memory");
}

XK_DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

template <int Pending>
XK_DEVICE void wait_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}
#endif

}  // namespace xk
