"""The suite on a stranger's device, which takes the paths of memory that is not the host's."""

import pytest

from xkern.testing.suite import *

pytestmark = pytest.mark.usefixtures("toy")
device = device_fixture("toy:1")


@pytest.fixture(autouse=True)
def sizes(toy, device, monkeypatch, pytestconfig):
    """Those of a GPU take NumPy minutes, so a plain run has the suite take the toy for the host."""
    if not pytestconfig.getoption("thorough"):
        monkeypatch.setattr("xkern.testing.data.HOST", device.memory)


class TestMatmulPlans(TestMatmulPlans):
    test_a_row_does_not_depend_on_the_batch = None  # NumPy takes each row alone, as on `cpu`.


class TestAttention(TestAttention):
    test_a_long_sequence = None  # It takes a device with its own memory for a GPU.
