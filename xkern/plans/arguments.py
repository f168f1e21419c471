"""A kernel's parameters: laid out once as C++ would, and patched with each call's pointers."""

from __future__ import annotations

import ctypes
import struct
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any

from ..dtypes import DType, float32, float64, int32
from ..layout import MAX_RANK

# A word of the parameters, the index of one of a call's values, and an offset. Each call does
# `word.value = values[index] + offset`, so the word is a ctypes number or has such a property.
Patch = tuple[Any, int, int]

_CTYPES: dict[DType, Any] = {
    float32: ctypes.c_float,
    float64: ctypes.c_double,
    int32: ctypes.c_int32,
}


def ceil_div(value: int, divisor: int) -> int:
    return -(-value // divisor)


def log2(count: int) -> int:
    """Rounded down."""
    return count.bit_length() - 1


def round_up(value: int, multiple: int) -> int:
    return ceil_div(value, multiple) * multiple


class Field(ABC):
    """A member of a parameter struct."""

    size: int
    alignment: int

    @abstractmethod
    def place(self, address: int) -> Iterable[Patch]:
        """Write what is constant at `address`, and say what each call must add."""


class Constant(Field):
    """Numbers of one type, in the notation of the struct module."""

    def __init__(self, code: str, *values: float) -> None:
        self.content = struct.pack(f"{len(values)}{code}", *values)
        self.size = len(self.content)
        self.alignment = struct.calcsize(code)

    def place(self, address: int) -> Iterable[Patch]:
        ctypes.memmove(address, self.content, self.size)
        return ()


def i32(*values: int) -> Field:
    return Constant("i", *values)


def i64(*values: int) -> Field:
    return Constant("q", *values)


def number(value: float, dtype: DType) -> Field:
    return Constant(dtype.numpy.char, value)


class Address(Field):
    """A pointer that each call brings: its value number `slot`, plus `offset` bytes."""

    size = alignment = 8

    def __init__(self, slot: int, offset: int = 0) -> None:
        self.slot = slot
        self.offset = offset

    def moved(self, nbytes: int) -> Address:
        return Address(self.slot, self.offset + nbytes)

    def place(self, address: int) -> Iterable[Patch]:
        return [(ctypes.c_uint64.from_address(address), self.slot, self.offset)]


class Scalar(Field):
    """A float32, float64 or int32 that each call brings, as its value number `slot`."""

    def __init__(self, slot: int, dtype: DType = float32) -> None:
        self.slot = slot
        self.size = self.alignment = dtype.size
        self.ctype = _CTYPES[dtype]

    def place(self, address: int) -> Iterable[Patch]:
        return [(self.ctype.from_address(address), self.slot, 0)]


class Record(Field):
    """A struct or an array."""

    def __init__(self, members: Sequence[Field]) -> None:
        self.members: list[tuple[int, Field]] = []
        end = 0
        for member in members:
            offset = round_up(end, member.alignment)
            self.members.append((offset, member))
            end = offset + member.size
        self.alignment = max(member.alignment for member in members)
        self.size = round_up(end, self.alignment)

    def place(self, address: int) -> Iterable[Patch]:
        return [
            patch for offset, member in self.members for patch in member.place(address + offset)
        ]


def record(**members: Field) -> Record:
    """A struct. The order is that of the C++ members; the names are for the reader."""
    return Record(list(members.values()))


def divisor(value: int, bits: int = 32) -> Field:
    """An xk::Divisor, after Granlund and Montgomery's division by invariant integers."""
    shift = (value - 1).bit_length()
    multiplier = (((1 << shift) - value) << bits) // value + 1
    return record(numbers=Constant("I" if bits == 32 else "Q", value, multiplier), shift=i32(shift))


def axes(shape: Sequence[int], bits: int = 64, capacity: int = MAX_RANK) -> Field:
    """An xk::Axes."""
    extents = [divisor(extent, bits) for extent in reversed(shape)]
    unused = [divisor(1, bits)] * (capacity - len(shape))
    return record(rank=i32(len(shape)), extents=Record(extents + unused))


def strided(address: Field, strides: Sequence[int]) -> Field:
    """An xk::Strided."""
    return record(data=address, strides=i64(*reversed(strides), *[0] * (MAX_RANK - len(strides))))
