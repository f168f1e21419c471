import os
from unittest import mock

import pytest
from xkern.backends.cuda import CudaBackend

from xkern.plugin import NoHardware
from xkern.runtime.devices import find_device


@pytest.fixture(scope="session")
def gpu():
    """The first NVIDIA GPU. One that is there but cannot be used is a failure, not a skip."""
    try:
        CudaBackend().detect()
    except NoHardware as error:
        pytest.skip(f"no GPU: {error}")
    from xkern.backends.cuda import device  # It needs cuda-bindings, which is optional.

    # Each worker's pool would otherwise keep its full share of the one GPU.
    share = device._POOL_KEEPS_SHARE / int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1))
    with mock.patch.object(device, "_POOL_KEEPS_SHARE", share):
        yield find_device("cuda:0")


@pytest.fixture(autouse=True)
def _hand_memory_back(request):
    """A pool shrinks only at a wait, and each architecture's device of each worker has one."""
    yield
    if "gpu" in request.fixturenames:
        pytest.importorskip("cuda.bindings.driver").cuCtxSynchronize()


@pytest.fixture
def hopper(gpu):
    if gpu.arch != "sm_90a":
        pytest.skip("no GPU with wgmma")
    return gpu


@pytest.fixture(scope="session")
def torch(gpu):
    """PyTorch, built for the GPU."""
    module = pytest.importorskip("torch")
    if not module.cuda.is_available():
        pytest.skip("this PyTorch is not built for CUDA")
    return module
