"""The GPU without a framework: contexts, threads, and the driver's failures."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from xkern.backends.cuda import CudaBackend

import xkern as xk
from xkern.dtypes import DTYPES
from xkern.plugin import Arguments, Geometry
from xkern.testing import assert_rounded, assert_same_bits, check_matmul, integers

cu = pytest.importorskip("cuda.bindings.driver")
pytestmark = pytest.mark.usefixtures("gpu")


def multiply(seed=0):
    a, b = integers((40, 8192), "bfloat16", seed), integers((8192, 48), "bfloat16", seed + 1)
    arrays = xk.asarray(a), xk.asarray(b)
    for result in [xk.matmul(*arrays) for _ in range(20)]:
        check_matmul(result.numpy(), a, b)


def current_context():
    return int(cu.cuCtxGetCurrent()[1])


def test_the_gpu_is_the_default(gpu):
    assert xk.devices()[0] is gpu
    assert xk.asarray(np.ones(3, np.float16)).device is gpu
    assert (gpu.backend, gpu.lanes) == ("cuda", 32)


def test_a_gpu_that_is_not_there_is_refused():
    with pytest.raises(xk.BackendUnavailable, match="cuda devices here are: cuda:0"):
        xk.use("cuda:99")


def test_new_threads_work_at_once_and_are_left_with_no_context():
    def work(seed):
        multiply(seed)
        return current_context()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(4))) == [0] * 4


def test_another_context_stays_current():
    multiply()
    _, handle = cu.cuDeviceGet(0)
    parameters = [None] if cu.CUDA_VERSION >= 13000 else []
    status, context = cu.cuCtxCreate(*parameters, 0, handle)
    assert not status
    try:
        multiply(seed=5)
        assert current_context() == int(context)
    finally:
        cu.cuCtxDestroy(context)


def test_a_thread_may_change_its_context_between_calls(gpu):
    def work():
        with gpu.current():
            multiply()
        multiply(seed=1)
        assert current_context() == 0
        test_another_context_stays_current()

    with ThreadPoolExecutor(1) as pool:
        pool.submit(work).result()


def test_subnormal_operands_and_results_are_kept():
    a = np.full((8, 16), 2.0**-24, np.float16)
    assert_rounded(xk.matmul(a, np.ones((16, 8), np.float16)), np.full((8, 8), 2.0**-20))


def test_running_out_of_memory_is_an_exception_that_harms_nothing():
    one = np.ones((1, 1), np.float16)
    column = xk.asarray(np.broadcast_to(one, (2**20, 1)))
    with pytest.raises(xk.DeviceError, match="OUT_OF_MEMORY"):
        xk.matmul(column, column.T)
    multiply()


def test_running_out_of_memory_for_scratch_leaves_out_as_it_was(gpu):
    a = xk.asarray(np.broadcast_to(np.ones(2**17, np.float16), (2**13, 2**17)))
    out = xk.copy(a[:, : 2**13])
    with pytest.raises(xk.DeviceError, match="OUT_OF_MEMORY"):
        xk.matmul(a, a.T, out=out, split_k=1024)  # 256 GiB of partial sums.
    assert xk.reduce(out, "max", axis=None).item() == 1
    multiply()


def test_a_download_hands_freed_memory_back_to_the_driver():
    device = CudaBackend().detect()[0]  # With a pool that no other test has used.

    def pool_bytes(name):
        attribute = getattr(cu.CUmemPool_attribute, f"CU_MEMPOOL_ATTR_{name}")
        return int(cu.cuMemPoolGetAttribute(device._pool, attribute)[1])

    small = xk.asarray(np.ones(3, np.float16), device=device)
    kept = pool_bytes("RELEASE_THRESHOLD")
    xk.Array.empty((kept + 2**30,), DTYPES["uint8"], device)
    assert pool_bytes("RESERVED_MEM_CURRENT") >= kept + 2**30
    small.numpy()
    assert pool_bytes("RESERVED_MEM_CURRENT") < kept + 2**28


def test_a_binary_that_the_driver_rejects_is_an_exception(gpu):
    with pytest.raises(xk.DeviceError, match="cuModuleLoadData failed with CUDA_ERROR"):
        gpu.load(b"not a kernel\0", "nothing")


def test_a_kernel_that_the_binary_lacks_is_an_exception(gpu):
    with pytest.raises(xk.DeviceError, match="NOT_FOUND"):
        xk.Kernel('extern "C" __global__ void present() {}', "absent", checked=False).load(gpu)


def test_a_launch_that_the_driver_refuses_is_an_exception(gpu):
    function = xk.Kernel('extern "C" __global__ void idle(int) {}', "idle").load(gpu)
    value = np.zeros(1, np.int32)
    with gpu.current():
        too_many_threads = Geometry((1, 1, 1), (4096, 1, 1))
        launch = function.bind(too_many_threads, Arguments(value.ctypes.data, 4, [0]))
        with pytest.raises(xk.DeviceError, match="the launch of idle failed with CUDA_ERROR"):
            launch(0)
    multiply()


def test_hidden_gpus_leave_the_cpu_and_no_warning(python):
    script = "import xkern as xk; print([device.name for device in xk.devices()])"
    settings = {"CUDA_VISIBLE_DEVICES": "", "PYTHONWARNINGS": "error::RuntimeWarning"}
    assert python(script, **settings) == "['cpu']"


def test_a_numpy_array_larger_than_the_pinned_buffer_goes_there_and_back():
    values = np.arange(20_000_003, dtype=np.int32)
    assert np.array_equal(xk.copy(values), values)


@pytest.mark.parametrize("page_size", [16, 256])
def test_a_paged_cache_on_the_host_gives_what_it_gives_on_the_device(page_size):
    q = integers((4, 1, 8, 128), "bfloat16")
    k, v = (integers((4096 // page_size, page_size, 4, 128), "bfloat16", seed) for seed in (1, 2))
    table = np.random.default_rng(0).permutation(len(k))[: 1024 // page_size * 2].reshape(4, -1)
    table[1, 0] = len(k)
    arrays = q, k, v, table, np.array([300, 7, -1, 2**30])
    xk.paged_attention(q, *(np.full_like(k, np.nan),) * 2, table, np.full(4, 512))  # Spoils memory.
    on_device = xk.paged_attention(*map(xk.asarray, arrays)).numpy()
    assert_same_bits(xk.paged_attention(*arrays), on_device)


def test_a_large_cache_on_the_host_that_is_mostly_in_use_gives_what_it_gives_on_the_device():
    q = integers((48, 1, 8, 128), "bfloat16")
    k, v = (integers((144, 256, 4, 128), "bfloat16", seed) for seed in (1, 2))
    table = np.random.default_rng(0).permutation(144).reshape(48, 3)
    arrays = q, k, v, table, np.full(48, 600)
    on_device = xk.paged_attention(*map(xk.asarray, arrays)).numpy()
    assert_same_bits(xk.paged_attention(*arrays), on_device)
