"""A team of threads that shares the lines of a fold, and what it takes of a unit."""

from __future__ import annotations

import math
from typing import NamedTuple

from ..layout import CACHE_LINE_BYTES, VECTOR_BYTES
from ..plugin import Target
from .arguments import ceil_div, log2, round_up

MAX_RUN = 2**30  # Kernels count along a line in 32 bits.
TILES_PER_UNIT = 3  # One reads while another computes and a third waits.
INBOX_BYTES = 16
_LIGHT_INSTRUCTIONS = 42  # Those of a plain softmax of doubles.
HELD_OF_SHORT_LINES = 24  # Elements, by a thread of xk::FoldShort.


class Work(NamedTuple):
    lines: int
    length: int
    steps: tuple[int, int]  # Between neighbours in a line, of those read and of those written.
    element_bytes: int
    written_bytes: int  # For each element.
    state_bytes: int
    instructions: int  # For each element.
    keeps_lines: bool  # Whether a line that does not stay on the chip must be read again.
    keeps_values: bool  # As xk::KeepsValues.
    across: bool  # Whether neighbours in memory are in different lines.
    width: int  # The elements that one access can take.
    ragged: bool  # Whether lines, or if `across` their rows, start or end between two chunks.
    packed_pitch: int | None  # Of rows that are not whole chunks, if they can go by shared memory.
    in_place: bool  # Whether what is written can take the input's place there.
    side_by_side: int  # How many lines are contiguous neighbours, if `across`.
    whole_lines: bool  # Whether they are all of the array's lines, and do not overlap.
    written_pitch: int = 0  # Of the result's rows, if xk::FoldStrips can take the job.
    sheet_lines: int = 0  # Of xk::FoldShort, if it can take the job.
    transposes: bool = False  # Whether neighbours in one array are mostly apart in the other.

    @property
    def nbytes(self) -> int:
        """With each element read and written once."""
        return self.lines * self.length * (self.element_bytes + self.written_bytes)

    @property
    def matrices(self) -> int:
        """The groups of lines that lie side by side."""
        return self.lines // self.side_by_side

    @property
    def is_light_double(self) -> bool:
        """Whether eight values at a time leave registers for more than 512 threads on a unit."""
        return self.state_bytes > 8 and self.instructions <= _LIGHT_INSTRUCTIONS

    @property
    def is_widened(self) -> bool:
        """Whether it keeps floats of 16-bit elements, as a capped softmax does."""
        return self.keeps_values and self.element_bytes == 2


