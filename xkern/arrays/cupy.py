"""CuPy arrays. Imported when the first one arrives."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import cupy

from ..dtypes import as_dtype
from ..layout import Layout, alignment_of
from ..plugin import Memory
from .library import Library

# As DLPack numbers it. An array's own __dlpack_device__ refuses FP8.
_MEMORY_KIND = 10 if cupy.cuda.runtime.is_hip else 2


class CuPyLibrary(Library):
    noun = "a CuPy array"
    pointer = operator.attrgetter("data.ptr")
    size = operator.attrgetter("size")
    facts = operator.attrgetter("shape", "strides", "dtype", "data.device_id")

    def layout(self, array: Any, name: str) -> Layout:
        dtype = as_dtype(array.dtype, f"the dtype of {name}")
        if any(offset % dtype.size for offset in (array.data.ptr, *array.strides)):
            raise ValueError(f"{name} is not aligned to its elements; pass {name}.copy()")
        strides = tuple(stride // dtype.size for stride in array.strides)
        return Layout(array.shape, strides, dtype, alignment_of(array.data.ptr))

    def place(self, array: Any) -> Memory:
        return Memory(_MEMORY_KIND, array.device.id)

    def allocator(self, layout: Layout, beside: Any) -> Callable[[], Any]:
        shape, dtype, nbytes = layout.shape, layout.dtype.numpy, layout.span[1]
        strides = tuple(stride * layout.dtype.size for stride in layout.strides)
        number, current = beside.device.id, cupy.cuda.runtime.getDevice
        ndarray, alloc = cupy.ndarray, cupy.cuda.alloc
        new = ndarray.__base__.__new__
        given = strides if nbytes else None

        def allocate() -> Any:
            if current() != number:
                with cupy.cuda.Device(number):
                    return allocate()
            # What the constructor does, without its layers of Python. It allocates no FP8 itself.
            array = new(ndarray)
            array._init(shape, dtype, alloc(nbytes), given)
            return array

        return allocate

    def scalar(self, value: float, beside: Any) -> Any:
        with beside.device:
            return cupy.full((), value, cupy.float32)

    def require_usable(self, array: Any, name: str, written: bool) -> None:
        self.layout(array, name)

    def stream_getter(self, array: Any) -> Callable[[], int]:
        number, current_stream = array.device.id, cupy.cuda.get_current_stream
        return lambda: current_stream(number).ptr


LIBRARY = CuPyLibrary()
