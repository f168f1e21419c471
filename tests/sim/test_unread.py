"""A copy does not read what it takes away. Only the simulator outlives a read that faults."""

import ctypes
import mmap

import numpy as np
import pytest

import xkern as xk
from tests.stress.steering import boxes, no_boxes, planned_by
from tests.sweeps import sweep
from xkern.dtypes import as_dtype
from xkern.layout import Layout
from xkern.testing import assert_same_bits
from xkern.testing.suite import device_fixture
from xkern.testing.suite.test_copy import coins, counted

device = device_fixture(*sweep(["sim:gfx942", "sim:gfx1201"], always=["sim:gfx942"]))

FILL = np.uint16(7)


def with_a_hole(device, shape, order, offset):
    """A source with a page that faults if it is read, its values, and which lie in that page."""
    page, size = mmap.PAGESIZE, np.prod(shape)
    memory = np.frombuffer(mmap.mmap(-1, 2 * (offset + size)), np.uint16)
    values, in_hole = counted(memory.shape), np.zeros(memory.shape, bool)
    memory[:] = values
    start = memory.nbytes // 2 // page * page
    in_hole[start // 2 : (start + page) // 2] = True
    hole = ctypes.c_void_p(memory.ctypes.data + start)
    assert ctypes.CDLL(None).mprotect(hole, ctypes.c_size_t(page), 0) == 0
    layout = Layout.dense(shape, as_dtype(memory.dtype, "dtype"))
    stored = xk.Array(memory[offset:].ctypes.data, layout, device, memory)
    views = (each[offset:].reshape(shape).transpose(order) for each in (values, in_hole))
    return stored.transpose(order), *views


@pytest.mark.parametrize("planner", [boxes(), no_boxes], ids=["boxes", "others"])
@pytest.mark.parametrize("order", [(0, 1, 2), (0, 2, 1), (2, 1, 0)], ids=str)
@pytest.mark.parametrize(("width", "offset"), [(141, 0), (141, 3), (192, 0)])
@pytest.mark.parametrize("shared_axis", [None, 0, 2])
def test_what_is_masked_out(device, planner, order, width, offset, shared_axis):
    source, values, in_hole = with_a_hole(device, (5, 131, width), order, offset)
    if shared_axis is not None:
        in_hole = in_hole.any(order.index(shared_axis), keepdims=True)
    where = coins(in_hole.shape) & ~in_hole

    def copy():
        with planned_by(planner):
            return xk.copy(source, where=xk.asarray(where, device=device), fill=FILL)

    assert_same_bits(copy(), np.where(where, values, FILL))
    where[tuple(np.argwhere(in_hole)[0])] = True
    with pytest.raises(xk.DeviceError, match="address"):
        copy()


@pytest.mark.parametrize("order", [(0, 1, 2), (0, 2, 1)], ids=str)
@pytest.mark.parametrize(("width", "offset"), [(141, 0), (141, 3), (192, 0)])
def test_what_lies_past_the_lengths(device, order, width, offset):
    source, values, in_hole = with_a_hole(device, (5, 131, width), order, offset)
    is_before_hole = np.logical_and.accumulate(~in_hole.any(2), 1)
    lengths = is_before_hole.sum(1, dtype=np.int32)
    result = xk.copy(source, lengths=xk.asarray(lengths, device=device), fill=FILL)
    assert_same_bits(result, np.where(is_before_hole[..., None], values, FILL))
