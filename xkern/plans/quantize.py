"""Plans of xk.quantize and xk.quantize_with_transpose.

Blocks that lie along one axis are a fold over lines. Small blocks of any shape, and transposed
results, go by tiles. Anything else finds its scales first, and then reads x again.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from ..dtypes import float32
from ..layout import MAX_RANK, VECTOR_BYTES, Layout, Shape
from ..plugin import Target
from ..problems import QuantizeProblem
from . import team_costs, teams
from .arguments import Address, Field, axes, ceil_div, i32, i64, record, round_up, strided
from .copy import Effects, Scales, copy_into
from .fold import fold_lines, work
from .fold_walk import Fold, Lines
from .recipe import Operand, Recipe, instantiate
from .reduce import reduce_into, reduction, rows_to_join
from .slices import launch_in_slices
from .walk import LEAST_TRANSPOSED, Axis, Fit, fit, merged

_SIDE, _PATCH_ROWS = 128, 8  # As in kernels/quantize_tiles.h.
_WIDE, _TALL = (64, 256), (512, 32)  # Tiles of the same area.
_UNIT_THREADS = 768  # What 80 registers each allow.
# With fewer blocks running, neighbours write their parts of a sector closer together in time.
_FEWER_UNIT_THREADS = 512
# Bytes a second that one block keeps up with. Faster units need two, though registers get tight.
_LONE_BLOCK_BANDWIDTH = 16e9
_THREADS = 256
_WASTED_TILES = 6  # For each unit.
_FOLDED_BYTES = 256
_LEAST_SCALE_BITS = 1 << 23


class _Result(NamedTuple):
    data: Operand
    scales: Operand
    block: Shape


def plan(problem: QuantizeProblem, target: Target) -> Recipe:
    recipe = Recipe()
    x = Operand(Address(0), problem.x)
    results = [
        _Result(Operand(Address(1 + 2 * n), data), Operand(Address(2 + 2 * n), scales), block)
        for n, (data, scales, block) in enumerate(problem.results)
    ]
    if not x.layout.size:
        for _, scales, _ in results:
            nothing = Operand(x.address, x.layout._replace(dtype=float32))
            copy_into(recipe, nothing, scales, Effects(fill=_LEAST_SCALE_BITS))
    elif len(results) == 1:
        _quantize(recipe, x, results[0], target)
    elif tiles := _Tiles.of(*_simplified(x, results)):
        tiles.launch(recipe, target)
    else:
        first, second = results
        _quantize(recipe, x, first, target)
        if first.block == second.block:  # The same values, in other places.
            copy_into(recipe, first.data, second.data)
            copy_into(recipe, first.scales, second.scales)
        else:
            _quantize(recipe, x, second, target)
    return recipe


def _simplified(x: Operand, results: Sequence[_Result]) -> tuple[Operand, list[_Result]]:
    """The same work in as few axes as can be, at least one, of which the last is x's fastest."""
    operands = [x, *(operand for result in results for operand in result[:2])]
    walk = merged(
        (
            Axis(
                extent,
                tuple(each.layout.stride_along(number) for each in operands),
                all(result.block[number] in (1, extent) for result in results),
                number,
            )
            for number, extent in enumerate(x.layout.shape)
        ),
        by=0,
    )[::-1] or [Axis(1, (0,) * len(operands))]
    if len(walk) >= MAX_RANK:
        raise ValueError(
            f"x and its result have {len(walk)} axes that their strides and blocks keep apart; the"
            f" limit is {MAX_RANK - 1}"
        )

    def operand(index: int, block: Sequence[int] = (1,) * MAX_RANK) -> Operand:
        address, layout = operands[index]
        sized = zip(walk, block, strict=False)
        listed = [(ceil_div(axis.extent, size), axis.strides[index]) for axis, size in sized]
        return Operand(address, layout.with_axes(listed))

    def simplified(result: _Result, data: int, scales: int) -> _Result:
        block = tuple(
            result.block[axis.number] if axis.strides[scales] else axis.extent for axis in walk
        )
        return _Result(operand(data), operand(scales, block), block)

    return operand(0), [simplified(each, 1 + 2 * n, 2 + 2 * n) for n, each in enumerate(results)]


