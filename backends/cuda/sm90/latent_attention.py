"""The plan of MLA decode on Hopper: sm90/latent_attention.h."""

from __future__ import annotations

from xkern.plans import Recipe, i32, instantiate, record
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
_EXTRA_SHARED_BYTES = 2048  # For the queue of jobs, the barriers and the notes on rows.


def plan(problem: AttentionProblem, target: Target) -> Recipe:
    if problem.mask:
        raise Declined("its MLA takes no mask")
    dtype = problem.k.dtype
    # Queries load while the keys do, and an overhead would cut equal sequences unevenly.
    tiling = Tiling(GROUP_ROWS, _KEYS, target.units, overhead=0, least_blocks=2)
    # A tile's partial results are larger than its block of keys, and are written and read again.
    rows = min(problem.queries * problem.heads, GROUP_ROWS)
    tiling = tiling._replace(merge_blocks=tiling.merge_blocks + rows // _MERGED_ROWS)
    schedule = Schedule.of(problem, tiling)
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
