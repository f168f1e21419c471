"""The launch of kernels/fold_packed.h, whose short lines go through shared memory."""

from __future__ import annotations

from .arguments import ceil_div, divisor, i32, i64, log2, record
from .fold_spans import spaced_rows
from .fold_walk import Fold, Lines, Walk
from .recipe import Recipe, instantiate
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
        rows=spaced_rows(lines.x, run, work.packed_pitch or 0, pitch, are_alone=True),
        length=i32(run),
        lacking=i32(-walk.short_length % run),
        lines_per_block=i32(team.packed_lines),
        member_shift=i32(log2(team.members)),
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
