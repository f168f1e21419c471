"""The plan of MLA decode on Hopper: sm90/latent_attention.h."""

from __future__ import annotations

import math

from xkern.plans import Recipe, i32, instantiate, record
from xkern.plans.arguments import ceil_div
from xkern.plans.attention_operands import Operands
from xkern.plans.attention_schedule import Schedule, Tiling
from xkern.plans.attention_work import scheduled
from xkern.plugin import AttentionProblem, Declined, Target

from . import wgmma
from .attention_feed import key_source, recipe_for
from .config import GROUP_ROWS

_THREADS = 512
_DEPTH, _KEYS, _STAGES, _SLICE_WIDTH = 576, 64, 2, 128
_MERGED_ROWS = 8  # Whose partial results take as long as a block of keys.
# On an idle chip: what a merge costs in blocks of keys, and the partial rows that add another.
_MERGE_START, _ROWS_AS_A_BLOCK = 1.2, 1300
_EXTRA_SHARED_BYTES = 2048  # For the queue of jobs, the barriers and the notes on rows.


def _schedule(problem: AttentionProblem, tiling: Tiling) -> Schedule:
    """A block of keys takes so long here that on an idle chip even one is worth a part."""
    usual = Schedule.of(problem, tiling)
    if usual.items >= tiling.resident:
        return usual
    blocks = usual.blocks(problem)

    def cost(each: Schedule) -> float:
        if not each.is_split:
            return blocks
        pieces = each.parts + each.entries - math.gcd(each.parts, each.entries)
        merging = _MERGE_START + pieces * each.columns * each.piece_rows / _ROWS_AS_A_BLOCK
        return ceil_div(each.entries * blocks, each.parts) + merging

    finer = (
        Schedule.whole(problem, tiling._replace(least_blocks=n)).split(problem) for n in (2, 1)
    )
    return min([usual, *filter(None, finer)], key=cost)


def plan(problem: AttentionProblem, target: Target) -> Recipe:
    if problem.mask:
        raise Declined("its MLA takes no mask")
    dtype = problem.k.dtype
    # Queries load while the keys do, and an overhead would cut equal sequences unevenly.
    tiling = Tiling(GROUP_ROWS, _KEYS, target.units, overhead=0, least_blocks=2)
    # A tile's partial results are larger than its block of keys, and are written and read again.
    rows = min(problem.queries * problem.heads, GROUP_ROWS)
    tiling = tiling._replace(merge_blocks=tiling.merge_blocks + rows // _MERGED_ROWS)
    schedule = _schedule(problem, tiling)
    recipe = recipe_for(schedule)
    operands = Operands.in_chunks(recipe, problem)
    kernel = instantiate(
        "xk_latent_attention_sm90",
        "backend/sm90/latent_attention.h",
        "xk::sm90::LatentAttention",
        dtype,
        bool(problem.softcap),
        schedule.is_split,
        prelude="".join(wgmma.specialization(dtype, dtype, n) for n in (_KEYS, _SLICE_WIDTH)),
    )
    shared_bytes = (GROUP_ROWS + _STAGES * _KEYS) * _DEPTH * dtype.size + _EXTRA_SHARED_BYTES
    with scheduled(recipe, problem, operands, schedule, target) as arguments:
        is_streamed = schedule.tiles <= schedule.tiles_per_entry
        keys = key_source(problem, operands.k, _KEYS, is_streamed, holds_values=True)
        params = record(keys=keys, args=arguments, items=i32(schedule.items))
        recipe.launch(kernel, params, min(schedule.items, target.units), _THREADS, shared_bytes)
    return recipe
