"""Launches of the kernels that run a fold over lines. kernels/fold.h says what a fold is."""

from __future__ import annotations

import math
from collections.abc import Iterator

from ..layout import SECTOR_BYTES, VECTOR_BYTES, Layout, Shape, memory_order
from ..plugin import Target
from . import box_costs, team_costs, teams
from .arguments import ceil_div
from .copy import copy_into
from .fold_boxes import box_passes, launch_boxes, states_layout
from .fold_packed import launch_packed
from .fold_relay import launch_relay
from .fold_short import launch_short, sheet_lines
from .fold_slabs import Slabs
from .fold_strips import launch_strips
from .fold_walk import Fold, Lines, Walk, lines_params, partials, with_last_axes
from .interleaving import Interleaving
from .recipe import Operand, Recipe, instantiate
from .slices import launch_in_slices
from .teams import Team, Work

_MERGING_THREADS, _MOST_MERGING_MEMBERS = 256, 512
_BOX_SLOWNESS = 1.15  # Boxes take so many times the time of their bytes, at least.
_CLUSTERS_BESIDE_SLABS = 1.25  # Teams in clusters are so much slower on narrow, uneven rows.
_MOST_IN_PLACE = 1.6  # Over the copy. Boxes would take no more than that.
_FEW_ELEMENTS = 2**19  # The caches serve so few in any order, sooner than they are copied.


def fold_lines(
    recipe: Recipe,
    fold: Fold,
    lines: Lines,
    target: Target,
    run: int | None = None,
    rival: float = math.inf,
) -> bool:
    """Fold each run of `run` elements of each line, and write them. By default a line is one.

    It adds nothing and gives False if the lines are awkward, and would take over `rival` seconds.
    """
    assert lines.elements
    length = lines.x.layout.shape[-1]
    run = min(run or length, length)
    job = work(fold, lines, run)
    team = team_costs.fastest(job, target)
    if length and _may_lose(team, job, run == length, target):
        slabs = Slabs.of(lines, job, target)
        seconds = {"teams": team_costs.seconds_beside_boxes(team, job, target), "rival": rival}
        if slabs:
            seconds["slabs"] = slabs.seconds(target)
            is_uneven = team.cluster > 1 and job.side_by_side.bit_count() > 1
            if is_uneven and seconds["slabs"] < _CLUSTERS_BESIDE_SLABS * seconds["teams"]:
                del seconds["teams"]
        if job.transposes:
            seconds["a copy"] = _seconds_if_copied(fold, lines, run, target)
        way = min(seconds, key=seconds.__getitem__)
        if runs_by_boxes(recipe, fold, lines, run, seconds[way], target):
            return True
        if slabs and way == "slabs":
            slabs.launch(recipe, fold, lines)
            return True
        if way == "a copy":
            recipe.add_to_summary(copy_into(recipe, lines.x, lines.elements, target=target))
            return fold_lines(recipe, fold, lines._replace(x=lines.elements), target, run)
        if way == "rival":
            return False
    _by_teams(recipe, fold, lines, run, team, target)
    return True


def _by_teams(
    recipe: Recipe, fold: Fold, lines: Lines, run: int, team: Team, target: Target
) -> None:
    length = lines.x.layout.shape[-1]
    if team.runs == 1:
        return launch(recipe, fold, lines, run, team, target)
    if run < length:
        for whole_runs in as_whole_runs(lines, run):
            fold_lines(recipe, fold, whole_runs, target)
        return None

    run = team.run_length(length)
    runs = ceil_div(length, run)
    layout = partials(lines.x.layout, runs, fold.state, team)
    states = recipe.scratch_array(layout)
    launch(recipe, fold, Lines(lines.x, states=states), run, team, target, "Fold")
    # Every run of a line reads all of its states, and writes its one result.
    results = lines.results and with_last_axes(lines.results, (runs, 0))
    finish = Lines(lines.x, lines.elements, results, with_last_axes(states, (runs, 0)))
    return launch(recipe, fold, finish, run, team, target, "Finish", states.layout.axes[-1])


def _may_lose(team: Team, job: Work, has_whole_lines: bool, target: Target) -> bool:
    """To boxes or slabs. Not if it is near the time of its bytes."""
    if team.is_by_element or not has_whole_lines:
        return team.is_by_element
    least = job.nbytes / target.bandwidth
    return team_costs.seconds_beside_boxes(team, job, target) > _BOX_SLOWNESS * least


