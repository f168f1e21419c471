"""Reductions, softmax and quantization of large arrays, a group of lines at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xkern import reference
from xkern.plans.arguments import ceil_div
from xkern.plugin import (
    AllreduceProblem,
    DType,
    Layout,
    ReduceProblem,
    Runner,
    SoftmaxProblem,
    float32,
)

from . import casts
from .lines import Lines
from .moves import move
from .pieces import Operand, Pieces, by_blocks, piece_of
from .views import bits_of
from .workspace import Workspace, working


def _runner(
    regions: Sequence[Pieces],
    arrays: int,
    accumulator: DType,
    finish: Callable[..., None],
    works_in_result: bool = False,
) -> Runner:
    """`finish` takes some lines, their elements of each result, the workspace and any scalars."""
    wide = accumulator.numpy

    def run(stream: int, values: Sequence[Any]) -> None:
        scalars = values[arrays:]
        with working() as space:
            for pieces in regions:
                x, *results = pieces.arrays(*values[:arrays])
                for group in pieces.groups():
                    outs = [piece_of(each, group) for each in results]
                    lines = Lines(
                        pieces, x[group], wide, space, outs[0] if works_in_result else None
                    )
                    finish(lines, *outs, space, *scalars)

    return run


def _runs(x: Layout, out: Layout, width: int, whole_lines: bool = False) -> list[Pieces]:
    """Of `width` elements along the last axis."""
    *outer, (_, step) = out.axes
    # No array has this layout. It tells the runs apart, and lets the axes merge as those of out do.
    runs = out.with_axes([*outer, (ceil_div(out.shape[-1], width), step * width or 1)])
    regions = by_blocks([x, out], runs, (*[1] * len(outer), width))
    return [Pieces(region, folds=True, whole_lines=whole_lines) for region in regions]


def reduce(problem: ReduceProblem) -> Runner:
    x, out, op, accumulator = problem
    totals = out.with_axes([*out.axes, *((extent, 0) for extent in x.shape[out.ndim :])])

    def finish(lines: Lines, out: NDArray[Any], space: Workspace) -> None:
        casts.narrow(out, lines.fold(op), space)

    return _runner([Pieces([Operand(x), Operand(totals)], folds=True)], 2, accumulator, finish)


def allreduce(problem: AllreduceProblem) -> Runner:
    x, out, op, accumulator, width = problem

    def finish(lines: Lines, out: NDArray[Any], space: Workspace) -> None:
        totals = lines.fold(op)
        rounded = space.array("rounded", totals.shape, out.dtype)
        casts.narrow(rounded, totals, space)
        move(bits_of(out), bits_of(rounded), space)

    return _runner(_runs(x, out, width), 2, accumulator, finish)


def softmax(problem: SoftmaxProblem) -> Runner:
    log = problem.log

    def finish(
        lines: Lines, out: NDArray[Any], space: Workspace, scale: float, softcap: float
    ) -> None:
        steps = reference.SoftmaxSteps(scale, softcap if problem.capped else None, log)
        lines.change(steps.to_keys)
        greatest = lines.fold("max")
        lines.change(lambda keys: steps.to_weights(keys, greatest))
        total = lines.fold("sum", np.exp if log else None)
        lines.change(lambda weights: steps.to_shares(weights, total))
        lines.store(out)

    # Cut lines cost little if the result can keep their values between passes.
    is_narrow = problem.out.dtype != problem.accumulator
    regions = _runs(problem.x, problem.out, problem.x.shape[-1], whole_lines=is_narrow)
    return _runner(regions, 2, problem.accumulator, finish, works_in_result=True)


def quantize(x: Layout, data: Layout, scales: Layout, block: Sequence[int]) -> Runner:
    """It takes the pointers of these three."""

    def finish(lines: Lines, data: NDArray[Any], scales: NDArray[Any], space: Workspace) -> None:
        scales[...] = found = reference.scales_of(lines.fold("absmax"), data.dtype)
        reciprocals = np.reciprocal(found)
        lines.change(lambda values: np.multiply(values, reciprocals, values))
        lines.store(data)

    regions = [
        Pieces(each, folds=True, whole_lines=True) for each in by_blocks([x, data], scales, block)
    ]
    return _runner(regions, 3, float32, finish)