class Team(NamedTuple):
    """The threads that take a line, or `width` lines if `across`. Counts are powers of two."""

    across: bool
    width: int
    steps: int  # The pieces that a member holds at once.
    members: int  # In one block.
    per_block: int
    cluster: int = 1
    runs: int = 1  # Any number. If more than one, teams take parts of lines, in two launches.
    packed_lines: int = 0  # How many lines a block moves through shared memory, if it does.
    stashed: int = 0  # The chunks that a member holds in shared memory, beside those.
    relayed: bool = False  # Whether it folds one run and writes another, as xk::FoldRelay does.
    parts: int = 0  # Any number of blocks that share columns, as in xk::FoldStrips.
    alignment: int = 0  # Of where those start in each row, in elements.
    short_lines: int = 0  # Those that a lone member takes, as in xk::FoldShort.

    @property
    def threads(self) -> int:
        return self.members * self.per_block

    @property
    def is_by_element(self) -> bool:
        return self.width == 1 and not self.packed_lines

    @property
    def shifts(self) -> list[int]:
        """The logarithms that kernels take."""
        return [log2(count) for count in (self.per_block, self.members, self.cluster)]

    @property
    def lines(self) -> int:
        return self.width if self.across else 1

    @property
    def stride(self) -> int:
        """The elements of a line from one piece of a member to its next."""
        return self.members * (self.parts or self.cluster) * self.width // self.lines

    @property
    def capacity(self) -> int:
        """The elements of one line that the team holds at once."""
        return self.stride * (self.steps + self.stashed)

    def count(self, work: Work) -> int:
        """How many such teams take a run of each line."""
        return work.matrices * ceil_div(work.side_by_side, self.lines)

    def run_length(self, length: int) -> int:
        return min(length, round_up(ceil_div(length, self.runs), self.capacity))

    def most_threads(self, work: Work) -> int:
        """In a block. Fewer have more registers, which wide states and stashed values need."""
        if work.state_bytes > 8:
            is_light = self.width > 1 and work.is_light_double
            return 768 if is_light and not (self.across or self.stashed or self.runs > 1) else 512
        if self.lines > 1:
            return 512
        return 768 if self.stashed and work.keeps_values else 1024

    def shared_states(self, lanes: int) -> int:
        """How many the ladder keeps in shared memory."""
        columns = self.per_block * self.width if self.across else 1
        layers = self.threads // max(lanes, self.per_block if self.across else 1)
        if self.cluster == 1 and (layers == 1 if self.across else self.members <= lanes):
            return 0
        return columns * (layers + (self.cluster if self.cluster > 1 else 0))

    def ladder_bytes(self, state_bytes: int, lanes: int) -> int:
        states = self.shared_states(lanes)
        return states and exchange_bytes(states, state_bytes)

    @property
    def summary(self) -> str:
        if self.packed_lines:
            return f"{self.members} threads for a row, {self.packed_lines} rows in shared memory"
        if self.short_lines:
            return f"a thread for {self.short_lines} lines of {self.steps} elements"
        if self.relayed:
            return f"{self.members} threads for each {self.capacity} of a row, reread from cache"
        if self.parts:
            tile = f"{self.members * (self.steps + self.stashed)}x{self.per_block * self.width}"
            return f"{self.parts} tiles of {tile} for each strip of columns"
        lines = f"{self.width} columns" if self.across else "a row"
        parts = f" in {self.runs} parts" if self.runs > 1 else ""
        stashed = f" and {self.stashed}x{self.width} in shared memory" if self.stashed else ""
        return (
            f"{self.cluster}x{self.members} threads for {lines}{parts},"
            f" {self.steps}x{self.width} elements each{stashed}"
        )


def exchange_bytes(states: int, state_bytes: int) -> int:
    """Of an xk::ClusterExchange, with so many states in its slots and after them."""
    return round_up(INBOX_BYTES + states * state_bytes, CACHE_LINE_BYTES)


def shared_pitch(work: Work) -> int:
    """Of packed rows. Where it is their own, what lies between them is read too."""
    pitch, per_chunk = work.packed_pitch or 0, VECTOR_BYTES // work.element_bytes
    least = work.length + per_chunk - 1  # Then no chunk holds parts of two rows.
    if 0 <= pitch < least + 2 * per_chunk:
        return pitch
    chunks, rest = divmod(least + (pitch - least) % per_chunk, per_chunk)
    # An even number of whole chunks would start all the rows in a few banks.
    return (chunks if rest else chunks | 1) * per_chunk + rest


def span_bytes(nbytes: int) -> int:
    """The shared memory for bytes that start as far into a cache line as they do elsewhere."""
    return round_up(nbytes, CACHE_LINE_BYTES) + CACHE_LINE_BYTES


def packed_bytes(team: Team, work: Work) -> tuple[int, int]:
    """The shared memory for a block's rows, and any more for the elements that it writes."""
    x = ((team.packed_lines - 1) * shared_pitch(work) + work.length) * work.element_bytes
    elements = 0 if work.in_place else team.packed_lines * work.length * work.written_bytes
    x, elements = (each and span_bytes(each) for each in (x, elements))
    return x, elements


def stash_chunks(team: Team, work: Work) -> int:
    """The slots of an xk::Stash for each thread."""
    if not _stashes_values(team, work):
        return team.stashed
    # Values that are kept take the chunks' place, a whole round at a time.
    steps = 4 if work.element_bytes >= 4 else 2
    return round_up(team.stashed, steps) * slots_per_chunk(team, work)


