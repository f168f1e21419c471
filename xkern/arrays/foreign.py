"""Arrays that are known only through DLPack. A call borrows them, and runs on xk.Array."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..dtypes import float32
from ..layout import Layout
from ..runtime.op import Call, Dispatch, Op
from . import find_library, own
from .array import Array, Borrowed
from .library import Library, Place, require_writable
from .sharing import owner_of, share


class ForeignLibrary(Library):
    noun = "a DLPack producer"
    is_foreign = True
    results_of: Library | None = own.LIBRARY

    def inspect(self, arrays: list[Any], key: list[Any]) -> list[int]:
        raise TypeError("only an array that has been borrowed has a pointer")

    def borrow(self, array: Any, name: str) -> Array:
        if isinstance(array, Array):
            return Borrowed(array.pointer, array.layout, array.device, array, array.writable)
        return share(array, name, Borrowed)

    def give(self, result: Array) -> Any:
        """A new array as the caller gets it."""
        return result

    def layout(self, array: Any, name: str) -> Layout:
        return self.borrow(array, name).layout

    def place(self, array: Any) -> Place:
        return own.LIBRARY.place(self.borrow(array, "an array"))

    def allocator(self, layout: Layout, beside: Any) -> Callable[[], Any]:
        return own.LIBRARY.allocator(layout, self.borrow(beside, "an array"))

    def scalar(self, value: float, beside: Any) -> Any:
        return Array.upload(np.array(value, np.float32), float32, owner_of(beside))

    def require_usable(self, array: Any, name: str, written: bool) -> None:
        require_writable(not written or self.borrow(array, name).writable, name)

    def detour(
        self, op: Op, arrays: list[Any], options: tuple[Any, ...], dispatch: Dispatch
    ) -> Call:
        def call(arrays: list[Any], values: list[Any], scalars: tuple[Any, ...]) -> None:
            with self.borrowing(arrays, op.arrays) as borrowed:
                dispatch(op, borrowed, options, scalars)
            for slot in op.output_slots:
                if arrays[slot] is None:
                    arrays[slot] = self.give(borrowed[slot])

        for slot in op.output_slots:
            if arrays[slot] is not None:
                self.require_usable(arrays[slot], op.arrays[slot], written=True)
        return call

    @contextmanager
    def borrowing(self, values: Sequence[Any], names: Sequence[str]) -> Iterator[list[Any]]:
        """`values`, with an xk.Array for each array. Leaving waits for the device.

        DLPack orders our work after the producer's, but has no way to order the producer's next
        work after ours. Without the wait, that could overwrite an input, or reuse its memory.
        """
        kinds: list[type] = [type(value) for value in values]
        borrowed = [
            self.borrow(value, name) if find_library(kind) else value
            for value, kind, name in zip(values, kinds, names, strict=True)
        ]
        yield borrowed
        next(each for each in borrowed if isinstance(each, Array)).device.synchronize()


LIBRARY = ForeignLibrary()
