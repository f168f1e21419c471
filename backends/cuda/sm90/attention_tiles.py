"""The shapes of the blocks of sm90/attention.h, and those that can serve a problem."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from xkern.plans.arguments import round_up
from xkern.plugin import AttentionProblem, Layout, Target

from .config import GROUP_ROWS

PANEL_BYTES = 128
SWIZZLE_LINES = 8  # The swizzle's period.
_EXTRA_SHARED_BYTES = 1024  # For the queue of jobs and the barriers.
_MOST_STAGES = 4
_WGMMA_BYTES = 32  # Of a row, that one instruction takes.
# Of a lane that does the arithmetic, by warpgroups and by whether keys are split.
_REGISTERS = {(1, False): 216, (1, True): 184, (2, False): 232, (2, True): 216, (3, False): 160}
# What it needs beside its sums, scores, weights and queries. Options need more.
_OTHER_REGISTERS = 36

# The dims of keys and of values are padded to one of these, which lists its (warpgroups, keys).
SHAPES = {
    (32, 32): ((2, 128), (3, 96), (1, 64)),
    (64, 64): ((2, 128), (3, 96), (1, 128), (1, 64)),
    (80, 80): ((2, 128), (3, 96), (1, 64)),
    (96, 96): ((2, 128), (1, 64)),
    (128, 128): ((2, 128), (3, 80), (2, 64), (1, 64)),
    (192, 128): ((2, 128), (2, 64), (1, 64)),
    (192, 192): ((2, 96), (2, 64)),
    (256, 256): ((2, 64),),
}


class Tile(NamedTuple):
    """It starts with the template arguments of xk::sm90::Attention that follow its types."""

    depth: int
    width: int
    groups: int
    keys: int
    stages: int
    holds_queries: bool
    bias_stages: int

    @property
    def rows(self) -> int:
        return self.groups * GROUP_ROWS

    @property
    def resident(self) -> int:
        """How many blocks a unit runs at once."""
        return 1 if self.groups > 1 else 2

    def bias_lines(self, biases: Layout) -> int:
        return self.rows if biases.strides[1] else SWIZZLE_LINES

    def shared_bytes(self, problem: AttentionProblem) -> int:
        key_line, value_line = _line(self.depth * problem.q.dtype.size), _line(self.width * 2)
        total = self.rows * key_line + self.stages * self.keys * (key_line + value_line)
        if biases := biases_of(problem):
            tile = self.bias_lines(biases) * _line(self.keys * biases.dtype.size)
            total += self.bias_stages * tile
        return total + _EXTRA_SHARED_BYTES


def biases_of(problem: AttentionProblem) -> Layout | None:
    """Its mask, if that is one to add."""
    return problem.mask if problem.mask and problem.mask.dtype.size > 1 else None


def tiles_for(problem: AttentionProblem, is_split: bool, target: Target) -> Iterator[Tile]:
    depth, width = next(
        each
        for each in SHAPES
        if problem.dim <= each[0]
        and problem.value_dim <= each[1]
        and each[0] * problem.q.dtype.size % _WGMMA_BYTES == 0
    )
    for groups, keys in SHAPES[depth, width]:
        if tile := _fitted((depth, width, groups, keys), problem, is_split, target):
            yield tile


def _fitted(
    shape: tuple[int, int, int, int], problem: AttentionProblem, is_split: bool, target: Target
) -> Tile | None:
    """With as many stages as fit, and with the queries in registers if those fit."""
    depth, width, groups, keys = shape
    registers = _REGISTERS.get((groups, is_split), 0)
    spare = registers - (width // 2 + keys * 3 // 4) - _OTHER_REGISTERS
    spare -= 8 if biases_of(problem) else 4 if problem.mask else 0
    if spare < 0:
        return None
    holds_queries = depth <= 128 and spare >= depth // 4 + 8 * bool(problem.softcap and groups < 3)
    bias_stages = (2, 1) if biases_of(problem) else (0,)
    reserved = target.unit_shared_bytes - target.shared_bytes
    for biases, stages in itertools.product(bias_stages, range(_MOST_STAGES, 1, -1)):
        tile = Tile(*shape, stages, holds_queries, biases)
        if tile.resident * (tile.shared_bytes(problem) + reserved) <= target.unit_shared_bytes:
            return tile
    return None


def _line(nbytes: int) -> int:
    return round_up(nbytes, PANEL_BYTES)
