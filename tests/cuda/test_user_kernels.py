"""Users' kernels on the GPU: the example, frameworks, streams, graphs and clusters."""

import numpy as np
import pytest

import xkern as xk
from tests.cuda.architectures import built_for
from tests.rmsnorm import check_rmsnorm
from xkern.testing.suite import device_fixture
from xkern.testing.suite.test_kernel import TestKernel  # noqa: F401

pytestmark = pytest.mark.usefixtures("gpu")
device = device_fixture("native", "sm_80", find=built_for)

SOURCE = """__global__ void add(const float* x, float* y, float term) {
  y[threadIdx.x] = x[threadIdx.x] + term;
}"""
ADD = xk.Kernel(SOURCE, "add")


@pytest.mark.parametrize("width", [8, 4096, 7176])
def test_the_rmsnorm_example(device, width):
    check_rmsnorm(300, width)


def test_a_graph_holds_each_launch_with_its_own_arguments(torch):
    x, y, z = torch.zeros(3, 32, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):  # The kernel may be loaded here for the first time.
        ADD(x, y, 1.0, grid=1, block=32)
        ADD(y, z, 2.0, grid=1, block=32)
    x.fill_(10)
    assert not z.any()
    graph.replay()
    assert (z == 13).all()


def test_a_launch_goes_to_the_current_stream(torch):
    x, y = torch.zeros(2, 32, device="cuda")
    ADD(x, y, 0.0, grid=1, block=32)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(50_000_000)
        ADD(x.fill_(5), y, 1.0, grid=1, block=32)
        assert (y == 6).all()


def test_autograd_notices_what_a_kernel_overwrote(torch):
    weight, saved = torch.ones(32, device="cuda", requires_grad=True), torch.ones(32, device="cuda")
    loss = (weight * saved).sum()
    ADD(weight.detach(), saved, 1.0, grid=1, block=32)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_repeated_launch_still_checks_its_tensors(torch):
    x, y = torch.ones(2, 32, device="cuda")
    weight = torch.ones(32, device="cuda", requires_grad=True)
    for bad, error in [
        (x.half(), TypeError),
        (x.cpu(), ValueError),
        (torch.ones(64, device="cuda")[::2], ValueError),
        (x._neg_view(), ValueError),
        (weight, ValueError),
    ]:
        with torch.no_grad():
            ADD(weight if bad is weight else x, y, 1.0, grid=1, block=32)
        with pytest.raises(error, match="argument"):
            ADD(bad, y, 5.0, grid=1, block=32)
    assert (y == 2).all()


def test_a_tensor_may_be_passed_twice(torch):
    x, y = torch.zeros(2, 32, device="cuda")
    for source in (y, x, y, y):
        ADD(source, y, 1.0, grid=1, block=32)
    assert (y == 3).all()


def test_cupy_arrays_are_taken_as_they_are():
    cupy = pytest.importorskip("cupy")
    x, y = cupy.arange(64, dtype=np.float32).reshape(2, 32)
    ADD(x, y, 0.5, grid=1, block=32)
    assert (y == x + 0.5).all()


def test_static_shared_memory_counts_against_the_limit(gpu):
    source = """__global__ void mirror(int* y) {
      __shared__ int shared[256];
      shared[threadIdx.x] = threadIdx.x;
      __syncthreads();
      y[threadIdx.x] = shared[255 - threadIdx.x];
    }"""
    mirror, y = xk.Kernel(source, "mirror"), np.zeros(256, np.int32)
    most = gpu.target.shared_bytes - 1024
    with pytest.raises(ValueError, match=f"the limit .* is {most}"):
        mirror(y, grid=1, block=256, shared_bytes=most + 1)
    mirror(y, grid=1, block=256, shared_bytes=most)
    assert y.tolist() == list(range(256))[::-1]


def test_blocks_run_as_clusters(gpu):
    if gpu.target.cluster < 4:
        pytest.skip("no GPU with clusters")
    source = """__global__ void ranks(int* y) {
      asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(y[blockIdx.x]));
    }"""
    ranks, y = xk.Kernel(source, "ranks"), np.zeros(8, np.int32)
    ranks(y, grid=8, block=1, cluster=4)
    assert y.tolist() == [0, 1, 2, 3] * 2
    with pytest.raises(ValueError, match="multiple of cluster"):
        ranks(y, grid=6, block=1, cluster=4)
