"""PyTorch tensors. Imported when the first one arrives."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, is_grad_enabled

from ..dtypes import as_dtype
from ..layout import VECTOR_BYTES, Layout, alignment_of
from ..plugin import HOST, Memory
from .library import Library


class TorchLibrary(Library):
    noun = "a PyTorch tensor"
    pointer = staticmethod(Tensor.data_ptr)
    # Autograd then notices if a tensor that it saved has been overwritten.
    mark_written = staticmethod(torch.autograd.graph.increment_version)

    @staticmethod
    def inspect(arrays: list[Any], key: list[Any]) -> list[int]:
        pointers = []
        for array in arrays:
            if array is None:
                pointers.append(0)
                key.append(None)
                continue
            pointers.append(pointer := array.data_ptr())
            key += (
                array.shape,
                array.stride(),
                array.dtype,
                array.get_device(),
                pointer and pointer % VECTOR_BYTES + 1,  # 0 sets apart tensors with no memory.
                array.is_neg(),
                array.requires_grad and is_grad_enabled(),
            )
        return pointers

    def layout(self, array: Tensor, name: str) -> Layout:
        dtype = as_dtype(array.dtype, f"the dtype of {name}")
        return Layout(tuple(array.shape), array.stride(), dtype, alignment_of(array.data_ptr()))

    def place(self, array: Tensor) -> Memory:
        return HOST if array.is_cpu else Memory(*map(int, array.__dlpack_device__()))

    def allocator(self, layout: Layout, beside: Tensor) -> Callable[[], Tensor]:
        dtype = getattr(torch, layout.dtype.name)
        shape, strides, device = layout.shape, layout.strides, beside.device
        anywhere = functools.partial(
            torch.empty_strided, shape, strides, dtype=dtype, device=device
        )
        # What compiled graphs allocate with. It takes half the time, but only the current device.
        here = getattr(torch._C._dynamo.guards, f"_empty_strided_{device.type}", None)
        if beside.is_cpu or here is None:
            return anywhere
        current, index = getattr(torch._C, f"_{device.type}_getDevice"), device.index
        return lambda: here(shape, strides, dtype) if current() == index else anywhere()

    def scalar(self, value: float, beside: Tensor) -> Tensor:
        return torch.full((), value, dtype=torch.float32, device=beside.device)

    def require_usable(self, array: Tensor, name: str, written: bool) -> None:
        if array.layout != torch.strided or array.is_nested:
            kind = "nested" if array.is_nested else array.layout
            raise TypeError(f"{name} is a {kind} tensor; it must be a dense one")
        if array.is_meta or (array.numel() and not _has_memory(array)):
            kind = "meta tensor" if array.is_meta else type(array).__name__
            raise TypeError(f"{name} is a {kind} with no memory of its own; it must hold values")
        if array.requires_grad and is_grad_enabled():
            raise ValueError(
                f"{name} requires gradients, and this op has no backward pass; call it under"
                f" torch.no_grad(), or pass {name}.detach()"
            )

    def stream_getter(self, array: Tensor) -> Callable[[], int]:
        if array.is_cpu:
            return super().stream_getter(array)
        # The public current_stream() builds an object, at a fifth of a whole call's cost.
        raw_stream = getattr(torch._C, f"_{array.device.type}_getCurrentRawStream")
        return functools.partial(raw_stream, array.device.index)

    def is_plain(self, array: Tensor) -> bool:
        return not array.is_neg()

    def plain_copy(self, array: Tensor) -> Any:
        return array.resolve_neg()


def _has_memory(array: Tensor) -> bool:
    try:
        return bool(array.data_ptr())
    except RuntimeError:
        return False


LIBRARY = TorchLibrary()
