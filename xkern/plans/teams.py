"""How threads share the lines of a fold, and the cost model that picks one way."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from ..plugin import Target
from .arguments import ceil_div, round_up

MAX_RUN = 2**30  # Kernels count along a line in 32 bits.
_MOST_RUNS = 8192
_LEAST_THREADS, _USUAL_THREADS = 128, 256
_PACKED_STEPS, _PACKED_BYTES = 4, (8192, 16384, 24576)

# The model was fitted to an H100. Instructions are those of one thread.
FIT = {
    "start": 150.0,
    "packed_line": 25.0,
    "piece": 4.0,
    "element": 4.0,
    "packed_element": 5.0,
    "exchange": 40.0,
    "merge": 2.0,
    "issue": 1.8e11,
    "latency": 0.8e-6,
    "serial": 3e-9,
    "cluster": 0.5e-6,
    "launch": 1.5e-6,
    "segment": 10.0,
    "sector": 0.2,
    "ragged": 1.0,
    "norm": 4.0,
    "tail": 0.3,
    "columns": 1.0,
}


class Work(NamedTuple):
    lines: int
    length: int
    step: int  # The most elements between neighbours in a line, or -1 if one runs backwards.
    element_bytes: int
    written_bytes: int  # For each element.
    state_bytes: int
    instructions: int  # For each element.
    keeps_lines: bool  # Whether a line that does not stay in registers must be read again.
    keeps_values: bool  # Whether it stays there as floats, and not as it lies in memory.
    across: bool  # Whether neighbours in memory are in different lines.
    width: int  # The elements that one access can take.
    ragged: bool  # Whether lines have elements before or after their whole chunks.
    packed: bool  # Whether lines that are not whole chunks follow each other with no gap.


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

    @property
    def threads(self) -> int:
        return self.members * self.per_block

    @property
    def lines(self) -> int:
        return self.width if self.across else 1

    @property
    def capacity(self) -> int:
        """The elements of one line that the team holds at once."""
        return self.members * self.cluster * self.steps * self.width // self.lines

    def run_length(self, length: int) -> int:
        return min(length, round_up(ceil_div(length, self.runs), self.capacity))

    def most_threads(self, state_bytes: int) -> int:
        """In a block. Half as many have twice the registers, which wide states need."""
        return 512 if self.lines > 1 or state_bytes > 8 else 1024

    def shared_states(self, lanes: int) -> int:
        """How many the ladder keeps in shared memory."""
        columns = self.per_block * self.width if self.across else 1
        layers = self.threads // max(lanes, self.per_block if self.across else 1)
        if self.cluster == 1 and (layers == 1 if self.across else self.members <= lanes):
            return 0
        return columns * (layers + (self.cluster if self.cluster > 1 else 0))

    @property
    def summary(self) -> str:
        if self.packed_lines:
            return f"{self.members} threads for a row, {self.packed_lines} rows in shared memory"
        lines = f"{self.width} columns" if self.across else "a row"
        parts = f" in {self.runs} parts" if self.runs > 1 else ""
        return (
            f"{self.cluster}x{self.members} threads for {lines}{parts},"
            f" {self.steps}x{self.width} elements each"
        )


def fastest(work: Work, target: Target) -> Team:
    return min(candidates(work, target), key=lambda team: seconds(team, work, target))


def candidates(work: Work, target: Target) -> Iterator[Team]:
    if work.packed:
        yield from _packed_teams(work, target)
    for width, steps in _classes(work):
        shape = Team(work.across, width, steps, 1, 1)
        most = shape.most_threads(work.state_bytes)
        # Each of the first members takes one element of a ragged line's head or tail.
        fewest = 2 * width if work.ragged and width > 1 else 1
        for members in _powers(fewest, most):
            least = max(members, _LEAST_THREADS)
            for threads in _powers(least, most if work.across else least):
                team = shape._replace(members=members, per_block=threads // members)
                yield from _over_blocks(team, work, target)
            if shape._replace(members=members).capacity >= work.length:
                break


def _classes(work: Work) -> list[tuple[int, int]]:
    """The widths and steps that kernels are compiled for."""
    elements = [(1, 8), (1, 32)]
    if work.width == 1:
        return elements
    steps = ((4, 16) if work.keeps_lines else (4, 8)) if work.across else (2, 4, 8)
    chunks = [
        (work.width, n)
        for n in steps
        if not work.keeps_values or n * work.width <= 64 // (1 + (not work.across))
    ]
    return chunks + elements if work.ragged and work.length < 16 * work.width else chunks


def _powers(low: int, high: int) -> list[int]:
    return [1 << shift for shift in range(low.bit_length() - 1, high.bit_length())]


def _packed_teams(work: Work, target: Target) -> Iterator[Team]:
    for members, span in itertools.product(_powers(1, target.lanes), _PACKED_BYTES):
        teams = _USUAL_THREADS // members
        size = max(work.element_bytes, work.written_bytes)
        if rounds := span // (teams * work.length * size):
            yield Team(False, 1, _PACKED_STEPS, members, teams, packed_lines=rounds * teams)


def _over_blocks(team: Team, work: Work, target: Target) -> Iterator[Team]:
    """The team in one block, over each size of cluster, and over runs of the line."""
    for cluster in _powers(1, target.cluster if team.across or team.per_block == 1 else 1):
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
        return team.steps == (32 if _spacing_fits(team, work) else 8)
    return team.steps == (2 if work.keeps_values and not team.across else 4)


def _spacing_fits(team: Team, work: Work) -> bool:
    """Members that hold more than 8 pieces space them by an unsigned 32-bit number."""
    return 0 <= work.step * team.members * team.cluster < 2**32


def _over_runs(team: Team, work: Work, target: Target) -> Iterator[Team]:
    blocks = ceil_div(work.lines // team.lines, team.per_block)
    most = min(ceil_div(work.length, team.capacity), _MOST_RUNS)
    fewest = max(2, ceil_div(2 * work.length, MAX_RUN))
    filling = target.units * _resident_threads(team, work, target) // team.threads
    counts = {max(fewest, min(most, waves * filling // blocks)) for waves in (1, 2, 4, 16)}
    return (team._replace(runs=runs) for runs in sorted(counts) if most > 1)


def _resident_threads(team: Team, work: Work, target: Target) -> int:
    """On a unit, by an estimate of the registers that the kernel needs."""
    held = team.steps * (team.width if work.keeps_values else 4 if team.width > 1 else 1)
    registers = 24 + held + team.lines * work.state_bytes // 2 + 8 * (work.state_bytes > 8) * 4
    registers = min(round_up(registers, 8), 65536 // team.most_threads(work.state_bytes))
    blocks = min(target.unit_registers // registers, 2048) // team.threads
    if team.packed_lines:
        span = team.packed_lines * work.length * work.element_bytes
        blocks = min(blocks, target.unit_shared_bytes * 3 // 4 // span)
    return max(1, blocks) * team.threads


def seconds(team: Team, work: Work, target: Target) -> float:
    f = FIT
    length = max(1, team.run_length(work.length))
    runs = ceil_div(work.length, length) or 1
    members, run = team.members * team.cluster, team.width // team.lines
    pieces = ceil_div(length, members * run)
    if team.width == 1 or team.across:
        pieces = round_up(pieces, min(team.steps, 8))
    batches: float = ceil_div(pieces, team.steps)
    accesses = 1 + bool(work.written_bytes)
    merge = f["merge"] * work.state_bytes**1.5 / 4 + 3
    if team.across:
        in_wave = math.log2(max(1, min(team.members, target.lanes // team.per_block)))
        shared = team.shared_states(target.lanes)
        ladder = merge * (team.lines * (in_wave + 1) + shared / team.threads)
        ladder += bool(shared) * f["exchange"] * f["columns"] * team.lines**0.5
    else:
        ladder = merge * math.log2(members) + f["exchange"] * (team.members > target.lanes)
    ladder += (
        f["exchange"]
        * (team.cluster > 1)
        * (1 + team.lines * team.cluster * team.per_block / team.threads)
    )
    instructions = pieces * team.width * work.instructions + ladder
    if team.packed_lines:
        blocks = ceil_div(work.lines, team.packed_lines)
        instructions += f["packed_line"] + pieces * accesses * f["packed_element"]
        instructions *= ceil_div(min(team.packed_lines, work.lines), team.per_block)
        batches = ceil_div(team.packed_lines * length * work.element_bytes, 64 * team.threads)
    else:
        blocks = ceil_div(work.lines // team.lines * runs, team.per_block) * team.cluster
        instructions += (
            batches * team.steps * accesses * f["piece" if team.width > 1 else "element"]
        )
    instructions += f["start"]

    moved = work.lines * work.length * (work.element_bytes + work.written_bytes)
    launches = 1
    if runs > 1:
        launches = 2
        moved += 2 * work.lines * runs * work.state_bytes
        if work.written_bytes:  # Each run starts again, and merges the states of all.
            moved += work.lines * (work.length * work.element_bytes * work.keeps_lines)
            moved += work.lines * runs * runs * work.state_bytes // 2
            merges = ceil_div(runs, members)
            instructions += f["start"] + ladder + merges * merge * team.lines
            batches += batches * work.keeps_lines + merges / 2
    # Memory prefers long stretches, and a store of less than a sector costs a whole one.
    together = min(team.per_block * team.width, work.lines) if team.across else team.members * run
    together *= work.element_bytes
    if team.across and team.per_block * team.width >= work.lines:
        together *= team.members
    whole_line = not team.across and together * team.steps >= work.length * work.element_bytes
    waste = 1.0
    if not team.packed_lines:
        waste += (
            f["segment"] / together * (f["ragged"] if team.across else 0.2 if whole_line else 1)
        )
        waste += (
            f["sector"]
            * bool(work.written_bytes)
            * max(
                0,
                min(32, length * work.element_bytes * team.lines * (1 + 99 * team.across))
                / together
                - 1,
            )
        )
    memory = moved * waste / (0.93 * target.bandwidth)

    per_unit = ceil_div(blocks, target.units)
    issuing = per_unit * team.threads * instructions / f["issue"]
    life = batches * f["latency"] + instructions * f["serial"] + (team.cluster > 1) * f["cluster"]
    waves = max(1.0, per_unit * team.threads / _resident_threads(team, work, target))
    waiting = (waves + f["tail"] * (math.ceil(waves) - waves)) * life
    overlapped = (
        sum((1e6 * each) ** f["norm"] for each in (memory, issuing, waiting)) ** (1 / f["norm"])
        / 1e6
    )
    return float(overlapped + launches * f["launch"])
