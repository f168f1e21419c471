"""Arrays split into their blocks, in any library that slices and reshapes as NumPy does."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from ..ops import blocks
from ..ops.blocks import Block


def paired(counts: Sequence[int], sizes: Sequence[int]) -> tuple[int, ...]:
    """A shape with two axes for each of an array's: from block to block, and within one."""
    return tuple(itertools.chain(*zip(counts, sizes, strict=True)))


def within_blocks(rank: int) -> tuple[int, ...]:
    """Those axes of a paired shape, for an array of `rank` axes."""
    return tuple(range(1, 2 * rank, 2))


def in_parts(block: Block, *arrays: Any) -> Iterator[list[Any]]:
    """The arrays in paired shapes, a part at a time, since the last block of an axis may be short.

    The first has the full shape. Each other has that too, or else an element for each block.
    """
    shape = tuple(arrays[0].shape)
    along_axes = []
    for extent, size in zip(shape, blocks.sizes(block, shape), strict=True):
        whole, short = divmod(extent, size)
        # Of each run of equal blocks: the elements, and the blocks.
        runs = [(slice(0, whole * size), slice(0, whole))]
        if short:
            runs.append((slice(whole * size, extent), slice(whole, whole + 1)))
        along_axes.append(runs)

    for part in itertools.product(*along_axes):
        elements, of_blocks = zip(*part, strict=True)
        counts = [run.stop - run.start for run in of_blocks]
        cuts = [array[elements if tuple(array.shape) == shape else of_blocks] for array in arrays]
        yield [_split(cut, counts) for cut in cuts]


def _split(array: Any, counts: Sequence[int]) -> Any:
    sizes = [extent // count for extent, count in zip(array.shape, counts, strict=True)]
    return array.reshape(paired(counts, sizes))
