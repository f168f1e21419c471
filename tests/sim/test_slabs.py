"""Folds down dense, narrow matrices, in slabs of any size that the planner could pick."""

import random

import numpy as np
import pytest

import xkern as xk
from tests.stress.steering import planned_by, slabs
from tests.sweeps import sweep
from xkern.dtypes import DTYPES
from xkern.testing import TIGHT, check_softmax, place
from xkern.testing.suite import device_fixture
from xkern.testing.suite.test_quantize import quantize, varied
from xkern.testing.suite.test_reduce import DENSE
from xkern.testing.suite.test_softmax import mostly_masked, softmax

device = device_fixture(*sweep(["sim:gfx950", "sim:gfx1100"], always=["sim:gfx1100"]))


def drawn_shape(seed):
    """Matrices begin and end anywhere in a sector. The smallest lie inside one."""
    draw = random.Random(seed)
    columns = draw.choice([2, 3, 5, 12, 17, 37, 48, 64, 95])
    rows = draw.randint(2, draw.choice([8, 400, 5000]) // columns + 2)
    return draw.choice([1, 3, 5]), rows, columns


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        ("bfloat16", {}),
        ("float32", {"log": True}),
        ("float16", {"scale": -2}),
    ],
    ids=str,
)
def test_softmax_of_spoilt_and_masked_columns(device, dtype, options, seed):
    shape = drawn_shape(f"{dtype} {seed}")
    x = mostly_masked(shape, 1).astype(DTYPES[dtype].numpy)
    # A neighbour's chunk holds these too.
    x[0, :, 0], x[0, -1, -1], x[2:, 0, 0] = -np.inf, np.nan, np.nan
    with planned_by(slabs(seed)):
        softmax(device, x, TIGHT, TIGHT, axis=1, **options)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_quantize(device, dtype, seed):
    matrices, rows, columns = drawn_shape(seed)
    x = varied((matrices, rows, min(columns, 63))).astype(DTYPES[dtype].numpy)
    with planned_by(slabs(seed)):
        quantize(device, x, (None, 1), TIGHT, TIGHT)


def test_softmax_in_place(device):
    x = mostly_masked((5, 301, 13), 1)
    array = place(x, device, DENSE)
    with planned_by(slabs()):
        check_softmax(xk.softmax(array, axis=1, out=array).numpy(), x, axis=1)
