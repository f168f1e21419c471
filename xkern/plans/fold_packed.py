"""The launch of kernels/fold_packed.h, whose short lines go through shared memory."""

from __future__ import annotations

from ..layout import VECTOR_BYTES
from .arguments import Field, ceil_div, divisor, i32, i64, record
from .box import Cut, Side
from .box_params import moved_array
from .fold_walk import Fold, Lines, Walk
from .recipe import Operand, Recipe, instantiate
from .slices import launch_in_slices
from .teams import Team, Work, packed_bytes, shared_pitch


def launch_packed(recipe: Recipe, fold: Fold, lines: Lines, work: Work, team: Team) -> None:
    run, pitch = work.length, shared_pitch(work)
    walk = Walk.of(lines, run)
    spacing = "ShortRuns" if walk.short_length else "Even" if pitch == work.packed_pitch else "Gaps"
    x_bytes, element_bytes = packed_bytes(team, work)
    runs = walk.x.shape[-1] if walk.short_length or walk.x.ndim > 1 else 1
    result_strides = walk.results.strides if walk.results else (0,)
    params = record(
        x=lines.x.address,
        elements=(lines.elements or lines.x).address,
        results=(lines.results or lines.x).address,
        result_strides=i64(result_strides[0], result_strides[-1]),
        lines=i64(walk.x.size),
        long_runs=divisor(runs, 64),
        runs=divisor(runs),
        rows=_rows_with_gaps(lines.x, work, team) if spacing == "Gaps" else i64(0),
        pitch=i64(work.packed_pitch or 0),
        shared_pitch=i32(pitch),
        length=i32(run),
        lacking=i32(-walk.short_length % run),
        lines_per_block=i32(team.packed_lines),
        member_shift=i32(team.members.bit_length() - 1),
        per_member=i32(ceil_div(run, team.members)),
        elements_offset=i32(x_bytes if element_bytes else 0),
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
    launch_in_slices(recipe, kernel, params, blocks, team.threads, x_bytes + element_bytes)


def _rows_with_gaps(x: Operand, work: Work, team: Team) -> Field:
    """A block's rows as a box, at the pitch that its team was chosen for."""
    size = work.element_bytes
    side = Side(
        element_bytes=size,
        cuts=[Cut.of(work.lines, 1, team.packed_lines), Cut.of(work.length, 1, work.length)],
        strides=((work.packed_pitch or 0) * size, size),
        span=(1,),
        nested=(0,),
        nbytes=work.length * size,
        starts=size,
        ends=size,
        alike_bytes=VECTOR_BYTES,
    )
    if side.shared_strides[0] < shared_pitch(work) * size:
        side = side._replace(padded=0)
    assert side.shared_strides[0] == shared_pitch(work) * size
    return moved_array(side, x, 0, team.threads, are_alone=True)
