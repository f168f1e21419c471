"""The cost model of the portable product with tiles: what a configuration takes, in seconds."""

from __future__ import annotations

from typing import NamedTuple

from ..dtypes import float64, int8
from ..layout import SECTOR_BYTES, VECTOR_BYTES
from ..plugin import Target
from .arguments import ceil_div
from .costs import slowest
from .matmul_lines import Lines
from .matmul_tiles import TFLOAT32, WORD_BYTES, Method, Tile, has_fp8
from .product import CACHE_LINE_BYTES

_OTHER_REGISTERS, _TWO_SLICES_OF_DOUBLES = 96, 64
_MOST_SUMS_AHEAD, _MOST_READS_AHEAD = 64, 16  # Of a lane.
_LEAST_DOUBLES_AHEAD = 32  # Registers. Fewer are miscompiled, as xk::Matmul asserts.
_FIRST_BLOCKS = 4  # About so many start together on a unit.
_CLUSTERED_SHARE = 0.9
_SCALAR_READS = 4  # With no matrix instruction, so many lanes of a wave read each element.
_WAVES_AT_ONCE = 4  # That a unit's matrix instructions serve.


class Work(NamedTuple):
    """What of a product the time depends on, once its operands are ready."""

    matrices: int
    m: int
    n: int
    k: int
    method: Method
    lines: tuple[Lines, Lines]
    stores_sectors: bool  # Whether a wave's sums, stored as they lie, fill whole ones.
    stores_runs: bool  # Whether the result's rows are contiguous and aligned.
    memory_seconds: float

    @property
    def least_read_bytes(self) -> int:
        return min(each.read_bytes for each in self.lines)


class Rates(NamedTuple):
    """Fitted to timings of an H100. The chip's own rates come from its Target."""

    # A unit's time for one step is bound by the slowest of these.
    math: float = 1.53  # Over the peak, for 16 bits and less,
    tfloat32_math: float = 3.28  # for TF32,
    wide_math: float = 1.07  # and for wider types.
    fragment_byte: float = 3e-12  # Seconds for each that a wave reads from shared memory.
    widening: float = 1.2e-11  # For each of those that an instruction widens,
    decoding: float = 4e-11  # that software does,
    doubling: float = 2e-11  # and each float that becomes a double.
    chunks: float = 0.12  # Over the unit's share of the memory's bandwidth.
    element: float = 2.95e-11  # For each that is loaded alone through a register,
    word: float = 6.4e-12  # each word that goes straight to shared memory,
    pair: float = 3.67e-11  # and each two that go together.
    read: float = 4.35e-11  # Each read, even of a row that does not exist.
    line: float = 4.5e-10  # Each cache line that chunks touch,
    word_line: float = 9.63e-11  # and that words do.
    ahead_overlap: float = 4.0
    step_overlap: float = 2.19
    alone: float = 0.0302  # The share of its step that a lone block adds,
    alone_ahead: float = 0.0282  # or if it reads ahead.
    # A block that has its unit to itself also waits, in each step,
    barrier: float = 1.86e-8
    latency: float = 4.93e-7  # and for a load, which the ring's stages divide.
    # Once for each block.
    wave: float = 2.28e-9  # Of the unit's time, for each of its waves,
    stored: float = 4.44e-11  # and each sum that it stores as it lies,
    staged: float = 1.03e-11  # through shared memory,
    staged_alone: float = 5.11e-11  # there and then by itself,
    scattered: float = 2.5e-10  # or into a part of a sector.
    exchanged: float = 6.29e-11  # For each word of the sums that teams or blocks add up.
    block: float = 1.71e-7  # Of its own,
    first_read: float = 1.61e-10  # with more for each read of a wave's first step,
    last_store: float = 2.1e-8  # and for each register of a lane's sums.
    teams: float = 5.15e-9
    cluster: float = 5.57e-7
    crowd: float = 3.97e-9  # For each block that starts by reading the same lines.
    memory: float = 1.0
    cut: float = 12.3  # The bytes that it costs to start a step's piece of a line.
    odd_cut: float = 48.2  # The same, within a cache line.
    cache: float = 0.27  # For all that the blocks read, over the memory's bandwidth.
    chip_overlap: float = 2.77
    launch: float = 9.55e-7


RATES = Rates()
# The matrix instructions for doubles are slow enough to hide more behind.
DOUBLE_RATES = RATES._replace(
    wide_math=0.856,
    chunks=0.0385,
    line=1.46e-10,
    ahead_overlap=5.79,
    step_overlap=1.35,
    alone_ahead=0.54,
    latency=9.85e-8,
    scattered=1.1e-10,
    first_read=2.48e-10,
    cluster=9.28e-7,
    pair=8.01e-11,
    word=2.43e-11,
    memory=1.13,
    cache=0.341,
    chip_overlap=7.3,
)


