"""The launch of kernels/quantize_tiles.h, which makes one or two results from tiles of x."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from ..dtypes import float32
from ..layout import SECTOR_BYTES, VECTOR_BYTES, Shape
from ..plugin import Target
from .arguments import Address, Field, ceil_div, i32, i64, record, round_up, strided
from .recipe import Operand, Recipe, instantiate
from .slices import launch_in_slices, tile_axes
from .walk import LEAST_TRANSPOSED, Fit, fit

SIDE, _PATCH_ROWS = 128, 8  # As in kernels/quantize_tiles.h.
_AREA = SIDE * SIDE  # Of any tile.
_WIDE, _TALL = (64, 256), (512, 32)
_SHORT_SIDES = (32, 64)
_UNIT_THREADS = 768  # What 80 registers each allow.
# With fewer blocks running, neighbours write their parts of a sector closer together in time.
_FEWER_UNIT_THREADS = 512
# Bytes a second that one block keeps up with. Faster units need two, though registers get tight.
_LONE_BLOCK_BANDWIDTH = 16e9
_FAR_MORE = 4
_WASTED_TILES = 6  # For each unit.


class Result(NamedTuple):
    data: Operand
    scales: Operand
    block: Shape


def with_axis_last(operand: Operand, *last: int) -> Operand:
    listed = operand.layout.axes
    order = [axis for axis in range(len(listed)) if axis not in last] + list(last)
    return Operand(operand.address, operand.layout.with_axes([listed[axis] for axis in order]))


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
            fills_a_cell = rows >= _PATCH_ROWS or columns * x.layout.dtype.size >= VECTOR_BYTES
            if SIDE % rows or SIDE % columns or not fills_a_cell:
                return None
            arrays = (with_axis_last(each, down, last) for each in (data, scales))
            placed[fastest == last] = Result(next(arrays), next(arrays), (rows, columns))
        return cls(with_axis_last(x, down, last), placed.get(True), placed.get(False))

    @property
    def are_full(self) -> bool:
        return min(self.x.layout.shape[-2:]) >= SIDE // 2

    @property
    def shares_sectors(self) -> bool:
        """Whether tiles that lie above each other write parts of one, in the transposed result."""
        if not self.transposed:
            return False
        stride, pitch = self.transposed.data.layout.strides[-2:]
        alignment = self.transposed.data.layout.alignment
        return stride == 1 and (pitch % SECTOR_BYTES > 0 or alignment < VECTOR_BYTES)

    def are_wasted(self, target: Target) -> bool:
        """Whether they are so many, and so empty, that several launches are quicker."""
        *outer, rows, columns = self.x.layout.shape
        count = math.prod(outer) * ceil_div(rows, SIDE) * ceil_div(columns, SIDE)
        return min(rows, columns) < LEAST_TRANSPOSED and count > _WASTED_TILES * target.units

    def sides(self, fits: Sequence[Fit]) -> tuple[int, int]:
        """Of a tile, which is long along a narrow matrix, or along a lone misaligned result.

        Fewer of that result's sectors are then written partly by one block and partly by the next.
        """
        rows, columns = self.x.layout.shape[-2:]
        for side in _SHORT_SIDES:  # A narrow matrix would leave most of a square empty.
            if columns <= side < SIDE < rows:
                return _AREA // side, side
            if rows <= side < SIDE < columns:
                return side, _AREA // side
        result = self.straight or self.transposed
        if result and Fit.MISALIGNED in fits and not (self.straight and self.transposed):
            down, across = result.block
            if self.straight and down <= _WIDE[0] and columns > SIDE:
                return _WIDE
            if self.transposed and across <= _TALL[1] and rows > _TALL[0]:
                return _TALL
        return SIDE, SIDE

    def launch(self, recipe: Recipe, target: Target) -> None:
        x, straight, transposed, _ = self
        *outer, rows, columns = x.layout.shape
        width = VECTOR_BYTES // x.layout.dtype.size
        fits = [
            fit(straight.data.layout, width) if straight else Fit.ALIGNED,
            fit(transposed.data.layout.swapped, VECTOR_BYTES) if transposed else Fit.ALIGNED,
        ]
        aligned = {fit(x.layout, width), *fits} == {Fit.ALIGNED} and columns % width == 0
        down, across = self.sides(fits)
        counts = [ceil_div(rows, down), ceil_div(columns, across)]
        # A sector's other part should be written soon, so the tile below must not be far behind.
        has_both, is_wide = bool(straight and transposed), counts[1] > _FAR_MORE * counts[0]
        goes_down = has_both and not aligned and self.shares_sectors and is_wide
        counts = outer + counts[:: -1 if goes_down else 1]
        params = record(
            x=x.field,
            straight=self.result_params(straight, fits[0]),
            transposed=self.result_params(transposed, fits[1]),
            tiles=tile_axes(counts),
            extents=i64(rows, columns),
            shares_sectors=i32(self.shares_sectors),
            goes_down=i32(goes_down),
        )
        (out,) = {each.data.layout.dtype for each in (straight, transposed) if each}
        threads = down * across // (_PATCH_ROWS * width)
        has_many_seams = (down == across or has_both) and (
            Fit.MISALIGNED in fits or self.shares_sectors
        )
        unit_threads = _FEWER_UNIT_THREADS if has_many_seams else _UNIT_THREADS
        if target.bandwidth / target.units > _LONE_BLOCK_BANDWIDTH:
            unit_threads = max(unit_threads, 2 * threads)
        kernel = instantiate(
            "xk_quantize_tiles",
            "kernels/quantize_tiles.h",
            "xk::QuantizeTiles",
            x.layout.dtype,
            out,
            *(self.blocks_of(each, down, across) for each in (straight, transposed)),
            aligned,
            down,
            across,
            unit_threads,
        )
        floats = 2 * threads * _PATCH_ROWS + max(down, across) + threads // 32
        shared_bytes = round_up(floats * float32.size, VECTOR_BYTES)
        if transposed or not aligned:
            shared_bytes += down * across + max(down // _PATCH_ROWS, across // width) * VECTOR_BYTES
        launch_in_slices(recipe, kernel, params, math.prod(counts), threads, shared_bytes)
        recipe.add_to_summary(f"{'aligned' if aligned else 'ragged'} tiles of {down}x{across}")
        recipe.tile = down, across

    def blocks_of(self, result: Result | None, down: int, across: int) -> str:
        if self.multiplier:
            return "xk::KnownScale"
        if not result:
            return "xk::Nothing"
        # A block is larger than a tile only along an axis that the tile takes whole.
        return f"xk::BlocksOf<{min(result.block[0], down)}, {min(result.block[1], across)}>"

    def result_params(self, result: Result | None, lies: Fit) -> Field:
        data = scales = strided(i64(0), ())
        if result:
            data = result.data.field
            scales = strided(self.multiplier, ()) if self.multiplier else result.scales.field
        return record(data=data, scales=scales, fit=i32(lies))
