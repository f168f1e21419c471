"""The cost model of the Hopper matrix product: what a configuration takes, in microseconds."""

from __future__ import annotations

from typing import NamedTuple

from xkern.plans.arguments import ceil_div
from xkern.plugin import Target

from .config import (
    GROUP_ROWS,
    PREFETCH_BYTES,
    Block,
    Config,
    Shape,
    Tile,
    resident_clusters,
)
from .method import LINE_BYTES

_FLOPS_PER_CYCLE = 4096  # Of one unit, in 16 bits. A step takes as long in any type.
_FLOPS_PER_STEP = 128  # For each sum, likewise.


class Rates(NamedTuple):
    """Fitted to timings of an H100. Times count cycles of the boost clock.

    The chip's units, clock and bandwidth are not among them: those come from the device.
    """

    # One step along k is bound by the slowest of these.
    math: float = 1.07  # Over the tensor cores' peak.
    lone_math: float = 1.46  # The same, with no second warpgroup to fill the gaps.
    promoted_math: float = 0.909  # The least where sums are promoted. These usually take longer:
    turn: float = 215  # A wait for products.
    promotion: float = 1.09  # Each column,
    column_promotion: float = 3.89  # and each that has a scale of its own.
    widening: float = 512  # A warpgroup's step besides its products, for 8-bit weights.
    intake: float = 0.449  # For each line that reaches the unit.
    cache: float = 0.0202  # For each line that the whole chip reads from L2.
    latency: float = 1680  # Of a load, which the ring's stages divide.
    prefetched_latency: float = 388  # The same, for operands that fit in the prefetch.
    # And this is added to it when blocks that share tiles wait for each other.
    coupling: float = 27.9
    short_ring: float = 1.33  # How many times that, if the ring is the shortest.
    # What a line costs more if it straddles two cache lines, comes in halves, is cut short, or is
    # one of many short pieces of a large b.
    straddling: float = 0.704
    halved: float = 0.741
    cut_short: float = 10.8
    scattered: float = 0.204
    memory: float = 0.954  # Over the peak bandwidth.
    crowding: float = 0.0663  # What that grows by when every unit is reading.
    unit_byte: float = 0.00629  # What one unit can draw from memory.
    half_unit: float = 0.947  # What is left of all that when the prefetch overlaps a kernel.
    # Once for each tile.
    tile: float = 1200
    row_store: float = 9.67  # For each of its columns.
    direct_store: float = 0.0753  # For each of its bytes, as is the next.
    exchange: float = 0.196
    exchange_start: float = 2040
    # Once for each call.
    launch: float = 2300
    overlapped_launch: float = 365
    full_chip: float = 1040  # With no unit to spare, no block of the next kernel starts early.
    cluster: float = 1560
    sum_launch: float = 107
    sum_byte: float = 0.000711
    # How the slowest bound hides the others: 1 is not at all, and infinity wholly.
    step_overlap: float = 2.52
    chip_overlap: float = 3.75


RATES = Rates()


def microseconds(
    shape: Shape, config: Config, block: Block, target: Target, rates: Rates = RATES
) -> float:
    matrices, m, n, k = shape[:4]
    hertz = target.flops / (target.units * _FLOPS_PER_CYCLE)
    splits = config.splits * config.cluster_splits
    rows = ceil_div(m, config.m * config.cluster_m) * config.cluster_m
    columns = ceil_div(n, config.n * config.cluster_n) * config.cluster_n
    blocks = matrices * rows * columns * splits
    active = min(blocks, resident_clusters(config.cluster, target) * config.cluster)
    waves, steps = ceil_div(blocks, active), ceil_div(shape.method.steps(k), splits)
    shares_tiles = config.cluster_m * config.cluster_n > 1

    a_lines, b_lines = _lines(block.a, m, rates), _lines(block.b, n, rates)
    cache_lines = a_lines / config.cluster_n + b_lines / config.cluster_m
    math = config.m * config.n * _FLOPS_PER_STEP / _FLOPS_PER_CYCLE
    is_prefetched = config.overlaps and shape.operand_bytes <= PREFETCH_BYTES
    latency = rates.prefetched_latency if is_prefetched else rates.latency
    step = shares_tiles * rates.coupling * (rates.short_ring if block.stages < 4 else 1) + _slowest(
        rates.step_overlap,
        _math(math, shape, config, block, rates),
        rates.intake * (a_lines + b_lines * (1 + (rows == 1) * shape.b_k_major * rates.scattered)),
        rates.cache * cache_lines * active,
        latency / (block.stages - 1),
    )

    store = _store(shape, config, block, rates)
    # RowStore alone hides behind the next tile's products.
    exposed_stores = 0 if block.store.name == "RowStore" else (waves - 1) * store
    nbytes = shape.operand_bytes + matrices * m * n * shape.out_size
    body = _slowest(
        rates.chip_overlap,
        waves * (steps * step + rates.tile) + exposed_stores,
        (rates.memory + rates.crowding * active / target.units) * nbytes / target.bandwidth * hertz,
        rates.unit_byte * nbytes / active,
    )

    cycles = (
        rates.overlapped_launch + rates.half_unit * body if config.overlaps else rates.launch + body
    )
    cycles += store + shares_tiles * rates.cluster + rates.full_chip * (active / target.units) ** 4
    if config.splits > 1:
        cycles += rates.sum_launch + rates.sum_byte * 4 * matrices * m * n * config.splits
    return 1e6 * cycles / hertz


def _math(peak: float, shape: Shape, config: Config, block: Block, rates: Rates) -> float:
    """The cycles that a step's products take."""
    if shape.method.widens:  # Its steps are twice as deep.
        return max(
            2 * peak * rates.promoted_math, rates.widening + 2 * peak * GROUP_ROWS / config.m
        )
    if not shape.method.promotes:
        return peak * (rates.lone_math if config.m == GROUP_ROWS else rates.math)
    # A warpgroup waits for each turn and then adds it up.
    by_column = shape.method.scales_of_b(config.n) > block.turns
    adding = config.n * (rates.column_promotion if by_column else rates.promotion)
    chain = peak * GROUP_ROWS / config.m + block.turns * rates.turn + adding
    return max(peak * rates.promoted_math, chain)


def _slowest(overlap: float, *times: float) -> float:
    return float(sum([time**overlap for time in times]) ** (1 / overlap))


def _lines(tile: Tile, extent: int, rates: Rates) -> float:
    """What loading a tile costs, in whole and aligned cache lines."""
    lines = tile.nbytes / LINE_BYTES
    if tile.k_major:
        return lines
    if extent < tile.panel:
        return lines * (1 + rates.cut_short)
    if tile.rows % 64:
        return lines * (1 + (rates.straddling if tile.rows % tile.panel else rates.halved))
    return lines


def _store(shape: Shape, config: Config, block: Block, rates: Rates) -> float:
    size = 4 if config.splits > 1 else shape.out_size
    nbytes = min(config.m, shape.m) * min(config.n, shape.n) * size
    if config.cluster_splits > 1:
        return rates.exchange_start + nbytes * rates.exchange
    if block.store.name == "RowStore":
        return config.n * rates.row_store
    return nbytes * rates.direct_store