def _stashes_values(team: Team, work: Work) -> bool:
    """Strips keep those of 16-bit elements alone."""
    return work.keeps_values and (not team.parts or work.element_bytes == 2)


def slots_per_chunk(team: Team, work: Work) -> int:
    value_bytes = work.state_bytes // 2
    return team.width * value_bytes // VECTOR_BYTES if _stashes_values(team, work) else 1


class Strips(NamedTuple):
    """How a team's tiles lie, in the terms of kernels/fold_strips.h."""

    columns: int
    per_matrix: int  # Wherever it starts.
    grain: int
    stagger: int
    sets: int  # Of parts that start at the same column.
    margin: int
    layers: int
    collectors: int
    at_once: int
    own_bytes: int  # Of FoldStrips::Shared.

    @classmethod
    def of(cls, team: Team, work: Work, target: Target) -> Strips:
        columns, grain = team.per_block * team.width, math.gcd(work.written_pitch, team.alignment)
        # A tile has at most a kind of rows for each wave.
        stagger = min(max(grain, team.threads // target.lanes), team.alignment)
        sets, margin = team.alignment // stagger, stagger if grain < stagger else 0
        collectors = max(1, team.threads // (margin + columns))
        states = (team.threads // target.lanes + collectors) * (margin + columns)
        return cls(
            columns=columns,
            per_matrix=ceil_div(work.side_by_side + team.alignment - 1 + margin, columns),
            grain=grain,
            stagger=stagger,
            sets=sets,
            margin=margin,
            layers=team.parts + (team.parts // sets if margin else 0),
            collectors=collectors,
            at_once=4 if work.state_bytes > 8 else 8,
            own_bytes=round_up(states * work.state_bytes + 4, CACHE_LINE_BYTES),
        )


def _reserved_bytes(target: Target) -> int:
    """The shared memory that a unit takes for itself with each block."""
    return target.unit_shared_bytes % target.shared_bytes


def blocks_with_room(nbytes: int, target: Target) -> int:
    """How many with so much shared memory fit on a unit."""
    return target.unit_shared_bytes // (nbytes + _reserved_bytes(target))


def room_of_each(blocks: int, target: Target) -> int:
    """The shared memory that a block may have, if so many are to fit on a unit."""
    return min(target.shared_bytes, target.unit_shared_bytes // blocks - _reserved_bytes(target))


def shared_bytes(team: Team, work: Work, target: Target) -> int:
    """Of a block."""
    if team.packed_lines:
        return sum(packed_bytes(team, work))
    stash_bytes = stash_chunks(team, work) * VECTOR_BYTES * team.threads
    if team.parts:
        return Strips.of(team, work, target).own_bytes + stash_bytes
    return team.ladder_bytes(work.state_bytes, target.lanes) + stash_bytes


def powers(low: int, high: int) -> list[int]:
    return [1 << shift for shift in range(log2(low), high.bit_length())]


def resident_threads(team: Team, work: Work, target: Target) -> int:
    """On a unit, by an estimate of the registers that the kernel needs."""
    held = team.steps * (team.width if work.keeps_values else 4 if team.width > 1 else 1)
    held *= 3 if work.ragged and team.lines > 1 else 1  # Each comes as two, with an address.
    registers = 24 + held + team.lines * work.state_bytes // 2 + 32 * (work.state_bytes > 8)
    most = 65536 // team.most_threads(work) // 8 * 8
    registers = most if team.stashed else min(round_up(registers, 8), most)
    blocks = min(target.unit_registers // registers, 2048) // team.threads
    if team.packed_lines:
        span = shared_bytes(team, work, target)
        blocks = min(blocks, target.unit_shared_bytes * 3 // 4 // span)
    elif team.stashed:
        blocks = min(blocks, blocks_with_room(shared_bytes(team, work, target), target))
    return max(1, blocks) * team.threads
