"""What every attention kernel's plan shares: its arguments, its schedule, and the merge."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from ..dtypes import float32
from ..layout import VECTOR_BYTES, Layout
from ..plugin import Target
from ..problems import AttentionProblem
from .arguments import Address, Constant, Field, ceil_div, divisor, i32, i64, record, round_up
from .copy import Effects, copy_into
from .recipe import MAX_BLOCKS, Operand, Recipe, instantiate

_NO_BOUND = 2**30
_WORD_BYTES, _WEIGHT_BYTES = 4, 8
_MERGE_THREADS, _MERGE_IN_FLIGHT, _MERGE_TEAMS, _MERGE_RESIDENT = 128, 8, 16, 4
_MOST_ENTRIES = 1024  # That a wave of 32 lanes can search in two steps.
_MERGE_BLOCKS = 4  # The blocks of keys that take as long as the merge.
_SHORT_KEYS = 2048
_SECTION_ROUNDS = 2  # Of all the items that the chip runs at once.
_STREAMING_ROWS, _STREAMING_SHARE = 16, 0.38
_NULL = i64(0)


class Operands(NamedTuple):
    """The arrays that a kernel reads: the call's own, or copies in scratch."""

    q: Operand
    k: Operand
    v: Operand

    @classmethod
    def of(cls, problem: AttentionProblem) -> Operands:
        return cls(
            *(Operand(Address(problem.slot(each)), getattr(problem, each)) for each in "qkv")
        )

    @classmethod
    def in_chunks(cls, recipe: Recipe, problem: AttentionProblem) -> Operands:
        q, k, v = cls.of(problem)
        q, k = in_chunks(recipe, q), in_chunks(recipe, k)
        return cls(q, k, k if problem.values_are_keys else in_chunks(recipe, v))

    @classmethod
    def with_caches_in_place(cls, recipe: Recipe, problem: AttentionProblem) -> Operands:
        q, k, v = cls.of(problem)
        return cls(in_chunks(recipe, q), k, v)


def has_caches_of_words(problem: AttentionProblem) -> bool:
    """Whether paged caches can be read where they lie only a word at a time.

    That is slower than by chunks, but a copy would be of every page, whoever it belongs to.
    """
    caches = (problem.k,) if problem.values_are_keys else (problem.k, problem.v)
    return (
        problem.page_table is not None
        and all(has_rows_of_chunks(each, _WORD_BYTES) for each in caches)
        and not all(map(has_rows_of_chunks, caches))
    )


def has_rows_of_chunks(layout: Layout, chunk_bytes: int = VECTOR_BYTES) -> bool:
    *outer, (width, step) = layout.axes
    sizes = [count * layout.dtype.size for count in (width, *(stride for _, stride in outer))]
    return step == 1 and not any(size % chunk_bytes for size in (layout.alignment, *sizes))


