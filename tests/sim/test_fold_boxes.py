"""Folds through boxes in shared memory, which only large arrays get unasked."""

from unittest import mock

import numpy as np
import pytest

import xkern as xk
from tests.stress.steering import boxes, planned_by, with_facts
from tests.sweeps import sweep
from xkern.testing import (
    TIGHT,
    assert_same_bits,
    check_allreduce,
    check_softmax,
    integers,
    normal,
    place,
)
from xkern.testing.suite import device_fixture
from xkern.testing.suite.test_quantize import quantize, varied
from xkern.testing.suite.test_reduce import DENSE, allreduce, reduce
from xkern.testing.suite.test_softmax import mostly_masked, softmax

device = device_fixture(*sweep(["sim:gfx950", "sim:gfx1100"], always=["sim:gfx1100"]))

TURNED = TIGHT._replace(order=(-1, -2))
REVERSED = TIGHT._replace(order=(-1, -2, -3))
VIEWS = {
    "dense": TIGHT,
    "turned": TURNED,
    "sliced": TIGHT._replace(pitch="odd", offset=3),
    "backwards": TIGHT._replace(steps=(-1, 1)),
}
# With so little room, small arrays have several boxes along each axis.
IN_PARTS = with_facts(boxes(whole_lines=False), unit_shared_bytes=2**16, shared_bytes=2**15)
each_pass = pytest.mark.parametrize("planner", [boxes(), IN_PARTS], ids=["whole", "in-parts"])


def is_overlapped(parts):
    return parts.boxes.overlap_axis is not None


def shares_places(parts):
    return parts.boxes.overlap_axis == len(parts.boxes.cuts) - 1


def shares_lines(parts):
    return is_overlapped(parts) and not shares_places(parts)


def spoilt(shape, axis, dtype):
    """With one line that is all masked, and one that has a NaN."""
    x = mostly_masked(shape, axis).astype(normal((), dtype).dtype)
    lines = np.moveaxis(x, axis, -1)
    lines[..., 0, :], lines[..., -1, 1] = -np.inf, np.nan
    return x


@each_pass
@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
@pytest.mark.parametrize("axis", [-2, -1])
@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((301, 131), "bfloat16"), ((451, 5), "float32"), ((2, 21, 601), "float32")],
    ids=str,
)
def test_softmax(device, planner, shape, dtype, axis, view):
    with planned_by(planner):
        softmax(device, spoilt(shape, axis, dtype), view, DENSE._replace(offset=1), axis=axis)


@each_pass
@pytest.mark.parametrize(
    ("dtype", "options"),
    [("float16", {"softcap": 3}), ("float32", {"log": True, "scale": -2.0}), ("float64", {})],
)
def test_softmaxes_of_other_kinds(device, planner, dtype, options):
    with planned_by(planner):
        softmax(device, spoilt((70, 301), -1, dtype), TURNED, TIGHT, **options)


@pytest.mark.parametrize("whole_lines", [True, False])
@pytest.mark.parametrize("offset", [0, 5])
def test_boxes_that_share_lines(device, whole_lines, offset):
    with planned_by(boxes(shares_lines, whole_lines)):
        softmax(
            device, spoilt((45, 2101), 0, "float16"), TURNED, DENSE._replace(offset=offset), axis=0
        )


@pytest.mark.parametrize("offset", [0, 5])
def test_boxes_that_share_places(device, offset):
    with planned_by(boxes(shares_places, whole_lines=False)):
        softmax(device, spoilt((45, 2101), 1, "float16"), TURNED, DENSE._replace(offset=offset))


@pytest.mark.parametrize("whole_lines", [True, False])
def test_boxes_that_overlap_give_the_same_bits_in_place(device, whole_lines):
    x = normal((45, 2101), "bfloat16")
    planner = boxes(shares_lines, whole_lines)
    array = place(x, device, DENSE)
    with planned_by(planner):
        expected = xk.softmax(array, axis=0).numpy()
    check_softmax(expected, x, axis=0)
    with planned_by(planner):
        assert_same_bits(xk.softmax(array, axis=0, out=array).numpy(), expected)


@pytest.mark.parametrize("whole_lines", [True, False])
@pytest.mark.parametrize("view", [TIGHT, TURNED], ids=["dense", "turned"])
def test_small_matrices_share_a_box(device, whole_lines, view):
    with planned_by(boxes(lambda each: min(each.boxes.sizes) > 1, whole_lines)):
        softmax(device, spoilt((101, 19, 7), 1, "float32"), view, TIGHT, axis=1)


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
@pytest.mark.parametrize(
    ("shape", "axis"),
    [((2, 2, 4801), 1), ((15, 601), 0), ((901, 3, 7), 1), ((3, 2901, 3), 2)],
    ids=str,
)
def test_short_lines_in_each_fold(device, shape, axis, view):
    by_one_thread = boxes(lambda each: each.team == "Thread")
    with planned_by(by_one_thread):
        softmax(device, spoilt(shape, axis, "bfloat16"), view, DENSE._replace(offset=1), axis=axis)
    block = tuple(None if each == axis else 1 for each in range(len(shape)))
    with planned_by(by_one_thread):
        quantize(device, varied(shape), block, view, TIGHT)


