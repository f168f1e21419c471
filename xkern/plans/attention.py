"""Plans of attention on the portable kernel, kernels/attention/portable.h."""

from __future__ import annotations

import math

from ..dtypes import FP8_TYPES, bfloat16, float16, float32, uint8
from ..plugin import Target
from ..problems import AttentionProblem
from ..runtime.kernel import Kernel
from .arguments import i32, record
from .attention_operands import Operands, has_caches_of_words
from .attention_schedule import Schedule, Tiling
from .attention_tiles import Tile, choose_tile, likely_rows
from .attention_work import scheduled
from .matmul_tiles import has_fp8
from .recipe import Recipe, instantiate

_FEW_ROWS = 16
_EARLY_KEYS = 32  # That each block prefetches. More were no quicker on an H100.


def plan(problem: AttentionProblem, target: Target) -> Recipe:
    tile = choose_tile(problem, target)
    schedule = Schedule.of(problem, tiling_of(problem, tile, target))
    recipe = Recipe(
        f"{tile.rows} rows by {tile.keys} keys, {tile.waves} waves, {tile.stages} stages"
        + f", keys split in {schedule.parts}" * schedule.is_split
    )
    recipe.tile = (tile.rows, tile.keys)
    in_words = has_caches_of_words(problem)
    operands = (Operands.with_caches_in_place if in_words else Operands.in_chunks)(recipe, problem)
    with scheduled(recipe, problem, operands, schedule, target) as arguments:
        kernel = _kernel(problem, tile, schedule.is_split, in_words, target)
        threads, shared_bytes = tile.waves * target.lanes, tile.shared_bytes(problem.k.dtype)
        # A kernel starts early only on the chips that have clusters.
        prefetches = target.cluster > 1 and schedule.items <= schedule.tiling.resident
        params = record(args=arguments, early_keys=i32(_EARLY_KEYS * prefetches))
        recipe.launch(kernel, params, schedule.items, threads, shared_bytes)
    return recipe


def tiling_of(problem: AttentionProblem, tile: Tile, target: Target) -> Tiling:
    # A part's keys must outweigh its partial results: several times over if few rows make them
    # quick to go through.
    rows = min(likely_rows(problem), tile.rows)
    as_blocks = rows * tile.width * float32.size / tile.stage_bytes(problem.k.dtype)
    least_blocks = math.ceil(4 * as_blocks if rows <= _FEW_ROWS else max(2, as_blocks))
    resident = tile.resident * target.units
    return Tiling(tile.rows, tile.keys, resident, overhead=1, least_blocks=least_blocks)


def _kernel(
    problem: AttentionProblem, tile: Tile, is_split: bool, in_words: bool, target: Target
) -> Kernel:
    q, rates = problem.q.dtype, dict(target.matrix_rates)
    widened = q if q not in FP8_TYPES else bfloat16 if "bfloat16" in rates else float16
    is_native = has_fp8(target, q) and "float8" in rates
    mask = problem.mask and problem.mask.dtype
    return instantiate(
        "xk_attention",
        "kernels/attention/portable.h",
        "xk::attention::Portable",
        q,
        problem.k.dtype,
        q if is_native else widened,
        widened,
        problem.out.dtype,
        "void" if not mask else uint8 if mask.size == 1 else mask,
        *tile,
        tile.is_latent,
        problem.softcap is not None,
        is_split,
        in_words,
    )
