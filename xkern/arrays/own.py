"""The adapter of xk.Array."""

from __future__ import annotations

import operator
from collections.abc import Callable

import numpy as np

from ..dtypes import float32
from ..layout import Layout
from ..plugin import HOST
from . import reserve
from .array import Array, Borrowed
from .library import Library, Place, require_writable


class OwnLibrary(Library):
    noun = "an xk.Array"
    pointer = operator.attrgetter("pointer")
    size = operator.attrgetter("layout.shape")
    facts = ("layout", "device", "writable")

    def layout(self, array: Array, name: str) -> Layout:
        return array.layout

    def place(self, array: Array) -> Place:
        return HOST if type(array) is Borrowed and array.device.name == "cpu" else array.device

    def allocator(self, layout: Layout, beside: Array) -> Callable[[], Array]:
        return Array.allocator(layout, beside.device)

    def scratch_allocator(self, nbytes: int, beside: Array) -> Callable[[], tuple[int, object]]:
        return reserve.allocator(beside.device, nbytes)

    def scalar(self, value: float, beside: Array) -> Array:
        return Array.upload(np.array(value, np.float32), float32, beside.device)

    def require_usable(self, array: Array, name: str, written: bool) -> None:
        require_writable(not written or array.writable, name)


LIBRARY = OwnLibrary()
