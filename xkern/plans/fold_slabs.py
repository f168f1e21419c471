"""The launch of kernels/fold_slabs.h, for the columns of dense, narrow matrices.

Its cost model is like that of team_costs.py, and was fitted to some 870 timings on an H100.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from ..layout import SECTOR_BYTES, VECTOR_BYTES
from ..plugin import Target
from .arguments import ceil_div, divisor, i32, i64, log2, record, round_up
from .costs import slowest
from .fold_walk import Fold, Lines, Walk
from .recipe import Recipe, instantiate
from .slices import launch_in_slices
from .team_costs import UNIT_ISSUE_RATE
from .teams import Work, blocks_with_room, exchange_bytes, powers

_THREADS = (64, 128, 256, 384, 512)
_BLOCKS = 2  # Of the most threads, on a unit.
_HELD = 2  # The chunks of a thread that are in registers.
_LEAST_BYTES = 2**22

# Instructions of one thread.
_START = 540.0
_PER_STATE_WORD = 48.0
_PER_INSTRUCTION = 1.3  # Of the fold's own.

_BANDWIDTH_SHARE = 0.92
_LAUNCH_SECONDS = 1.3e-6
_LOAD_SECONDS = 0.6e-6
_SERIAL_SECONDS = 6.4e-10
_EXCHANGE_SECONDS = 5.2e-7
# For each state that a block sends, and more again if one thread were to send all.
_SEND_SECONDS = 7.5e-10
_SERIAL_SEND_SECONDS = 5.9e-9
_SHARPNESS = 4.1
_LAST_WAVE = 0.8
_STRANDED_UNITS = 0.016
_FEW_THREADS = 520.0  # A unit with so many issues at half its rate.
_FEW_BLOCKS = 0.16


class Slabs(NamedTuple):
    job: Work
    period: int  # In elements.
    cluster: int
    threads: int

    @classmethod
    def of(cls, lines: Lines, job: Work, target: Target) -> Slabs | None:
        """None unless they can take the job."""
        suits = lines.x.layout.nbytes >= _LEAST_BYTES and job.keeps_lines and not job.keeps_values
        options = _options(job, target) if suits and _are_dense(lines, job) else ()
        return min(options, key=lambda each: each.seconds(target), default=None)

    @property
    def matrix_size(self) -> int:
        return self.job.length * self.job.side_by_side

    @property
    def chunks(self) -> int:
        """Of a thread. A matrix may begin anywhere in a sector."""
        per_sector = SECTOR_BYTES // self.job.written_bytes
        lead = per_sector - math.gcd(per_sector, self.matrix_size)
        return ceil_div(lead + self.matrix_size, self.cluster * self.period)

    @property
    def stash_chunks(self) -> int:
        return max(0, self.chunks - _HELD)

    @property
    def stash_offset(self) -> int:
        states = self.period + self.job.side_by_side * self.cluster * (self.cluster > 1)
        return exchange_bytes(states, self.job.state_bytes)

    @property
    def shared_bytes(self) -> int:
        return self.stash_offset + self.stash_chunks * self.threads * VECTOR_BYTES

    @property
    def blocks(self) -> int:
        return self.job.matrices * self.cluster

    def resident(self, target: Target) -> int:
        """The blocks of a unit."""
        by_room = blocks_with_room(self.shared_bytes, target)
        return max(1, min(by_room, _BLOCKS * _THREADS[-1] // self.threads))

    def seconds(self, target: Target) -> float:
        job, resident = self.job, self.resident(target)
        width, words = VECTOR_BYTES // job.element_bytes, job.state_bytes // 4
        instructions = _START + _PER_STATE_WORD * width * words
        instructions += self.chunks * width * job.instructions * _PER_INSTRUCTION
        exchange = 0.0
        if self.cluster > 1:
            sent = self.cluster * job.side_by_side
            each = _SEND_SECONDS + _SERIAL_SEND_SECONDS / self.threads
            exchange = _EXCHANGE_SECONDS + sent * each
        life = _LOAD_SECONDS + instructions * _SERIAL_SECONDS + exchange
        units = target.units * (1 - _STRANDED_UNITS * (self.cluster - 1))
        sparse = 1 + _FEW_THREADS / (resident * self.threads)
        bounds = (
            job.nbytes / (_BANDWIDTH_SHARE * target.bandwidth),
            self.blocks * self.threads * instructions / (UNIT_ISSUE_RATE * units) * sparse,
            life * max(1, self.blocks / (resident * units)),
        )
        overlapped = slowest(_SHARPNESS, *bounds)
        return _LAUNCH_SECONDS + overlapped * (1 + _FEW_BLOCKS / resident**2) + _LAST_WAVE * life

    def launch(self, recipe: Recipe, fold: Fold, lines: Lines) -> None:
        assert lines.elements
        rows, columns = self.job.length, self.job.side_by_side
        results = Walk.of(lines, rows).results
        params = record(
            arrays=record(
                x=lines.x.address,
                elements=lines.elements.address,
                results=(lines.results or lines.x).address,
            ),
            result_strides=i64(*(results.strides[at] if results else 0 for at in (0, -1))),
            columns=divisor(columns),
            period=divisor(self.period),
            sizes=i32(self.chunks * self.period, self.matrix_size),
            team=i32(self.period // columns, self.threads, log2(self.cluster)),
            stash=i32(self.stash_chunks, self.stash_offset),
            fold=fold.params,
        )
        kernel = instantiate(
            f"{fold.name}_slabs",
            "kernels/fold_slabs.h",
            "xk::FoldSlabs",
            fold.type,
            _THREADS[-1],
            _BLOCKS,
            prelude=f"#include <{fold.header}>",
        )
        launch_in_slices(
            recipe, kernel, params, self.blocks, self.threads, self.shared_bytes, self.cluster
        )
        recipe.add_to_summary(
            f"{self.cluster}x{self.threads} threads for slabs of"
            f" {self.chunks * self.period // columns} rows"
        )


def _are_dense(lines: Lines, job: Work) -> bool:
    """Whether both arrays are matrices of whole columns, that follow each other with no gaps."""
    rows, columns = job.length, job.side_by_side
    is_whole = rows == lines.x.layout.shape[-1] and job.steps == (columns, columns)
    if not (columns > 1 and is_whole):
        return False
    x, elements, *_ = Walk.of(lines, rows)
    return all(
        each and each.alignment == VECTOR_BYTES and each.strides in ((1,), (rows * columns, 1))
        for each in (x, elements)
    )


def _options(job: Work, target: Target) -> Iterator[Slabs]:
    width = VECTOR_BYTES // job.element_bytes
    shortest = math.lcm(job.side_by_side, SECTOR_BYTES // job.written_bytes)
    for period in sorted({most * width // shortest * shortest for most in _THREADS} - {0}):
        for cluster in powers(1, target.cluster):
            slabs = Slabs(job, period, cluster, round_up(period // width, target.lanes))
            if slabs.shared_bytes <= target.shared_bytes:
                yield slabs
            if slabs.chunks <= _HELD:
                break
