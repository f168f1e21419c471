"""xk.asarray: any array, as an xk.Array on a device."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..arrays import dlpack, find_library, library_of
from ..arrays.array import Array
from ..plugin import HOST, Device, Memory
from ..runtime.devices import default_device, device_of, find_device, named_device

_PINNED_HOST_KINDS = (3, 11)  # Host memory that a GPU driver has locked.


def asarray(x: Any, device: str | Device | None = None) -> Array:
    """`x` as an xk.Array on `device`. A framework's array that is there already is shared.

    Without `device`, that is the device in use, else `x`'s own, else the first detected one.
    NumPy arrays and lists are always copied.
    """
    wanted = named_device() if device is None else find_device(device)
    if not isinstance(x, np.ndarray) and not hasattr(x, "__dlpack__"):
        x = np.asarray(x)
    kind: type = type(x)
    if library := find_library(kind):
        library.require_usable(x, "x", written=False)
        x = x if library.is_plain(x) else library.plain_copy(x)
    if isinstance(x, np.ndarray):
        dtype = library_of(x, "x").layout(x, "x").dtype
        return Array.upload(x, dtype, wanted or default_device())
    array = x if isinstance(x, Array) else _share(x)
    if wanted is None or wanted is array.device:
        return array
    layout = array.layout
    if array.device.memory == HOST:
        return Array.upload(layout.view(array.pointer), layout.dtype, wanted)
    bits = np.empty(layout.shape, layout.dtype.bits.numpy)
    array.download(bits)
    return Array.upload(bits, layout.dtype, wanted)


def _share(producer: Any) -> Array:
    if getattr(producer, "requires_grad", False):
        producer = producer.detach()  # Gradients are off, or it would have been refused.
    memory = Memory(*map(int, producer.__dlpack_device__()))
    on_host = memory.kind in (HOST.kind, *_PINNED_HOST_KINDS)
    device = find_device("cpu") if on_host else device_of(memory)
    shared = dlpack.share(producer, device.dlpack_stream(), "x")
    return Array(shared.pointer, shared.layout, device, shared.capsule, shared.writable)
