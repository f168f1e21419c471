"""Which quantizations can be made from tiles of x, and how well those suit them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from ..layout import VECTOR_BYTES, Shape
from ..plugin import Target
from .arguments import Address, ceil_div, round_up
from .recipe import Operand
from .teams import powers
from .walk import LEAST_TRANSPOSED, Fit, fit

SIDE, PATCH_ROWS = 128, 8  # As in kernels/quantize_tiles.h.
_AREA = SIDE * SIDE  # Of any tile but a low one.
_SHORT_SIDES = (32, 64)
# Such rows crowd into a few banks in the other kernel for narrow matrices. Few need smaller tiles.
_NARROWEST, _MANY_ROWS = 16, 2**18
_LEAST_LOW_ROWS, _LEAST_LOW_AREA = 4, 4096
_LEAST_LOW_THREADS, _MOST_LOW_THREADS = 64, 320
_PER_TILE, _PER_RAGGED_LINE = 256, 48  # What a block costs, in elements.
_ROW_ENDS, _COLUMN_ENDS = 8, 24  # What those of a ragged line of the result cost, in elements.
_WASTED_TILES = 6  # For each unit.
# Of the bandwidth, if lines are ragged. The second goes by whether blocks are long and 16-bit.
_STRAIGHT_SHARE, _TRANSPOSED_SHARES = 0.88, {False: 0.66, True: 0.78}
_ENOUGH_FILL = 0.78  # Emptier tiles reach less.
_START_SECONDS = {False: 2e-6, True: 3.6e-6}  # By whether they fall short of it.


class Result(NamedTuple):
    data: Operand
    scales: Operand
    block: Shape


def with_axis_last(operand: Operand, *last: int) -> Operand:
    order = [axis for axis in range(operand.layout.ndim) if axis not in last] + list(last)
    return Operand(operand.address, operand.layout.permuted(order))


class Tiles(NamedTuple):
    """The last two axes are the tile's."""

    x: Operand
    straight: Result | None
    transposed: Result | None
    multiplier: Address | None = None  # For all of both, whose scales are then left alone.

    @classmethod
    def of(cls, x: Operand, results: Sequence[Result]) -> Tiles | None:
        """None if the kernel cannot make these results."""
        shape, last = x.layout.shape, x.layout.ndim - 1
        written = [result.data.layout.fastest_axis for result in results]
        blocked = {axis for each in results for axis, size in enumerate(each.block) if size > 1}
        others = {*written, *blocked} - {last}
        if not last or len(others) > 1 or len(set(written)) < len(written):
            return None
        down = others.pop() if others else last - 1
        placed: dict[bool, Result] = {}
        for (data, scales, block), fastest in zip(results, written, strict=True):
            # A block that takes in a whole axis may as well take in the whole tile.
            rows, columns = (
                max(block[axis], SIDE) if block[axis] == shape[axis] else block[axis]
                for axis in (down, last)
            )
            fills_a_cell = rows >= PATCH_ROWS or columns * x.layout.dtype.size >= VECTOR_BYTES
            if SIDE % rows or SIDE % columns or not fills_a_cell:
                return None
            arrays = (with_axis_last(each, down, last) for each in (data, scales))
            placed[fastest == last] = Result(next(arrays), next(arrays), (rows, columns))
        return cls(with_axis_last(x, down, last), placed.get(True), placed.get(False))

    @property
    def are_full(self) -> bool:
        return min(self.x.layout.shape[-2:]) >= SIDE // 2

    @property
    def filled_share(self) -> float:
        extents = zip(self.x.layout.shape[-2:], self.narrow_sides or (SIDE, SIDE), strict=True)
        return math.prod(extent / round_up(extent, side) for extent, side in extents)

    def seconds(self, target: Target) -> float:
        """Roughly, for one result."""
        result, x = self.straight or self.transposed, self.x.layout
        assert result
        data, _, block = result
        lines = (x, data.layout if self.straight else data.layout.swapped)
        has_long_blocks = x.dtype.size == 2 and SIDE in block
        share = _TRANSPOSED_SHARES[has_long_blocks] / (1 + _COLUMN_ENDS / x.shape[-2])
        if self.straight:
            share = _STRAIGHT_SHARE / (1 + _ROW_ENDS / x.shape[-1])
        if all(fit(each, VECTOR_BYTES) == Fit.ALIGNED for each in lines):
            share = 1
        share *= min(1, self.filled_share / _ENOUGH_FILL)
        start = _START_SECONDS[share < 1]
        return start + (x.nbytes + data.layout.nbytes) / (share * target.bandwidth)

    def are_wasted(self, target: Target) -> bool:
        """Whether they are so many, and so empty, that several launches are quicker."""
        *outer, rows, columns = self.x.layout.shape
        count = math.prod(outer) * ceil_div(rows, SIDE) * ceil_div(columns, SIDE)
        least_rows = _LEAST_LOW_ROWS if self.is_low else LEAST_TRANSPOSED
        is_empty = rows < least_rows or columns < LEAST_TRANSPOSED
        return is_empty and count > _WASTED_TILES * target.units

    @property
    def is_low(self) -> bool:
        """Whether a few long rows make a straight result alone, whose tile may have any height."""
        rows, columns = self.x.layout.shape[-2:]
        return not self.transposed and rows <= _SHORT_SIDES[-1] and columns > SIDE

    @property
    def narrow_sides(self) -> tuple[int, int] | None:
        """Of a tile that is long along a matrix which would leave most of a square empty."""
        rows, columns = self.x.layout.shape[-2:]
        if self.is_low:
            return self._low_sides()
        # With the multipliers of smaller blocks, the narrowest tile would not fit in 64 KiB.
        blocks = (math.prod(each.block) for each in (self.straight, self.transposed) if each)
        if columns == _NARROWEST and rows >= _MANY_ROWS and min(blocks) >= _NARROWEST:
            return _AREA // _NARROWEST, _NARROWEST
        for side in _SHORT_SIDES:
            if columns <= side < SIDE < rows:
                return _AREA // side, side
            if rows <= side < SIDE < columns:
                return side, _AREA // side
        return None

    def _low_sides(self) -> tuple[int, int]:
        """Those that leave least empty, with the blocks' own costs."""
        assert self.straight
        (rows, columns), block_rows = self.x.layout.shape[-2:], self.straight.block[0]
        patch = PATCH_ROWS * VECTOR_BYTES // self.x.layout.dtype.size
        options = []
        for down in range(round_up(rows, PATCH_ROWS), _SHORT_SIDES[-1] + 1, PATCH_ROWS):
            fixed = _PER_TILE + down * _PER_RAGGED_LINE * (columns % VECTOR_BYTES > 0)
            for width in powers(SIDE, _MOST_LOW_THREADS * patch // down):
                has_whole_waves = down * width % (patch * _LEAST_LOW_THREADS) == 0
                if (
                    has_whole_waves
                    and down % min(down, block_rows) == 0
                    and down * width >= _LEAST_LOW_AREA
                ):
                    options.append((ceil_div(columns, width) * (down * width + fixed), down, width))
        return min(options)[1:]
