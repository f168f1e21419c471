"""The slabs of tests/sim/test_slabs.py on the GPU, where some are clusters."""

import pytest

from tests.sim.test_slabs import *
from xkern.testing.suite import device_fixture

pytestmark = pytest.mark.usefixtures("gpu")

device = device_fixture("cuda:0")
