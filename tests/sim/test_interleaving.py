"""Launches in which several stretches of an array advance together."""

import numpy as np
import pytest

import xkern as xk
from tests.stress.steering import interleaved, planned_by
from xkern.testing import TIGHT, assert_same_bits, check_quantized, normal, place
from xkern.testing.suite import device_fixture
from xkern.testing.suite.test_copy import ODD, coins, copy, counted
from xkern.testing.suite.test_quantize import dequantized, varied

device = device_fixture("sim:gfx942")


# Rows are no whole number of blocks, and 11 or 19 of them leave the last group of stretches short.
@pytest.mark.parametrize(
    ("shape", "view"),
    [((11, 8208), TIGHT), ((19, 4099), TIGHT), ((3, 30001), TIGHT), ((11, 8203), ODD)],
    ids=["aligned", "bands", "one-line", "ragged"],
)
class TestCopies:
    def test_rows_that_share_a_mask(self, device, shape, view):
        with planned_by(interleaved):
            copy(device, counted(shape), None, view, view, TIGHT, where=coins((1, shape[1])))

    @pytest.mark.parametrize("block", [(1, 32), (None, 1)], ids=str)
    def test_rows_that_share_sectors_of_scales(self, device, shape, view, block):
        with xk.use("cpu"):
            q = xk.quantize(varied(shape), block=block)
        scales = place(q.scale, device, TIGHT._replace(order=(-1, -2)))
        placed = xk.Quantized(place(q.data, device, view), scales, block)
        with planned_by(interleaved):
            assert_same_bits(xk.dequantize(placed, "float32"), dequantized(q))


@pytest.mark.parametrize("shape", [(3, 40064), (11, 9001)], ids=str)
def test_rows_that_are_quantized_in_runs(device, shape):
    x = varied(shape, "float32")
    with planned_by(interleaved):
        check_quantized(xk.quantize(place(x, device, TIGHT), block=(1, 128)), x)


def test_a_mask_is_applied_in_place(device):
    x, where = normal((11, 8208), "float32"), coins((1, 8208))
    array = place(x, device, TIGHT)
    with planned_by(interleaved):
        xk.copy(array, where=xk.asarray(where, device=device), fill=1, out=array)
    assert_same_bits(array, np.where(where, x, np.float32(1)))
