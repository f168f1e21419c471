"""The device library on the GPU's own instructions, and on those of older architectures."""

import numpy as np
import pytest

import xkern as xk
from tests.cuda.architectures import built_for
from tests.product_example import check_product_example
from xkern.testing import integers
from xkern.testing.suite import device_fixture
from xkern.testing.suite.test_library import *
from xkern.testing.suite.test_library_mma import *
from xkern.testing.suite.test_library_tiles import *

pytestmark = pytest.mark.usefixtures("gpu")

device = device_fixture("native", "sm_75", "sm_89", find=built_for)

POSITIVE = """
#include <xk/assert.h>
__global__ void positive(const int* x) { XK_ASSERT(x[threadIdx.x] > 0, "%s"); }
"""
# Its products are long enough to be running still when the next turn loads its fragments.
WIDE = """
#include <xk/xk.h>
using namespace xk;
using Mma = BlockMma<half, half, 128, 256, 8>;

__global__ void __launch_bounds__(Mma::Threads, 1)
wide(Matrix<const half> a, Matrix<const half> b, Matrix<float> out) {
  Mma mma;
  const auto multiply = [&](i64, auto of_a, auto of_b) {
    mma.start(mma.load_a(of_a), of_b);
    mma.wait<1>();
  };
  pipeline<4, 1>(SharedPool{}, multiply, Mma::StreamA<64>(a), Mma::StreamB<64>(b));
  mma.wait();
  store_sums(out, mma);
}"""


@pytest.mark.parametrize("shape", [(150, 131, 200), (1000, 777, 1096)])
def test_the_product_example(device, shape):
    check_product_example(device, *shape)


def test_a_failure_on_device_arrays_is_raised_by_the_next_launch_or_wait(gpu, torch):
    kernel, x = xk.Kernel(POSITIVE % "later", "positive"), torch.zeros(32, dtype=torch.int32).cuda()
    for notice in (lambda: kernel(x + 1, grid=1, block=32), gpu.synchronize):
        kernel(x, grid=1, block=32)
        torch.cuda.synchronize()
        with pytest.raises(xk.DeviceError, match=r"^positive: .* line 3: .* > 0: later$"):
            notice()
    gpu.synchronize()


def test_a_kernel_with_assertions_loads_while_a_graph_is_captured(gpu, torch):
    x, graph = torch.ones(32, dtype=torch.int32).cuda(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        xk.Kernel(POSITIVE % "in a graph", "positive")(x, grid=1, block=32)
    graph.replay()
    gpu.synchronize()
    x[7] = 0
    graph.replay()
    with pytest.raises(xk.DeviceError, match=r"thread 7: .* in a graph"):
        gpu.synchronize()


@pytest.mark.parametrize(
    "shape",
    [(64, 128, 16, 4, 1), (128, 128, 128, 4, 2), (192, 64, 32, 12, 1), (64, 64, 32, 4, 2)],
    ids=str,
)
def test_wgmma_reads_tiles_of_narrow_wide_and_shared_panels(gpu, shape):
    with xk.use(gpu):
        check_forms(gpu, ("float16", "float16", *shape, False))


def test_a_loop_does_not_overwrite_fragments_that_wgmma_is_reading(hopper):
    a, b = integers([128, 4096], "float16"), integers([256, 4096], "float16", seed=1)
    out = np.full((128, 256), np.nan, np.float32)
    with xk.use(hopper):
        xk.Kernel(WIDE, "wide")(a, b, out, grid=1, block=256, shared_bytes=4 * 384 * 128)
    np.testing.assert_array_equal(out, times(a, b))
