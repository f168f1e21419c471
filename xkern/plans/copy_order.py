"""The order of the blocks of a copy by lines, as kernels/interleaving.h has it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from ..layout import SECTOR_BYTES
from .arguments import Field, ceil_div, divisor, record
from .copy_effects import SCALES, WHERE, block_along
from .copy_work import Copy
from .walk import Axis

_FAR_BYTES = 2**22  # After so many others have passed, the cache may have lost what it held.
_LEAST_SAVING = 1 / 64  # Of all that is moved.
_MOST_STRETCHES = 32


class Interleaving(NamedTuple):
    groups: int
    stretches: int = 1
    blocks: int = 1

    @classmethod
    def of(cls, copy: Copy, walk: Sequence[Axis], blocks: int, line: float) -> Interleaving:
        """For so many blocks, of which each line of the walk has `line`."""
        lines = _lines_until_reread(copy, walk)
        if not lines:
            return cls(blocks)
        each = math.ceil(lines * line)
        stretches = ceil_div(blocks, each)
        groups = ceil_div(stretches, _MOST_STRETCHES)
        return cls(groups, ceil_div(stretches, groups), each)

    @property
    def total(self) -> int:
        return self.groups * self.stretches * self.blocks

    @property
    def field(self) -> Field:
        return record(stretches=divisor(self.stretches), blocks=divisor(self.blocks))

    @property
    def summary(self) -> str:
        return f", {self.stretches} stretches at a time" * (self.stretches > 1)


def _lines_until_reread(copy: Copy, walk: Sequence[Axis]) -> int:
    """After how many the same sectors of a mask or of scales are read again, if that costs much."""
    where, _, _, scales, *_ = copy.effects
    added, index = (scales.operand, SCALES) if scales else (where, WHERE)
    if not added:
        return 0
    size = added.layout.dtype.size
    moved = copy.source.layout.dtype.size + copy.out.layout.dtype.size
    elements = values = 1
    spacing = SECTOR_BYTES  # What memory delivers for each value.
    for axis in walk:
        stride, block = abs(axis.strides[index]) * size, block_along(axis, scales) if scales else 1
        is_costly = elements * moved > _FAR_BYTES and (
            values * spacing > _LEAST_SAVING * elements * moved
        )
        if is_costly and (block > 1 or stride < spacing):
            return elements // walk[0].extent
        elements *= axis.extent
        if stride and block < axis.extent:
            values *= ceil_div(axis.extent, block)
            spacing = min(spacing, stride)
    return 0
