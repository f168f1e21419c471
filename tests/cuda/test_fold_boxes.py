"""The boxes of tests/sim/test_fold_boxes.py on the GPU, where a cluster can share their lines."""

import pytest

from tests.sim.test_fold_boxes import *
from tests.sim.test_fold_boxes import REVERSED, TURNED, is_overlapped, spoilt
from tests.stress.steering import boxes, planned_by
from xkern.testing import TIGHT
from xkern.testing.suite import device_fixture
from xkern.testing.suite.test_quantize import quantize, varied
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
    wanted = boxes(lambda each: (each.boxes.cluster, is_overlapped(each)) == (cluster, overlaps))
    with planned_by(wanted):
        softmax(device, x, TURNED, TIGHT, axis=axis)


@pytest.mark.parametrize("team", ["Block", "Any"])
def test_square_blocks_over_a_cluster(device, team):
    if device.target.cluster < 4:
        pytest.skip("this GPU has no such clusters")
    with planned_by(boxes(lambda each: (each.boxes.cluster, each.team) == (4, team))):
        quantize(device, varied((5, 150, 270)), (128, 128), REVERSED, TIGHT)
