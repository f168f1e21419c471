"""How attention's rows and keys are shared out, and whether to split the keys."""

from __future__ import annotations

from typing import NamedTuple

from ..plugin import Target
from ..problems import AttentionProblem
from .arguments import ceil_div

_MOST_ENTRIES = 1024  # That a wave of 32 lanes can search in two steps.
_MERGE_BLOCKS = 4  # The blocks of keys that take as long as the merge.
_SHORT_KEYS = 2048
_SECTION_ROUNDS = 2  # Of all the items that the chip runs at once.
_STREAMING_ROWS, _STREAMING_SHARE = 16, 0.38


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


def section_heads(problem: AttentionProblem, schedule: Schedule, target: Target) -> int:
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
