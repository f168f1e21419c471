"""The teams that could do a fold's work."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from ..layout import SECTOR_BYTES, VECTOR_BYTES
from ..plugin import Target
from .arguments import ceil_div, round_up
from .teams import (
    HELD_OF_SHORT_LINES,
    MAX_RUN,
    TILES_PER_UNIT,
    Strips,
    Team,
    Work,
    powers,
    resident_threads,
    room_of_each,
    shared_bytes,
    shared_pitch,
    slots_per_chunk,
)

_MOST_RUNS = 8192
_MOST_RELAYED_RUNS = 1024  # Of a line. Each block reads the states of all.
_MOST_BLOCKS = 2**22  # Of a launch that cannot be sliced. HIP counts its threads in 32 bits.
_CACHED_SHARE = 1 / 3  # Of the cache. Little of a longer line is still there for a second read.
_STRETCH_BYTES = 256  # Memory is quickest if one block moves all of each so aligned.
_MOST_STASHED = 32
_STREAMING_CLUSTER = 8  # Larger ones pay only where they keep a line from being read twice.
_HEAVY_INSTRUCTIONS = 100  # With more for each element, a fold needs many registers of its own.
_LEAST_THREADS, _USUAL_THREADS = 128, 256
_PACKED_BYTES = (8192, 16384, 24576)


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


def _packed_teams(work: Work, target: Target) -> Iterator[Team]:
    line_bytes = max(work.length, shared_pitch(work)) * max(work.element_bytes, work.written_bytes)
    for members, span in itertools.product(powers(1, target.lanes), _PACKED_BYTES):
        share = ceil_div(work.length, members)
        steps, threads = 16 if share <= 16 else 32, _USUAL_THREADS
        if work.is_light_double:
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
            strips = Strips.of(team, work, target)
            most = (room - strips.own_bytes) // (VECTOR_BYTES * team.threads)
            most -= most % 4  # A round of the stash takes four slots.
            most //= slots_per_chunk(team, work)
            if most <= 0:
                continue
            parts = round_up(ceil_div(work.length, members * (held + most)), strips.sets)
            # A chunk that the end of the array cuts is always stashed.
            stashed = max(1, ceil_div(work.length, members * parts) - held)
            blocks = work.matrices * strips.per_matrix * parts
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
