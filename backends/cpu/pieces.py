"""Cuts arrays of one shape into pieces that stay in the cache while NumPy passes over them.

A *region* is what of an array has blocks of one shape. A fold cuts that into *groups* of lines, and
a group along its lines into *parts*, each of which is a piece.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from xkern.plans.arguments import ceil_div
from xkern.plugin import Layout, in_memory_order, memory_order

from .views import values_at

PIECE_ELEMENTS = 1 << 18
_STRETCH = 2  # A piece may be this many times larger, if it then holds whole lines.
_STREAK = 256  # The elements in a row that each array should have in a piece.
_LEAST_STREAK = 64  # With fewer, memory is so slow that it is better to cut the lines.
SHORT = 32  # NumPy spends more time between loops shorter than this than in them.
_FOLDED = 64  # A part folds at least this many elements, so that merging its totals costs little.

Index = tuple[slice, ...]
_ALL = slice(None)


class Operand(NamedTuple):
    """An array, which starts `offset` bytes after the pointer that the call gives."""

    layout: Layout
    offset: int = 0


class Pieces:
    """A walk over a source, its result and any smaller arrays that are broadcast to their shape.

    If it `folds`, the last array has an element for each line, and stride 0 along the lines.
    With `whole_lines`, a group has one part wherever that fits. Without folds, it always has.

    `layouts` are the operands' with their axes merged, in the order that suits work on a piece:
    that of the source's memory, unless its fastest axis is short.
    """

    def __init__(self, operands: Sequence[Operand], folds: bool = False, whole_lines: bool = False):
        layouts = in_memory_order(
            [each.layout for each in operands], range(operands[0].layout.ndim)
        )
        layouts = [each if each.ndim else each.with_axes([(1, 1)]) for each in layouts]
        shape = layouts[0].shape
        order = list(range(len(shape)))
        folded = [axis for axis in order if folds and not layouts[-1].strides[axis]]
        extents = _extents(layouts[1], folded, whole_lines)
        if extents[-1] < SHORT:
            order.append(order.pop(max(order[::-1], key=extents.__getitem__)))
        self.layouts = [each.permuted(order) for each in layouts]
        self.folded = sorted(map(order.index, folded))
        cuts = [_slices(shape[axis], extents[axis]) for axis in order]
        self._groups = [[_ALL] if axis in self.folded else cut for axis, cut in enumerate(cuts)]
        self._parts = [cut if axis in self.folded else [_ALL] for axis, cut in enumerate(cuts)]
        self.has_one_part = all(len(cut) == 1 for cut in self._parts)
        self._viewers = [
            (values_at(layout.stored if slot else layout), each.offset)
            for slot, (layout, each) in enumerate(zip(self.layouts, operands, strict=True))
        ]

    def arrays(self, *pointers: int) -> list[NDArray[Any]]:
        """The operands that are given a pointer. But for the source, none repeats an element."""
        viewers = zip(self._viewers, pointers, strict=False)
        return [view(pointer + offset) for (view, offset), pointer in viewers]

    def groups(self) -> Iterator[Index]:
        return itertools.product(*self._groups)

    def parts(self) -> Iterator[Index]:
        return itertools.product(*self._parts)


def piece_of(array: NDArray[Any], index: Index) -> NDArray[Any]:
    """`array[index]`, where `array` may be broadcast."""
    return array[tuple(cut if n > 1 else _ALL for cut, n in zip(index, array.shape, strict=True))]


def _slices(extent: int, most: int) -> list[slice]:
    """The fewest that are at most `most` long, and about equal."""
    step = ceil_div(extent, ceil_div(extent, most))
    return [slice(start, min(start + step, extent)) for start in range(0, extent, step)]


def _extents(result: Layout, folded: Sequence[int], whole_lines: bool) -> list[int]:
    """A piece's shape. The axes are in the order of the source's memory."""
    shape, read = result.shape, range(result.ndim)
    written = [axis for axis in memory_order(result, read) if result.strides[axis]]

    def grown(extents: list[int], order: Sequence[int], wanted: int, limit: int) -> list[int]:
        """Until the fastest axes in `order` have `wanted` elements, or the piece has `limit`."""
        extents = extents.copy()
        for axis in reversed(order):
            room = limit // (math.prod(extents) // extents[axis])
            extents[axis] = max(extents[axis], min(shape[axis], wanted, room))
            if extents[axis] < shape[axis]:
                break
            wanted = ceil_div(wanted, shape[axis])
        return extents

    def with_streaks(extents: list[int], streak: int, limit: int) -> list[int]:
        # A reduction writes little, and so can do with shorter ones.
        written_streak = max(streak * result.stored.size // result.size, 1)
        return grown(grown(extents, read, streak, limit), written, written_streak, limit)

    one_line = [shape[axis] if axis in folded else 1 for axis in read]
    extents = with_streaks(one_line, _LEAST_STREAK, result.size)
    if not whole_lines or math.prod(extents) > _STRETCH * PIECE_ELEMENTS:
        extents = [1] * result.ndim
    # In order of need, while there is room.
    extents = with_streaks(extents, _STREAK, PIECE_ELEMENTS)
    extents = grown(extents, folded, _FOLDED, PIECE_ELEMENTS)
    return grown(extents, read, PIECE_ELEMENTS, PIECE_ELEMENTS)


def count_regions(shape: Sequence[int], block: Sequence[int]) -> int:
    return math.prod(1 + bool(extent % size) for extent, size in zip(shape, block, strict=True))


def by_blocks(
    arrays: Sequence[Layout], per_block: Layout, block: Sequence[int]
) -> Iterator[list[Operand]]:
    """The regions of `arrays`, with each axis split into blocks and places in a block.

    The last operand of each is `per_block`, which has an element for each block.
    """
    # Along each axis, the whole blocks and then the short one: the first, how many, and their size.
    stretches = [
        [(0, extent // size, size), (extent // size, 1, extent % size)]
        for extent, size in zip(arrays[0].shape, block, strict=True)
    ]
    present = ([(first, n, size) for first, n, size in axis if n and size] for axis in stretches)
    for region in itertools.product(*present):
        operands = []
        for layout in arrays:
            pitches = [step * size for step, size in zip(layout.strides, block, strict=True)]
            operands.append(_split(layout, region, pitches, layout.strides))
        yield [*operands, _split(per_block, region, per_block.strides, [0] * len(block))]


def _split(
    layout: Layout,
    region: Sequence[tuple[int, int, int]],
    pitches: Sequence[int],
    steps: Sequence[int],
) -> Operand:
    """`pitches` are the strides from block to block, and `steps` those within one."""
    axes, offset = [], 0
    for (first, count, size), pitch, step in zip(region, pitches, steps, strict=True):
        axes += [(count, pitch), (size, step)]
        offset += first * pitch * layout.dtype.size
    return Operand(layout.with_axes(axes), offset)
