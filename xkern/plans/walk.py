"""The axes along which a kernel walks several arrays together, and how their lines lie."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from enum import IntEnum
from typing import NamedTuple

from ..layout import VECTOR_BYTES, Layout

# A tile is mostly empty if either of its axes is shorter, and the cache serves lines this short.
LEAST_TRANSPOSED = 16


class Axis(NamedTuple):
    """`strides` has an entry for each array."""

    extent: int
    strides: tuple[int, ...]
    is_plain: bool = True  # Whether a place along it means no more than an address.
    number: int = -1  # Among the arrays' own axes. One that was merged has its fastest part's.


def merged(listed: Iterable[Axis], by: int) -> list[Axis]:
    """From the fastest in the memory of array number `by` to the slowest, in as few as can be."""
    result: list[Axis] = []
    for axis in sorted(listed, key=lambda axis: (axis.extent == 1, abs(axis.strides[by]))):
        if axis.is_plain and axis.extent == 1:
            continue
        inner = result[-1] if result and result[-1].is_plain and axis.is_plain else None
        if inner and axis.strides == tuple(stride * inner.extent for stride in inner.strides):
            result[-1] = inner._replace(extent=inner.extent * axis.extent)
        else:
            result.append(axis)
    return result


class Fit(IntEnum):
    """An xk::Fit."""

    ALIGNED = 0
    MISALIGNED = 1
    STRIDED = 2


def fit(layout: Layout, width: int) -> Fit:
    """How runs of `width` along the last axis lie."""
    *outer, (_, stride) = layout.axes
    if stride != 1:
        return Fit.STRIDED
    nbytes = min(width * layout.dtype.size, VECTOR_BYTES)
    pitches = [pitch * layout.dtype.size for extent, pitch in outer if extent > 1]
    aligned = not any(each % nbytes for each in (layout.alignment, *pitches))
    return Fit.ALIGNED if aligned else Fit.MISALIGNED


def walked(layout: Layout, walk: Sequence[Axis], index: int) -> Layout:
    """The array whose strides are number `index`, with the walk's first axis last."""
    return layout.with_axes([(axis.extent, axis.strides[index]) for axis in reversed(walk)])


def index_bits(*counts: int) -> int:
    """The size of the integers that count to these, and on to the end of a block's work."""
    return 32 if max(counts) < 2**31 - 2**16 else 64
