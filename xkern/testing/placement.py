"""Puts arrays in device memory as any view might lie, with surroundings that expose strays."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..arrays.array import Array
from ..dtypes import as_dtype
from ..layout import VECTOR_BYTES
from ..ops.asarray import asarray
from ..plans.arguments import round_up
from ..plugin import Device

# All ones is NaN in the floating types, so a stray read spoils whatever it is summed into.
_POISON_BYTE = 0xFF
# The guards are not NaN, since that is what a kernel that read the poison would write.
_GUARD_BYTE = 0x5A


class Placement(NamedTuple):
    """How a view lies in its allocation. Axes count from the end, so it suits any rank."""

    order: tuple[int, ...] = ()  # The last axes, from the slowest in memory to the fastest.
    steps: tuple[int, ...] = ()  # Of the last axes. A negative one runs backwards.
    pitch: Literal["aligned", "odd", "dense"] = "aligned"  # The first two leave gaps after lines.
    offset: int = 0  # Elements between an aligned address and the lowest element.
    margin: int = 1024  # Elements of the allocation before and after the view.

    def allocation(self, shape: Sequence[int], dtype: np.dtype[Any], byte: int) -> NDArray[Any]:
        """A flat array, filled with `byte`, that has room for a view of `shape`."""
        size = 2 * self.margin + self.offset + math.prod(self._extents(shape, dtype))
        return np.full(size * dtype.itemsize, byte, np.uint8).view(dtype)

    def view(self, allocation: Any, shape: Sequence[int]) -> Any:
        """The view of `shape` in an allocation, be that a NumPy array or an xk.Array."""
        extents = self._extents(shape, allocation.dtype)
        start = self.margin + self.offset
        block = allocation[start : start + math.prod(extents)].reshape(extents)
        block = block.transpose([*map(int, np.argsort(self._order(len(shape))))])
        steps = self._steps(len(shape))
        used = (slice(extent * abs(step)) for extent, step in zip(shape, steps, strict=True))
        return block[(*used, ...)][(*(slice(None, None, step) for step in steps), ...)]

    def _order(self, ndim: int) -> list[int]:
        last = [ndim + axis for axis in self.order if axis >= -ndim]
        return [axis for axis in range(ndim) if axis not in last] + last

    def _steps(self, ndim: int) -> list[int]:
        return [*[1] * ndim, *self.steps][len(self.steps) :]

    def _extents(self, shape: Sequence[int], dtype: np.dtype[Any]) -> list[int]:
        """The shape of the row-major block that the view is cut from."""
        steps = self._steps(len(shape))
        extents = [shape[axis] * abs(steps[axis]) for axis in self._order(len(shape))]
        if extents and self.pitch == "aligned":
            extents[-1] = round_up(extents[-1] + 1, VECTOR_BYTES // dtype.itemsize)
        elif extents and self.pitch == "odd":
            extents[-1] = (extents[-1] + 1) | 1
        return extents


ROWS = Placement()
COLUMNS = Placement(order=(-1, -2))
# The array is the whole allocation, so a memory checker sees any access outside it.
TIGHT = Placement(pitch="dense", margin=0)


def place(values: NDArray[Any], device: Device, placement: Placement = ROWS) -> Array:
    """`values` on `device`, amid NaN. Axes that are broadcast stay so."""
    stored = _without_repeats(values)
    allocation = placement.allocation(stored.shape, values.dtype, _POISON_BYTE)
    placement.view(allocation, stored.shape)[...] = stored
    view: Array = placement.view(asarray(allocation, device), stored.shape)
    if stored.shape == values.shape:
        return view
    return Array(view.pointer, view.layout.broadcast_to(values.shape), device, view, writable=False)


class Output:
    """An `array` on a device to pass as `out`, full of NaN and surrounded by guard values."""

    def __init__(
        self, shape: Sequence[int], dtype: Any, device: Device, placement: Placement = ROWS
    ) -> None:
        element = as_dtype(dtype, "dtype")
        self._placement = placement
        self._bits = element.bits.numpy
        self._before = placement.allocation(shape, self._bits, _GUARD_BYTE)
        placement.view(self._before, shape)[...] = np.iinfo(self._bits).max
        self._allocation = asarray(self._before.view(element.numpy), device)
        self.array: Array = placement.view(self._allocation, shape)

    def read(self) -> NDArray[Any]:
        """The array's values, once the guards are seen to be whole."""
        after = self._allocation.numpy()
        strays = after.view(self._bits) ^ self._before
        self._placement.view(strays, self.array.shape)[...] = 0
        if strays.any():
            start = (self.array.pointer - self._allocation.pointer) // after.itemsize
            raise AssertionError(
                f"{np.count_nonzero(strays)} elements outside {self.array.layout} were written,"
                f" at offsets {np.flatnonzero(strays)[:8] - start} from its first"
            )
        return np.array(self._placement.view(after, self.array.shape))


def _without_repeats(values: NDArray[Any]) -> NDArray[Any]:
    """A view in which each axis that is broadcast has one element."""
    if not values.size:  # NumPy gives an empty array strides of 0.
        return values
    return values[(*(slice(None if stride else 1) for stride in values.strides), ...)]