def _quantize(recipe: Recipe, x: Operand, result: _Result, target: Target) -> None:
    x, (result,) = _simplified(x, [result])
    x, result = _with_narrow_rows_joined(x, result)
    data, scales, block = result
    blocked = [axis for axis, size in enumerate(block) if size > 1] or [len(block) - 1]
    tiles = _Tiles.of(x, [result])
    shape, written = x.layout.shape, _fastest_axis(data.layout)
    transposes = written != len(shape) - 1 and min(shape[written], shape[-1]) >= LEAST_TRANSPOSED
    if len(blocked) == 1 and not transposes and not _joined_rows(x, result, target):
        along = blocked[0]
        quantization = f"xk::Quantization<{x.layout.dtype.cpp}, {data.layout.dtype.cpp}>"
        fold = Fold("xk_quantize", "kernels/quantize.h", quantization, float32.size, rereads=True)
        lines = Lines(*(_with_axis_last(each, along) for each in (x, data, scales)))
        if _folds_best(work(fold, lines, block[along]), tiles, target):
            return fold_lines(recipe, fold, lines, target, block[along])
    if tiles and not tiles.are_wasted(target):
        return tiles.launch(recipe, target)
    return _in_two_reads(recipe, x, result, blocked, target)


def _with_narrow_rows_joined(x: Operand, result: _Result) -> tuple[Operand, _Result]:
    """A block of several whole rows that follow each other is a run of one long line."""
    data, scales, block = result
    if len(block) < 2 or block[-2] == 1 or not block[-1] == x.layout.shape[-1] < _SIDE // 2:
        return x, result
    rows, columns = x.layout.shape[-2:]
    if any(each.layout.strides[-2:] != (columns, 1) for each in (x, data)):
        return x, result
    x, data = (each.view([*each.layout.axes[:-2], (rows * columns, 1)]) for each in (x, data))
    joined = (*block[:-2], block[-2] * columns)
    return x, _Result(data, scales.view(scales.layout.axes[:-1]), joined)


def _folds_best(job: teams.Work, tiles: _Tiles | None, target: Target) -> bool:
    if tiles and tiles.are_full:
        # On shorter lines a fold's threads have too little to do.
        is_long = job.length * job.element_bytes >= _FOLDED_BYTES * (2 if job.ragged else 1)
        return is_long and job.width > 1 and not job.across
    # A fold that reads twice takes fewer launches than _in_two_reads, but streams less well.
    streams = job.lines * job.length * job.element_bytes > target.cache_bytes // 4
    return not streams or team_costs.fastest(job, target).runs == 1


def _in_two_reads(
    recipe: Recipe, x: Operand, result: _Result, blocked: list[int], target: Target
) -> None:
    data, scales, block = result
    absmax, last = x, x.layout.ndim - 1
    # The first pass should leave little for the others.
    for along in sorted(blocked, key=lambda axis: -block[axis] * (8 if axis == last else 1)):
        shape = list(absmax.layout.shape)
        shape[along] = scales.layout.shape[along]
        layout = Layout.dense(shape, float32)
        parts = Operand(recipe.scratch(layout.nbytes), layout)
        source, results = _with_axis_last(absmax, along), _with_axis_last(parts, along)
        if shape[along] == 1:
            whole = Operand(results.address, results.layout.with_axes(results.layout.axes[:-1]))
            reduce_into(recipe, source, whole, "absmax", float32, target)
        else:
            fold = reduction("absmax", source.layout.dtype, float32, float32, everywhere=False)
            fold_lines(recipe, fold, Lines(source, results=results), target, block[along])
        absmax = parts

    count = absmax.layout.size
    launch_in_slices(
        recipe,
        instantiate(
            "xk_find_scales", "kernels/quantize.h", "xk::FindScales", data.layout.dtype, _THREADS
        ),
        record(
            values=absmax.address,
            scales=scales.field,
            axes=axes(absmax.layout.shape),
            count=i64(count),
        ),
        ceil_div(count, _THREADS),
        _THREADS,
    )
    if rows := _joined_rows(x, result, target):
        copied = _scale_joined_rows(recipe, x, data, absmax, rows)
    else:
        copied = _scale(recipe, x, data, absmax, block)
    recipe.summary += f"; then {copied}"


