"""How a host array's elements travel to a device and back."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ..layout import Layout
from ..plugin import Device


class Transfer:
    """For host arrays of one layout. `layout` is that of a copy on the device.

    The copy has no gaps, but keeps the order of the axes in memory and what is broadcast. A new
    result has the layout `made` there; any gaps in it are its own, and travel too.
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

    def upload(self, pointer: int, host_pointer: int) -> None:
        if self._views:
            as_given, as_packed = self._views
            buffer = np.empty(self.nbytes, np.uint8)
            given, host_pointer = as_given(host_pointer), buffer.ctypes.data
            as_packed(host_pointer)[...] = given
        self._device.upload(pointer, host_pointer, self.nbytes)

    def download(self, host_pointer: int, pointer: int) -> None:
        if not self._views:
            return self._device.download(host_pointer, pointer, self.nbytes)
        as_given, as_packed = self._views
        buffer = np.empty(self.nbytes, np.uint8)
        self._device.download(buffer.ctypes.data, pointer, self.nbytes)
        as_given(host_pointer)[...] = as_packed(buffer.ctypes.data)
