"""How an array lies in memory, apart from where."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .dtypes import DType

# The widest access that a lane makes, and so the most alignment that a plan can use.
VECTOR_BYTES = 16
SECTOR_BYTES = 32  # Memory is slow to write a part of one.
CACHE_LINE_BYTES = 128
# Of a GPU's allocations. The order of some sums depends on it, and JAX copies what has under 64.
_ALLOCATION_ALIGNMENT = 256
# The most axes that a kernel walks, once those that run together are merged.
MAX_RANK = 8

Shape = tuple[int, ...]


class Layout(NamedTuple):
    """Strides count elements. `alignment` is the first element's, in bytes, up to VECTOR_BYTES."""

    shape: Shape
    strides: Shape
    dtype: DType
    alignment: int = VECTOR_BYTES

    @classmethod
    def dense(cls, shape: Sequence[int], dtype: DType) -> Layout:
        """A new row-major array."""
        strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        return cls(tuple(shape), strides, dtype)

    @classmethod
    def in_order(cls, shape: Sequence[int], dtype: DType, order: Sequence[int]) -> Layout:
        """A new array whose axes lie in memory in `order`, the slowest first."""
        dense = cls.dense([shape[axis] for axis in order], dtype)
        return dense.permuted(map(order.index, range(len(shape))))

    @classmethod
    def of_numpy(cls, array: NDArray[Any], dtype: DType) -> Layout:
        strides = tuple(stride // array.itemsize for stride in array.strides)
        return cls(array.shape, strides, dtype, alignment_of(array.ctypes.data))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.size

    @property
    def span(self) -> tuple[int, int]:
        """The range of byte offsets from the first element that holds all the elements."""
        if not self.size:
            return 0, 0
        reaches = [(extent - 1) * stride * self.dtype.size for extent, stride in self.axes]
        before = sum(reach for reach in reaches if reach < 0)
        return before, sum(reaches) - before + self.dtype.size

    @property
    def axes(self) -> list[tuple[int, int]]:
        """The extent and stride of each axis."""
        return list(zip(self.shape, self.strides, strict=True))

    def with_axes(self, axes: Sequence[tuple[int, int]]) -> Layout:
        shape = tuple(extent for extent, _ in axes)
        return self._replace(shape=shape, strides=tuple(stride for _, stride in axes))

    def permuted(self, order: Iterable[int]) -> Layout:
        """With the axes that `order` lists, in that order."""
        axes = self.axes
        return self.with_axes([axes[axis] for axis in order])

    @property
    def swapped(self) -> Layout:
        """With the last two axes exchanged."""
        *outer, rows, columns = self.axes
        return self.with_axes([*outer, columns, rows])

    @property
    def reversed(self) -> Layout:
        return self.with_axes(self.axes[::-1])

    def stride_along(self, axis: int) -> int:
        """0 for an axis of one element, and for one after the last."""
        return self.strides[axis] if axis < self.ndim and self.shape[axis] > 1 else 0

    @property
    def fastest_axis(self) -> int:
        """Of those along which it moves, if there are any."""
        return min(range(self.ndim), key=lambda axis: abs(self.stride_along(axis)) or math.inf)

    def dense_like(self, dtype: DType) -> Layout:
        """A new array whose axes lie in memory in the order that these do."""
        order = sorted(range(self.ndim), key=lambda axis: -abs(self.strides[axis]))
        return Layout.in_order(self.shape, dtype, order)

    @property
    def stored(self) -> Layout:
        """Without the repeats that broadcasting makes."""
        return self.with_axes(
            [(extent if step else min(extent, 1), step) for extent, step in self.axes]
        )

    def broadcasts_to(self, shape: Sequence[int]) -> bool:
        pairs = zip(self.shape[::-1], shape[::-1], strict=False)
        return self.ndim <= len(shape) and all(own in (1, extent) for own, extent in pairs)

    def broadcast_to(self, shape: Sequence[int]) -> Layout:
        """Stretched to `shape`, which must be compatible. Axes of one element get stride 0."""
        strides = [0 if extent == 1 else stride for extent, stride in self.axes]
        return self._replace(
            shape=tuple(shape), strides=(*[0] * (len(shape) - self.ndim), *strides)
        )

    def view(
        self, pointer: int, dtype: np.dtype[Any] | None = None, owner: object = None
    ) -> NDArray[Any]:
        """A NumPy array over `pointer` that keeps `owner` alive, of unsigned bits by default.

        Making or slicing it reads nothing, so it also does address arithmetic for device memory.
        """
        array = self.viewer(dtype)(pointer)
        array.base.owner = owner  # type: ignore[union-attr]
        return array

    def viewer(self, dtype: np.dtype[Any] | None = None) -> Callable[[int], NDArray[Any]]:
        """`view` for many pointers, with the work that they share done once."""
        shape, (low, high), size = self.shape, self.span, self.dtype.size
        strides = tuple(stride * size for stride in self.strides)
        element = np.dtype(f"=u{size}") if dtype is None else dtype
        bytes_at: Any = (ctypes.c_char * (high - low)).from_address
        return lambda pointer: np.ndarray(  # NumPy refuses null, even if empty.
            shape, element, bytes_at((pointer or VECTOR_BYTES) + low), -low, strides
        )


def aligned_bytes(nbytes: int) -> NDArray[np.uint8]:
    """New memory on the host that is aligned as a GPU's is."""
    buffer = np.empty(nbytes + _ALLOCATION_ALIGNMENT, np.uint8)
    return np.ndarray(nbytes, np.uint8, buffer, -buffer.ctypes.data % _ALLOCATION_ALIGNMENT)


def alignment_of(offset: int) -> int:
    return math.gcd(offset, VECTOR_BYTES)


def merge_axes(*layouts: Layout) -> list[Layout]:
    """The same walk over arrays of one shape, in as few axes as all their strides allow."""
    shape: list[int] = []
    steps: list[Shape] = []
    for axis, extent in enumerate(layouts[0].shape):
        if extent == 1:
            continue
        step = tuple(layout.strides[axis] for layout in layouts)
        if steps and steps[-1] == tuple(stride * extent for stride in step):
            shape[-1] *= extent
            steps[-1] = step
        else:
            shape.append(extent)
            steps.append(step)
    return [
        layout._replace(shape=tuple(shape), strides=tuple(step[index] for step in steps))
        for index, layout in enumerate(layouts)
    ]


def memory_order(layout: Layout, axes: Iterable[int]) -> list[int]:
    """`axes` from the slowest in memory to the fastest, after any that are broadcast."""
    strides = layout.strides
    return sorted(axes, key=lambda axis: (strides[axis] != 0, -abs(strides[axis])))


def in_memory_order(layouts: Sequence[Layout], axes: Iterable[int]) -> list[Layout]:
    """Only `axes` of each array, ordered as the first lies in memory, and then merged."""
    order = memory_order(layouts[0], axes)
    return merge_axes(*(each.permuted(order) for each in layouts))
