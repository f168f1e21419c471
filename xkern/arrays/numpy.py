"""NumPy arrays. They have no device of their own."""

from __future__ import annotations

import ctypes
import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..dtypes import as_dtype
from ..layout import Layout, aligned_bytes
from .library import Library, require_writable

_word_at = ctypes.c_size_t.from_address
_HEADER_BYTES = object.__basicsize__


def _pointer(array: NDArray[Any]) -> int:
    """As PyArray_DATA, whose place NumPy's ABI fixes. `array.ctypes.data` is five times slower."""
    return _word_at(id(array) + _HEADER_BYTES).value


def _allocator_in(
    new_bytes: Callable[[int], NDArray[Any]], layout: Layout
) -> Callable[[], NDArray[Any]]:
    shape, dtype = layout.shape, layout.dtype.numpy
    nbytes, strides = layout.span[1], [stride * dtype.itemsize for stride in layout.strides]
    return lambda: np.ndarray(shape, dtype, new_bytes(nbytes), 0, strides)


class NumPyLibrary(Library):
    noun = "a NumPy array"
    pointer = staticmethod(_pointer)
    size = operator.attrgetter("size")
    # Behaved is aligned and writable. Asking the latter alone warns for np.broadcast_arrays.
    facts = ("shape", "strides", "dtype", "flags.behaved")

    def inspect(self, arrays: list[Any], key: list[Any]) -> list[int]:
        if not all(array is None or issubclass(type(array), np.ndarray) for array in arrays):
            raise TypeError("only a NumPy array has its pointer where they do")
        return super().inspect(arrays, key)

    def layout(self, array: NDArray[Any], name: str) -> Layout:
        return Layout.of_numpy(array, as_dtype(array.dtype, f"the dtype of {name}"))

    def place(self, array: NDArray[Any]) -> None:
        return None

    def allocator(self, layout: Layout, beside: NDArray[Any]) -> Callable[[], NDArray[Any]]:
        if layout == Layout.dense(layout.shape, layout.dtype) or not layout.size:
            return functools.partial(np.empty, layout.shape, layout.dtype.numpy)
        return _allocator_in(functools.partial(np.empty, dtype=np.uint8), layout)

    def aligned_allocator(self, layout: Layout, beside: NDArray[Any]) -> Callable[[], NDArray[Any]]:
        return (
            _allocator_in(aligned_bytes, layout) if layout.size else self.allocator(layout, beside)
        )

    def scalar(self, value: float, beside: NDArray[Any]) -> NDArray[Any]:
        return np.array(value, np.float32)

    def require_usable(self, array: NDArray[Any], name: str, written: bool) -> None:
        # The first test spares plain arrays the import of numpy.ma.
        if type(array) is not np.ndarray and np.ma.isMaskedArray(array):
            raise TypeError(f"{name} is a masked array; give its values with {name}.filled(...)")
        as_dtype(array.dtype, f"the dtype of {name}")
        require_writable(not written or array.flags.writeable, name)

    def is_plain(self, array: NDArray[Any]) -> bool:
        return array.flags.aligned and array.dtype.isnative

    def plain_copy(self, array: NDArray[Any]) -> NDArray[Any]:
        return array.astype(array.dtype.newbyteorder("="))


LIBRARY = NumPyLibrary()