def _seconds_if_copied(fold: Fold, lines: Lines, run: int, target: Target) -> float:
    """Of a copy into the result and a fold there, if lines are the fastest axis of neither."""
    assert lines.elements
    x, out = lines.x.layout, lines.elements.layout
    if x.dtype != out.dtype or x.size <= _FEW_ELEMENTS or 1 in lines.steps:
        return math.inf
    job = work(fold, lines._replace(x=lines.elements), run)
    folding = team_costs.seconds(team_costs.fastest(job, target), job, target)
    copying = _BOX_SLOWNESS * box_costs.least_seconds(x, out, target)
    return copying + min(folding, _MOST_IN_PLACE * copying)


def runs_by_boxes(
    recipe: Recipe, fold: Fold, lines: Lines, run: int, seconds: float, target: Target
) -> bool:
    """As fold_by_boxes, for each `run` elements of each line."""
    walk = Walk.of(lines, lines.x.layout.shape[-1])
    x, elements, results = (
        each and outer and each.view([*outer.axes, each.layout.axes[-1]])
        for each, outer in zip(lines[:3], walk[:3], strict=True)
    )
    assert x
    block = (1,) * (x.layout.ndim - 1) + (run,)
    return fold_by_boxes(recipe, fold, Lines(x, elements, results), block, seconds, target)


