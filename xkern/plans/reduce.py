"""Plans of xk.reduce: one launch, or partial results that are reduced in their turn."""

from __future__ import annotations

import math

from ..dtypes import DType
from ..layout import Layout
from ..plugin import Target
from ..problems import ReduceProblem
from . import team_costs
from .arguments import Address, ceil_div
from .fold import as_whole_runs, launch, runs_by_boxes, work
from .fold_axes import launch_over_axes, small_team
from .fold_bands import FoldBands
from .fold_walk import Fold, Lines, Walk, partials
from .recipe import Operand, Recipe

_OPERATORS = {"sum": "Sum", "max": "Max", "min": "Min", "absmax": "AbsMax"}
# A contiguous axis of this length is read well, and leaves few partial results.
_LONG_ENOUGH = 256
# What a result costs that is written alone, and one whose neighbour's line is read much later.
_SCATTERED_RESULT_BYTES, _FAR_RESULT_BYTES, _FAR_BYTES = 30, 60, 2**21
_HIDDEN_SHARE = 0.4  # Of the time that a line takes to read, for the first of those.
_BESIDE_BOXES = 0.92  # Teams do a little better beside boxes than the two models say.


def reduction(op: str, x: DType, accumulator: DType, out: DType, everywhere: bool) -> Fold:
    arguments = f"xk::{_OPERATORS[op]}, {x.cpp}, {accumulator.cpp}, {out.cpp}, {int(everywhere)}"
    name = "xk_allreduce" if everywhere else "xk_reduce"
    return Fold(
        name,
        "kernels/reduce.h",
        f"xk::Reduction<{arguments}>",
        accumulator.size,
        rereads=False,
        instructions=3,
        value_bytes=accumulator.size,
    )


def plan(problem: ReduceProblem, target: Target) -> Recipe:
    recipe = Recipe()
    x, out = Operand(Address(0), problem.x), Operand(Address(1), problem.out)
    reduce_into(recipe, x, out, problem.op, problem.accumulator, target)
    return recipe


def reduce_into(
    recipe: Recipe, x: Operand, out: Operand, op: str, accumulator: DType, target: Target
) -> None:
    """Reduce the axes that `x` has beyond those of `out`."""
    kept, reduced = x.layout.axes[: out.layout.ndim], x.layout.axes[out.layout.ndim :]
    reduced.sort(key=lambda axis: (axis[1] == 1 and axis[0] >= _LONG_ENOUGH, axis[0]))
    x = Operand(x.address, x.layout.with_axes(kept + reduced))
    *outer, length = x.layout.shape
    if len(reduced) == 1 and (bands := FoldBands.of(x, out, target)):
        return _by_bands(recipe, bands, op, accumulator, target)

    fold = reduction(op, x.layout.dtype, accumulator, out.layout.dtype, False)
    if len(reduced) > 1 and (small := small_team(x.layout, len(kept), target)):
        return launch_over_axes(recipe, fold, x, out, small, target)
    # How the results lie decides which lines count as neighbours, so the choice must see it.
    layout = Layout.dense((*outer, 1), accumulator)
    if len(reduced) == 1:
        layout = out.layout.with_axes([*out.layout.axes, (1, 0)])
    lines = Lines(x, results=Operand(out.address, layout))
    job = work(fold, lines, length)
    team = team_costs.fastest(job, target)
    if len(reduced) == 1 and length:
        scattering = _scattering_seconds(lines, target)
        if team.is_by_element or scattering:
            seconds = _BESIDE_BOXES * team_costs.seconds(team, job, target) + scattering
            if runs_by_boxes(recipe, fold, lines, length, seconds, target):
                return None
    if team.runs == 1 and len(reduced) == 1:
        return launch(recipe, fold, lines, length, team, target)

    run = team.run_length(length)
    if len(reduced) == 1:
        layout = partials(x.layout, ceil_div(length, run), accumulator, team)
    else:
        layout = Layout.dense((*outer, ceil_div(length, run)), accumulator)
    parts = recipe.scratch_array(layout)
    fold = reduction(op, x.layout.dtype, accumulator, accumulator, False)
    launch(recipe, fold, Lines(x, results=parts), run, team, target)
    rest = (math.prod(layout.shape[len(kept) :]), layout.strides[-1])
    parts = Operand(parts.address, layout.with_axes([*layout.axes[: len(kept)], rest]))
    return reduce_into(recipe, parts, out, op, accumulator, target)


def reduce_runs_into(
    recipe: Recipe, x: Operand, out: Operand, op: str, run: int, target: Target
) -> None:
    """Reduce each `run` elements along the last axis, in the type of `out`."""
    accumulator, lines = out.layout.dtype, Lines(x, results=out)
    if run < x.layout.shape[-1]:
        fold = reduction(op, x.layout.dtype, accumulator, accumulator, False)
        team = team_costs.fastest(work(fold, lines, run), target)
        if team.runs == 1:
            return launch(recipe, fold, lines, run, team, target)
    for source, _, results, _ in as_whole_runs(lines, min(run, x.layout.shape[-1])):
        assert results
        reduce_into(recipe, source, results.view(results.layout.axes[:-1]), op, accumulator, target)


def _scattering_seconds(lines: Lines, target: Target) -> float:
    """What teams lose where the results of neighbouring lines are no neighbours."""
    length = lines.x.layout.shape[-1]
    x, _, results, *_ = Walk.of(lines, length)
    if not results or results.ndim < 2 or results.fastest_axis == results.ndim - 1:
        return 0
    if abs(x.strides[results.fastest_axis]) * x.dtype.size > _FAR_BYTES:
        return x.size * _FAR_RESULT_BYTES / target.bandwidth
    nbytes = _SCATTERED_RESULT_BYTES - _HIDDEN_SHARE * length * x.dtype.size
    return x.size * max(0, nbytes) / target.bandwidth


def _by_bands(
    recipe: Recipe, bands: FoldBands, op: str, accumulator: DType, target: Target
) -> None:
    (matrices, _, columns), dtype, out = bands.x.layout.shape, bands.x.layout.dtype, bands.out
    if bands.parts == 1:
        return bands.launch(recipe, reduction(op, dtype, accumulator, out.layout.dtype, False))
    parts = recipe.scratch_array(Layout.dense((matrices, bands.parts, columns), accumulator))
    bands._replace(out=parts).launch(recipe, reduction(op, dtype, accumulator, accumulator, False))
    reduce_into(recipe, parts.swapped, out.view(out.layout.axes[::2]), op, accumulator, target)
