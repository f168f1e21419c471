"""The cost model of the Hopper matrix product: what a configuration takes, in microseconds."""

from __future__ import annotations

from typing import NamedTuple

from xkern.plans.arguments import ceil_div
from xkern.plans.costs import slowest
from xkern.plugin import SECTOR_BYTES, Target

from .config import (
    GROUP_ROWS,
    GROUP_UNITS,
    MAX_SUMMING_COLUMNS,
    PREFETCH_BYTES,
    SQUARE_ROWS,
    THIN_ROWS,
    Block,
    Config,
    Shape,
    Tile,
    resident_clusters,
)
from .method import LINE_BYTES

_FLOPS_PER_CYCLE = 4096  # Of one unit, in 16 bits. A step takes as long in any type.
_FLOPS_PER_STEP = 128  # For each sum, likewise.
_LINE_CYCLES, _TILE_CYCLES = 1.6, 300  # About what a unit takes to load one, and to start one.


class Rates(NamedTuple):
    """Fitted to timings of an H100. Times count cycles of the boost clock.

    The chip's units, clock and bandwidth are not among them: those come from the device.
    """

    # One step along k is bound by the slowest of these.
    math: float = 1.16  # Over the tensor cores' peak.
    lone_group: float = 21.1  # The gap between steps, where no second warpgroup fills it.
    row_sums: float = 0.71  # What the peak grows by in the steps that also sum a's rows.
    promoted_math: float = 1.04  # The least where sums are promoted.
    promoted_gap: float = 114  # And for each warpgroup. These usually take longer:
    turn: float = 137  # A wait for products.
    promotion: float = 2.37  # Each column,
    column_promotion: float = 4.6  # and each that has a scale of its own,
    column_scales: float = 180  # with the wait for those.
    widening: float = 830  # A warpgroup's step besides its products, for 8-bit weights.
    intake: float = 0.321  # For each line that reaches the unit,
    reading: float = 1.47  # each that wgmma reads there,
    asking: float = 2.82  # and each of those that it asks for itself.
    asking_in_square: float = 1.46  # The same, where its neighbours ask for them too.
    cache: float = 0.0456  # For each line that the whole chip reads from L2.
    latency: float = 2360  # Of a load, which the ring's stages divide.
    prefetched_latency: float = 1580  # The same, for operands that fit in the prefetch.
    issue: float = 255  # Of a step's requests,
    box: float = 39.9  # and for each of their boxes.
    # And this is added to it when blocks that share tiles wait for each other.
    coupling: float = 9.56
    coupling_power: float = 0.0738  # Of the number of the others.
    # What a line costs more if it straddles two cache lines, comes in halves, is cut short, or is
    # one of many short pieces of a large b.
    straddling: float = 0.336
    halved: float = 0.535
    cut_short: float = 0.111
    scattered: float = 0.2
    # How much harder it is to ask for a line that does not start a cache line, or even a sector.
    off_line: float = 0.439
    off_sector: float = 1.82
    short_off_sector: float = 1.5  # A further factor, if the latter is also cut short.
    outside: float = 1.33  # How many lines one counts for that lies outside its array.
    pairing: float = 0.159  # How far neighbouring blocks share b's tiles with no cluster.
    square: float = 1.35  # What a group of units reads, over what its square of tiles needs.
    groups: float = 6.87  # Of units, as far as their requests are merged.
    multicast_groups: float = 11.8  # The same, for lines that go to several blocks.
    memory: float = 1.04  # Over the peak bandwidth.
    crowding: float = 0.00467  # What that grows by when every unit is reading.
    unit_byte: float = 0.00659  # What one unit can draw from memory.
    # What the chip's power allows, as if every unit had an equal share of the steps.
    power: float = 0.889  # Over the time of their products,
    line_power: float = 0.111  # and for each line from L2.
    # Once for each tile.
    tile: float = 89.8
    last_promotion: float = 0.859  # For each of its columns, as is the next.
    finishing: float = 1.76  # Its epilogue.
    terms: float = 766  # The wait for the epilogue's scales and bias.
    least_tile: float = 1070  # With its steps, however few.
    row_store: float = 4.13  # For each of its columns.
    hiding: float = 0.144  # How much of that the next tile hides, over the time of its steps.
    realigned_row: float = 21.4  # For each of its rows, where those are not whole chunks.
    direct_column: float = 1.42  # The same, from registers.
    odd_element: float = 1.0  # From there into rows that are not whole chunks, on a busy chip.
    row_byte: float = 0.0578  # For each of its bytes, as are the next two.
    direct_store: float = 0.0591
    exchange: float = 0.237
    partner: float = 155  # For each block that takes part.
    exchange_start: float = 879
    # Once for each call.
    launch: float = 2870
    overlapped_launch: float = 2260
    late_launch: float = 2750  # What it costs more not to start early.
    head_start: float = 3720  # The most that a block gains by its prefetch,
    prefetched: float = 0.336  # and as a share of its work.
    full_chip: float = 328  # With no unit to spare, no block of the next kernel starts early.
    # And some units take two half-unit blocks of one kernel. This is a share of the work.
    doubling: float = 0.229
    pair_doubling: float = 0.0191  # The same in clusters of two,
    cluster_doubling: float = 0.199  # and in larger ones.
    cluster: float = 581
    sum_launch: float = 394
    split: float = 32.8
    sum_byte: float = 0.00129
    # How the slowest bound hides the others: 1 is not at all, and infinity wholly.
    step_overlap: float = 8.54
    chip_overlap: float = 8.73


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
    a_asked = a_lines * _difficulty(block.a, m, shape.a_alignment, rates) / config.cluster_n
    b_asked = b_lines * _difficulty(block.b, n, shape.b_alignment, rates) / config.cluster_m
    down, across = (
        min(count // side, active if waves == 1 else (active / config.plane) ** 0.5)
        for count, side in ((rows, config.cluster_m), (columns, config.cluster_n))
    )
    paired = 1 + rates.pairing * (config.cluster == 1 < rows)
    from_cache = a_asked * _distinct(across, config.cluster_n, rates)
    from_cache += b_asked * _distinct(down, config.cluster_m, rates) / paired
    if config.in_squares:
        tall = min(rows, SQUARE_ROWS)
        from_cache = rates.square * (a_asked / min(columns, GROUP_UNITS / tall) + b_asked / tall)
    outside = _outside(m, rows, block.a, shape.moves_back[0]) / config.cluster_n
    outside += _outside(n, columns, block.b, shape.moves_back[1]) / config.cluster_m
    peak = config.m * config.n * _FLOPS_PER_STEP / _FLOPS_PER_CYCLE
    if shape.method.sums_rows:
        peak *= 1 + rates.row_sums / min(columns, MAX_SUMMING_COLUMNS)
    math = _math(peak, shape, config, block, rates)
    asking = rates.asking_in_square if config.in_squares else rates.asking
    is_prefetched = config.overlaps and shape.operand_bytes <= PREFETCH_BYTES
    latency = rates.prefetched_latency if is_prefetched else rates.latency
    step = (config.plane - 1) ** rates.coupling_power * rates.coupling + slowest(
        rates.step_overlap,
        math,
        rates.intake * (a_lines + b_lines * (1 + (rows == 1) * shape.b_k_major * rates.scattered)),
        rates.reading * (config.m * block.turns + config.m // GROUP_ROWS * config.n),
        asking * (a_asked + b_asked + rates.outside * outside / waves),
        rates.cache * from_cache * active,
        (rates.issue + rates.box * (block.a.boxes + block.b.boxes)) / block.feeders,
        latency / (block.stages - 1),
    )

    store = _store(shape, config, block, active / target.units, rates)
    # RowStore alone hides behind the next tile's products, if there are enough of them.
    hidden = steps * step * rates.hiding if block.store.name == "RowStore" else 0
    exposed_stores = (waves - 1) * max(0, store - hidden)
    nbytes = shape.operand_bytes + matrices * m * n * shape.out_size
    energy = rates.power * math + rates.line_power * (a_asked + b_asked)
    tile = steps * step + _between_tiles(shape, config, rates)
    body = slowest(
        rates.chip_overlap,
        waves * max(tile, rates.least_tile) + exposed_stores,
        (rates.memory + rates.crowding * active / target.units) * nbytes / target.bandwidth * hertz,
        rates.unit_byte * nbytes * waves / blocks,
        blocks * steps * energy / target.units,
    )

    cycles = body + (rates.overlapped_launch if config.overlaps else rates.launch)
    cycles += config.in_squares * rates.late_launch
    cycles -= config.overlaps * min(rates.head_start, rates.prefetched * body)
    if config.overlaps:
        by_size = (rates.doubling, rates.pair_doubling, rates.cluster_doubling)
        alignment = shape.a_alignment if m > n else shape.b_alignment
        doubled = by_size[min(config.cluster, 3) - 1] * (active / resident) ** 4
        cycles += doubled * body * (1 if is_prefetched else _misalignment(alignment, rates) ** 2)
    cycles += store + shares_tiles * rates.cluster + rates.full_chip * (active / target.units) ** 4
    if config.splits > 1:
        cycles += rates.sum_launch + config.splits * (
            rates.split + rates.sum_byte * 4 * matrices * m * n
        )
    return 1e6 * cycles / hertz


def rough_cycles(shape: Shape, m: int, n: int, splits: int | None, target: Target) -> float:
    """Of a tile in its best configuration. It is quick, and tells which are worth an estimate."""
    tiles = shape.matrices * ceil_div(shape.m, m) * ceil_div(shape.n, n)
    steps = shape.method.steps(shape.k)
    lines = min(m, shape.m) * _misalignment(shape.a_alignment, RATES)
    lines += n * _misalignment(shape.b_alignment, RATES)
    step = slowest(4, m * n * _FLOPS_PER_STEP / _FLOPS_PER_CYCLE, _LINE_CYCLES * lines)
    return min(
        ceil_div(tiles * each, target.units)
        * (ceil_div(steps, each) * step + _TILE_CYCLES + m * n * shape.out_size * RATES.row_byte)
        + (each > 1) * (2 * RATES.exchange_start + min(m, shape.m) * n / 2)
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
        return peak * rates.math + (config.m == GROUP_ROWS) * rates.lone_group
    # A warpgroup waits for each turn and then adds it up.
    by_column = shape.method.scales_of_b(config.n) > block.turns
    adding = config.n * (rates.column_promotion if by_column else rates.promotion)
    adding += by_column * rates.column_scales
    chain = peak * GROUP_ROWS / config.m + block.turns * rates.turn + adding
    gaps = config.m // GROUP_ROWS * rates.promoted_gap
    return max(peak * rates.promoted_math + gaps, chain)


def _between_tiles(shape: Shape, config: Config, rates: Rates) -> float:
    """The cycles for which the tensor cores idle."""
    cycles = rates.tile + shape.method.promotes * config.n * rates.last_promotion
    if shape.has_epilogue and config.splits == 1:
        cycles += rates.terms + config.n * rates.finishing * config.m / GROUP_ROWS
    return cycles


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


def _distinct(askers: float, sharers: int, rates: Rates) -> float:
    """The share of requests for one line that reach L2. Each group of units merges its own."""
    groups = rates.groups if sharers == 1 else rates.multicast_groups
    return float(groups * (1 - (1 - 1 / groups) ** askers) / askers)


def _outside(extent: int, tiles: int, tile: Tile, moves_back: bool) -> int:
    """The lines of the last tile that lie outside the operand."""
    if extent < tile.rows:
        return max(0, tile.loaded_rows - extent) * tile.k_major
    return 0 if moves_back else min(tile.rows, tiles * tile.rows - extent)


def _difficulty(tile: Tile, extent: int, alignment: int, rates: Rates) -> float:
    """How much harder than an aligned one it is to ask for one of the tile's lines."""
    is_worst = not tile.k_major and extent < tile.panel and alignment < SECTOR_BYTES
    return _misalignment(alignment, rates) * (rates.short_off_sector if is_worst else 1)


def _misalignment(alignment: int, rates: Rates) -> float:
    off_line, off_sector = (max(0, 1 - alignment / unit) for unit in (LINE_BYTES, SECTOR_BYTES))
    return 1 + rates.off_line * off_line + rates.off_sector * off_sector


def _store(shape: Shape, config: Config, block: Block, busy: float, rates: Rates) -> float:
    """`busy` is the share of the units that have tiles."""
    size = 4 if config.splits > 1 else shape.out_size
    elements = min(config.m, shape.m) * min(config.n, shape.n)
    nbytes = elements * size
    if config.cluster_splits > 1:
        return (
            rates.exchange_start + nbytes * rates.exchange + rates.partner * config.cluster_splits
        )
    if block.store.name == "RowStore":
        realigning = 0 if shape.out_is_aligned else min(config.m, shape.m) * rates.realigned_row
        return config.n * rates.row_store + nbytes * rates.row_byte + realigning
    cycles = nbytes * rates.direct_store
    if block.store.name == "DirectStore":
        cycles += config.n * rates.direct_column
        has_odd_rows = shape.out_has_rows and not shape.out_is_aligned and config.splits == 1
        cycles += (has_odd_rows and shape.m > THIN_ROWS) * elements * busy * rates.odd_element
    return cycles
