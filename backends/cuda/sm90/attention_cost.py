"""The cost model of Hopper's attention: what a tile and a schedule take, in microseconds."""

from __future__ import annotations

import math
from typing import NamedTuple

from xkern.plans.arguments import ceil_div
from xkern.plans.attention_schedule import Schedule
from xkern.plans.costs import slowest
from xkern.plugin import SECTOR_BYTES, AttentionProblem, Layout, Target, float32

from .attention_tiles import PANEL_BYTES, Tile, biases_of
from .config import GROUP_ROWS

_FLOPS_PER_CYCLE = 4096  # Of one unit, in 16 bits.
_SAMPLES = 16  # Of a sequence's tiles.
_EVEN_ENOUGH = 1.15  # The longest job over the mean.
_OVERLAP = 6  # Limits that are near each other add up a little.


class Rates(NamedTuple):
    """Fitted to timings of an H100. Times count cycles of the boost clock.

    The chip's units, clock and bandwidth are not among them: those come from the device.
    """

    # A block of keys takes the slower of what a unit's warpgroups need together,
    math: float = 0.374  # Over the tensor cores' peak.
    shared_key: float = 5.47  # For each key and warpgroup.
    # and of one warpgroup's own chain of products and softmax.
    own_math: float = 0.512
    own_key: float = 7.25
    own_block: float = 424
    extra_key: float = 9.29  # What a key costs more with a cap, and with a mask to add.
    query_column: float = 0.0264  # What products take longer if queries are in shared memory.
    # What the chip's power allows, as if every unit had an equal share of the blocks.
    power: float = 1.33
    cache_line: float = 0.0247  # For each line that the whole chip reads from L2.
    off_sector: float = 2.85  # What that grows by where rows do not start sectors.
    memory: float = 1.14  # Over the peak bandwidth.
    # Once for each job,
    job: float = 1760
    stored_column: float = 8.6  # and for each column of each warpgroup's results.
    # Once for each call.
    launch: float = 2460
    first_element: float = 0.106  # Of the tiles that a block waits for before it can start.
    counter: float = 2520
    merge: float = 3100
    partial_byte: float = 0.00123
    tail: float = 0.229  # Of a job, by which units end apart if jobs are uneven.


_RATES = Rates()


class _Jobs(NamedTuple):
    number: float
    blocks: float  # Of keys, on average.
    most_blocks: float
    are_counted: bool = False  # Whether blocks take them from a counter.
    pieces: float = 1  # How often each begins and ends, if keys are split.

    @property
    def are_uneven(self) -> bool:
        return self.most_blocks > _EVEN_ENOUGH * self.blocks


def microseconds(
    problem: AttentionProblem, tile: Tile, schedule: Schedule, target: Target, rates: Rates = _RATES
) -> float:
    hertz = target.flops / (target.units * _FLOPS_PER_CYCLE)
    jobs = _jobs(problem, schedule)
    all_blocks = jobs.number * jobs.blocks
    fixed = rates.launch + rates.counter * jobs.are_counted
    fixed += rates.first_element * (tile.rows + tile.keys) * (tile.depth + tile.width)
    if schedule.is_split:
        cuts_unevenly = schedule.parts % schedule.entries > 0
        pieces = 1 + cuts_unevenly * max(1, jobs.number / schedule.items)
        share = all_blocks / schedule.items
        jobs = _Jobs(schedule.items, share, share, pieces=pieces)
        partials = schedule.items * pieces * schedule.piece_rows * tile.width * float32.size
        fixed += rates.merge + rates.partial_byte * partials

    lines = all_blocks * tile.keys * (_lines(problem.k, rates) + _lines(problem.v, rates))
    busiest = slowest(
        _OVERLAP,
        _busiest_unit(problem, tile, schedule, jobs, target, rates),
        rates.power * all_blocks * tile.groups * _products(problem, tile, rates) / target.units,
        rates.cache_line * lines,
        rates.memory * _bytes(problem, schedule) / target.bandwidth * hertz,
    )
    return 1e6 * (fixed + busiest) / hertz


