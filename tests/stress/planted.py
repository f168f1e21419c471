"""A fault for each of compute-sanitizer's tools, to show that the tool works on this machine."""

import xkern as xk
from xkern.dtypes import int32

SOURCE = """
#include <xk/primitives.h>

__global__ void memcheck(int* x) { x[0] = x[64]; }

__global__ void initcheck(int* x) { x[0] = x[1]; }

__global__ void racecheck(int* x) {
  __shared__ int shared[64];
  shared[xk::thread_index()] = xk::thread_index();
  x[xk::thread_index()] = shared[63 - xk::thread_index()];
}

__global__ void synccheck(int* x) {
  if (xk::thread_index() < 17) __syncwarp(0xffff);
  x[xk::thread_index()] = 0;
}
"""
# What the tool's report must say.
FINDINGS = {
    "memcheck": "Invalid __global__ read",
    "racecheck": "Race reported",
    "synccheck": "Barrier error",
    "initcheck": "Uninitialized __global__ memory read",
}


def kernel(tool):
    return xk.Kernel(SOURCE, tool)


def run(tool, device):
    x = xk.Array.empty((64,), int32, device)
    kernel(tool)(x, grid=1, block=64)
    device.synchronize()
