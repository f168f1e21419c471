"""CuPy arrays. Imported when the first one arrives."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from typing import Any

import cupy

from ..dtypes import as_dtype
from ..layout import Layout, alignment_of
from ..plugin import Memory
from ..runtime.script import Script
from .library import Library

# As DLPack numbers it. An array's own __dlpack_device__ refuses FP8.
_MEMORY_KIND = 10 if cupy.cuda.runtime.is_hip else 2
# Private parts of ndarray save a tenth of a small call. They are used only in the tested release.
_IS_TESTED = cupy.__version__.startswith("14.")
_HAS_ONE_DEVICE = cupy.cuda.runtime.getDeviceCount() == 1


def _on_device(number: int, function: Callable[[], Any]) -> Callable[[], Any]:
    if _HAS_ONE_DEVICE:
        return function
    current = cupy.cuda.runtime.getDevice

    def there() -> Any:
        if current() == number:
            return function()
        with cupy.cuda.Device(number):
            return function()

    return there


class CuPyLibrary(Library):
    noun = "a CuPy array"
    pointer = operator.attrgetter("data.ptr")
    size = operator.attrgetter("size")
    facts = ("shape", "strides", "dtype", *(() if _HAS_ONE_DEVICE else ("data.device_id",)))

    def differences(self, arrays: Mapping[str, Any], script: Script) -> list[str]:
        conditions = super().differences(arrays, script)
        for name, array in arrays.items():
            if _IS_TESTED and array.flags.c_contiguous:  # Its shape then settles its strides.
                conditions = [
                    f"not {name}._c_contiguous" if each.startswith(f"{name}.strides ") else each
                    for each in conditions
                ]
        return conditions

    def pointer_text(self, name: str, script: Script) -> str:
        return f"{name}.data.ptr"

    def stream_text(self, array: Any, script: Script) -> str:
        current_stream = script.name("current_stream", cupy.cuda.get_current_stream)
        return f"{current_stream}({script.name('device', array.device.id)}).ptr"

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
        is_dense = not nbytes or layout == Layout.dense(shape, layout.dtype)
        given = None if is_dense else strides
        ndarray, alloc = cupy.ndarray, cupy.cuda.alloc  # It allocates no FP8 itself.
        if not _IS_TESTED:
            return _on_device(beside.device.id, lambda: ndarray(shape, dtype, alloc(nbytes), given))
        new = ndarray.__base__.__new__

        def allocate() -> Any:
            array = new(ndarray)
            array._init(shape, dtype, alloc(nbytes), given)
            return array

        return _on_device(beside.device.id, allocate)

    def scratch_allocator(self, nbytes: int, beside: Any) -> Callable[[], tuple[int, object]]:
        alloc = cupy.cuda.alloc
        return _on_device(beside.device.id, lambda: ((memory := alloc(nbytes)).ptr, memory))

    def scalar(self, value: float, beside: Any) -> Any:
        with beside.device:
            return cupy.full((), value, cupy.float32)

    def require_usable(self, array: Any, name: str, written: bool) -> None:
        self.layout(array, name)

    def stream_getter(self, array: Any) -> Callable[[], int]:
        number, current_stream = array.device.id, cupy.cuda.get_current_stream
        return lambda: current_stream(number).ptr


LIBRARY = CuPyLibrary()
