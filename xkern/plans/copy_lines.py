"""The launches of xk::Copy, for arrays whose lines run along the same axis."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from .arguments import Field, Record, axes, ceil_div, divisor, i32, record
from .copy_effects import OUT, strided_along
from .copy_work import Copy, contiguous, indices
from .interleaving import Interleaving
from .recipe import Recipe
from .slices import launch_in_slices
from .walk import Axis, Fit, fit, index_bits, walked

# Threads in a block, and runs for each. The slower a run starts, the more must be in flight.
_ALIGNED_BLOCK, _RAGGED_BLOCK, _MASKED_LINES_BLOCK = (256, 1), (128, 2), (128, 4)
# For two pieces.
_FLAT_BLOCKS = {"Mask": (128, 4), "Masks": (128, 2), "Scale": (128, 2)}
_BY_ELEMENT_BLOCK = (128, 4)
_MOST_PIECES = 6


class CopyLines(NamedTuple):
    copy: Copy
    walk: Sequence[Axis]

    def launch(self, recipe: Recipe) -> str:
        copy, walk = self
        columns, aligned = walk[0].extent, copy.has_aligned_lines(walk)
        extra = copy.effects.extra(walk[0], copy.width, aligned)
        threads, steps = _RAGGED_BLOCK
        if aligned and extra != "Masks":
            threads, steps = _MASKED_LINES_BLOCK if extra == "Mask" else _ALIGNED_BLOCK
        # A line that starts anywhere has a short run first.
        shifted = fit(walked(copy.out.layout, walk, OUT), copy.width) == Fit.MISALIGNED
        per_line = ceil_div(columns + shifted * (copy.width - 1), copy.width)
        counts = [per_line, *(axis.extent for axis in walk[1:])]
        runs = threads * steps
        order = copy.order(walk, ceil_div(math.prod(counts), runs), runs * columns / per_line)
        bits = index_bits(order.total * runs, columns)
        added = copy.effects.params(walk, copy.width, bits)
        params = _params(copy, walk, counts, added, bits, order)
        kernel = copy.kernel("xk_copy", "xk::Copy", (threads, steps), bits, aligned, extra)
        launch_in_slices(recipe, kernel, params, order.total, threads)
        return f"{'aligned' if aligned else 'ragged'} lines in runs of {copy.width}{order.summary}"


def flat_pieces(copy: Copy, walk: Sequence[Axis]) -> int:
    """The most lines that a run meets, or 0 if the copy cannot go as one line."""
    pieces = ceil_div(copy.width - 1, walk[0].extent) + 1
    can = copy.effects.extra(walk[0], copy.width, aligned=False) != "Scales"
    return pieces if can and pieces <= _MOST_PIECES else 0


class OneLine(NamedTuple):
    """Dense lines, whose runs cross from each into the next."""

    copy: Copy
    walk: Sequence[Axis]
    pieces: int  # The most in a run.

    @property
    def is_by_element(self) -> bool:
        """Whether each element looks up a scale of its own."""
        return bool(self.copy.effects.scales) and self.pieces == self.copy.width

    def launch(self, recipe: Recipe) -> str:
        copy, walk, pieces = self
        extra = copy.effects.extra(walk[0], copy.width, aligned=False)
        if self.is_by_element:
            extra, (threads, steps) = "Scales", _BY_ELEMENT_BLOCK
        else:
            threads, steps = _FLAT_BLOCKS[extra]
            steps = max(1, 2 * steps // pieces)
        size, elements = copy.out.layout.size, threads * steps * copy.width
        order = copy.order(walk, ceil_div(size, elements), elements)
        bits = index_bits(order.total * elements)
        added = record(
            effect=copy.effects.params(walk, copy.width, bits),
            extents=Record([divisor(axis.extent, bits) for axis in walk[:-1]]),
        )
        flat = f"xk::FlatOf<{pieces}, {len(walk) - 1}>"
        kernel = copy.kernel("xk_copy", "xk::Copy", (threads, steps), bits, True, extra, flat)
        params = _params(copy, [contiguous(size)], [ceil_div(size, copy.width)], added, bits, order)
        launch_in_slices(recipe, kernel, params, order.total, threads)
        return f"one line in runs of {copy.width}, each of up to {pieces} pieces{order.summary}"


def _params(
    copy: Copy,
    walk: Sequence[Axis],
    counts: Sequence[int],
    added: Field,
    bits: int,
    order: Interleaving,
) -> Field:
    """`counts` are the walk's extents, but the first in runs."""
    return record(
        source=copy.source_params(walk, added, bits),
        out=strided_along(copy.out, walk, OUT),
        axes=axes(counts[::-1], bits),
        counts=indices(bits, math.prod(counts), walk[0].extent),
        keeps=i32(copy.keeps),
        order=order.field,
    )
