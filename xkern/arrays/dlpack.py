"""DLPack capsules, in and out."""

from __future__ import annotations

import ctypes
from typing import Any, NamedTuple

from numpy.typing import NDArray

from ..dtypes import DTYPES, DType
from ..layout import Layout, alignment_of
from ..plugin import Memory

NO_ORDERING = -1  # The stream by which a consumer says that it orders the work itself.
_READ_ONLY = 1


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("memory_kind", ctypes.c_int32),
        ("memory_number", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("type_code", ctypes.c_uint8),
        ("type_bits", ctypes.c_uint8),
        ("type_lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _open(capsule: object) -> tuple[_Tensor, int]:
    """The tensor in a capsule, and its flags."""
    name = _capsule_name(capsule)
    address = _capsule_pointer(capsule, name)
    if name == b"dltensor":
        return _Tensor.from_address(address), 0
    versioned = _Versioned.from_address(address)
    return versioned.tensor, versioned.flags


def export(
    addresses: NDArray[Any], dtype: DType, memory: Memory, max_version: tuple[int, int] | None
) -> object:
    """A capsule of the array that `addresses` stands for, which it keeps alive.

    NumPy builds it, so that its deleter is C code and safe from any thread, even at exit.
    """
    try:
        capsule = addresses.__dlpack__(max_version=max_version)
    except TypeError:  # Before NumPy 2.1.
        capsule = addresses.__dlpack__()
    tensor, _ = _open(capsule)
    tensor.memory_kind, tensor.memory_number = memory
    tensor.type_code = dtype.dlpack_code
    return capsule


class Shared(NamedTuple):
    pointer: int
    layout: Layout
    writable: bool
    capsule: object  # Left unconsumed, so that dropping it runs the producer's deleter.


def share(producer: Any, stream: int | None, name: str) -> Shared:
    """A producer's memory, ready for work on `stream`."""
    try:
        capsule = producer.__dlpack__(stream=stream, max_version=(1, 0))
    except TypeError:  # The protocol's way to meet a producer from before version 1.
        capsule = producer.__dlpack__(stream=stream)
    tensor, flags = _open(capsule)
    found = (tensor.type_code, tensor.type_bits, tensor.type_lanes)
    for dtype in DTYPES.values():
        if found == (dtype.dlpack_code, 8 * dtype.size, 1):
            break
    else:
        raise TypeError(f"{name} has DLPack type {found}; xkern knows {', '.join(DTYPES)}")
    pointer = (tensor.data or 0) + tensor.byte_offset
    if pointer % dtype.size:
        raise ValueError(f"{name} starts at {pointer:#x}; it must be aligned to its elements")
    layout = Layout.dense(tensor.shape[: tensor.ndim], dtype)
    strides = tuple(tensor.strides[: tensor.ndim]) if tensor.strides else layout.strides
    layout = layout._replace(strides=strides, alignment=alignment_of(pointer))
    return Shared(pointer, layout, not flags & _READ_ONLY, capsule)
