"""How threads share the lines of a fold, and the cost model that picks one way."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from ..plugin import Target
from .arguments import ceil_div, round_up

_MAX_RUN = 2**30  # Kernels count along a line in 32 bits.
_USUAL_THREADS = 256
_LATENCY_SECONDS = 0.7e-6
_LAUNCH_SECONDS = 1.5e-6
_LINE_BYTES = 128


class Work(NamedTuple):
    lines: int
    length: int
    step: int  # The most elements between neighbours in a line, or -1 if one runs backwards.
    element_bytes: int
    written_bytes: int  # For each element.
    state_bytes: int
    keeps_lines: bool  # Whether a line that does not stay in registers must be read again.
    across: bool  # Whether neighbours in memory are in different lines.
    width: int  # The elements that one access can take.
    ragged: bool  # Whether lines have elements before or after their whole chunks.
    packed: bool  # Whether such lines follow each other with no gap, from an aligned start.


class Team(NamedTuple):
    """The threads that take a line, or `width` lines if `across`. All counts are powers of two."""

    across: bool
    width: int
    steps: int  # The pieces that a member holds at once.
    members: int  # In one block.
    per_block: int
    cluster: int = 1
    runs: int = 1  # Any number. If more than one, teams take parts of lines, in two launches.
    packed_lines: int = 0  # How many lines a block moves through shared memory, if it does.

    @property
    def threads(self) -> int:
        return self.members * self.per_block

    @property
    def capacity(self) -> int:
        """The elements of one line that the team holds at once."""
        return self.members * self.cluster * self.steps * (1 if self.across else self.width)

    def run_length(self, length: int) -> int:
        return min(length, round_up(ceil_div(length, self.runs), self.capacity))

    @property
    def summary(self) -> str:
        lines = f"{self.width} columns" if self.across else "a row"
        if self.packed_lines:
            return f"{self.members} threads for a row, {self.packed_lines} rows in shared memory"
        parts = f" in {self.runs} parts" if self.runs > 1 else ""
        return (
            f"{self.cluster}x{self.members} threads for {lines}{parts},"
            f" {self.steps}x{self.width} elements each"
        )


def launch_bounds(team: Team, state_bytes: int) -> tuple[int, int]:
    """The most threads in a block, and how many such blocks the registers must allow on a unit."""
    return (512, 1) if (team.across and team.width > 1) or state_bytes > 8 else (1024, 1)


def shared_slots(team: Team, target: Target) -> int:
    """The states that the ladder keeps in shared memory."""
    columns = team.per_block * team.width if team.across else 1
    layers = team.threads // max(target.lanes, team.per_block if team.across else 1)
    if team.cluster == 1 and (layers == 1 if team.across else team.members <= target.lanes):
        return 0
    return columns * (layers + (team.cluster if team.cluster > 1 else 0))


def fastest(work: Work, target: Target) -> Team:
    return min(candidates(work, target), key=lambda team: seconds(team, work, target))


def _powers(low: int, high: int) -> list[int]:
    return [1 << shift for shift in range(low.bit_length() - 1, high.bit_length())]


def candidates(work: Work, target: Target) -> Iterator[Team]:
    for steps in (2, 8) if work.width > 1 else (8, 32):
        shape = Team(work.across, work.width, steps, 1, 1)
        most = launch_bounds(shape, work.state_bytes)[0]
        for members in _powers(2 * work.width if work.ragged else 1, most):
            for threads in _powers(max(members, _USUAL_THREADS), max(members, _USUAL_THREADS)):
                team = shape._replace(members=members, per_block=threads // members)
                yield from _over_blocks(team, work, target)


def _over_blocks(team: Team, work: Work, target: Target) -> Iterator[Team]:
    for cluster in _powers(1, target.cluster if team.across or team.per_block == 1 else 1):
        whole = team._replace(cluster=cluster)
        if team.steps > 8 and not 0 <= work.step * team.members * cluster < 2**32:
            return
        fits = work.length <= (whole.capacity if work.keeps_lines else _MAX_RUN)
        if fits and shared_slots(whole, target) * work.state_bytes < target.shared_bytes // 2:
            yield whole
    fewest = max(2, ceil_div(work.length, _MAX_RUN // 2))
    for runs in _powers(2 * fewest - 1, min(work.length // team.capacity, 4096 * fewest)):
        yield team._replace(runs=runs)


def seconds(team: Team, work: Work, target: Target) -> float:
    batches = max(1, ceil_div(team.run_length(work.length), team.capacity))
    teams = work.lines // (team.width if team.across else 1) * team.runs
    blocks = ceil_div(teams, team.per_block) * team.cluster
    waves = math.ceil(blocks * team.threads / (target.units * 1024))
    reads = 2 if team.runs > 1 and work.keeps_lines else 1
    moved = work.lines * work.length * (reads * work.element_bytes + work.written_bytes)
    together = (team.per_block if team.across else team.members) * team.width * work.element_bytes
    memory = moved / target.bandwidth * (1 + 0.1 * max(1, _LINE_BYTES / together))
    waiting = waves * (batches * reads + 0.05 * math.log2(team.capacity * team.cluster**3))
    return memory + waiting * _LATENCY_SECONDS + (team.runs > 1) * _LAUNCH_SECONDS
