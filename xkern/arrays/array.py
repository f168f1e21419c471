"""xk.Array: a strided array on any device, for those who bring no framework."""

from __future__ import annotations

import operator
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..dtypes import DType
from ..layout import MAX_RANK, Layout, Shape
from ..plugin import HOST, Device, Memory
from . import dlpack, reserve
from .transfer import Transfer

_NEGLIGIBLE_BYTES = 1 << 16  # They come down in about the time of a launch.


class Array:
    """Made by `xk.asarray` and by ops. Its work is queued on its device's stream 0."""

    __slots__ = ("__weakref__", "_owner", "device", "layout", "pointer", "writable")

    def __init__(
        self, pointer: int, layout: Layout, device: Device, owner: object, writable: bool = True
    ) -> None:
        self.pointer = pointer
        self.layout = layout
        self.device = device
        self.writable = writable
        self._owner = owner

    @classmethod
    def allocator(cls, layout: Layout, device: Device) -> Callable[[], Array]:
        """A function that makes new arrays of a layout that has no negative strides."""
        allocate = reserve.allocator(device, layout.span[1])

        def new_array() -> Array:
            pointer, owner = allocate()
            return cls(pointer, layout, device, owner)

        return new_array

    @classmethod
    def empty(cls, shape: Sequence[int], dtype: DType, device: Device) -> Array:
        return cls.allocator(Layout.dense(shape, dtype), device)()

    @classmethod
    def upload(cls, values: NDArray[Any], dtype: DType, device: Device) -> Array:
        """A copy that keeps the order of the axes in memory, and what is broadcast."""
        transfer = Transfer(Layout.of_numpy(values, dtype), device)
        array = cls.allocator(transfer.layout, device)()
        transfer.upload(array.pointer, values.ctypes.data)
        array.writable = transfer.nbytes == values.nbytes
        return array

    def download(self, values: NDArray[Any]) -> None:
        """Fill a NumPy array of this shape and element size with this array's bits."""
        low, high = self.layout.span
        if values.flags.c_contiguous and self.layout == Layout.dense(self.shape, self.layout.dtype):
            self.device.download(values.ctypes.data, self.pointer, high)
        elif self.device.memory == HOST:
            values[...] = self.layout.view(self.pointer, values.dtype)
        elif (packed := self._packed()) is not None:
            values[...] = packed.numpy().view(values.dtype)
        else:
            span = np.empty(high - low, np.uint8)
            self.device.download(span.ctypes.data, self.pointer + low, high - low)
            values[...] = self.layout.view(span.ctypes.data - low, values.dtype)

    def _packed(self) -> Array | None:
        """A dense copy without repeats, if the gaps would cost more to download than it does."""
        from ..ops.copy import copy
        from ..runtime.devices import use

        stored = self.layout.stored
        gaps = stored.span[1] - stored.span[0] - stored.nbytes
        axes = sum(extent > 1 for extent in stored.shape)
        if gaps < _NEGLIGIBLE_BYTES or axes > MAX_RANK or not self.device.target.compiler:
            return None
        with use(self.device):
            packed: Array = copy(Array(self.pointer, stored, self.device, self._owner))
        return packed

    def numpy(self) -> NDArray[Any]:
        """A copy on the host. Waits for the work that makes the values."""
        values = np.empty(self.shape, self.dtype)
        self.download(values)
        return values

    def item(self) -> Any:
        """The one element, as a Python number. Waits for it."""
        if self.size != 1:
            raise ValueError(f"the array has shape {self.shape}; one value needs one element")
        return self.numpy().item()

    @property
    def shape(self) -> Shape:
        return self.layout.shape

    @property
    def ndim(self) -> int:
        return self.layout.ndim

    @property
    def size(self) -> int:
        return self.layout.size

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.layout.dtype.numpy

    @property
    def T(self) -> Array:
        """A view with the axes reversed."""
        return self._like(self._addresses().T)

    @property
    def mT(self) -> Array:
        """A view with the last two axes exchanged."""
        return self.swapaxes(-1, -2)

    def swapaxes(self, first: int, second: int) -> Array:
        return self._like(self._addresses().swapaxes(first, second))

    def transpose(self, *axes: Any) -> Array:
        """A view with the axes reordered, as in NumPy."""
        return self._like(self._addresses().transpose(*axes))

    def reshape(self, *shape: Any) -> Array:
        """A view of a row-major array in another shape, as in NumPy."""
        addresses = self._addresses()
        if not addresses.flags.c_contiguous:
            raise ValueError(f"an array with strides {self.layout.strides} is not row-major")
        return self._like(addresses.reshape(*shape))

    def __getitem__(self, index: Any) -> Array:
        """A view by integers, slices, None and `...`, as in NumPy."""
        # Any other index would make NumPy read the device's memory from the host.
        items = [_basic_index(item) for item in (index if isinstance(index, tuple) else [index])]
        return self._like(self._addresses()[(*items,) if ... in items else (*items, ...)])

    def __len__(self) -> int:
        return len(self._addresses())

    def __bool__(self) -> bool:
        return bool(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("an xk.Array becomes a NumPy array by a copy")
        return np.asarray(self.numpy(), dtype)

    def __repr__(self) -> str:
        return f"xk.Array(shape={self.shape}, dtype={self.layout.dtype}, device={self.device.name})"

    def __reduce__(self) -> tuple[Any, ...]:
        # A copied or pickled pointer would outlive its memory.
        from ..ops.asarray import asarray

        return asarray, (self.numpy(), self.device.name)

    def __dlpack_device__(self) -> Memory:
        return self.device.memory

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        if copy or dl_device not in (None, self.device.memory):
            raise BufferError("an xk.Array is shared where it lies; .numpy() makes a copy")
        addresses = self._addresses()
        if not self.writable:
            addresses.flags.writeable = False
        if stream not in (None, self.device.dlpack_stream()):
            if stream is not None and stream != dlpack.NO_ORDERING:
                self.device.order_streams(0, stream)
            # The consumer may let go with work still queued there, and stream 0 would reuse the
            # memory under it. The callback holds the memory until that work is done.
            release = weakref.finalize(addresses, lambda array: array.device.synchronize(), self)
            release.atexit = False
        return dlpack.export(addresses, self.layout.dtype, self.device.memory, max_version)

    def _addresses(self) -> NDArray[Any]:
        """A NumPy view that must never be read: it only computes pointers and strides."""
        return self.layout.view(self.pointer, owner=self._owner)

    def _like(self, addresses: NDArray[Any]) -> Array:
        layout = Layout.of_numpy(addresses, self.layout.dtype)
        return Array(addresses.ctypes.data, layout, self.device, self._owner, self.writable)


class Borrowed(Array):
    """Another library's array, for one call. From the host, it goes to any device in use."""

    __slots__ = ()


def _basic_index(item: Any) -> Any:
    if item is None or item is ... or isinstance(item, slice):
        return item
    if isinstance(item, int | np.integer) and not isinstance(item, bool):
        return operator.index(item)
    raise TypeError(
        f"an index is a {type(item).__name__}; an xk.Array takes integers, slices, None and ..."
    )