def _scale(recipe: Recipe, x: Operand, data: Operand, multipliers: Operand, block: Shape) -> str:
    return copy_into(recipe, x, data, Effects(scales=Scales(multipliers, block, reciprocal=False)))


def _joined_rows(x: Operand, result: _Result, target: Target) -> int:
    """As rows_to_join, if blocks are whole columns. Two reads of chunks beat one by element."""
    layout = x.layout
    if result.block != (layout.shape[0], 1) or result.data.layout.strides != layout.strides:
        return 0
    return rows_to_join(layout.swapped, target)


def _scale_joined_rows(
    recipe: Recipe, x: Operand, data: Operand, multipliers: Operand, rows: int
) -> str:
    """Scale the columns of a matrix that has `rows` of those of `x` in each row, then the rest."""
    length, columns = x.layout.shape
    joined, rest = divmod(length, rows)
    layout = Layout.dense((rows, columns), float32)
    repeated = Operand(recipe.scratch(layout.nbytes), layout)
    copy_into(recipe, multipliers.view([(rows, 0), (columns, 1)], 0), repeated)

    def scale(first_row: int, count: int, width: int) -> str:
        listed = [(count, width), (width, 1)]
        source, out = (each.view(listed, first_row * columns) for each in (x, data))
        return _scale(recipe, source, out, repeated.view([(1, 0), (width, 1)], 0), (count, 1))

    summary = scale(0, joined, rows * columns)
    if rest:
        scale(joined * rows, 1, rest * columns)
    return summary


def _fastest_axis(layout: Layout) -> int:
    return min(range(layout.ndim), key=lambda axis: abs(layout.strides[axis]))


def _with_axis_last(operand: Operand, *last: int) -> Operand:
    listed = operand.layout.axes
    order = [axis for axis in range(len(listed)) if axis not in last] + list(last)
    return Operand(operand.address, operand.layout.with_axes([listed[axis] for axis in order]))


