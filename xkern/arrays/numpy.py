"""NumPy arrays. They have no device of their own."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..dtypes import as_dtype
from ..layout import VECTOR_BYTES, Layout
from .library import Library, require_writable


class NumPyLibrary(Library):
    noun = "a NumPy array"
    pointer = staticmethod(lambda array: array.ctypes.data)

    @staticmethod
    def inspect(arrays: list[Any], key: list[Any]) -> list[int]:
        pointers = []
        for array in arrays:
            pointer, read_only = (0, False) if array is None else array.__array_interface__["data"]
            pointers.append(pointer)
            key.append(type(array))
            if array is not None:
                key += (array.shape, array.strides, array.dtype, pointer % VECTOR_BYTES, read_only)
        return pointers

    def layout(self, array: NDArray[Any], name: str) -> Layout:
        return Layout.of_numpy(array, as_dtype(array.dtype, f"the dtype of {name}"))

    def place(self, array: NDArray[Any]) -> None:
        return None

    def allocator(self, layout: Layout, beside: NDArray[Any]) -> Callable[[], NDArray[Any]]:
        shape, dtype = layout.shape, layout.dtype.numpy
        if layout == Layout.dense(shape, layout.dtype) or not layout.size:
            return functools.partial(np.empty, shape, dtype)
        nbytes, strides = layout.span[1], [stride * dtype.itemsize for stride in layout.strides]
        return lambda: np.ndarray(shape, dtype, np.empty(nbytes, np.uint8), 0, strides)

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
