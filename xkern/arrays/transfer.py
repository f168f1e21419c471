"""How a host array's elements travel to a device and back."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ..layout import VECTOR_BYTES, Layout, in_memory_order
from ..plugin import Device

# Rising indices along an array's first axis, each with how much of the second is needed there.
InUse = list[tuple[int, int]]

# What starting a copy costs, and what packing pays for each line or each element of a strided
# line, as the bytes that would reach the device in that time.
COPY_BYTES, _LINE_BYTES, _ELEMENT_BYTES = 1 << 15, 64, 6


def as_it_lies(host: Layout) -> Layout | None:
    """An input's own layout, for its copy, if its gaps travel in less time than packing takes."""
    stored = host.stored
    if stored.nbytes < COPY_BYTES or min(stored.strides) < 0:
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

    def upload(self, pointer: int, host_pointer: int, in_use: InUse | None = None) -> None:
        runs = [(..., 0, self.nbytes)] if in_use is None else self._runs(in_use)
        if self._views:
            as_given, as_packed = self._views
            buffer = np.empty(self.nbytes, np.uint8)
            given, host_pointer = as_given(host_pointer), buffer.ctypes.data
            packed = as_packed(host_pointer)
            for index, _, _ in runs:
                packed[index] = given[index]
        self._device.upload_parts(pointer, host_pointer, [run[1:] for run in runs])

    def _runs(self, in_use: InUse) -> list[tuple[Any, int, int]]:
        """Slices of the first axis that hold what is in use, each with its bytes in the copy."""
        outer, inner, entry = self._steps
        if not outer:
            return [(..., 0, self.nbytes)]
        runs: list[list[int]] = []
        end = -COPY_BYTES - 1
        for index, count in in_use:
            if (start := index * outer) - end > COPY_BYTES:
                runs.append(run := [index, index, start, start])
            end = max(end, start + (count - 1) * inner + entry)
            run[1], run[3] = index, end
        return [(slice(first, last + 1), start, end) for first, last, start, end in runs]

    @functools.cached_property
    def _steps(self) -> tuple[int, int, int]:
        """In bytes: the strides of the copy's first two axes, and the span of the others."""
        (_, outer), (_, inner), *others = self.layout.axes
        size = self.layout.dtype.size
        return outer * size, inner * size, self.layout.with_axes(others).span[1]

    def download(self, host_pointer: int, pointer: int) -> None:
        if not self._views:
            return self._device.download(host_pointer, pointer, self.nbytes)
        as_given, as_packed = self._views
        buffer = np.empty(self.nbytes, np.uint8)
        self._device.download(buffer.ctypes.data, pointer, self.nbytes)
        as_given(host_pointer)[...] = as_packed(buffer.ctypes.data)
