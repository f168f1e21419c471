"""A device's memory, as xk.Array shows it."""

import numpy as np
import pytest

import xkern as xk
from xkern.testing import COLUMNS, ROWS, Placement, assert_same_bits, normal, place


class TestArrays:
    @pytest.mark.parametrize("shape", [(), (0,), (3, 0, 2), (1,), (5, 7), (2, 3, 1001)], ids=str)
    def test_values_come_back(self, device, shape):
        values = normal(shape, "bfloat16")
        array = xk.asarray(values)
        assert array.device is device
        assert_same_bits(array.numpy(), values)

    @pytest.mark.parametrize(
        "placement", [ROWS, COLUMNS, Placement(steps=(-1, 2, -3), pitch="odd", offset=1)]
    )
    def test_views_come_back(self, device, placement):
        values = normal((3, 5, 7), "float32")
        assert_same_bits(place(values, device, placement).numpy(), values)

    def test_an_array_is_a_copy_of_its_numpy_source(self, device):
        values = np.ones(100, np.float16)
        array = xk.asarray(values)
        values[:] = 2
        assert (array.numpy() == 1).all()

    def test_allocations_are_aligned_and_apart(self, device):
        arrays = [xk.asarray(np.full(size, size, np.uint8)) for size in range(1, 20)]
        assert [array.pointer % 16 for array in arrays] == [0] * len(arrays)
        assert all((array.numpy() == array.size).all() for array in arrays)

    def test_arrays_move_to_the_host_and_back(self, device):
        values = normal((4, 6), "float16")
        on_host = xk.asarray(place(values, device, COLUMNS), "cpu")
        assert on_host.device.name == "cpu"
        assert_same_bits(xk.asarray(on_host[::-1], device).numpy(), values[::-1])
