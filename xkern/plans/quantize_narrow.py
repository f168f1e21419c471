"""The launch of kernels/quantize_narrow.h, for both results of a matrix with one short side."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..layout import SECTOR_BYTES, VECTOR_BYTES, Layout
from ..plugin import Target
from .arguments import Field, ceil_div, i32, i64, record
from .banks import BANKS, bank_passes
from .box import Cut, Side
from .fold_spans import spaced_rows
from .quantize_tiling import SIDE, Result
from .recipe import Operand, Recipe, instantiate
from .slices import launch_in_slices
from .teams import powers, room_of_each

_THREADS = 256
_TILES_PER_UNIT = 3
_MOST_SHORT, _MOST_LONG = 192, 4096
_MOST_FILL, _MOST_ALIGNED_FILL = 0.95, 0.75  # Tiles of patches that are fuller are as quick.
_LEAST_ELEMENTS = 2**22  # Fewer are not worth a kernel for their width.
_MOST_SKIP = 16
_SKIPPING_PASSES = 1  # Of the banks. Teams that skip scatter their scales, which costs as much.
_SHORT_HELD, _LONG_HELD = 32, 16  # Elements of a block, by one thread.


class NarrowMatrix(NamedTuple):
    """Each array has the long axis first."""

    x: Operand
    short_lines: Result
    long_lines: Result
    long: int  # Of a tile.

    @classmethod
    def of(cls, x: Operand, results: Sequence[Result], target: Target) -> NarrowMatrix | None:
        """None unless they are dense matrices that suit it."""
        if x.layout.ndim != 2 or x.layout.size < _LEAST_ELEMENTS:
            return None
        if x.layout.shape[0] < x.layout.shape[1]:
            x = x.swapped
            results = [Result(data.swapped, scales.swapped, b[::-1]) for data, scales, b in results]
        length, short = x.layout.shape
        short_lines, long_lines = sorted(results, key=lambda each: each.data.layout.strides[1])
        dense = [(short, 1), (1, length)]
        if x.layout.strides not in dense or not _suits(x.layout):
            return None
        if [each.data.layout.strides for each in (short_lines, long_lines)] != dense:
            return None
        (rows, short_block), (long_block, columns) = short_lines.block, long_lines.block
        if rows > 1 or columns > 1 or SIDE % long_block or long_block < _LONG_HELD:
            return None
        if short_block < min(short, _LONG_HELD):
            return None
        # A tile of all the matrix would be one span, where the kernel expects spaced rows.
        best = None
        for long in range(SIDE, min(_MOST_LONG + 1, length), SIDE):
            tiles = cls(x, short_lines, long_lines, long)
            if tiles.shared_bytes > room_of_each(_tiles_per_unit(long, length), target):
                break
            best = tiles
        return best

    @property
    def shared_bytes(self) -> int:
        return sum(side.shared_bytes for side in self.sides)

    @property
    def sides(self) -> list[Side]:
        """Of x and the two results."""
        length, short = self.x.layout.shape
        cuts, sides = [Cut.of(length, 1, self.long), Cut.of(short, 1, short)], []
        for array in (self.x, self.short_lines.data, self.long_lines.data):
            alike_bytes = SECTOR_BYTES if array is self.x else VECTOR_BYTES
            side = Side.of(array.layout, cuts, is_read=False)
            assert side
            # The kernel takes any row for one that may start anywhere.
            sides.append(side._replace(starts=side.element_bytes, alike_bytes=alike_bytes))
        return sides

    def launch(self, recipe: Recipe) -> None:
        x, short_lines, long_lines, long = self
        length, short = x.layout.shape
        x_side, short_side, long_side = self.sides
        short_block, long_block = short_lines.block[1], long_lines.block[0]

        short_team = min(team for team in powers(1, 32) if team * _SHORT_HELD >= short_block)
        long_team = long_block // _LONG_HELD
        long_step, short_step = x_side.shared_strides

        def in_short_lines(line: int, member: int) -> tuple[int, int]:
            return line * long_step + member * short_step, line * short + member

        def in_long_lines(number: int, member: int) -> tuple[int, int]:
            block, line = divmod(number, short)
            place = block * long_block + member
            return place * long_step + line * short_step, line * long_side.shared_strides[1] + place

        def rows(array: Operand, side: Side) -> Field:
            size, is_spaced = side.element_bytes, bool(side.nested)
            pitch, shared = (
                each[1] // size * is_spaced for each in (side.strides, side.shared_strides)
            )
            return spaced_rows(array, side.nbytes // size, pitch, shared, are_alone=False)

        def scales(result: Result) -> Field:
            return record(data=result.scales.address, strides=i64(*result.scales.layout.strides))

        params = record(
            x=x.address,
            short_lines=short_lines.data.address,
            long_lines=long_lines.data.address,
            short_scales=scales(short_lines),
            long_scales=scales(long_lines),
            x_rows=rows(x, x_side),
            long_rows=rows(long_lines.data, long_side),
            length=i64(length),
            offsets=i32(x_side.shared_bytes, x_side.shared_bytes + short_side.shared_bytes),
        )
        kernel = instantiate(
            "xk_quantize_narrow",
            "kernels/quantize_narrow.h",
            "xk::QuantizeNarrow",
            x.layout.dtype,
            short_lines.data.layout.dtype,
            x.layout.strides[1] == 1,
            long,
            short,
            long_block,
            short_block,
            _THREADS,
            short_team,
            long_team,
            _best_skip(long, short_team, in_short_lines),
            _best_skip(long // long_block * short, long_team, in_long_lines),
        )
        blocks = ceil_div(length, long)
        launch_in_slices(recipe, kernel, params, blocks, _THREADS, self.shared_bytes)
        recipe.add_to_summary(f"narrow tiles of {long}x{short} in shared memory")


def _best_skip(count: int, team: int, offsets: Callable[[int, int], tuple[int, int]]) -> int:
    """From one team's number to the next's. `offsets` gives the bytes a member reads and writes."""

    def passes(skip: int) -> int:
        lanes = (offsets(lane // team * skip % count, lane % team) for lane in range(BANKS))
        return sum(map(bank_passes, zip(*lanes, strict=True))) + _SKIPPING_PASSES * (skip > 1)

    return min((skip for skip in range(1, _MOST_SKIP) if math.gcd(skip, count) == 1), key=passes)


def _tiles_per_unit(long: int, length: int) -> int:
    """How many must fit, for a tile to be so long."""
    if long == SIDE:
        return 1
    # The ends of misaligned lines share sectors, which costs more than few tiles on a unit.
    return 2 if long == 2 * SIDE and length % SECTOR_BYTES else _TILES_PER_UNIT


def _suits(x: Layout) -> bool:
    """Whether it is quicker here than in the patches of quantize_tiles.h."""
    short, is_tall = x.shape[1], x.strides[1] == 1
    if short > _MOST_SHORT or short % BANKS == 0:  # All of a column would lie in a few banks.
        return False
    if short > SIDE:
        return True
    if is_tall and short % (BANKS // 2) == 0:
        return False
    has_aligned_rows = is_tall and short * x.dtype.size % VECTOR_BYTES == 0
    fill = short / (1 << (short - 1).bit_length())
    if has_aligned_rows:
        return short < BANKS or fill < _MOST_ALIGNED_FILL
    return short < SIDE // 2 or fill < _MOST_FILL