class _Tiles(NamedTuple):
    """One launch of kernels/quantize_tiles.h. The last two axes are the tile's."""

    x: Operand
    straight: _Result | None
    transposed: _Result | None

    @classmethod
    def of(cls, x: Operand, results: Sequence[_Result]) -> _Tiles | None:
        """None if the kernel cannot make these results."""
        shape, last = x.layout.shape, x.layout.ndim - 1
        written = [_fastest_axis(result.data.layout) for result in results]
        blocked = {axis for each in results for axis, size in enumerate(each.block) if size > 1}
        others = {*written, *blocked} - {last}
        if not last or len(others) > 1 or len(set(written)) < len(written):
            return None
        down = others.pop() if others else last - 1
        placed: dict[bool, _Result] = {}
        for (data, scales, block), fastest in zip(results, written, strict=True):
            # A block that takes in a whole axis may as well take in the whole tile.
            rows, columns = (
                max(block[axis], _SIDE) if block[axis] == shape[axis] else block[axis]
                for axis in (down, last)
            )
            fills_a_cell = rows >= _PATCH_ROWS or columns * x.layout.dtype.size >= VECTOR_BYTES
            if _SIDE % rows or _SIDE % columns or not fills_a_cell:
                return None
            arrays = (_with_axis_last(each, down, last) for each in (data, scales))
            placed[fastest == last] = _Result(next(arrays), next(arrays), (rows, columns))
        return cls(_with_axis_last(x, down, last), placed.get(True), placed.get(False))

    @property
    def are_full(self) -> bool:
        return min(self.x.layout.shape[-2:]) >= _SIDE // 2

    def are_wasted(self, target: Target) -> bool:
        """Whether they are so many, and so empty, that several launches are quicker."""
        *outer, rows, columns = self.x.layout.shape
        count = math.prod(outer) * ceil_div(rows, _SIDE) * ceil_div(columns, _SIDE)
        return min(rows, columns) < LEAST_TRANSPOSED and count > _WASTED_TILES * target.units

    def sides(self, fits: Sequence[Fit]) -> tuple[int, int]:
        """Of a tile, which is long in the direction of a lone result whose lines are misaligned.

        Fewer sectors are then written partly by one block and partly by the next, which is slow.
        """
        rows, columns = self.x.layout.shape[-2:]
        result = self.straight or self.transposed
        if result and Fit.MISALIGNED in fits and not (self.straight and self.transposed):
            down, across = result.block
            is_narrow = across * self.x.layout.dtype.size < VECTOR_BYTES
            if self.straight and not is_narrow and down <= _WIDE[0] and columns > _SIDE:
                return _WIDE
            if self.transposed and is_narrow and rows > _TALL[0]:
                return _TALL
        return _SIDE, _SIDE

    def launch(self, recipe: Recipe, target: Target) -> None:
        x, straight, transposed = self
        *outer, rows, columns = x.layout.shape
        width = VECTOR_BYTES // x.layout.dtype.size
        fits = [
            fit(straight.data.layout, width) if straight else Fit.ALIGNED,
            fit(transposed.data.layout.swapped, VECTOR_BYTES) if transposed else Fit.ALIGNED,
        ]
        aligned = {fit(x.layout, width), *fits} == {Fit.ALIGNED} and columns % width == 0
        down, across = self.sides(fits)
        counts = (*outer, ceil_div(rows, down), ceil_div(columns, across))
        params = record(
            x=x.field,
            straight=_result_params(straight, fits[0]),
            transposed=_result_params(transposed, fits[1]),
            tiles=axes(counts),
            extents=i64(rows, columns),
        )
        (out,) = {each.data.layout.dtype for each in (straight, transposed) if each}
        threads = _SIDE * _SIDE // (_PATCH_ROWS * width)
        unit_threads = _FEWER_UNIT_THREADS if set(fits) == {Fit.MISALIGNED} else _UNIT_THREADS
        if target.bandwidth / target.units > _LONE_BLOCK_BANDWIDTH:
            unit_threads = max(unit_threads, 2 * threads)
        kernel = instantiate(
            "xk_quantize_tiles",
            "kernels/quantize_tiles.h",
            "xk::QuantizeTiles",
            x.layout.dtype,
            out,
            aligned,
            down,
            across,
            unit_threads,
        )
        floats = 2 * threads * _PATCH_ROWS + max(down, across) + threads // 32
        shared_bytes = round_up(floats * float32.size, VECTOR_BYTES)
        if transposed or not aligned:
            shared_bytes += _SIDE * _SIDE + min(down, across) // width * VECTOR_BYTES
        launch_in_slices(recipe, kernel, params, math.prod(counts), threads, shared_bytes)
        recipe.summary += f"{'aligned' if aligned else 'ragged'} tiles of {down}x{across}"
        recipe.tile = down, across


def _result_params(result: _Result | None, lies: Fit) -> Field:
    if result is None:
        absent = strided(i64(0), ())
        return record(data=absent, scales=absent, unused=i32(0, 0, 0))
    rows, columns = result.block
    return record(
        data=result.data.field,
        scales=result.scales.field,
        shifts=i32(columns.bit_length() - 1, rows.bit_length() - 1),
        fit=i32(lies),
    )