def resident_blocks(work: Work, tile: Tile, stages: int, target: Target) -> int:
    """How many blocks share a unit."""
    method = work.method
    held = method.sum_registers(tile, target)
    if reads_ahead(work, tile, stages, target):
        held += _TWO_SLICES_OF_DOUBLES if method.a.input == float64 else held
    registers = (held + _OTHER_REGISTERS) * tile.waves * target.lanes
    by_memory = target.unit_shared_bytes // method.shared_bytes(tile, stages)
    return max(1, min(by_memory, target.unit_registers // registers))


def usable_units(tile: Tile, target: Target) -> int:
    """Units come in groups of pairs, and larger clusters leave some of each group idle."""
    return target.units if tile.blocks <= 2 else round(_CLUSTERED_SHARE * target.units)


def _reads(work: Work, tile: Tile) -> float:
    """A block's, in a step."""
    a, b = work.lines
    return tile.k * work.method.a.stored.size * (tile.m / a.read_bytes + tile.n / b.read_bytes)


def reads_ahead(work: Work, tile: Tile, stages: int, target: Target) -> bool:
    """Whether a wave reads a slice while it multiplies the last, and has the registers for it."""
    method = work.method
    is_double = method.a.input == float64
    least_sums = _LEAST_DOUBLES_AHEAD if is_double else 0
    return (
        method.copies_words
        and stages > 2
        and tile.waves > 1
        and not (method.promoted or method.is_scalar)
        and (is_double or not method.sums_rows)
        and least_sums <= method.sum_registers(tile, target) <= _MOST_SUMS_AHEAD
        and _reads(work, tile) <= _MOST_READS_AHEAD * tile.waves * target.lanes
    )


def seconds(
    work: Work, tile: Tile, stages: int, splits: int, target: Target, rates: Rates | None = None
) -> float:
    matrices, m, n, k, method = work[:5]
    rates = rates or (DOUBLE_RATES if method.a.input == float64 else RATES)
    down, across = ceil_div(m, tile.m), ceil_div(n, tile.n)
    blocks = matrices * down * across * tile.blocks * splits
    per_unit = ceil_div(blocks, usable_units(tile, target))
    rounds = ceil_div(per_unit, resident_blocks(work, tile, stages, target))
    steps = ceil_div(k, tile.k * tile.blocks * splits)

    is_ahead = reads_ahead(work, tile, stages, target)
    step = _step_seconds(work, tile, is_ahead, target, rates)
    staged = rates.staged if work.stores_runs else rates.staged_alone
    store = staged if tile.can_stage else rates.scattered
    if work.stores_sectors or splits > 1:
        store = rates.stored
    ends = tile.waves * rates.wave + min(tile.m, m) * min(tile.n, n) * store / tile.blocks
    if tile.teams * tile.blocks > 1:
        ends += tile.teams * tile.m * tile.n * max(1, method.a.input.size // 4) * rates.exchanged
    # Blocks on one unit hide each other's waits, in part. A few waves cannot keep it busy.
    alone = rounds * _WAVES_AT_ONCE / tile.waves
    busy = max(per_unit, alone) + alone * (rates.alone_ahead if is_ahead else rates.alone)
    waits = steps * rates.barrier + rates.block + _reads(work, tile) / tile.waves * rates.first_read
    waits += method.sum_registers(tile, target) * rates.last_store
    waits += (tile.teams > 1) * rates.teams + (tile.blocks > 1) * rates.cluster
    latency = rounds * rates.latency / max(stages - 1, 1)
    loop = steps * slowest(rates.step_overlap, busy * step, latency)
    own = loop + per_unit * ends + rounds * waits
    own += min(max(down, across), _FIRST_BLOCKS * target.units) * rates.crowd
    larger, rows = (work.lines[0], tile.m) if m > n else (work.lines[1], tile.n)
    is_cut = k > tile.k if larger.along_k else max(m, n) > rows
    piece = (tile.k if larger.along_k else rows) * method.b.stored.size
    cut = rates.cut if larger.alignment >= min(piece, CACHE_LINE_BYTES) else rates.odd_cut
    memory = work.memory_seconds * (rates.memory + is_cut * cut / piece)
    read = matrices * k * (m * across + n * down) * method.b.stored.size
    cache = rates.cache * read / target.bandwidth
    return rates.launch + slowest(rates.chip_overlap, own, memory, cache)


def _step_seconds(work: Work, tile: Tile, is_ahead: bool, target: Target, rates: Rates) -> float:
    method = work.method
    peak = method.rate * target.flops / target.units
    over_peak = rates.wide_math if method.a.input.size > 2 else rates.math
    if method.a.input == TFLOAT32:
        over_peak = rates.tfloat32_math
    math = 2 * tile.m * tile.n / peak * over_peak
    fragments, loads = 0.0, _reads(work, tile) / tile.k * rates.read
    for factor, (read_bytes, along_k, alignment), rows, extent, readers in zip(
        method[:2],
        work.lines,
        tile[:2],
        (work.m, work.n),
        (tile.waves_n, tile.waves_m),
        strict=True,
    ):
        readers *= _SCALAR_READS if method.is_scalar and not factor.widens else 1
        fragments += rows * readers * factor.shared_size * rates.fragment_byte
        # Every wave that reads an element widens it anew.
        if factor.widens:
            is_native = factor.stored == int8 or has_fp8(target, factor.stored)
            math += rows * readers * (rates.widening if is_native else rates.decoding)
        elif factor.shared_size < factor.input.size:
            fragments += rows * readers * rates.doubling
        rows = min(rows, extent)
        nbytes = rows * factor.stored.size
        # A piece of a line that is not aligned reaches into further sectors and cache lines.
        piece = tile.k * factor.stored.size if along_k else nbytes
        pieces = nbytes / piece
        sectors = piece + SECTOR_BYTES - min(alignment, SECTOR_BYTES)
        loads += pieces * sectors * rates.chunks * target.units / target.bandwidth
        cache_lines = pieces * (1 + max(0, piece - alignment) / CACHE_LINE_BYTES)
        if read_bytes == VECTOR_BYTES:
            loads += cache_lines * rates.line
        elif method.copies_words and read_bytes >= WORD_BYTES:
            loads += nbytes / read_bytes * (rates.word if read_bytes == WORD_BYTES else rates.pair)
            loads += cache_lines * rates.word_line
        else:
            loads += rows * rates.element
    overlap = rates.ahead_overlap if is_ahead else rates.step_overlap
    return tile.k * slowest(overlap, math, fragments, loads)