@pytest.mark.parametrize(("dtype", "softcap"), [("bfloat16", 3), ("float64", None)])
def test_short_lines_that_keep_their_values_in_place(device, dtype, softcap):
    x = spoilt((3, 4701), 0, dtype)
    array = place(x, device, DENSE)
    with planned_by(boxes(lambda each: each.team == "Thread")):
        xk.softmax(array, axis=0, softcap=softcap, out=array)
    check_softmax(array.numpy(), x, axis=0, softcap=softcap)


@each_pass
@pytest.mark.parametrize("block", [(1, None), (None, 1)], ids=str)
def test_quantization_of_a_transposed_array(device, planner, block):
    with planned_by(planner):
        quantize(device, varied((301, 331)), block, TURNED, TIGHT)


@pytest.mark.parametrize(
    ("dtype", "op"), [("int32", "min"), ("float32", "sum"), ("bfloat16", "max")]
)
@pytest.mark.parametrize(("planner", "width"), [(boxes(), None), (boxes(), 64), (IN_PARTS, None)])
def test_allreduce_of_a_transposed_array(device, planner, dtype, op, width):
    with planned_by(planner):
        allreduce(device, integers((75, 331), dtype), op, width, TURNED, TIGHT)


@pytest.mark.parametrize("team", ["Thread", "Lanes", "Block", "Any"])
@pytest.mark.parametrize(("dtype", "op"), [("int32", "min"), ("bfloat16", "absmax")])
def test_results_that_lie_in_another_order_than_their_lines(device, team, dtype, op):
    x = integers((45, 12 if team == "Thread" else 96, 35), dtype)
    with planned_by(boxes(lambda each: each.team == team)):
        reduce(device, x, op, 1, REVERSED, TIGHT)


def test_sums_that_are_wider_than_their_terms(device):
    x = integers((75, 331), "int32")
    with planned_by(boxes()):
        check_allreduce(xk.allreduce(place(x, device, TURNED)).numpy(), x)


@pytest.mark.parametrize("team", ["Lanes", "Block", "Any"])
@pytest.mark.parametrize("options", [{}, {"softcap": 3}, {"log": True}], ids=str)
def test_each_team(device, team, options):
    with planned_by(boxes(lambda each: each.team == team)):
        softmax(device, spoilt((131, 96), -1, "bfloat16"), TURNED, TIGHT, **options)


@pytest.mark.parametrize("block", [(1, 100), (1, 32), (32, 32), (128, 3), (7, None)], ids=str)
@pytest.mark.parametrize("shape", [(21, 131, 5), (3, 35, 301)], ids=str)
def test_blocks_of_an_array_whose_axes_are_reversed(device, shape, block):
    with planned_by(boxes()):
        quantize(device, varied(shape), block, REVERSED, TIGHT)


@pytest.mark.parametrize("width", [9, 17])
def test_runs_that_overhang_a_box_are_none_of_a_short_last_one(device, width):
    def overhangs(parts):
        """So far that the last run's start just fits in a power of two, and its end does not."""
        own = [each for each in parts.digits if each.axis == parts.axis]
        last, cut = sum((each.radix - 1) * each.step for each in own), parts.boxes.cuts[parts.axis]
        reach = 1 << last.bit_length()
        return parts.team == "Thread" and cut.size <= last and last + width > reach + 1

    x = integers((33, 14 * width + 1), "float32")
    steps = (33, 7 * width)
    with (
        mock.patch("xkern.plans.box_sizes._steps", return_value=[steps]),
        planned_by(boxes(overhangs)),
    ):
        allreduce(device, x, "sum", width, TURNED, TIGHT)


def test_boxes_that_share_a_whole_block(device):
    with planned_by(boxes(is_overlapped)):
        quantize(device, varied((45, 1001)), (1, 32), TURNED, DENSE._replace(offset=3))


@each_pass
def test_lines_that_are_the_fastest_axis_of_neither_array(device, planner):
    with planned_by(planner):
        softmax(device, spoilt((121, 15, 10), 0, "float32"), TURNED, TIGHT, axis=0)


def test_such_lines_are_copied_first_if_no_boxes_are_quicker(device, monkeypatch):
    monkeypatch.setattr("xkern.plans.fold._seconds_if_copied", lambda *fold: 0)
    monkeypatch.setattr(
        "xkern.plans.team_costs.seconds_beside_boxes", lambda team, job, target: job.transposes
    )
    x = spoilt((21, 35, 40), 0, "float32")
    assert "then" in xk.explain(xk.softmax, place(x, device, TURNED), axis=0).plan.summary
    softmax(device, x, TURNED, TIGHT, axis=0)
