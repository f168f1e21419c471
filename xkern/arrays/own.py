"""The adapter of xk.Array."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Hashable

from ..layout import Layout
from ..plugin import Device
from .array import Array
from .library import Library, require_writable


class OwnLibrary(Library):
    noun = "an xk.Array"
    pointer = operator.attrgetter("pointer")

    @staticmethod
    def inspect(array: Array) -> tuple[int, Hashable]:
        return array.pointer, (array.layout, array.device, array.writable)

    def layout(self, array: Array, name: str) -> Layout:
        return array.layout

    def place(self, array: Array) -> Device:
        return array.device

    def allocator(self, layout: Layout, beside: Array) -> Callable[[], Array]:
        return functools.partial(Array.allocate, layout, beside.device)

    def require_usable(self, array: Array, name: str, written: bool) -> None:
        require_writable(not written or array.writable, name)


LIBRARY = OwnLibrary()
