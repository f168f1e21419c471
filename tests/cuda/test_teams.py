"""The teams of tests/sim/test_teams.py on the GPU, where some are clusters."""

import pytest

from tests.sim.test_teams import *

pytestmark = pytest.mark.usefixtures("gpu")

device = device_fixture("cuda:0")
