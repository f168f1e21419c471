"""With --stress these tests run in full on the GPU. Otherwise a little of each runs on the host."""

import pytest

import xkern as xk
from xkern.runtime.devices import find_device


@pytest.fixture
def in_full(request):
    return request.config.getoption("stress")


@pytest.fixture
def device(in_full):
    with xk.use(find_device("cuda:0" if in_full else "cpu")) as found:
        yield found


@pytest.fixture
def torch(device):
    module = pytest.importorskip("torch")
    with module.device(device.name):
        yield module
