"""What lines and square tiles take for a copy, roughly, so that boxes can be weighed against them.

Shares are of the rate of a plain copy, on an H100.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from ..layout import SECTOR_BYTES, VECTOR_BYTES
from ..plugin import Target
from .copy_bands import CopyBands
from .copy_lines import CopyLines, OneLine
from .copy_narrow import NarrowTiles
from .copy_tiles import LEAST_FILL, SquareTiles, filled_share
from .copy_work import Copy
from .walk import LEAST_TRANSPOSED, Axis

Method = CopyBands | OneLine | CopyLines | NarrowTiles | SquareTiles

_START_SECONDS = 1.8e-6
_PLAIN_SHARE = 0.9  # Of the bandwidth.
_CACHED_BYTES = 2**22  # Up to here, poor accesses cost less.
_EXTRA_SHARES = {"None": 1, "Mask": 1, "Masks": 0.9, "Scale": 0.9, "Scales": 0.72}
_OWN_SCALES_SHARE = 0.7  # Further, if each element of a tile has a scale of its own.
_FEW_ROWS, _FEW_ROWS_SHARE = 32, 0.82  # Of a band.
_MANY_PIECES_SHARE, _TINY_LINE_SHARE = 0.85, 0.75
# The ends of a ragged line cost as much as this many elements, times those of a chunk squared.
_ENDS, _ENDS_WITH_EXTRA = 0.5, 1.0
_LONG_ENOUGH = 32  # Times that.
_RAGGED_TILE_SHARE, _EMPTY_TILE_SHARE, _SCATTERED_SHARE = 0.8, 0.3, 0.27


def seconds_without_boxes(
    method: Method, copy: Copy, walk: Sequence[Axis], across: int | None, target: Target
) -> float:
    """It is 0 where boxes are never quicker."""
    share = _share(method, copy, walk, across)
    if share == 1:
        return 0
    added = copy.effects.where or (copy.effects.scales and copy.effects.scales.operand)
    nbytes = sum(each.layout.stored.nbytes for each in (copy.source, copy.out, added) if each)
    share = math.sqrt(share) if copy.out.layout.nbytes <= _CACHED_BYTES else share
    return _START_SECONDS + nbytes / (share * _PLAIN_SHARE * target.bandwidth)


def _share(method: Method, copy: Copy, walk: Sequence[Axis], across: int | None) -> float:
    if isinstance(method, CopyBands):
        return 1 if method.rows > _FEW_ROWS or copy.effects.is_masked else _FEW_ROWS_SHARE
    if isinstance(method, OneLine) and not method.is_by_element:
        return 1 if method.pieces <= 2 else _MANY_PIECES_SHARE
    return _of_lines(copy, walk) if across is None else _of_transpose(copy, walk, across)


def _of_lines(copy: Copy, walk: Sequence[Axis]) -> float:
    length, size = walk[0].extent, max(each.size for each in copy.types)
    is_aligned = copy.has_aligned_lines(walk)
    extra = copy.effects.extra(walk[0], copy.width, is_aligned)
    if is_aligned and extra != "Scales":
        return 1 if length * size > SECTOR_BYTES or len(walk) == 1 else _TINY_LINE_SHARE
    ends = (_ENDS if extra == "None" else _ENDS_WITH_EXTRA) * (VECTOR_BYTES // size) ** 2
    if extra != "Scales" and length > _LONG_ENOUGH * ends:
        return 1
    return _EXTRA_SHARES[extra] * (1 if is_aligned else length / (length + ends / 2))


def _of_transpose(copy: Copy, walk: Sequence[Axis], across: int) -> float:
    if min(walk[0].extent, walk[across].extent) < LEAST_TRANSPOSED:
        return _SCATTERED_SHARE
    filled, is_ragged = filled_share(copy, walk, across), copy.is_misaligned(walk, across)
    extra = copy.effects.extra(walk[across], copy.width, not is_ragged)
    if filled >= LEAST_FILL and not is_ragged and extra in ("None", "Mask"):
        return 1
    share = _RAGGED_TILE_SHARE * _EXTRA_SHARES[extra] * min(1, _EMPTY_TILE_SHARE + filled)
    varies_both_ways = extra == copy.effects.extra(walk[0], copy.width, aligned=False) == "Scales"
    return share * _OWN_SCALES_SHARE if varies_both_ways else share
