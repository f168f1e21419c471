"""The cost model of the Hopper matrix product: what a configuration takes, in microseconds."""

from __future__ import annotations

from typing import NamedTuple

from xkern.plans.arguments import ceil_div
from xkern.plans.product import SECTOR_BYTES, slowest
from xkern.plugin import Target

from .config import (
    GROUP_ROWS,
    MAX_SUMMING_COLUMNS,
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
_LINE_CYCLES = 2  # About what a unit takes to load one.


class Rates(NamedTuple):
    """Fitted to timings of an H100. Times count cycles of the boost clock.

    The chip's units, clock and bandwidth are not among them: those come from the device.
    """

    # One step along k is bound by the slowest of these.
    math: float = 1.05  # Over the tensor cores' peak.
    row_sums: float = 0.848  # What that grows by in the steps that also sum a's rows.
    promoted_math: float = 0.909  # The least where sums are promoted. These usually take longer:
    turn: float = 170  # A wait for products.
    promotion: float = 1.21  # Each column,
    column_promotion: float = 3.31  # and each that has a scale of its own.
    widening: float = 538  # A warpgroup's step besides its products, for 8-bit weights.
    intake: float = 0.321  # For each line that reaches the unit,
    reading: float = 1.3  # each that wgmma reads there,
    asking: float = 2.26  # and each of those that it asks for itself.
    cache: float = 0.0445  # For each line that the whole chip reads from L2.
    latency: float = 1910  # Of a load, which the ring's stages divide.
    prefetched_latency: float = 1400  # The same, for operands that fit in the prefetch.
    issue: float = 162  # Of a step's requests,
    box: float = 39.2  # and for each of their boxes.
    # And this is added to it when blocks that share tiles wait for each other.
    coupling: float = 22.8
    coupling_power: float = 0.0637  # Of the number of the others.
    # What a line costs more if it straddles two cache lines, comes in halves, is cut short, or is
    # one of many short pieces of a large b.
    straddling: float = 0.359
    halved: float = 0.385
    cut_short: float = 0.165
    scattered: float = 0.2
    # How much harder it is to ask for a line that does not start a cache line, or even a sector.
    off_line: float = 0.435
    off_sector: float = 0.797
    outside: float = 0.887  # How many lines one counts for that lies outside its array.
    pairing: float = 0.206  # How far neighbouring blocks share b's tiles with no cluster.
    groups: float = 7.55  # Of units, as far as their requests are merged.
    memory: float = 1.01  # Over the peak bandwidth.
    crowding: float = 0.00714  # What that grows by when every unit is reading.
    unit_byte: float = 0.00633  # What one unit can draw from memory.
    # What the chip's power allows, as if every unit had an equal share of the steps.
    power: float = 0.832  # Over the tensor cores' peak,
    line_power: float = 0.0816  # and for each line from L2.
    # Once for each tile.
    tile: float = 488
    row_store: float = 3.22  # For each of its columns.
    direct_column: float = 4.81  # The same, from registers.
    row_byte: float = 0.0274
    direct_store: float = 0.03  # For each of its bytes, as is the next.
    exchange: float = 0.139
    partner: float = 183  # For each block that takes part.
    exchange_start: float = 479
    # Once for each call.
    launch: float = 2880
    overlapped_launch: float = 2150
    head_start: float = 1550  # The most that a block gains by its prefetch,
    prefetched: float = 0.163  # and as a share of its work.
    full_chip: float = 798  # With no unit to spare, no block of the next kernel starts early.
    doubling: float = (
        0.0295  # And some units take two blocks of one kernel, as a share of the work.
    )
    split_doubling: float = 5.03  # How much more in large clusters.
    cluster: float = 592
    sum_launch: float = 218
    sum_byte: float = 0.000793
    # How the slowest bound hides the others: 1 is not at all, and infinity wholly.
    step_overlap: float = 7.59
    chip_overlap: float = 3.17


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
    resident = resident_clusters(config.cluster, target) * config.cluster
    active = min(blocks, resident)
    waves, steps = ceil_div(blocks, active), ceil_div(shape.method.steps(k), splits)
    shares_tiles = config.plane > 1

    a_lines, b_lines = _lines(block.a, m, rates), _lines(block.b, n, rates)
    # What the block itself asks for. The rest comes from others in its cluster.
    a_asked = a_lines * _misalignment(shape.a_alignment, rates) / config.cluster_n
    b_asked = b_lines * _misalignment(shape.b_alignment, rates) / config.cluster_m
    down, across = (
        min(count // side, active if waves == 1 else (active / config.plane) ** 0.5)
        for count, side in ((rows, config.cluster_m), (columns, config.cluster_n))
    )
    from_cache = a_asked * _distinct(across, rates.groups) + b_asked * _distinct(
        down, rates.groups
    ) / (1 + rates.pairing * (config.cluster == 1 < rows))
    outside = _outside(m, rows, block.a, shape.moves_back[0]) / config.cluster_n
    outside += _outside(n, columns, block.b, shape.moves_back[1]) / config.cluster_m
    math = config.m * config.n * _FLOPS_PER_STEP / _FLOPS_PER_CYCLE
    if shape.method.sums_rows:
        math *= 1 + rates.row_sums / min(columns, MAX_SUMMING_COLUMNS)
    is_prefetched = config.overlaps and shape.operand_bytes <= PREFETCH_BYTES
    latency = rates.prefetched_latency if is_prefetched else rates.latency
    step = (config.plane - 1) ** rates.coupling_power * rates.coupling + slowest(
        rates.step_overlap,
        _math(math, shape, config, block, rates),
        rates.intake * (a_lines + b_lines * (1 + (rows == 1) * shape.b_k_major * rates.scattered)),
        rates.reading * (config.m + config.m // GROUP_ROWS * config.n),
        rates.asking * (a_asked + b_asked + rates.outside * outside / waves),
        rates.cache * from_cache * active,
        (rates.issue + rates.box * (block.a.boxes + block.b.boxes)) / block.feeders,
        latency / (block.stages - 1),
    )

    store = _store(shape, config, block, rates)
    # RowStore alone hides behind the next tile's products.
    exposed_stores = 0 if block.store.name == "RowStore" else (waves - 1) * store
    nbytes = shape.operand_bytes + matrices * m * n * shape.out_size
    energy = rates.power * math + rates.line_power * (a_asked + b_asked)
    body = slowest(
        rates.chip_overlap,
        waves * (steps * step + rates.tile) + exposed_stores,
        (rates.memory + rates.crowding * active / target.units) * nbytes / target.bandwidth * hertz,
        rates.unit_byte * nbytes * waves / blocks,
        blocks * steps * energy / target.units,
    )

    cycles = body + (rates.overlapped_launch if config.overlaps else rates.launch)
    cycles -= config.overlaps * min(rates.head_start, rates.prefetched * body)
    fullness = (active / target.units) ** 4
    cycles += (
        config.overlaps
        * rates.doubling
        * (active / resident) ** 4
        * body
        * (1 + rates.split_doubling * (config.cluster > 2))
    )
    cycles += store + shares_tiles * rates.cluster + rates.full_chip * fullness
    if config.splits > 1:
        cycles += rates.sum_launch + rates.sum_byte * 4 * matrices * m * n * config.splits
    return 1e6 * cycles / hertz


def rough_cycles(shape: Shape, m: int, n: int, splits: int | None, target: Target) -> float:
    """Of a tile in its best configuration. It is quick, and tells which are worth an estimate."""
    tiles = shape.matrices * ceil_div(shape.m, m) * ceil_div(shape.n, n)
    steps = shape.method.steps(shape.k)
    step = max(m * n * _FLOPS_PER_STEP / _FLOPS_PER_CYCLE, _LINE_CYCLES * (min(m, shape.m) + n))
    return min(
        ceil_div(tiles * each, target.units) * (ceil_div(steps, each) * step + RATES.tile)
        + (each > 1) * (RATES.exchange_start + min(m, shape.m) * n / 2)
        + RATES.launch
        for each in ((splits,) if splits else (1, max(1, target.units // tiles)))
    )


def _math(peak: float, shape: Shape, config: Config, block: Block, rates: Rates) -> float:
    """The cycles that a step's products take."""
    if shape.method.widens:  # Its steps are twice as deep.
        return max(
            2 * peak * rates.promoted_math, rates.widening + 2 * peak * GROUP_ROWS / config.m
        )
    if not shape.method.promotes:
        return peak * rates.math
    # A warpgroup waits for each turn and then adds it up.
    by_column = shape.method.scales_of_b(config.n) > block.turns
    adding = config.n * (rates.column_promotion if by_column else rates.promotion)
    chain = peak * GROUP_ROWS / config.m + block.turns * rates.turn + adding
    return max(peak * rates.promoted_math, chain)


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


def _distinct(askers: float, groups: float) -> float:
    """The share of requests for one line that reach L2. Each group of units merges its own."""
    return float(groups * (1 - (1 - 1 / groups) ** askers) / askers)


def _outside(extent: int, tiles: int, tile: Tile, moves_back: bool) -> int:
    """The lines of the last tile that lie outside the operand."""
    if extent < tile.rows:
        return max(0, tile.loaded_rows - extent) * tile.k_major
    return 0 if moves_back else min(tile.rows, tiles * tile.rows - extent)


def _misalignment(alignment: int, rates: Rates) -> float:
    off_line, off_sector = (max(0, 1 - alignment / unit) for unit in (LINE_BYTES, SECTOR_BYTES))
    return 1 + rates.off_line * off_line + rates.off_sector * off_sector


def _store(shape: Shape, config: Config, block: Block, rates: Rates) -> float:
    size = 4 if config.splits > 1 else shape.out_size
    nbytes = min(config.m, shape.m) * min(config.n, shape.n) * size
    if config.cluster_splits > 1:
        return (
            rates.exchange_start + nbytes * rates.exchange + rates.partner * config.cluster_splits
        )
    if block.store.name == "RowStore":
        return config.n * rates.row_store + nbytes * rates.row_byte
    return nbytes * rates.direct_store + config.n * rates.direct_column * (
        block.store.name == "DirectStore"
    )
