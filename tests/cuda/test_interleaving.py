"""The orders of tests/sim/test_interleaving.py on the GPU."""

import pytest

from tests.sim.test_interleaving import *
from xkern.testing.suite import device_fixture

pytestmark = pytest.mark.usefixtures("gpu")

device = device_fixture("cuda:0")
