"""The ways in which threads can share the lines of a fold."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from ..layout import CACHE_LINE_BYTES, SECTOR_BYTES, VECTOR_BYTES
from ..plugin import Target
from .arguments import ceil_div, log2, round_up

MAX_RUN = 2**30  # Kernels count along a line in 32 bits.
TILES_PER_UNIT = 3  # One reads while another computes and a third waits.
_MOST_RUNS = 8192
_MOST_RELAYED_RUNS = 1024  # Of a line. Each block reads the states of all.
_MOST_BLOCKS = 2**22  # Of a launch that cannot be sliced. HIP counts its threads in 32 bits.
_CACHED_SHARE = 1 / 3  # Of the cache. Little of a longer line is still there for a second read.
INBOX_BYTES = 16
_STRETCH_BYTES = 256  # Memory is quickest if one block moves all of each so aligned.
_MOST_STASHED = 32
_STREAMING_CLUSTER = 8  # Larger ones pay only where they keep a line from being read twice.
_HEAVY_INSTRUCTIONS = 100  # With more for each element, a fold needs many registers of its own.
_LIGHT_INSTRUCTIONS = 42  # Those of a plain softmax of doubles.
_LEAST_THREADS, _USUAL_THREADS = 128, 256
HELD_OF_SHORT_LINES = 24  # Elements, by a thread of xk::FoldShort.
_PACKED_BYTES = (8192, 16384, 24576)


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
        return work.lines // work.side_by_side * ceil_div(work.side_by_side, self.lines)

    def run_length(self, length: int) -> int:
        return min(length, round_up(ceil_div(length, self.runs), self.capacity))

    def most_threads(self, work: Work) -> int:
        """In a block. Fewer have more registers, which wide states and stashed values need."""
        if work.state_bytes > 8:
            is_light = self.width > 1 and _is_light_double(work)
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
        return states and round_up(INBOX_BYTES + states * state_bytes, CACHE_LINE_BYTES)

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
    return round_up(team.stashed, steps) * _slots_per_chunk(team, work)


def _stashes_values(team: Team, work: Work) -> bool:
    """Strips keep those of 16-bit elements alone."""
    return work.keeps_values and (not team.parts or work.element_bytes == 2)


def _slots_per_chunk(team: Team, work: Work) -> int:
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

    @classmethod
    def of(cls, team: Team, work: Work, target: Target) -> Strips:
        columns, grain = team.per_block * team.width, math.gcd(work.written_pitch, team.alignment)
        # A tile has at most a kind of rows for each wave.
        stagger = min(max(grain, team.threads // target.lanes), team.alignment)
        sets, margin = team.alignment // stagger, stagger if grain < stagger else 0
        return cls(
            columns=columns,
            per_matrix=ceil_div(work.side_by_side + team.alignment - 1 + margin, columns),
            grain=grain,
            stagger=stagger,
            sets=sets,
            margin=margin,
            layers=team.parts + (team.parts // sets if margin else 0),
            collectors=max(1, team.threads // (margin + columns)),
            at_once=4 if work.state_bytes > 8 else 8,
        )


def _strip_state_bytes(team: Team, work: Work, target: Target) -> int:
    """As FoldStrips::Shared."""
    strips = Strips.of(team, work, target)
    states = (team.threads // target.lanes + strips.collectors) * (strips.margin + strips.columns)
    return round_up(states * work.state_bytes + 4, CACHE_LINE_BYTES)


def reserved_bytes(target: Target) -> int:
    """The shared memory that a unit takes for itself with each block."""
    return target.unit_shared_bytes % target.shared_bytes


def room_of_each(blocks: int, target: Target) -> int:
    """The shared memory that a block may have, if so many are to fit on a unit."""
    return min(target.shared_bytes, target.unit_shared_bytes // blocks - reserved_bytes(target))


def shared_bytes(team: Team, work: Work, target: Target) -> int:
    """Of a block."""
    if team.packed_lines:
        return sum(packed_bytes(team, work))
    stash_bytes = stash_chunks(team, work) * VECTOR_BYTES * team.threads
    if team.parts:
        return _strip_state_bytes(team, work, target) + stash_bytes
    return team.ladder_bytes(work.state_bytes, target.lanes) + stash_bytes


def candidates(work: Work, target: Target) -> Iterator[Team]:
    if work.keeps_lines and work.width > 1:
        stashing = list(_stashing_teams(work, target))
        yield from stashing
        # A relay computes twice what those keep, which gains nothing for doubles.
        if not (work.keeps_values and (stashing or work.state_bytes > 8)):
            yield from _relayed_teams(work, target)
    if work.written_pitch and work.keeps_lines:
        yield from _strip_teams(work, target)
    if work.packed_pitch is not None:
        yield from _packed_teams(work, target)
    if work.sheet_lines and (work.width == 1 or work.ragged or work.length == work.width):
        yield from _short_teams(work)
    for width, steps in _classes(work):
        shape = Team(work.across, width, steps, 1, 1)
        most = shape.most_threads(work)
        # Each of the first members takes one element of a ragged line's head or tail.
        fewest = 2 * width if work.ragged and width > 1 and not work.across else 1
        for members in powers(fewest, most):
            least = max(members, _LEAST_THREADS)
            for threads in powers(least, most if work.across else least):
                team = shape._replace(members=members, per_block=threads // members)
                yield from _over_blocks(team, work, target)
            if shape._replace(members=members).capacity >= work.length:
                break


def _is_wide(work: Work) -> bool:
    """Whether a value takes twice the usual registers."""
    return work.keeps_values or work.element_bytes > 4


def _is_light_double(work: Work) -> bool:
    """Whether eight values at a time leave registers for more than 512 threads on a unit."""
    return work.state_bytes > 8 and work.instructions <= _LIGHT_INSTRUCTIONS


def _streamed_elements(work: Work) -> int:
    """How many a member reads one by one in a round of a loop, where each keeps an address."""
    return 8 if work.state_bytes > 8 else 16


def _classes(work: Work) -> list[tuple[int, int]]:
    """The widths and steps that kernels are compiled for."""
    most = 32 if work.keeps_lines and not _is_wide(work) else 8
    elements = sorted({(1, 8), (1, _streamed_elements(work)), (1, most)})
    if work.width == 1:
        return elements
    counts: tuple[int, ...] = (2, 4, 8)
    if work.across:
        counts = (4,) if not work.keeps_lines else (4, 8) if _is_wide(work) else (4, 16)
        if work.keeps_lines and work.length <= 2:  # A step that is left empty costs nearly as much.
            counts = (2,)
    if work.keeps_values and work.width != 4:
        counts = tuple(steps for steps in counts if steps <= 4)  # 32 floats, or 8 doubles.
    chunks = [(work.width, steps) for steps in counts]
    # A short ragged line has too few chunks for the members that its edges need.
    is_short = work.length < 16 * work.width
    return chunks + elements if work.ragged and (is_short or work.across) else chunks


def powers(low: int, high: int) -> list[int]:
    return [1 << shift for shift in range(log2(low), high.bit_length())]


def _packed_teams(work: Work, target: Target) -> Iterator[Team]:
    line_bytes = max(work.length, shared_pitch(work)) * max(work.element_bytes, work.written_bytes)
    for members, span in itertools.product(powers(1, target.lanes), _PACKED_BYTES):
        share = ceil_div(work.length, members)
        steps, threads = 16 if share <= 16 else 32, _USUAL_THREADS
        if _is_light_double(work):
            if share > 8 or (members > 2 and work.width > 1):  # Teams that read chunks are quicker.
                continue
            steps, threads = 8, _LEAST_THREADS
        teams = threads // members
        rounds = span // (teams * line_bytes)
        if rounds and share <= (16 if _is_wide(work) else 32):
            yield Team(False, 1, steps, members, teams, packed_lines=rounds * teams)


def _short_teams(work: Work) -> Iterator[Team]:
    # Each load of a wave would otherwise meet many lines of the cache.
    is_close = work.across or work.length * work.element_bytes <= VECTOR_BYTES
    if is_close and 0 < work.length <= HELD_OF_SHORT_LINES:
        count = HELD_OF_SHORT_LINES // work.length
        yield Team(work.across, 1, work.length, 1, _LEAST_THREADS, short_lines=count)


def _stashing_teams(work: Work, target: Target) -> Iterator[Team]:
    has_many_values = work.across and work.keeps_values and work.width > 2
    if has_many_values or work.instructions >= _HEAVY_INSTRUCTIONS:  # Registers would not suffice.
        return
    steps = 16 if work.across and not _is_wide(work) else 4
    shape = Team(work.across, work.width, steps, 1, 1, stashed=1)
    sizes = powers(_LEAST_THREADS, shape.most_threads(work))
    for threads, cluster in itertools.product(sizes, powers(1, target.cluster)):
        for per_block in powers(2, 32) if work.across else [1]:
            team = shape._replace(
                members=threads // per_block, per_block=per_block, cluster=cluster
            )
            stashed = ceil_div(work.length, team.stride) - steps
            team = team._replace(stashed=stashed)
            has_room = shared_bytes(team, work, target) <= target.shared_bytes
            if 0 < stashed <= _MOST_STASHED and has_room and _spacing_fits(team, work):
                yield team


def _strip_teams(work: Work, target: Target) -> Iterator[Team]:
    if work.instructions >= _HEAVY_INSTRUCTIONS:
        return  # Registers would not suffice.
    width, room = VECTOR_BYTES // work.element_bytes, room_of_each(TILES_PER_UNIT, target)
    held = 4 if target.async_copy and not _is_wide(work) else 0  # As registers allow.
    sector, stretch = (each // work.written_bytes for each in (SECTOR_BYTES, _STRETCH_BYTES))
    for per_block in (8, 16, 32):
        for alignment in powers(sector, min(per_block * width, stretch)):
            members = _USUAL_THREADS // per_block
            team = Team(True, width, held, members, per_block, parts=1, alignment=alignment)
            most = (room - _strip_state_bytes(team, work, target)) // (VECTOR_BYTES * team.threads)
            most -= most % 4  # A round of the stash takes four slots.
            most //= _slots_per_chunk(team, work)
            if most <= 0:
                continue
            strips = Strips.of(team, work, target)
            parts = round_up(ceil_div(work.length, members * (held + most)), strips.sets)
            # A chunk that the end of the array cuts is always stashed.
            stashed = max(1, ceil_div(work.length, members * parts) - held)
            blocks = work.lines // work.side_by_side * strips.per_matrix * parts
            # Those that wait for each other should fit on the chip together, with the next.
            together = 3 if strips.grain < alignment else 2
            if 0 < together * parts <= TILES_PER_UNIT * target.units and blocks < _MOST_BLOCKS:
                yield team._replace(parts=parts, stashed=stashed)


def _relayed_teams(work: Work, target: Target) -> Iterator[Team]:
    team = Team(False, work.width, 4, _USUAL_THREADS, 1, relayed=True)
    runs = ceil_div(work.length, team.capacity)
    is_cached = work.length * work.element_bytes <= target.cache_bytes * _CACHED_SHARE
    suits = work.whole_lines and not work.across
    if suits and is_cached and 1 < runs <= _MOST_RELAYED_RUNS and work.lines * runs < _MOST_BLOCKS:
        yield team


def _over_blocks(team: Team, work: Work, target: Target) -> Iterator[Team]:
    """The team in one block, over each size of cluster, and over runs of the line."""
    # Columns that stream by element are quicker in two launches than in clusters.
    clusters = (work.keeps_lines or team.width > 1) if team.across else team.per_block == 1
    most = target.cluster if work.keeps_lines else min(target.cluster, _STREAMING_CLUSTER)
    largest = min(most, team.members) if clusters else 1
    for cluster in powers(1, largest):
        whole = team._replace(cluster=cluster)
        if team.steps > 8 and not _spacing_fits(whole, work):
            return
        if whole.shared_states(target.lanes) * work.state_bytes >= target.shared_bytes // 2:
            return
        if work.length <= (whole.capacity if work.keeps_lines else MAX_RUN):
            yield whole
        if cluster == 1 and _suits_runs(team, work):
            yield from _over_runs(team, work, target)
        if whole.capacity >= work.length:
            return


def _suits_runs(team: Team, work: Work) -> bool:
    """Few classes of team are worth compiling two more kernels for."""
    if team.threads != _USUAL_THREADS or not (team.across or team.per_block == 1):
        return False
    if team.width == 1:
        return team.steps == (_streamed_elements(work) if _spacing_fits(team, work) else 8)
    return team.steps == (2 if work.keeps_values and not team.across else 4)


def _spacing_fits(team: Team, work: Work) -> bool:
    """Members that hold more than 8 pieces space them by an unsigned 32-bit number."""
    return all(0 <= step * team.members * team.cluster < 2**32 for step in work.steps)


def _over_runs(team: Team, work: Work, target: Target) -> Iterator[Team]:
    blocks = ceil_div(team.count(work), team.per_block)
    most = min(ceil_div(work.length, team.capacity), _MOST_RUNS)
    fewest = max(2, ceil_div(2 * work.length, MAX_RUN))
    filling = target.units * resident_threads(team, work, target) // team.threads
    counts = {max(fewest, min(most, waves * filling // blocks)) for waves in (1, 2, 4, 8, 16)}
    return (team._replace(runs=runs) for runs in sorted(counts) if most > 1)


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
        taken = shared_bytes(team, work, target) + reserved_bytes(target)
        blocks = min(blocks, target.unit_shared_bytes // taken)
    return max(1, blocks) * team.threads
