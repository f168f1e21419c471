"""The tiles of tests/sim/test_fold_tiles.py on the GPU, where a cluster can share their lines."""

import pytest

from tests.sim.test_fold_tiles import *
from tests.sim.test_fold_tiles import TURNED, spoilt
from tests.stress.steering import planned_by, tiles
from xkern.testing import TIGHT
from xkern.testing.suite import device_fixture
from xkern.testing.suite.test_softmax import softmax

pytestmark = pytest.mark.usefixtures("gpu")

device = device_fixture("cuda:0")


@pytest.mark.parametrize("overlaps", [False, True])
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("cluster", [2, 8])
def test_lines_over_a_cluster(device, cluster, axis, overlaps):
    if cluster > device.target.cluster:
        pytest.skip("this GPU has no such clusters")
    x = spoilt((601, 701), axis, "bfloat16")
    with planned_by(tiles(lambda each: (each.cluster, any(each.overlaps)) == (cluster, overlaps))):
        softmax(device, x, TURNED, TIGHT, axis=axis)
