"""The launch of kernels/fold_strips.h, whose blocks share long columns through global memory."""

from __future__ import annotations

from ..plugin import Target
from .arguments import Record, divisor, i32, i64, log2, record
from .fold_walk import Fold, Lines, Walk
from .mailboxes import empty_mailboxes
from .recipe import Recipe, instantiate
from .teams import TILES_PER_UNIT, Strips, Team, Work, shared_bytes, stash_chunks

# A look takes about a microsecond, and a block that is waited for seldom more than twenty.
_PATIENCE = 256


def launch_strips(
    recipe: Recipe, fold: Fold, lines: Lines, work: Work, team: Team, target: Target
) -> None:
    walk = Walk.of(lines, work.length)
    strips = Strips.of(team, work, target)
    count = work.matrices * strips.per_matrix
    blocks = count * team.parts
    period = team.alignment // strips.grain
    layouts = (walk.x, walk.elements, walk.results)
    params = record(
        arrays=Record([(each or lines.x).address for each in lines[:3]]),
        states=empty_mailboxes(recipe, count * strips.layers * strips.columns * fold.state_bytes),
        pitches=i64(*lines.steps, walk.results.strides[-1] if walk.results else 0),
        matrices=i64(*(each.strides[0] if each else 0 for each in layouts)),
        parts=divisor(team.parts),
        strips=divisor(strips.per_matrix),
        members=divisor(team.stride),
        alike=divisor(team.parts // strips.sets),
        starts=i32(team.alignment, strips.stagger),
        grain_bits=i32(log2(strips.grain)),
        next_grain=i32(pow(work.written_pitch // strips.grain, -1, period)),
        kind_bits=i32(log2(strips.stagger // strips.grain)),
        counts=i32(strips.layers, blocks),
        sizes=i32(work.length, work.side_by_side),
        stash_chunks=i32(stash_chunks(team, work)),
        patience=i32(_PATIENCE),
        fold=fold.params,
    )
    kernel = instantiate(
        f"{fold.name}_strips",
        "kernels/fold_strips.h",
        "xk::FoldStrips",
        fold.type,
        team.threads,
        TILES_PER_UNIT,
        team.per_block,
        strips.margin,
        team.steps,
        prelude=f"#include <{fold.header}>",
    )
    recipe.launch(kernel, params, blocks, team.threads, shared_bytes(team, work, target))
