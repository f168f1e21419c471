"""The ways in which a user reaches an op, and one case's tensors as each of them sees them."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from ...arrays import library_of
from ...arrays.array import Array
from ...dtypes import DTYPES
from ...layout import Layout
from ...ops.asarray import asarray
from ...ops.quantize import Quantized, unchecked
from ...plugin import Device


def each_array(function: Callable[[Any], Any], value: Any) -> Any:
    """`value` with `function` applied to the arrays in it."""
    if isinstance(value, Quantized):
        return unchecked(function(value.data), function(value.scale), value.block)
    if isinstance(value, tuple | list):
        return [each_array(function, each) for each in value]
    return function(value)


def as_own(array: Any, device: Device) -> Array:
    """A view of any library's array. NumPy's are copied."""
    if isinstance(array, np.ndarray):
        return asarray(array, device)
    library = library_of(array, "an array")
    return Array(library.pointer(array), library.layout(array, "an array"), device, array)


def as_cupy(tensor: torch.Tensor, device: Device) -> Any:
    cupy, own = importlib.import_module("cupy"), as_own(tensor, device)
    memory = cupy.cuda.UnownedMemory(own.pointer, own.layout.span[1], tensor, device.memory.number)
    strides = [stride * own.layout.dtype.size for stride in own.layout.strides]
    return cupy.ndarray(own.shape, own.dtype, cupy.cuda.MemoryPointer(memory, 0), strides)


def as_numpy(tensor: torch.Tensor, device: Device) -> Any:
    """A copy on the host, with the same strides."""
    own = as_own(tensor, device)
    span = np.empty(own.layout.span[1], np.uint8)
    device.download(span.ctypes.data, own.pointer, span.nbytes)
    return own.layout.view(span.ctypes.data, own.dtype, owner=span)


def as_tensor(array: Any, device: Device) -> torch.Tensor:
    own = as_own(array, device)
    dtype = own.layout.dtype
    # By way of integers, since not every release of PyTorch takes FP8 through DLPack.
    integers = Layout(own.shape, own.layout.strides, DTYPES[f"int{8 * dtype.size}"])
    return torch.from_dlpack(Array(own.pointer, integers, device, own)).view(
        getattr(torch, dtype.name)
    )


def as_host_tensor(array: Any) -> torch.Tensor:
    """A view of a NumPy array, even of a type that torch.from_numpy lacks."""
    return torch.from_numpy(array.view(f"i{array.itemsize}")).view(getattr(torch, array.dtype.name))


def by_hand(peer: Callable[..., Any], place: torch.device) -> Callable[..., Any]:
    """`peer` for NumPy arrays: they are copied to `place`, and its results are copied back."""

    def upload(array: Any) -> torch.Tensor:
        return as_host_tensor(array).to(place)

    return lambda *arrays: each_array(torch.Tensor.cpu, peer(*each_array(upload, arrays)))
