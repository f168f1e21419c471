"""Launches of the kernels that run a fold over lines. kernels/fold.h says what a fold is."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from ..dtypes import DTYPES, DType
from ..layout import MAX_RANK, VECTOR_BYTES, Layout, in_memory_order, memory_order
from ..plugin import Target
from . import team_costs, teams
from .arguments import (
    Constant,
    Field,
    axes,
    ceil_div,
    divisor,
    i32,
    i64,
    record,
    round_up,
    strided,
)
from .recipe import Operand, Recipe, instantiate
from .teams import Team, Work

NO_PARAMS = Constant("B", 0)  # An empty C++ struct.
_INBOX_BYTES = 16
_MAX_PITCH = 2**16  # Of lines that a block gathers, which it does with offsets of 32 bits.


class Fold(NamedTuple):
    name: str  # Of the kernel.
    header: str
    type: str
    state_bytes: int
    rereads: bool  # Whether the elements that it writes depend on those that it read.
    params: Field = NO_PARAMS
    instructions: int = 6  # For each element, roughly.
    keeps_values: bool = False  # As xk::KeepsValues.


class Lines(NamedTuple):
    """Lines along the last axis of `x`, and what is written for each element and for each line.

    `elements` has the shape of `x`. The others have that shape with a last axis that counts runs.
    """

    x: Operand
    elements: Operand | None = None
    results: Operand | None = None
    states: Operand | None = None  # The kernels' own, between two launches.

    @property
    def steps(self) -> list[int]:
        """The strides of `x` and of `elements` along a line."""
        return [each.layout.strides[-1] for each in (self.x, self.elements or self.x)]


def fold_lines(
    recipe: Recipe, fold: Fold, lines: Lines, target: Target, run: int | None = None
) -> None:
    """Fold each run of `run` elements of each line. By default a line is one run."""
    length = lines.x.layout.shape[-1]
    run = min(run or length, length)
    team = team_costs.fastest(work(fold, lines, run), target)
    if team.runs == 1:
        return launch(recipe, fold, lines, run, team, target)
    if run < length:
        for whole_runs in _as_whole_runs(lines, run):
            fold_lines(recipe, fold, whole_runs, target)
        return None

    run = team.run_length(length)
    runs = ceil_div(length, run)
    word = DTYPES["uint32"]._replace(size=fold.state_bytes)
    layout = partials(lines.x.layout, runs, word, team)
    states = Operand(recipe.scratch(layout.nbytes), layout)
    launch(recipe, fold, Lines(lines.x, states=states), run, team, target, "Fold")
    x = lines.x
    if not lines.elements:  # One team is enough to finish a line.
        x, run, runs = _with_last_axes(x, (1, 1)), 1, 1
    # Every run of a line reads all of its states, and writes its one result.
    results = lines.results and _with_last_axes(lines.results, (runs, 0))
    finish = Lines(x, lines.elements, results, _with_last_axes(states, (runs, 0)))
    return launch(recipe, fold, finish, run, team, target, "Finish", states.layout.axes[-1])


def partials(x: Layout, runs: int, dtype: DType, team: Team) -> Layout:
    """Scratch for each run of each line of `x`, with the lines in the order of its memory."""
    order = memory_order(x, range(x.ndim - 1))
    order.insert(0 if team.across else len(order), x.ndim - 1)
    return Layout.in_order((*x.shape[:-1], runs), dtype, order)


def work(fold: Fold, lines: Lines, run: int) -> Work:
    """What the choice of a team depends on."""
    walk = _Walk.of(lines, run)
    x, elements = walk.x, walk.elements or walk.x
    width = VECTOR_BYTES // x.dtype.size
    # A piece of `elements` has as many elements as a chunk of `x`, whatever their size.
    aligned = x.alignment == VECTOR_BYTES and elements.alignment >= min(
        VECTOR_BYTES, width * elements.dtype.size
    )
    steps = lines.steps
    side_by_side, gap = x.axes[-1] if x.ndim else (1, 0)
    across = side_by_side > 1 and 0 < abs(gap) < abs(steps[0]) and abs(steps[1]) != 1
    ragged = False
    if across:
        strides = [*steps, side_by_side, *x.strides[:-1], *elements.strides[:-1]]
        chunked = aligned and gap == elements.strides[-1] == 1
        chunked &= not any(stride % width for stride in strides)
    else:
        # The lines of both may start anywhere in a piece, so long as it is at the same place.
        shifts = [a - b for a, b in zip(x.strides, elements.strides, strict=True)]
        chunked = steps == [1, 1] and not any(shift % width for shift in shifts)
        chunked &= aligned or not lines.elements
        ragged = not aligned or any(each % width for each in (run, walk.short_length, *x.strides))
    spacing = walk.spacing(run) if steps == [1, 1] and (ragged or not chunked) else None
    return Work(
        lines=x.size,
        length=run,
        step=max(steps) if min(steps) >= 0 else -1,
        element_bytes=x.dtype.size,
        written_bytes=elements.dtype.size if lines.elements else 0,
        state_bytes=fold.state_bytes,
        keeps_lines=fold.rereads and lines.elements is not None,
        instructions=fold.instructions,
        keeps_values=fold.keeps_values,
        across=across,
        width=width if chunked else 1,
        ragged=ragged and chunked,
        packed=spacing is not None,
        gathered=spacing == "Gaps",
        side_by_side=side_by_side if across and abs(gap) == 1 else 1,
    )


def launch(
    recipe: Recipe,
    fold: Fold,
    lines: Lines,
    run: int,
    team: Team,
    target: Target,
    stage: str = "Whole",
    state_axis: tuple[int, int] = (0, 0),
) -> None:
    """One launch, in which each team takes a run. `stage` names an xk::Pass."""
    recipe.summary += f"{'; then ' if recipe.summary else ''}{team.summary}"
    walk = _Walk.of(lines, run)
    if team.packed_lines:
        return _launch_packed(recipe, fold, lines, walk, run, team)
    count = walk.x.size // team.lines
    shape = [*walk.x.shape[:-1], count // math.prod(walk.x.shape[:-1])]

    def gap(layout: Layout | None) -> int:
        return layout.strides[-1] if layout and layout.ndim else 0

    def array(operand: Operand | None, layout: Layout | None) -> Field:
        outermost, *inner = *(layout.strides[:-1] if layout else ()), gap(layout) * team.lines
        unused = [0] * (MAX_RANK - 1 - len(inner))
        return strided((operand or lines.x).address, [outermost, *unused, *inner])

    short_axis, steps = walk.short_axis, lines.steps
    params = record(
        x=array(lines.x, walk.x),
        elements=array(lines.elements, walk.elements),
        results=array(lines.results, walk.results),
        states=array(lines.states, walk.states),
        steps=i64(*steps, state_axis[1]),
        strides=i64(*(step * team.capacity // team.steps for step in steps)),
        gaps=i64(gap(walk.results), gap(walk.states)),
        axes=axes(shape[1:], capacity=MAX_RANK - 1),
        teams=i64(count),
        short_place=i64(shape[short_axis] - 1 if walk.short_length else -1),
        length=i32(run),
        short_axis=i32(len(shape) - 1 - short_axis if short_axis else MAX_RANK - 1),
        short_length=i32(walk.short_length),
        members=i32(team.members * team.cluster),
        runs=i32(state_axis[0]),
        shifts=i32(*(n.bit_length() - 1 for n in (team.per_block, team.members, team.cluster))),
        fold=fold.params,
    )
    kernel = instantiate(
        fold.name,
        "kernels/fold_lines.h",
        "xk::FoldLines",
        fold.type,
        f"xk::Pass::{stage}",
        team.across,
        team.width,
        team.steps,
        team.most_threads(fold.state_bytes),
        prelude=f"#include <{fold.header}>",
    )
    blocks = ceil_div(count, team.per_block) * team.cluster
    slots = team.shared_states(target.lanes)
    shared_bytes = slots and _INBOX_BYTES + slots * fold.state_bytes
    return recipe.launch(
        kernel, params, blocks, team.threads, shared_bytes, team.cluster, needs_cache=True
    )


def _launch_packed(
    recipe: Recipe, fold: Fold, lines: Lines, walk: _Walk, run: int, team: Team
) -> None:
    span, size = team.packed_lines * run, walk.x.dtype.size
    elements, spacing = walk.elements or walk.x, walk.spacing(run)
    # Shared memory holds each array as misaligned as it is.
    aligned = walk.x.alignment == elements.alignment == VECTOR_BYTES
    in_place = (
        aligned
        and elements.dtype.size == size
        and (spacing != "Gaps" or not team.packed_lines * size % VECTOR_BYTES)
    )
    offset = (
        round_up(span * size + VECTOR_BYTES, VECTOR_BYTES) if walk.elements and not in_place else 0
    )
    runs = walk.x.shape[-1] if walk.short_length else 1
    result_strides = walk.results.strides if walk.results else (0,)
    params = record(
        x=lines.x.address,
        elements=(lines.elements or lines.x).address,
        results=(lines.results or lines.x).address,
        result_strides=i64(result_strides[0], result_strides[-1]),
        lines=i64(walk.x.size),
        long_runs=divisor(runs, 64),
        runs=divisor(runs),
        length=divisor(run),
        pitch=i32(walk.x.strides[-1]),
        lacking=i32(-walk.short_length % run),
        lines_per_block=i32(team.packed_lines),
        member_shift=i32(team.members.bit_length() - 1),
        per_member=i32(ceil_div(run, team.members)),
        elements_offset=i32(offset),
        fold=fold.params,
    )
    kernel = instantiate(
        f"{fold.name}_packed",
        "kernels/fold_packed.h",
        "xk::FoldPacked",
        fold.type,
        f"xk::Spacing::{spacing}",
        team.threads,
        team.steps,
        prelude=f"#include <{fold.header}>",
    )
    blocks = ceil_div(walk.x.size, team.packed_lines)
    shared_bytes = offset + span * elements.dtype.size + VECTOR_BYTES
    recipe.launch(kernel, params, blocks, team.threads, shared_bytes, needs_cache=True)


class _Walk(NamedTuple):
    """Where each run starts in each array, in as few axes as can be."""

    x: Layout
    elements: Layout | None
    results: Layout | None
    states: Layout | None
    short_axis: int  # The runs that are last along it have `short_length`, unless that is 0.
    short_length: int

    @classmethod
    def of(cls, lines: Lines, run: int) -> _Walk:
        length = lines.x.layout.shape[-1]
        runs, short = (ceil_div(length, run), length % run) if run else (1, 0)
        x, elements = (
            each and _with_last_axes(each, (runs, run * each.layout.strides[-1]))
            for each in lines[:2]
        )
        operands = [x, elements, lines.results, lines.states]
        present = [each.layout for each in operands if each]
        # Strides that keep the axis of the runs from being merged, if the last of them is short.
        marker = present[0]._replace(strides=(*[0] * (present[0].ndim - 1), int(short > 0)))
        *merged, marker = in_memory_order([*present, marker], range(marker.ndim))
        first, *others = (merged.pop(0) if each else None for each in operands)
        assert first
        short_axis = marker.strides.index(1) if short else 0
        return cls(first, others[0], others[1], others[2], short_axis, short)

    def spacing(self, run: int) -> str | None:
        """The xk::Spacing of contiguous runs, if they have one."""
        x, elements, ndim = self.x.strides, self.elements and self.elements.strides, self.x.ndim
        if self.short_length:
            runs = self.x.shape[-1]
            dense = ((runs - 1) * run + self.short_length, run)[-ndim:]
            is_last = runs <= teams.MAX_RUN and self.short_axis == ndim - 1
            return "ShortRuns" if is_last and x == dense and elements in (None, x) else None
        if not run or ndim != 1 or elements not in (None, (run,)):
            return None
        return "Even" if x == (run,) else "Gaps" if 0 <= x[0] <= _MAX_PITCH else None


def _with_last_axes(operand: Operand, *last: tuple[int, int], skip: int = 0) -> Operand:
    """With `last` in place of the last axis, from `skip` elements along that axis on."""
    layout = operand.layout
    return operand.view([*layout.axes[:-1], *last], skip * layout.strides[-1])


def _as_whole_runs(lines: Lines, run: int) -> Iterator[Lines]:
    """Each run as a line of its own: the full ones, and then any that is short."""
    full, short = divmod(lines.x.layout.shape[-1], run)

    def cut(operand: Operand, first: int, count: int, pitch: int, length: int) -> Operand:
        step = operand.layout.strides[-1]
        runs = [(count, pitch * step)] if count > 1 else []
        return _with_last_axes(operand, *runs, (length, step), skip=first * pitch)

    for first, count, length in [(0, full, run), (full, 1, short)][: 2 if short else 1]:
        yield Lines(
            cut(lines.x, first, count, run, length),
            lines.elements and cut(lines.elements, first, count, run, length),
            lines.results and cut(lines.results, first, count, 1, 1),
        )
