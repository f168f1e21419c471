"""The predicated copy, with shortcuts where NumPy's plain way is slow."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xkern import reference
from xkern.plugin import CopyProblem, Layout, Runner, memory_order

from .views import bits_at, values_at

# A transposing copy goes in strips of this many columns, or of more to have this many elements.
_STRIP_COLUMNS, _STRIP_ELEMENTS = 64, 1 << 15
# Fewer rows gain nothing, and the lines that fewer columns read stay in the cache anyway.
_LEAST_ROWS, _LEAST_COLUMNS = 16, 512


def runner(problem: CopyProblem) -> Runner:
    src, out, fill = problem.src, problem.out, problem.fill
    converts = src.dtype != out.dtype or problem.multiplies or problem.scales
    is_whole = not (problem.where or problem.lengths) and src.shape == out.shape
    if is_whole and not converts:
        return _in_strips(src, out) or _at_once(src, out)
    src_at, out_at, out_bits_at = values_at(src), values_at(out), bits_at(out)
    where_at, lengths_at, scales_at = (
        values_at(layout) if layout else lambda pointer: None
        for layout in (problem.where, problem.lengths, problem.scales)
    )
    inside: tuple[Any, ...] = (*map(slice, src.shape), ...)
    order = memory_order(out, range(out.ndim))

    def factor(values: Sequence[Any]) -> Any:
        if (scales := scales_at(values[3])) is not None:
            return reference.multipliers(scales, problem.block, src.shape, problem.reciprocal)
        return values[5] if problem.multiplies else None

    def convert(stream: int, values: Sequence[Any]) -> None:
        source, result = src_at(values[0]), out_at(values[4])
        reference.convert_into(result, source, factor(values), problem.saturate, problem.reciprocal)

    def mask_and_pad(stream: int, values: Sequence[Any]) -> None:
        source, bits = src_at(values[0]), out_bits_at(values[4])
        if converts:
            source = reference.convert(source, out.dtype.numpy, factor(values), problem.saturate)
        source = source.view(bits.dtype)
        mask = reference.mask_of(src.shape, where_at(values[1]), lengths_at(values[2]))
        if mask is None or fill is None:
            return reference.copy_into(bits, source, mask, fill=fill)
        # Given layouts that disagree, NumPy would go through the axes as they come.
        mask = np.array(mask, copy=False, ndmin=out.ndim).transpose(order)
        _select(bits[inside].transpose(order), source.transpose(order), mask, fill)
        return reference.fill_beyond(bits, src.shape, fill)

    return convert if is_whole else mask_and_pad


def _select(out: NDArray[Any], bits: NDArray[Any], mask: NDArray[Any], fill: int) -> None:
    """Store `bits` where `mask` is set, and `fill` elsewhere.

    `np.where` needs a temporary, and its branch costs ten times this on a scattered mask.
    """
    if not fill:
        np.multiply(bits, mask, out)
        return
    filler = out.dtype.type(fill)
    np.bitwise_xor(bits, filler, out)
    out *= mask
    out ^= filler


def _at_once(src: Layout, out: Layout) -> Runner:
    src_at, out_at = bits_at(src), bits_at(out)

    def run(stream: int, values: Sequence[Any]) -> None:
        out_at(values[4])[...] = src_at(values[0])

    return run


def _in_strips(src: Layout, out: Layout) -> Runner | None:
    """For a transpose: NumPy fills whole rows of `out`, and so drops src's lines from the cache."""

    def fastest(layout: Layout) -> int:
        return memory_order(layout, [axis for axis in range(out.ndim) if out.shape[axis] > 1])[-1]

    if out.size < 2 * _STRIP_ELEMENTS or (axis := fastest(out)) == fastest(src):
        return None
    rows, columns = out.shape[fastest(src)], out.shape[axis]
    width = max(_STRIP_COLUMNS, _STRIP_ELEMENTS // rows)
    if rows < _LEAST_ROWS or columns < max(_LEAST_COLUMNS, 2 * width) or not src.stride_along(axis):
        return None
    src_at, out_at = bits_at(src), bits_at(out)

    def run(stream: int, values: Sequence[Any]) -> None:
        source, result = src_at(values[0]).swapaxes(0, axis), out_at(values[4]).swapaxes(0, axis)
        for first in range(0, columns, width):
            result[first : first + width] = source[first : first + width]

    return run
