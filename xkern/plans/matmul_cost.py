"""The cost model of the portable product with tiles: what a configuration takes, in seconds."""

from __future__ import annotations

from typing import NamedTuple

from ..dtypes import float64, int8
from ..plugin import Target
from .arguments import ceil_div
from .matmul_tiles import Method, Tile, has_fp8
from .product import slowest

_OTHER_REGISTERS = 96
_AHEAD_TILE = Tile(64, 64, 16, 2, 2)
_WAVES_AT_ONCE = 4  # That a unit's matrix instructions serve.


class Work(NamedTuple):
    """What of a product the time depends on, once its operands are ready."""

    matrices: int
    m: int
    n: int
    k: int
    method: Method
    chunked: tuple[bool, bool]  # Whether each operand is read in chunks.
    stores_sectors: bool  # Whether a wave's sums, stored as they lie, fill whole ones.
    stores_runs: bool  # Whether the result's rows are contiguous and aligned.
    memory_seconds: float


class Rates(NamedTuple):
    """Fitted to timings of an H100. The chip's own rates come from its Target."""

    # A unit's time for one step is bound by the slowest of these.
    math: float = 1.53  # Over the peak, for 16 bits and less,
    wide_math: float = 1.07  # and for wider types.
    fragment_byte: float = 4.97e-12  # Seconds for each that a wave reads from shared memory.
    widening: float = 1.2e-11  # For each of those that an instruction widens,
    decoding: float = 4e-11  # that software does,
    doubling: float = 5.91e-13  # and each float that becomes a double.
    chunks: float = 0.356  # Over the unit's share of the memory's bandwidth.
    element: float = 8.05e-11  # For each that is loaded alone through a register,
    copied_element: float = 1.02e-10  # or each of its words, if straight to shared memory.
    ahead: float = 0.873  # What is left of a step that reads ahead.
    step_overlap: float = 2.19
    # A block that has its unit to itself also waits, in each step,
    barrier: float = 6.71e-9
    latency: float = 5.36e-7  # and for a load, which the ring's stages divide.
    # Once for each block.
    wave: float = 2.55e-9  # Of the unit's time, for each of its waves,
    stored: float = 7.5e-11  # and each sum that it stores as it lies,
    staged: float = 5.25e-11  # through shared memory,
    staged_alone: float = 1.84e-10  # there and then by itself,
    scattered: float = 2.61e-10  # or into a part of a sector.
    block: float = 8.26e-7  # Of its own.
    teams: float = 1.31e-8
    cluster: float = 7e-7
    hiding: float = 0.0529  # The power of the blocks on a unit that divides those waits.
    memory: float = 1.17
    chip_overlap: float = 3.26
    launch: float = 8.55e-7


RATES = Rates()


def resident_blocks(tile: Tile, stages: int, method: Method, target: Target) -> int:
    """How many blocks share a unit."""
    registers = (method.sum_registers(tile, target) + _OTHER_REGISTERS) * tile.waves * target.lanes
    by_memory = target.unit_shared_bytes // method.shared_bytes(tile, stages)
    return max(1, min(by_memory, target.unit_registers // registers))


def reads_ahead(work: Work, tile: Tile, blocks: int, target: Target) -> bool:
    """It hides the reads after a barrier, but takes the registers of a unit's third block."""
    method = work.method
    is_plain = method.a.stored == float64 and all(work.chunked) and not method.sums_rows
    return is_plain and target.async_copy and tile == _AHEAD_TILE and blocks <= 2 * target.units


def seconds(
    work: Work, tile: Tile, stages: int, splits: int, target: Target, rates: Rates = RATES
) -> float:
    matrices, m, n, k, method = work[:5]
    blocks = matrices * ceil_div(m, tile.m) * ceil_div(n, tile.n) * tile.blocks * splits
    per_unit = ceil_div(blocks, target.units)
    rounds = ceil_div(per_unit, resident_blocks(tile, stages, method, target))
    steps = ceil_div(k, tile.k * tile.blocks * splits)

    step = _step_seconds(work, tile, target, rates)
    staged = rates.staged if work.stores_runs else rates.staged_alone
    store = staged if tile.can_stage else rates.scattered
    if work.stores_sectors or splits > 1:
        store = rates.stored
    ends = tile.waves * rates.wave + min(tile.m, m) * min(tile.n, n) * store / tile.blocks
    # Blocks on one unit hide each other's waits, in part. A few waves cannot keep it busy.
    busy = max(per_unit, rounds * _WAVES_AT_ONCE / tile.waves) * step
    is_ahead = reads_ahead(work, tile, blocks, target)
    busy *= rates.ahead if is_ahead else 1
    waits = steps * rates.barrier * (not is_ahead) + rates.block
    waits += (tile.teams > 1) * rates.teams + (tile.blocks > 1) * rates.cluster
    loop = steps * slowest(rates.step_overlap, busy, rounds * rates.latency / max(stages - 1, 1))
    own = loop + per_unit * ends + rounds * waits * (rounds / per_unit) ** rates.hiding
    return rates.launch + slowest(rates.chip_overlap, own, rates.memory * work.memory_seconds)


def _step_seconds(work: Work, tile: Tile, target: Target, rates: Rates) -> float:
    method = work.method
    peak = method.rate * target.flops / target.units
    math = 2 * tile.m * tile.n / peak * (rates.wide_math if method.a.input.size > 2 else rates.math)
    fragments = loads = 0.0
    for factor, chunked, rows, extent, readers in zip(
        method[:2],
        work.chunked,
        tile[:2],
        (work.m, work.n),
        (tile.waves_n, tile.waves_m),
        strict=True,
    ):
        fragments += rows * readers * factor.shared_size * rates.fragment_byte
        # Every wave that reads an element widens it anew.
        if factor.widens:
            is_native = factor.stored == int8 or has_fp8(target, factor.stored)
            math += rows * readers * (rates.widening if is_native else rates.decoding)
        elif factor.shared_size < factor.input.size:
            fragments += rows * readers * rates.doubling
        rows = min(rows, extent)
        if chunked:
            nbytes = rows * factor.stored.size
            loads += nbytes * rates.chunks * target.units / target.bandwidth
        else:
            words = factor.stored.size // 4
            loads += rows * (
                words * rates.copied_element if method.copies_elements else rates.element
            )
    return tile.k * slowest(rates.step_overlap, math, fragments, loads)
