"""The predicated copy of a large array, a piece at a time."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xkern import reference
from xkern.plugin import CopyProblem, Layout, Runner

from . import casts
from .moves import move, move_masked
from .pieces import Index, Operand, Pieces, by_blocks, piece_of
from .views import bits_at, bits_of
from .workspace import Workspace, working

SRC, WHERE, LENGTHS, SCALES, OUT, _MULTIPLIER = range(6)  # The values that a plan gets.
_Run = Callable[[Sequence[Any], Workspace], None]


def runner(problem: CopyProblem) -> Runner:
    src, inside = problem.src, problem.out._replace(shape=problem.src.shape)
    if problem.scales:
        regions = by_blocks([src, inside], problem.scales, problem.block)
        run = _scaled(problem, list(map(Pieces, regions)))
    elif problem.where or problem.lengths:
        run = _masked(problem, inside)
    else:
        run = _unmasked(problem, Pieces([Operand(src), Operand(inside)]))
    out_at = bits_at(problem.out)

    def run_and_pad(stream: int, values: Sequence[Any]) -> None:
        with working() as space:
            run(values, space)
        if problem.fill is not None:
            reference.fill_beyond(out_at(values[OUT]), src.shape, problem.fill)

    return run_and_pad


def _unmasked(problem: CopyProblem, pieces: Pieces) -> _Run:
    def run(values: Sequence[Any], space: Workspace) -> None:
        src, out = pieces.arrays(values[SRC], values[OUT])
        for index in pieces.groups():
            if problem.converts:
                _convert(out[index], src[index], multiplier(problem, values), problem, space)
            else:
                move(bits_of(out[index]), bits_of(src[index]), space)

    return run


def _scaled(problem: CopyProblem, regions: Sequence[Pieces]) -> _Run:
    def run(values: Sequence[Any], space: Workspace) -> None:
        for pieces in regions:
            src, out, scales = pieces.arrays(values[SRC], values[OUT], values[SCALES])
            for index in pieces.groups():
                part = piece_of(scales, index)
                factors = space.array("factors", part.shape, part.dtype)
                move(factors, part, space)
                if problem.reciprocal:
                    np.reciprocal(factors, factors)
                _convert(out[index], src[index], factors, problem, space)

    return run


def _masked(problem: CopyProblem, inside: Layout) -> _Run:
    src, lengths = problem.src, problem.lengths
    layouts = {SRC: src, OUT: inside}
    if problem.where:
        layouts[WHERE] = problem.where
    steps = []
    if lengths:
        after = [0] * (src.ndim - lengths.ndim)
        layouts[LENGTHS] = lengths._replace(shape=src.shape, strides=(*lengths.strides, *after))
        # No array has this layout. It marks the axis that is limited, and keeps it from merging.
        steps = [src._replace(strides=(*[0] * lengths.ndim, 1, *after[1:]))]
    pieces = Pieces(list(map(Operand, [*layouts.values(), *steps])))

    def run(values: Sequence[Any], space: Workspace) -> None:
        whole_src, out, *masks = pieces.arrays(*(values[slot] for slot in layouts))
        for index in pieces.groups():
            source, mask = whole_src[index], piece_of(masks[-1], index)
            if problem.converts:
                source = space.array("converted", source.shape, out.dtype)
                _convert(source, whole_src[index], multiplier(problem, values), problem, space)
            if lengths:
                mask = _within(mask, pieces.layouts[-1].strides, index)
                if problem.where:
                    mask = mask & piece_of(masks[0], index)
            move_masked(bits_of(out[index]), bits_of(source), mask, problem.fill, space)

    return run


def _within(lengths: NDArray[Any], steps: Sequence[int], index: Index) -> NDArray[Any]:
    """Which elements of a piece come before their lengths, along the axis that has a step."""
    first = sum(cut.start * step for cut, step in zip(index, steps, strict=True))
    shape = [cut.stop - cut.start if step else 1 for cut, step in zip(index, steps, strict=True)]
    # float32 holds a piece's places exactly, is quick to compare, and no length wraps in it.
    return np.asarray(_places(*shape) < (lengths - float(first)).astype(np.float32))


@functools.lru_cache(2)
def _places(*shape: int) -> NDArray[Any]:
    return np.arange(max(shape), dtype=np.float32).reshape(shape)


def multiplier(problem: CopyProblem, values: Sequence[Any]) -> float | None:
    """None if it would change nothing."""
    return values[_MULTIPLIER] if problem.multiplies and values[_MULTIPLIER] != 1 else None


def _convert(
    out: NDArray[Any], x: NDArray[Any], factor: Any, problem: CopyProblem, space: Workspace
) -> None:
    if factor is None and casts.suits_table(x.dtype, out.dtype):
        table = casts.table(x.dtype, out.dtype, problem.saturate)
        return casts.look_up(out, table, bits_of(x), space)
    values = x
    if factor is not None or x.dtype != np.float32 or not x.flags.c_contiguous:
        is_result = out.dtype == np.float32 and out.flags.c_contiguous
        values = out if is_result else space.array("values", x.shape, np.float32)
        casts.widen(values, x, space)
        reference.before_rounding(values, out.dtype, factor, problem.reciprocal)
    if values is not out:
        casts.narrow(out, values, space, problem.saturate)
