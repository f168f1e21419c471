"""The launch of kernels/fold_short.h, whose threads each reduce several short lines."""

from __future__ import annotations

import math

from ..layout import Layout
from .arguments import Field, ceil_div, divisor, i32, i64, record, strided
from .fold_walk import Fold, Lines, Walk
from .recipe import Operand, Recipe, instantiate
from .slices import launch_in_slices, tile_axes
from .teams import MAX_RUN, Team


def _in_sheets(layout: Layout) -> list[tuple[int, int]]:
    """Its axes, of which the last two are a sheet's groups and their lines."""
    return [(1, 0)] * (2 - layout.ndim) + layout.axes


def sheet_lines(walk: Walk) -> int:
    """As Work has them. The lines must be of one length, and a sheet counted in 32 bits."""
    if walk.elements or not walk.results or walk.short_length:
        return 0
    count, strides = math.prod(walk.x.shape[-2:]), walk.x.strides[-2:] + walk.results.strides[-2:]
    return count if all(abs(each) <= MAX_RUN for each in (count, *strides)) else 0


def launch_short(recipe: Recipe, fold: Fold, lines: Lines, run: int, team: Team) -> None:
    walk = Walk.of(lines, run)
    assert lines.results and walk.results
    *sheets, groups, group_lines = (extent for extent, _ in _in_sheets(walk.x))
    counts = [*sheets, ceil_div(groups * group_lines, team.threads * team.short_lines)]

    def array(operand: Operand, layout: Layout) -> Field:
        *outer, group_stride, line_stride = (stride for _, stride in _in_sheets(layout))
        blocks = strided(operand.address, [*outer, 0])
        return record(blocks=blocks, strides=i32(line_stride, group_stride))

    params = record(
        x=array(lines.x, walk.x),
        results=array(lines.results, walk.results),
        step=i64(lines.steps[0]),
        blocks=tile_axes(counts),
        group_lines=divisor(group_lines),
        sheet_lines=i32(groups * group_lines),
        fold=fold.params,
    )
    kernel = instantiate(
        f"{fold.name}_short",
        "kernels/fold_short.h",
        "xk::FoldShort",
        fold.type,
        team.threads,
        team.short_lines,
        run,
        prelude=f"#include <{fold.header}>",
    )
    launch_in_slices(recipe, kernel, params, math.prod(counts), team.threads)
