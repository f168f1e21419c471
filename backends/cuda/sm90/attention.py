"""The plan of attention on Hopper: sm90/attention.h."""

from __future__ import annotations

from collections.abc import Iterator

from xkern.plans import Operand, Recipe, i32, instantiate, record
from xkern.plans.arguments import i64
from xkern.plans.attention_operands import Operands, caches_of, has_rows_of_chunks
from xkern.plans.attention_schedule import Schedule, Tiling
from xkern.plans.attention_work import scheduled
from xkern.plans.copy import copy_into
from xkern.plugin import AttentionProblem, Declined, DType, Layout, Target, bfloat16

from . import latent_attention, wgmma
from .attention_cost import has_aligned_rows, lengths_of, microseconds, needs_counter
from .attention_feed import key_source, query_map, recipe_for
from .attention_masks import prepare_mask
from .attention_tiles import SHAPES, SWIZZLE_LINES, Tile, tiles_for

_GROUP_THREADS = 128
# Of a sequence, for each key head. With fewer, the portable kernel streams keys as well or better.
_LEAST_ROWS = 16
_MOST_SHORT_KEYS = 1024
_ROWS_FOR_A_COPY = (
    64  # More than these pay for widening long values, and twice as many for keys too.
)


def plan(problem: AttentionProblem, target: Target) -> Recipe:
    if problem.q.dtype.name not in wgmma.PTX_TYPES:
        raise Declined(f"wgmma does not take {problem.q.dtype}")
    if not (problem.k.size and problem.v.size and problem.keys):
        raise Declined("TMA takes no empty array")
    if problem.page_table:
        _require_readable_cache(problem)
    if not has_rows_of_chunks(problem.out):
        raise Declined("the result's rows are not aligned runs of 16 bytes")
    if problem.dim > max(SHAPES)[0]:
        return latent_attention.plan(problem, target)
    if problem.mask and problem.keys > 1 and not problem.mask.strides[-1]:
        raise Declined("the mask is the same for every key")
    queries, keys = lengths_of(problem)
    rows = queries * problem.group
    if rows < _LEAST_ROWS and not _has_many_short_jobs(problem, target):
        raise Declined("so few queries would leave most of a tile empty")
    copies = (problem.k.dtype.size == 1) * (1 + (problem.q.dtype.size > 1))
    if copies and rows <= copies * _ROWS_FOR_A_COPY and rows < keys // 2:
        raise Declined("it widens FP8 values in a copy, which so few queries do not pay for")

    def cost(candidate: tuple[Tile, Schedule]) -> tuple[bool, float]:
        tile, schedule = candidate
        return schedule.may_lag(problem), microseconds(problem, tile, schedule, target)

    best = min(candidates(problem, target), key=cost, default=None)
    if best is None:
        raise Declined("shared memory has no room for the mask")
    return build(problem, *best, target)


def _has_many_short_jobs(problem: AttentionProblem, target: Target) -> bool:
    """Resident blocks load one job while they finish another, which the portable kernel cannot."""
    return (
        problem.batch * problem.kv_heads > 2 * target.units
        and lengths_of(problem)[1] <= _MOST_SHORT_KEYS
        and problem.dim <= 128
        and has_aligned_rows(problem.k)
        and not problem.mask
    )


def _require_readable_cache(problem: AttentionProblem) -> None:
    """A cache is never copied, since it may be mostly other sequences' pages."""
    if problem.k.dtype.size == 1:
        raise Declined("it widens FP8 values in a copy, which a cache may be too large for")
    if not all(map(has_rows_of_chunks, caches_of(problem))):
        raise Declined("the cache's rows are not aligned runs of 16 bytes")
    if problem.k.shape[1] < SWIZZLE_LINES:
        raise Declined(f"TMA is slow on pages of fewer than {SWIZZLE_LINES} slots")


def candidates(problem: AttentionProblem, target: Target) -> Iterator[tuple[Tile, Schedule]]:
    """Each tile, with and without packed heads and split keys."""
    # A job has one scale and one mask, and TMA repeats nothing.
    own = (each.strides[2] for each in (problem.q_scales, problem.mask) if each)
    can_pack = problem.group > 1 and problem.q.strides[2] and not any(own)
    for is_split in (False, True):
        for tile in tiles_for(problem, is_split, target):
            for packed in (1, problem.group) if can_pack and problem.group <= tile.rows else (1,):
                rows, resident = tile.rows // packed * packed, tile.resident * target.units
                tiling = Tiling(rows, tile.keys, resident, packed > 1, overhead=1, least_blocks=2)
                whole = Schedule.whole(problem, tiling)
                if schedule := whole.split(problem) if is_split else whole:
                    yield tile, schedule


def build(problem: AttentionProblem, tile: Tile, schedule: Schedule, target: Target) -> Recipe:
    recipe = recipe_for(schedule, f" of {schedule.packed} heads" * (schedule.packed > 1))
    q, k, v = Operands.in_chunks(recipe, problem)
    # Sums of FP8 products keep too few bits for thousands of small weights, so those are 16-bit.
    key_type = problem.q.dtype
    value_type = key_type if key_type.size == 2 else bfloat16
    k, v = _widened(recipe, k, key_type), _widened(recipe, v, value_type)
    blocks = min(schedule.items, schedule.tiling.resident)
    counter = recipe.scratch(4) if needs_counter(problem, schedule) else None
    mask = prepare_mask(recipe, problem, tile, schedule, counter)
    instructions = [
        wgmma.specialization(None if tile.holds_queries else key_type, key_type, tile.keys),
        wgmma.specialization(None, value_type, tile.width),
    ]
    kernel = instantiate(
        "xk_attention_sm90",
        "backend/sm90/attention.h",
        "xk::sm90::Attention",
        key_type,
        value_type,
        problem.out.dtype,
        *tile[:-1],
        mask.struct,
        bool(problem.softcap),
        bool(problem.page_table),
        schedule.is_split,
        prelude="".join(dict.fromkeys(instructions)),
    )
    is_streamed = schedule.tiles == 1 and schedule.packed == problem.group
    with scheduled(recipe, problem, Operands(q, k, v), schedule, target) as arguments:
        params = record(
            queries=query_map(q, schedule),
            keys=key_source(problem, k, tile.keys, is_streamed, holds_values=False),
            values=key_source(problem, v, tile.keys, is_streamed, holds_values=True),
            args=arguments,
            taken=counter or i64(0),
            items=i32(schedule.items),
            mask=mask.source,
        )
        threads = (tile.groups + 1) * _GROUP_THREADS
        recipe.launch(kernel, params, blocks, threads, tile.shared_bytes(problem))
    return recipe


def _widened(recipe: Recipe, operand: Operand, dtype: DType) -> Operand:
    """Itself, or if it is FP8 and `dtype` is not, a copy, which is exact."""
    if operand.layout.dtype == dtype:
        return operand
    stored = operand.layout.stored
    copy = Operand(recipe.scratch(stored.size * dtype.size), Layout.dense(stored.shape, dtype))
    copy_into(recipe, operand.view(stored.axes), copy)
    return copy._replace(layout=copy.layout.broadcast_to(operand.layout.shape))
