"""The order of blocks in kernels/interleaving.h, and when it pays."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

from ..layout import SECTOR_BYTES
from .arguments import Field, ceil_div, divisor, record

_FAR_BYTES = 15e6  # After so many others have passed, the cache may have lost what it held.
_LEAST_SAVING = 1 / 64  # Of all that is moved.
_MOST_STRETCHES = 8  # Memory is slower with more.


class SideAxis(NamedTuple):
    """An axis of a launch's places, as a small array has it that goes beside the large ones."""

    extent: int
    stride_bytes: int
    block: int = 1  # The places that share a value.


class Interleaving(NamedTuple):
    groups: int
    stretches: int = 1
    blocks: int = 1

    @classmethod
    def of(
        cls, blocks: int, per_block: float, side: Iterable[SideAxis], place_bytes: int
    ) -> Interleaving:
        """For blocks that take `per_block` places each, with the first axis fastest."""
        each = math.ceil(_places_until_reuse(side, place_bytes) / per_block)
        if not each:
            return cls(blocks)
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


def _places_until_reuse(side: Iterable[SideAxis], place_bytes: int) -> int:
    """After how many the same sectors of the small array are met again, or 0 if that is cheap."""
    places = values = 1
    spacing = SECTOR_BYTES  # What memory moves for each value.
    for extent, stride_bytes, block in side:
        moved, stride = places * place_bytes, abs(stride_bytes)
        beside = values * spacing
        is_costly = moved + beside > _FAR_BYTES and beside > _LEAST_SAVING * moved
        if is_costly and extent > 1 and (block > 1 or stride < spacing):
            return places
        places *= extent
        if stride and block < extent:
            values *= ceil_div(extent, block)
            spacing = min(spacing, stride)
    return 0
