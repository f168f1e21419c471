"""The launch of kernels/fold_columns.h, whose threads each take several short columns."""

from __future__ import annotations

import math

from ..layout import Layout
from .arguments import Field, ceil_div, i64, record, strided
from .fold_walk import Fold, Lines, Walk
from .recipe import Operand, Recipe, instantiate
from .slices import launch_in_slices, tile_axes
from .teams import Team


def launch_columns(recipe: Recipe, fold: Fold, lines: Lines, run: int, team: Team) -> None:
    walk = Walk.of(lines, run)
    *outer, side_by_side = walk.x.shape
    per_block = team.threads * team.columns
    counts = [*outer, ceil_div(side_by_side, per_block)]

    def array(operand: Operand | None, layout: Layout | None) -> Field:
        *strides, gap = layout.strides if layout else (0,)
        return strided((operand or lines.x).address, [*strides, gap * per_block])

    params = record(
        x=array(lines.x, walk.x),
        elements=array(lines.elements, walk.elements),
        results=array(lines.results, walk.results),
        steps=i64(*lines.steps, walk.results.strides[-1] if walk.results else 0),
        blocks=tile_axes(counts),
        side_by_side=i64(side_by_side),
        fold=fold.params,
    )
    kernel = instantiate(
        f"{fold.name}_columns",
        "kernels/fold_columns.h",
        "xk::FoldColumns",
        fold.type,
        team.threads,
        team.columns,
        team.steps,
        prelude=f"#include <{fold.header}>",
    )
    launch_in_slices(recipe, kernel, params, math.prod(counts), team.threads)
