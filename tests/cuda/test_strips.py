"""Blocks that share columns through global memory, where they really run beside each other."""

import numpy as np
import pytest

import xkern as xk
from tests.stress.cases import IN_STRIPS
from tests.stress.steering import planned_by
from xkern.plans import fold_strips
from xkern.testing import check_softmax, normal
from xkern.testing.suite import device_fixture

pytestmark = pytest.mark.usefixtures("gpu")

device = device_fixture("cuda:0")


@pytest.mark.parametrize("patience", [0, 3])
@pytest.mark.parametrize("dtype", ["bfloat16", "float64"])
def test_blocks_that_stand_in_for_others_change_no_bit_in_place(
    device, monkeypatch, dtype, patience
):
    x = normal((3000, 4099), dtype)

    def in_place():
        array = xk.asarray(x, device=device)
        with planned_by(IN_STRIPS):
            return xk.softmax(array, axis=0, out=array).numpy()

    expected = in_place()
    check_softmax(expected, x, axis=0)
    monkeypatch.setattr(fold_strips, "_PATIENCE", patience)
    for _ in range(3):
        np.testing.assert_array_equal(in_place().view(np.int16), expected.view(np.int16))
