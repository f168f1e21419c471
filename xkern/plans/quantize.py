"""Plans of xk.quantize and xk.quantize_with_transpose.

Blocks that lie along one axis are a fold over lines, but short runs of odd rows go as one line.
Small blocks of any shape, and transposed results, go by tiles. Anything else finds its scales
first, and then reads x again.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from ..dtypes import float32
from ..layout import MAX_RANK, VECTOR_BYTES, Layout
from ..plugin import Target
from ..problems import QuantizeProblem
from . import team_costs, teams
from .arguments import Address, axes, ceil_div, i64, record, round_up
from .copy import copy_into
from .copy_effects import Effects, Scales
from .fold import fold_by_boxes, fold_lines, work
from .fold_walk import Fold, Lines
from .quantize_flat import is_best_flat, launch_flat
from .quantize_narrow import NarrowMatrix
from .quantize_tiles import launch_quantize_tiles
from .quantize_tiling import SIDE, Result, Tiles, with_axis_last
from .recipe import Operand, Recipe, instantiate
from .reduce import reduce_runs_into
from .slices import launch_in_slices
from .walk import LEAST_TRANSPOSED, Axis, merged

_THREADS = 256
_FOLDED_BYTES = 256
_LEAST_FILL = 0.75  # Of tiles, beside a fold that fits its own to the array.
# What its launches take, and its share of the bandwidth by whether it transposes.
_TWO_READS_SECONDS, _TWO_READS_SHARES = 6e-6, {False: 0.9, True: 0.6}
_SCALE_PASSES = 6  # In those, each is written and read as an absmax and as a multiplier, and more.
_LEAST_SCALE_BITS = 1 << 23


def plan(problem: QuantizeProblem, target: Target) -> Recipe:
    recipe = Recipe()
    x = Operand(Address(0), problem.x)
    results = [
        Result(Operand(Address(1 + 2 * n), data), Operand(Address(2 + 2 * n), scales), block)
        for n, (data, scales, block) in enumerate(problem.results)
    ]
    if not x.layout.size:
        for _, scales, _ in results:
            nothing = Operand(x.address, x.layout._replace(dtype=float32))
            copy_into(recipe, nothing, scales, Effects(fill=_LEAST_SCALE_BITS))
    elif len(results) == 1:
        _quantize(recipe, x, results[0], target)
    else:
        _quantize_both(recipe, x, results, target)
    return recipe


def _quantize_both(recipe: Recipe, x: Operand, results: Sequence[Result], target: Target) -> None:
    simple = _simplified(x, results)
    if narrow := NarrowMatrix.of(*simple, target):
        narrow.launch(recipe)
    elif (tiles := Tiles.of(*simple)) and not tiles.are_wasted(target):
        launch_quantize_tiles(recipe, tiles, target)
    elif not _both_by_one_scale(recipe, x, results, target):
        first, second = results
        _quantize(recipe, x, first, target)
        if first.block == second.block:  # The same values, in other places.
            copy_into(recipe, first.data, second.data, target=target)
            copy_into(recipe, first.scales, second.scales)
        else:
            _quantize(recipe, x, second, target)


def _both_by_one_scale(
    recipe: Recipe, x: Operand, results: Sequence[Result], target: Target
) -> bool:
    """Find the one scale of two results, and make both in a second read, if that pays."""
    if any(each.scales.layout.size > 1 for each in results) or not _streams(
        x.layout.nbytes, target
    ):
        return False
    matrix, simple = _simplified(x, results)
    by_rows = (*(1,) * (matrix.layout.ndim - 1), SIDE)
    tiles = Tiles.of(matrix, [each._replace(block=by_rows) for each in simple])
    if not tiles or not tiles.are_full:
        return False
    x, (first,) = _simplified(x, results[:1])
    multiplier = _find_multipliers(recipe, x, first, list(range(x.layout.ndim)), target)
    copy_into(recipe, results[0].scales, results[1].scales)
    launch_quantize_tiles(recipe, tiles._replace(multiplier=multiplier.address), target)
    return True


def _streams(nbytes: int, target: Target) -> bool:
    return nbytes > target.cache_bytes // 4


def _simplified(x: Operand, results: Sequence[Result]) -> tuple[Operand, list[Result]]:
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

    def simplified(result: Result, data: int, scales: int) -> Result:
        block = tuple(
            result.block[axis.number] if axis.strides[scales] else axis.extent for axis in walk
        )
        return Result(operand(data), operand(scales, block), block)

    return operand(0), [simplified(each, 1 + 2 * n, 2 + 2 * n) for n, each in enumerate(results)]


def _quantize(recipe: Recipe, x: Operand, result: Result, target: Target) -> None:
    x, (result,) = _simplified(x, [result])
    x, result = _with_narrow_rows_joined(x, result)
    data, scales, block = result
    if is_best_flat(x, data, block):
        return launch_flat(recipe, x, data, scales, block[-1])
    blocked = [axis for axis, size in enumerate(block) if size > 1] or [len(block) - 1]
    tiles = Tiles.of(x, [result])
    quantization = f"xk::Quantization<{x.layout.dtype.cpp}, {data.layout.dtype.cpp}>"
    fold = Fold("xk_quantize", "kernels/quantize.h", quantization, float32.size, rereads=True)
    usable = tiles if tiles and not tiles.are_wasted(target) else None
    seconds = usable.seconds(target) if usable else _seconds_of_two_reads(x, result, target)
    if len(blocked) == 1:
        along = blocked[0]
        lines = Lines(*(with_axis_last(each, along) for each in (x, data, scales)))
        job = work(fold, lines, block[along])
        # Along rows, _folds_best knows better than the tiles' rough time does.
        is_contested = _streams(x.layout.nbytes, target) and (job.across or not usable)
        rival = seconds if is_contested else math.inf
        if _folds_best(job, x, result, tiles, target) and fold_lines(
            recipe, fold, lines, target, block[along], rival
        ):
            return None
    if fold_by_boxes(recipe, fold, Lines(x, data, scales), block, seconds, target):
        return None
    if usable:
        return launch_quantize_tiles(recipe, usable, target)
    return _in_two_reads(recipe, x, result, blocked, target)


def _with_narrow_rows_joined(x: Operand, result: Result) -> tuple[Operand, Result]:
    """A block of several whole rows that follow each other is a run of one long line."""
    data, scales, block = result
    if len(block) < 2 or block[-2] == 1 or block[-1] != x.layout.shape[-1]:
        return x, result
    rows, columns = x.layout.shape[-2:]
    is_ragged = columns * x.layout.dtype.size % VECTOR_BYTES > 0
    if columns >= (SIDE if is_ragged else SIDE // 2):
        return x, result
    if any(each.layout.strides[-2:] != (columns, 1) for each in (x, data)):
        return x, result
    x, data = (each.view([*each.layout.axes[:-2], (rows * columns, 1)]) for each in (x, data))
    joined = (*block[:-2], block[-2] * columns)
    return x, Result(data, scales.view(scales.layout.axes[:-1]), joined)


def _folds_best(
    job: teams.Work, x: Operand, result: Result, tiles: Tiles | None, target: Target
) -> bool:
    """A fold can go by boxes where it cannot go by chunks, if both arrays have rows."""
    has_rows = all(each.layout.strides[each.layout.fastest_axis] == 1 for each in (x, result.data))
    if tiles and job.across and has_rows and tiles.filled_share < _LEAST_FILL:
        return True
    streams = _streams(job.lines * job.length * job.element_bytes, target)
    if tiles and (tiles.are_full or (streams and tiles.is_low and not job.across)):
        # On shorter lines a fold's threads have too little to do.
        is_long = job.length * job.element_bytes >= _FOLDED_BYTES * (2 if job.ragged else 1)
        return is_long and job.width > 1 and not job.across
    if job.width == 1 and has_rows:
        return True
    sides = (each.layout.shape[each.layout.fastest_axis] for each in (x, result.data))
    if job.transposes and min(sides) >= LEAST_TRANSPOSED:
        return False
    # A fold that reads twice takes fewer launches than _in_two_reads, but streams less well.
    return not streams or team_costs.fastest(job, target).runs == 1


def _seconds_of_two_reads(x: Operand, result: Result, target: Target) -> float:
    nbytes = 2 * x.layout.nbytes + result.data.layout.nbytes
    nbytes += _SCALE_PASSES * result.scales.layout.nbytes
    transposes = x.layout.fastest_axis != result.data.layout.fastest_axis
    return _TWO_READS_SECONDS + nbytes / (_TWO_READS_SHARES[transposes] * target.bandwidth)


def _in_two_reads(
    recipe: Recipe, x: Operand, result: Result, blocked: list[int], target: Target
) -> None:
    multipliers = _find_multipliers(recipe, x, result, blocked, target)
    scales = Scales(multipliers, result.block, reciprocal=False)
    recipe.add_to_summary(copy_into(recipe, x, result.data, Effects(scales=scales), target))


def _find_multipliers(
    recipe: Recipe, x: Operand, result: Result, blocked: list[int], target: Target
) -> Operand:
    """Store the scales, and give their reciprocals."""
    data, scales, block = result
    absmax, last = x, x.layout.ndim - 1
    # The first pass should leave little for the others.
    for along in sorted(blocked, key=lambda axis: -block[axis] * (8 if axis == last else 1)):
        shape = list(absmax.layout.shape)
        shape[along] = scales.layout.shape[along]
        layout = Layout.dense(shape, float32)
        parts = recipe.scratch_array(layout)
        source, results = with_axis_last(absmax, along), with_axis_last(parts, along)
        reduce_runs_into(recipe, source, results, "absmax", block[along], target)
        absmax = parts

    count, multipliers = absmax.layout.size, absmax
    if block[-1] == 1 and data.layout.fastest_axis != last:
        # The tiles of a transpose read those of a run at once, if their lines are aligned.
        *outer, columns = absmax.layout.shape
        lines = Layout.dense((*outer, round_up(columns, VECTOR_BYTES // float32.size)), float32)
        multipliers = recipe.scratch_array(lines).view([*lines.axes[:-1], (columns, 1)])
    launch_in_slices(
        recipe,
        instantiate(
            "xk_find_scales", "kernels/quantize.h", "xk::FindScales", data.layout.dtype, _THREADS
        ),
        record(
            absmax=absmax.address,
            scales=scales.field,
            multipliers=multipliers.field,
            axes=axes(absmax.layout.shape),
            count=i64(count),
        ),
        ceil_div(count, _THREADS),
        _THREADS,
    )
    return multipliers
