"""How a host array's elements travel to a device and back."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..layout import VECTOR_BYTES, Layout, in_memory_order
from ..plugin import Device

# What starting a copy costs, and what packing pays for each line or each element of a strided
# line, as the bytes that would reach the device in that time.
_COPY_BYTES, _LINE_BYTES, _ELEMENT_BYTES = 1 << 17, 64, 6


def as_it_lies(host: Layout) -> Layout | None:
    """An input's own layout, for its copy, if its gaps travel in less time than packing takes."""
    stored = host.stored
    if stored.nbytes < _COPY_BYTES or min(stored.strides) < 0:
        return None
    length, stride = in_memory_order([stored], range(stored.ndim))[0].axes[-1]
    packing = stored.size // length * _LINE_BYTES
    packing += stored.nbytes if stride == 1 else stored.size * _ELEMENT_BYTES
    gaps = stored.span[1] - stored.nbytes
    return stored._replace(alignment=VECTOR_BYTES) if 0 < gaps <= packing else None


class Transfer:
    """For host arrays of one layout. `layout` is that of a copy on the device.

    The copy has no gaps, but keeps the order of the axes in memory and what is broadcast. Or it
    has the layout `made`, whose gaps travel too.
    """

    def __init__(self, host: Layout, device: Device, made: Layout | None = None) -> None:
        self._device = device
        stored = host.stored if host.size else host
        packed = made or stored.dense_like(host.dtype)
        self.layout = packed if packed.shape == host.shape else packed.broadcast_to(host.shape)
        self.nbytes = packed.span[1]
        self._views: list[Callable[[int], np.ndarray]] = []
        if any(stored.stride_along(axis) != packed.stride_along(axis) for axis in range(host.ndim)):
            self._views = [stored.viewer(), packed.viewer()]

    def upload(
        self, pointer: int, host_pointer: int, in_use: NDArray[np.int64] | None = None
    ) -> None:
        """With `in_use`, only so many of the first entries of each `array[i]` need arrive."""
        runs = [(..., 0, self.nbytes)] if in_use is None else self._runs(in_use)
        if self._views:
            as_given, as_packed = self._views
            buffer = np.empty(self.nbytes, np.uint8)
            given, host_pointer = as_given(host_pointer), buffer.ctypes.data
            packed = as_packed(host_pointer)
            for index, _, _ in runs:
                packed[index] = given[index]
        for _, start, end in runs:
            self._device.upload(pointer + start, host_pointer + start, end - start)

    def _runs(self, in_use: NDArray[np.int64]) -> list[tuple[Any, int, int]]:
        """Slices of the first axis that hold what is in use, each with its bytes in the copy."""
        (_, outer), (_, inner), *entry = self.layout.axes
        used, size = np.flatnonzero(in_use), self.layout.dtype.size
        if not len(used):
            return []
        if not outer:
            return [(..., 0, self.nbytes)]
        starts = used * (outer * size)
        ends = starts + (in_use[used] - 1) * (inner * size) + self.layout.with_axes(entry).span[1]
        ends = np.maximum.accumulate(ends)
        cuts = np.flatnonzero(starts[1:] - ends[:-1] > _COPY_BYTES).tolist()
        return [
            (slice(used[first], used[last] + 1), int(starts[first]), int(ends[last]))
            for first, last in zip([0, *(cut + 1 for cut in cuts)], [*cuts, -1], strict=True)
        ]

    def download(self, host_pointer: int, pointer: int) -> None:
        if not self._views:
            return self._device.download(host_pointer, pointer, self.nbytes)
        as_given, as_packed = self._views
        buffer = np.empty(self.nbytes, np.uint8)
        self._device.download(buffer.ctypes.data, pointer, self.nbytes)
        as_given(host_pointer)[...] = as_packed(buffer.ctypes.data)
