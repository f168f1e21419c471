"""The arguments that every attention kernel takes, and the launch that merges split keys."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from ..dtypes import float32
from ..layout import VECTOR_BYTES, Layout
from ..plugin import Target
from ..problems import AttentionProblem
from .arguments import Address, Constant, Field, ceil_div, divisor, i32, i64, log2, record, round_up
from .attention_operands import Operands, has_rows_of_chunks
from .attention_schedule import Schedule, section_heads
from .recipe import MAX_BLOCKS, Recipe, instantiate

_NO_BOUND = 2**30
_WEIGHT_BYTES = 8
_MERGE_THREADS, _MERGE_IN_FLIGHT, _MERGE_TEAMS, _MERGE_RESIDENT = 128, 8, 16, 4
_NULL = i64(0)


@contextmanager
def scheduled(
    recipe: Recipe,
    problem: AttentionProblem,
    operands: Operands,
    schedule: Schedule,
    target: Target,
) -> Iterator[Field]:
    """Gives the xk::attention::Arguments of the launch that does the schedule's items.

    That kernel must call wait_for_earlier_kernels() before let_next_kernel_start().
    """
    if schedule.items > MAX_BLOCKS:
        raise ValueError(f"this call has {schedule.items} tiles; the limit is {MAX_BLOCKS}")
    bounds = (_NO_BOUND if bound is None else bound for bound in (problem.left, problem.right))
    arguments = record(
        sequences=record(
            q_offsets=_integers(problem, "q_offsets"),
            kv_offsets=_integers(problem, "kv_offsets"),
            lengths=_integers(problem, "lengths"),
            most=i32(problem.batch, problem.queries, problem.keys),
        ),
        heads=record(
            packed=divisor(schedule.packed),
            units_per_key=divisor(problem.group // schedule.packed),
            group=i32(problem.group),
        ),
        window=i32(*bounds),
        schedule=_schedule(problem, schedule, target),
        pages=record(
            table=_integers(problem, "page_table", rank=2),
            count=i32(min(problem.k.shape[0], MAX_BLOCKS)),
            shift=i32(log2(problem.k.shape[1])),
        ),
        results=_results(recipe, problem, schedule),
        **{name: array(*operand) for name, operand in operands._asdict().items()},
        **{name: _own(problem, name) for name in ("mask", "q_scales", "k_scales", "v_scales")},
        depth=i32(problem.dim),
        factors=Constant("f", problem.scale / (problem.softcap or 1), problem.softcap or 0),
    )
    yield arguments
    if schedule.is_split:
        _merge(recipe, problem, schedule, arguments, target)


def array(address: Field, layout: Layout | None) -> Field:
    """An xk::attention::Array."""
    strides = [stride * layout.dtype.size for stride in layout.strides] if layout else []
    return record(data=address, strides=i64(*strides, *[0] * (4 - len(strides))))


def _own(problem: AttentionProblem, name: str) -> Field:
    layout = getattr(problem, name)
    return array(Address(problem.slot(name)) if layout else _NULL, layout)


def _integers(problem: AttentionProblem, name: str, rank: int = 1) -> Field:
    if layout := getattr(problem, name):
        return record(data=Address(problem.slot(name)), strides=i64(*layout.strides))
    return i64(*[0] * (1 + rank))


def _schedule(problem: AttentionProblem, schedule: Schedule, target: Target) -> Field:
    tiling = schedule.tiling
    units = schedule.units * (1 if problem.q_offsets else problem.batch)
    tiles = schedule.entries if problem.q_offsets else schedule.tiles
    section = min(
        units, section_heads(problem, schedule, target) * problem.group // schedule.packed
    )
    last_section = (units - 1) // section
    return record(
        tile_rows=divisor(tiling.rows),
        block_keys=divisor(tiling.keys),
        units=divisor(schedule.units),
        entries_per_sequence=divisor(schedule.tiles // schedule.tiles_per_entry),
        entries=i32(schedule.entries),
        section_items=divisor(section * tiles),
        section_size=divisor(section),
        last_section_size=divisor(units - last_section * section),
        last_section=i32(last_section),
        parts=divisor(schedule.parts),
        columns=divisor(schedule.columns),
        tiles_per_entry=divisor(schedule.tiles_per_entry),
        entries_per_lane=i32(ceil_div(schedule.entries, target.lanes)),
        overhead=i32(tiling.overhead),
        least_total=i32(schedule.parts * (1 if tiling.parts else tiling.least_blocks)),
    )


def _results(recipe: Recipe, problem: AttentionProblem, schedule: Schedule) -> Field:
    pitch = round_up(problem.value_dim, 8)
    rows = 2 * schedule.items * schedule.piece_rows
    return record(
        out=_own(problem, "out"),
        lse=_own(problem, "lse"),
        width=i32(problem.value_dim),
        in_chunks=i32(has_rows_of_chunks(problem.out)),
        partials=recipe.scratch(rows * pitch * float32.size) if schedule.is_split else _NULL,
        weights=recipe.scratch(rows * _WEIGHT_BYTES) if schedule.is_split else _NULL,
        pitch=i32(pitch),
        piece_rows=i32(schedule.piece_rows),
    )


def _merge(
    recipe: Recipe, problem: AttentionProblem, schedule: Schedule, arguments: Field, target: Target
) -> None:
    sequences = max(1, problem.batch if problem.q_offsets else schedule.entries)
    # Enough teams for each thread to read its share of an entry's usual pieces at once.
    wanted = ceil_div(ceil_div(schedule.parts, sequences), _MERGE_IN_FLIGHT)
    team_size = _MERGE_THREADS // min(1 << (wanted - 1).bit_length(), _MERGE_TEAMS)
    runs_per_row = ceil_div(problem.value_dim, VECTOR_BYTES // float32.size)
    runs = schedule.columns * schedule.piece_rows * runs_per_row
    cut_entries = min(schedule.entries, schedule.parts - 1)  # At most.
    # Finding an entry is slow, so no block waits for another to leave before it does that.
    resident = max(1, _MERGE_RESIDENT * target.units // cut_entries)
    blocks_per_entry = min(ceil_div(runs, team_size), resident)
    params = record(
        args=arguments,
        blocks_per_entry=divisor(blocks_per_entry),
        team_size=divisor(team_size),
        runs_per_row=divisor(runs_per_row),
        piece_rows=divisor(schedule.piece_rows),
        runs=i32(runs),
        by_entry=i32(schedule.entries < schedule.parts),
    )
    kernel = instantiate(
        "xk_merge_attention",
        "kernels/attention/merge.h",
        "xk::attention::Merge",
        problem.out.dtype,
        _MERGE_THREADS,
        _MERGE_IN_FLIGHT,
        _MERGE_RESIDENT,
    )
    blocks = cut_entries * blocks_per_entry
    shared_bytes = _MERGE_THREADS * 2 * VECTOR_BYTES
    recipe.launch(kernel, params, blocks, _MERGE_THREADS, shared_bytes)