def _busiest_unit(
    problem: AttentionProblem,
    tile: Tile,
    schedule: Schedule,
    jobs: _Jobs,
    target: Target,
    rates: Rates,
) -> float:
    products = _products(problem, tile, rates)
    extra = rates.extra_key * (bool(problem.softcap) + bool(biases_of(problem)))
    chain = rates.own_math * products + (rates.own_key + extra) * tile.keys + rates.own_block
    of_group = rates.math * products + (rates.shared_key + extra / 2) * tile.keys

    def job(blocks: float, together: int) -> float:
        """With so many jobs on its unit."""
        groups = together * tile.groups
        ends = jobs.pieces * (rates.job + groups * rates.stored_column * tile.width)
        return blocks * slowest(_OVERLAP, chain, groups * of_group) + ends

    rounds = jobs.number / schedule.tiling.resident
    if jobs.are_counted or (jobs.are_uneven and rounds > 1):
        balanced = (rounds + rates.tail) * job(jobs.blocks, tile.resident)
        return max(balanced, job(jobs.most_blocks, tile.resident))
    full, alone = divmod(math.ceil(jobs.number / target.units), tile.resident)
    return full * job(jobs.most_blocks, tile.resident) + alone * job(jobs.most_blocks, 1)


def _products(problem: AttentionProblem, tile: Tile, rates: Rates) -> float:
    """A warpgroup's for one block, in cycles."""
    depth = tile.depth * problem.q.dtype.size // 2
    at_peak = 2 * GROUP_ROWS * tile.keys * (depth + tile.width) / _FLOPS_PER_CYCLE
    return at_peak + (not tile.holds_queries) * rates.query_column * depth


def needs_counter(problem: AttentionProblem, schedule: Schedule) -> bool:
    return _jobs(problem, schedule).are_counted


def lengths_of(problem: AttentionProblem) -> tuple[int, int]:
    """The queries and the keys of an average sequence."""
    batch = max(problem.batch, 1)
    return (
        ceil_div(problem.queries, batch if problem.q_offsets else 1),
        ceil_div(problem.keys, batch if problem.kv_offsets else 1),
    )


def _jobs(problem: AttentionProblem, schedule: Schedule) -> _Jobs:
    """As they are unless keys are split."""
    queries, keys = lengths_of(problem)
    rows, block_keys = schedule.tiling[:2]
    step = rows // schedule.packed
    tiles = ceil_div(queries, step)

    def blocks_of(tile: int) -> int:
        first = keys - queries + tile * step
        begin = 0 if problem.left is None else max(first - problem.left, 0)
        end = keys if problem.right is None else min(first + step + problem.right, keys)
        return max(ceil_div(end, block_keys) - begin // block_keys, 1)

    count = min(tiles, _SAMPLES)
    samples = [blocks_of(round(index * (tiles - 1) / max(count - 1, 1))) for index in range(count)]
    # A packed sequence ends, on average, halfway through a tile and a block.
    of_sequence = max(queries / step + 0.5, 1) if problem.q_offsets else tiles
    number = max(problem.batch, 1) * of_sequence * schedule.units
    jobs = _Jobs(number, sum(samples) / count, max(samples))
    rounds = ceil_div(schedule.items, schedule.tiling.resident)
    is_surveyed = problem.mask and not biases_of(problem)
    if is_surveyed or problem.q_offsets or problem.kv_offsets or problem.lengths:
        return jobs._replace(are_counted=rounds > 1)
    # Two sorted rounds even out if they are dealt there and back.
    return jobs._replace(are_counted=rounds > 2 and jobs.are_uneven)


def has_aligned_rows(layout: Layout, nbytes: int = PANEL_BYTES) -> bool:
    return not any(stride * layout.dtype.size % nbytes for stride in layout.strides[:-1])


def _lines(layout: Layout, rates: Rates) -> float:
    """The cache lines that TMA asks for to read a row."""
    nbytes = layout.shape[-1] * layout.dtype.size
    lines = ceil_div(nbytes, PANEL_BYTES) if 2 * nbytes > PANEL_BYTES else 0.5
    return lines * (1 if has_aligned_rows(layout, SECTOR_BYTES) else rates.off_sector)


def _bytes(problem: AttentionProblem, schedule: Schedule) -> int:
    """That move to or from memory, at the least."""
    keys = min(lengths_of(problem)[1], schedule.blocks(problem) * schedule.tiling.keys)
    key_bytes = (problem.dim + problem.value_dim) * problem.k.dtype.size
    others = (problem.q, problem.out, problem.mask)
    return problem.batch * keys * problem.kv_heads * key_bytes + sum(
        each.stored.size * each.dtype.size for each in others if each
    )
