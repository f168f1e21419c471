"""An assignment of one piece to another, in the way that is quickest for their strides."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .workspace import Workspace

_LINE_BYTES = 64  # Of the cache.
_STRIP_BYTES = 1 << 15  # Of the source's cache lines that a transposing move reads in turn.
_FEW = 6  # NumPy takes longer to start a loop than to move this many elements.


def move(out: NDArray[Any], source: NDArray[Any], space: Workspace) -> None:
    """`out[...] = source`, which has as many axes. Integers may lose their upper bits.

    NumPy always loops along the fastest axis of `out`, so that is cut into strips where it is very
    short, or where the source has it across its rows.
    """
    if out.flags.c_contiguous and source.flags.c_contiguous and out.shape == source.shape:
        out[...] = source
        return
    inner = _slowest_first(out)[-1]
    out, source = out.swapaxes(0, inner), source.swapaxes(0, inner)
    pitch = abs(source.strides[0]) if len(source) > 1 else 0
    width = len(out)
    if width <= _FEW:
        width = 1
    elif pitch > source.itemsize:
        width = _STRIP_BYTES // min(pitch, _LINE_BYTES)
        if pitch > _LINE_BYTES:
            source = _padded(source, min(out, source, key=lambda each: each.itemsize).dtype, space)
    for first in range(0, len(out), width):
        out[first : first + width] = source[first : first + width] if pitch else source[:1]


def move_masked(
    out: NDArray[Any], bits: NDArray[Any], mask: NDArray[Any], fill: int | None, space: Workspace
) -> None:
    """`select`, for any strides. With no `fill`, the other elements are not written."""
    if fill is None:
        return np.copyto(out, bits, where=mask)
    order = _slowest_first(out)
    out, bits, mask = (each.transpose(order) for each in (out, bits, mask))
    if bits.strides[-1] != out.strides[-1]:
        move(out, bits, space)
        bits = out
    factors = space.array("mask", mask.shape, out.dtype)
    move(factors, mask, space)
    return select(out, bits, factors, fill)


def select(out: NDArray[Any], bits: NDArray[Any], mask: NDArray[Any], fill: int) -> None:
    """Store `bits` where `mask` is set, and `fill` elsewhere.

    `np.where` needs a temporary, and its branch costs ten times this on a scattered mask.
    """
    if not fill:
        np.multiply(bits, mask, out)
    else:
        filler = out.dtype.type(fill)
        np.bitwise_xor(bits, filler, out)
        out *= mask
        out ^= filler


def _padded(source: NDArray[Any], dtype: np.dtype[Any], space: Workspace) -> NDArray[Any]:
    """A copy that is in the cache, and whose first axis is spread over all of the cache's sets."""
    order = _slowest_first(source)
    rows = source.transpose(order)
    outer = rows.shape[: order.index(0) + 1]
    length = rows.size // math.prod(outer)
    is_round = length * dtype.itemsize % (2 * _LINE_BYTES) == 0
    pitch = length + is_round * _LINE_BYTES // dtype.itemsize
    copy = space.array("padded", (*outer, pitch), dtype)[..., :length].reshape(rows.shape)
    copy[...] = rows
    return copy.transpose([order.index(axis) for axis in range(source.ndim)])


def _slowest_first(array: NDArray[Any]) -> list[int]:
    shape, strides = array.shape, array.strides
    return sorted(range(array.ndim), key=lambda axis: (shape[axis] > 1, -abs(strides[axis])))