def in_chunks(recipe: Recipe, operand: Operand) -> Operand:
    """Itself if its rows are whole and aligned chunks, or else a copy, padded by zeros."""
    layout = operand.layout
    if has_rows_of_chunks(layout) or not layout.size:
        return operand
    *outer, last = layout.stored.axes[:-1] + layout.axes[-1:]
    width = round_up(last[0], VECTOR_BYTES // layout.dtype.size)
    dense = Layout.dense([*(extent for extent, _ in outer), width], layout.dtype)
    copy = Operand(recipe.scratch(dense.nbytes), dense)
    copy_into(recipe, operand.view([*outer, last]), copy, Effects(fill=0))
    return copy._replace(layout=dense.broadcast_to((*layout.shape[:-1], width)))


class Tiling(NamedTuple):
    """How a kernel takes its work. kernels/attention/schedule.h explains the terms."""

    rows: int
    keys: int
    resident: int  # How many items the chip runs at once.
    packs_heads: bool = True
    overhead: int = 2  # What starting and ending a work costs, in blocks of keys.
    least_blocks: int = 4  # That are worth a part of their own.
    merge_blocks: int = _MERGE_BLOCKS
    parts: int | None = None  # Overrules the choice. 1 never splits keys.


class Schedule(NamedTuple):
    """The sizes that follow from a tiling."""

    tiling: Tiling
    packed: int
    units: int
    sequence_rows: int  # At most.
    entries: int
    tiles_per_entry: int = 1
    parts: int = 1

    @classmethod
    def of(cls, problem: AttentionProblem, tiling: Tiling) -> Schedule:
        """With its keys split, if that pays."""
        whole = cls.whole(problem, tiling)
        split = whole.split(problem)
        return split if split and (tiling.parts or whole._is_slower(split, problem)) else whole

    @classmethod
    def whole(cls, problem: AttentionProblem, tiling: Tiling) -> Schedule:
        packed = problem.group if tiling.packs_heads else 1
        rows = problem.queries * packed
        tiles = ceil_div(rows, tiling.rows)
        entries = problem.batch * tiles
        if problem.q_offsets:
            entries = rows // tiling.rows + problem.batch + 2
        return cls(tiling, packed, problem.heads // packed, rows, entries)

    @property
    def tiles(self) -> int:
        """The most that a sequence has."""
        return ceil_div(self.sequence_rows, self.tiling.rows)

    @property
    def columns(self) -> int:
        return self.units * self.tiles_per_entry

    @property
    def is_split(self) -> bool:
        return self.parts > 1

    @property
    def items(self) -> int:
        return self.parts * self.columns if self.is_split else self.entries * self.units

    @property
    def piece_rows(self) -> int:
        return min(self.sequence_rows, self.tiling.rows)

    def blocks(self, problem: AttentionProblem) -> int:
        """The most blocks of keys that the queries of a sequence see."""
        keys = problem.keys
        if problem.left is not None:
            keys = min(keys, problem.left + problem.queries)
        return ceil_div(keys, self.tiling.keys)

    def split(self, problem: AttentionProblem) -> Schedule | None:
        """The same work in as many parts as fill the chip, unless that is fewer than two."""
        tiling, split = self.tiling, self
        if self._is_decode(problem) and 2 * self.units * self.tiles <= tiling.resident:
            split = self._replace(entries=problem.batch, tiles_per_entry=self.tiles)
        total = split.entries * (tiling.overhead + self.blocks(problem))
        parts = tiling.parts or _even_parts(
            min(tiling.resident // split.columns, total // (tiling.overhead + tiling.least_blocks)),
            split.entries,
        )
        # A position on the line, times the number of parts, must fit int32.
        longest = max(total + 2 * split.entries, parts * (tiling.overhead + tiling.least_blocks))
        if parts < 2 or split.entries > _MOST_ENTRIES or longest * parts >= 2**31:
            return None
        return split._replace(parts=parts)

    def may_lag(self, problem: AttentionProblem) -> bool:
        """Whether lengths may differ widely, and only a split keeps the longest from ruling."""
        if not problem.q_offsets and 2 * self.units * self.tiles > self.tiling.resident:
            return False  # One sequence keeps most of the chip busy.
        has_few_queries = self.sequence_rows <= self.tiling.rows * problem.batch
        return (
            bool(problem.lengths or problem.kv_offsets)
            and not self.is_split
            and (self._is_decode(problem) or has_few_queries)
            and self.blocks(problem) * self.tiling.keys > _SHORT_KEYS
        )

    def _is_decode(self, problem: AttentionProblem) -> bool:
        keys = self.blocks(problem) * self.tiling.keys
        return not problem.q_offsets and 8 * problem.queries <= keys

    def _is_slower(self, split: Schedule, problem: AttentionProblem) -> bool:
        tiling, blocks = self.tiling, self.blocks(problem)
        if blocks < 2 * max(tiling.least_blocks, _MERGE_BLOCKS):
            return False
        if self.may_lag(problem):
            return True
        length, merging = tiling.overhead + blocks, tiling.overhead + tiling.merge_blocks
        is_sparse = self.items < tiling.resident
        if is_sparse and self.sequence_rows <= _STREAMING_ROWS and not problem.mask:
            # Few rows wait only for memory, and a share of the blocks that fit keeps that busy.
            return length * self.items / (_STREAMING_SHARE * tiling.resident) + merging < length
        in_parts = split.entries * length / split.parts + merging
        if problem.lengths or problem.kv_offsets:
            return is_sparse and in_parts < length
        is_quicker = in_parts < 0.85 * ceil_div(self.items, tiling.resident) * length
        return is_quicker and (is_sparse or self._is_decode(problem))


def _even_parts(most: int, entries: int) -> int:
    """A few less, if that cuts entries of equal length evenly, and so in the fewest places."""
    nearly = range(most, most - most // 12 - 1, -1) if most else ()
    return next((parts for parts in nearly if not parts % entries or not entries % parts), most)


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
            shift=i32(problem.k.shape[1].bit_length() - 1),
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
        units, _section_heads(problem, schedule, target) * problem.group // schedule.packed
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


def _section_heads(problem: AttentionProblem, schedule: Schedule, target: Target) -> int:
    """The key heads of a section.

    Its first tiles wait for memory and the others for arithmetic. So that the two overlap, it has
    more than one only if tiles differ in length, and then no more than sorting those needs.
    """
    keys = ceil_div(problem.keys, max(problem.batch, 1) if problem.kv_offsets else 1)
    key_bytes = keys * (problem.dim + problem.value_dim) * problem.k.dtype.size
    in_cache = max(1, target.cache_bytes // 3 // max(key_bytes, 1))
    if problem.q_offsets:
        return in_cache
    if problem.right is None and not (problem.mask and problem.mask.strides[1]):
        return 1
    tiles = schedule.tiles * problem.group // schedule.packed
    heads, wanted = problem.batch * problem.kv_heads, _SECTION_ROUNDS * schedule.tiling.resident
    # Of one size, since a small last section would start its longest tiles too late.
    return ceil_div(heads, max(heads * tiles // wanted, ceil_div(heads, in_cache)))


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