def fold_by_boxes(
    recipe: Recipe, fold: Fold, lines: Lines, block: Shape, seconds: float, target: Target
) -> bool:
    """Fold each block of `lines.x`, unless boxes take more than `seconds` for that."""
    passes = box_passes(fold, lines, block, seconds, target)
    if not passes:
        return False
    if len(passes) == 1:
        launch_boxes(recipe, fold, lines, passes[0], "Whole")
        return True
    first, last = passes
    runs = first.boxes.cuts[-1].boxes
    states = recipe.scratch_array(states_layout(fold, lines.x.layout, runs))
    count = states.layout.size // runs
    launch_boxes(recipe, fold, Lines(lines.x, states=states), first, "Fold")
    if runs > 1:
        members = teams.powers(1, min(_MOST_MERGING_MEMBERS, runs // 2))[-1]
        team = Team(True, 1, 8, members, max(1, _MERGING_THREADS // members))
        merged = Lines(lines.x.view([(count, 0), (1, 1)]), states=states.view([(count, 1), (1, 0)]))
        launch(recipe, fold, merged, 1, team, target, "Merge", (runs, count))
    launch_boxes(
        recipe, fold, lines._replace(states=with_last_axes(states, (1, 0))), last, "Finish"
    )
    return True


def work(fold: Fold, lines: Lines, run: int) -> Work:
    """What the choice of a team depends on."""
    walk = Walk.of(lines, run)
    x, elements = walk.x, walk.elements or walk.x
    width = VECTOR_BYTES // x.dtype.size
    # A piece of `elements` has as many elements as a chunk of `x`, whatever their size.
    aligned = x.alignment == VECTOR_BYTES and elements.alignment >= min(
        VECTOR_BYTES, width * elements.dtype.size
    )
    steps = lines.steps
    side_by_side, gap = x.axes[-1] if x.ndim else (1, 0)
    across = side_by_side > 1 and 0 < abs(gap) < abs(steps[0]) and abs(steps[1]) != 1
    ragged, written_pitch = False, 0
    if across:
        written_pitch = _written_pitch(lines, walk) if aligned else 0
        strides = [*steps, side_by_side, *x.strides[:-1], *elements.strides[:-1]]
        chunked = aligned and gap == elements.strides[-1] == 1
        chunked &= not any(stride % width for stride in strides)
        if not (chunked or lines.elements or lines.states):
            chunked = ragged = gap == 1 and steps[0] > 0 and side_by_side >= width
    else:
        # The lines of both may start anywhere in a piece, so long as it is at the same place.
        shifts = [a - b for a, b in zip(x.strides, elements.strides, strict=True)]
        chunked = steps == [1, 1] and not any(shift % width for shift in shifts)
        chunked &= aligned or not lines.elements
        ragged = not aligned or any(each % width for each in (run, walk.short_length, *x.strides))
    pitch = walk.packed_pitch(run) if steps == [1, 1] and (ragged or not chunked) else None
    overlap = any(0 < abs(stride) < run for stride in x.strides)
    return Work(
        lines=x.size,
        length=run,
        steps=(steps[0], steps[1]),
        element_bytes=x.dtype.size,
        written_bytes=elements.dtype.size if lines.elements else 0,
        state_bytes=fold.state_bytes,
        keeps_lines=fold.rereads and lines.elements is not None,
        instructions=fold.instructions,
        keeps_values=fold.keeps_values,
        across=across,
        width=width if chunked else 1,
        ragged=ragged and chunked,
        packed_pitch=pitch,
        in_place=aligned and elements.dtype.size == x.dtype.size and pitch == run,
        side_by_side=side_by_side if across and abs(gap) == 1 else 1,
        whole_lines=run == lines.x.layout.shape[-1] and not overlap,
        written_pitch=written_pitch if run == lines.x.layout.shape[-1] else 0,
        sheet_lines=sheet_lines(walk),
        transposes=bool(lines.elements and _transposes(lines.x.layout, lines.elements.layout)),
    )


def _transposes(x: Layout, elements: Layout) -> bool:
    """Whether their axes lie in different orders, but for a few bytes that stay together."""
    moving = [axis for axis, (extent, stride) in enumerate(x.axes) if extent > 1 and stride]
    together = x.dtype.size
    orders = (reversed(memory_order(each, moving)) for each in (x, elements))
    for read, written in zip(*orders, strict=True):
        if read != written:
            return together < SECTOR_BYTES
        together *= x.shape[read]
    return False


def _written_pitch(lines: Lines, walk: Walk) -> int:
    """As Work has it, for aligned arrays."""
    if not walk.elements or walk.x.ndim > 2:
        return 0
    *read, gap = lines.steps[0], *walk.x.strides
    *written, written_gap = lines.steps[1], *walk.elements.strides
    width, columns = VECTOR_BYTES // walk.x.dtype.size, walk.x.shape[-1]
    are_alike = not any((a - b) % width for a, b in zip(read, written, strict=True))
    suits = gap == written_gap == 1 and are_alike and min(read) >= columns >= width
    return written[0] if suits else 0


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
    recipe.add_to_summary(team.summary)
    job = work(fold, lines, run)
    if team.packed_lines:
        return launch_packed(recipe, fold, lines, job, team)
    if team.short_lines:
        return launch_short(recipe, fold, lines, run, team)
    if team.relayed:
        return launch_relay(recipe, fold, lines, job, team, target)
    if team.parts:
        return launch_strips(recipe, fold, lines, job, team, target)
    assert team.width in (1, job.width)
    ladder_bytes = team.ladder_bytes(fold.state_bytes, target.lanes)
    blocks = ceil_div(team.count(job), team.per_block) * team.cluster
    order = Interleaving(blocks)
    writes_both = lines.elements and lines.results
    if writes_both and stage == "Whole" and team.cluster == 1 and not team.stashed:
        order = Walk.of(lines, run).order(run, blocks, team.per_block * team.lines)
        recipe.summary += order.summary
    stash = teams.stash_chunks(team, job), ladder_bytes
    makes_way = not team_costs.crowds(team, job, target)
    params = lines_params(fold, lines, run, team, stash, state_axis, makes_way, order)
    kernel = instantiate(
        fold.name,
        "kernels/fold_lines.h",
        "xk::FoldLines",
        fold.type,
        f"xk::Pass::{'Stash' if team.stashed else stage}",
        job.ragged and team.lines > 1,
        team.across,
        team.width,
        team.steps,
        team.most_threads(job),
        prelude=f"#include <{fold.header}>",
    )
    shared_bytes = teams.shared_bytes(team, job, target)
    return launch_in_slices(
        recipe, kernel, params, order.total, team.threads, shared_bytes, team.cluster
    )


def as_whole_runs(lines: Lines, run: int) -> Iterator[Lines]:
    """Each run as a line of its own: the full ones, and then any that is short."""
    full, short = divmod(lines.x.layout.shape[-1], run)

    def cut(operand: Operand, first: int, count: int, pitch: int, length: int) -> Operand:
        step = operand.layout.strides[-1]
        runs = [(count, pitch * step)] if count > 1 else []
        return with_last_axes(operand, *runs, (length, step), skip=first * pitch)

    for first, count, length in [(0, full, run), (full, 1, short)][: 2 if short else 1]:
        yield Lines(
            cut(lines.x, first, count, run, length),
            lines.elements and cut(lines.elements, first, count, run, length),
            lines.results and cut(lines.results, first, count, 1, 1),
        )
