"""The launch of kernels/fold_tiles.h, for lines that cannot be read and written in chunks."""

from __future__ import annotations

import math

from ..layout import Shape
from .arguments import Field, Record, divisor, i32, i64, record, strided
from .fold_spans import spaced_rows
from .fold_tiling import GROUPS, LINES, PLACES, TILE_AXES, Side, Tiling
from .fold_walk import Fold, Lines
from .recipe import Operand, Recipe, instantiate
from .slices import launch_in_slices, tile_axes


def launch_tiles(recipe: Recipe, fold: Fold, lines: Lines, tiling: Tiling, stage: str) -> None:
    """`stage` names an xk::Pass. Any `lines.states` has the grid's axes, with runs for places."""
    grid, members, counts = tiling.grid, tiling.lanes * tiling.layers, tiling.counts
    # Tiles that are neighbours in memory should be so in time too.
    lines_first = tiling.cluster == 1 and (grid.elements or grid.x).strides[PLACES] != 1
    order = [LINES, PLACES] if lines_first else [PLACES, LINES]
    order = [*order, *range(GROUPS, len(counts))][::-1]

    def between_tiles(operand: Operand | None, strides: Shape, steps: list[int]) -> Field:
        between = [strides[axis] * steps[axis] for axis in order]
        return strided((operand or lines.x).address, between)

    def array(operand: Operand, strides: Shape, side: Side) -> Field:
        are_alone = all(counts[axis] == 1 for axis in TILE_AXES if side.span_strides[axis])
        return record(
            tiles=between_tiles(operand, strides, tiling.steps),
            rows=spaced_rows(operand, side.length, side.pitch, side.shared_pitch, are_alone),
            adds_rows=i32(*(axis == side.row_axis for axis in TILE_AXES)),
            adds_length=i32(*side.span_strides),
            shared_strides=i32(*side.shared_strides),
            member_bytes=i32(members * side.shared_strides[PLACES] * side.element_bytes),
        )

    def per_line(operand: Operand | None, strides: Shape) -> Field:
        tiles = between_tiles(operand, strides, [1, *tiling.steps[LINES:]])
        return record(tiles=tiles, strides=i64(strides[LINES], strides[GROUPS]))

    *offsets, shared_bytes = tiling.offsets
    cuts, blocks = zip(grid.shape, tiling.steps, tiling.sizes, strict=False), math.prod(counts)
    params = record(
        x=array(lines.x, grid.x.strides, tiling.x),
        elements=array(
            lines.elements or lines.x,
            (grid.elements or grid.x).strides,
            tiling.elements or tiling.x,
        ),
        results=per_line(lines.results, grid.results),
        states=per_line(
            lines.states, lines.states.layout.strides if lines.states else grid.results
        ),
        tiles=tile_axes([counts[axis] for axis in order]),
        cuts=Record([record(extent=i64(extent), sizes=i32(*sizes)) for extent, *sizes in cuts]),
        group_lines=divisor(tiling.sizes[LINES]),
        lines=divisor(tiling.lines),
        members=divisor(members),
        team=i32(tiling.lanes.bit_length() - 1, tiling.layers),
        lines_first=i32(lines_first),
        cluster=i32(tiling.cluster),
        last_block=i32(blocks - 1),
        offsets=i32(*offsets),
        fold=fold.params,
    )
    kernel = instantiate(
        f"{fold.name}_tiles",
        "kernels/fold_tiles.h",
        "xk::FoldTiles",
        fold.type,
        f"xk::Pass::{stage}",
        tiling.threads,
        tiling.sizes[PLACES] * tiling.is_short,
        prelude=f"#include <{fold.header}>",
    )
    recipe.add_to_summary(tiling.summary)
    launch_in_slices(recipe, kernel, params, blocks, tiling.threads, shared_bytes, tiling.cluster)
