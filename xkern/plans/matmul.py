"""Plans of the portable matrix product: the tile classes, and the cost model that picks one."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from ..layout import VECTOR_BYTES, Layout
from ..plugin import Target
from ..problems import MatmulProblem
from .arguments import ceil_div, record, round_up
from .epilogue import results, sum_seconds
from .product import (
    Product,
    by_lines,
    has_aligned_lines,
    is_row_major,
    major,
    relay,
    relay_seconds,
    schedule,
)
from .recipe import Recipe, instantiate


class Tile(NamedTuple):
    m: int
    n: int
    k: int
    waves_m: int
    waves_n: int

    @property
    def waves(self) -> int:
        return self.waves_m * self.waves_n


CHUNK_TILES = (
    Tile(256, 256, 64, 2, 4),
    Tile(128, 256, 32, 2, 4),
    Tile(128, 128, 32, 2, 2),
    Tile(128, 128, 32, 2, 4),
    Tile(64, 64, 64, 2, 2),
    Tile(16, 128, 64, 1, 4),
)
# Elements that are read one by one take a register each, so these tiles are small.
ELEMENT_TILES = (Tile(64, 64, 32, 2, 2), Tile(16, 128, 32, 1, 4))

_OTHER_REGISTERS = 96
# How far the constant offset in an instruction reaches. Stages past it cost address arithmetic.
_NEAR_SHARED_BYTES = 1 << 16
_MAX_STAGES = 4
_MIN_STEPS_PER_SPLIT = 4
_MATH_EFFICIENCY = 0.7
_LOAD_LATENCY_SECONDS = 0.7e-6
# What the cache delivers to the units, as a multiple of the memory's bandwidth.
_CHUNK_RATE, _ELEMENT_RATE = 1.8, 0.8


class Config(NamedTuple):
    tile: Tile
    splits: int = 1
    relaid: bool = False  # Whether operands whose lines are not aligned are copied first.
    transposed: bool = False


def plan(problem: MatmulProblem, target: Target) -> Recipe:
    product = Product.of(problem)
    return build(product, fastest(product, target)[1], target)


def fastest(product: Product, target: Target) -> tuple[float, Config]:
    """The configuration that the cost model likes best, after its estimate in seconds."""
    return min(_estimates(product, target))


def tiles(target: Target, chunked: bool) -> list[Tile]:
    """The tile classes that a target can hold, each with the fewest waves that can."""
    found: dict[tuple[int, ...], Tile] = {}
    for tile in CHUNK_TILES if chunked else ELEMENT_TILES:
        fits = _sums_per_lane(tile, target) <= target.lane_sums
        if fits and _stages(tile, chunked, target) > target.async_copy:
            found.setdefault(tile[:3], tile)
    return list(found.values())


def _sums_per_lane(tile: Tile, target: Target) -> int:
    return tile.m * tile.n // (tile.waves * target.lanes)


def _stage_bytes(tile: Tile) -> int:
    return (tile.m + tile.n) * tile.k * 2


def _stages(tile: Tile, chunked: bool, target: Target) -> int:
    if target.async_copy and chunked:
        return min(_MAX_STAGES, target.shared_bytes // _stage_bytes(tile))
    # What travels through registers is only ever one tile ahead.
    return min(2, min(target.shared_bytes, _NEAR_SHARED_BYTES) // _stage_bytes(tile))


def _has_near_lines(layout: Layout) -> bool:
    """Whether a tile's lines lie within 32-bit offsets, as they are and once relaid."""
    (lines, stride), (length, _) = by_lines(layout).axes[-2:]
    in_tile = max(max(tile.m, tile.n) if is_row_major(layout) else tile.k for tile in CHUNK_TILES)
    pitch = max(abs(stride), round_up(length, 128)) * layout.dtype.size
    return lines <= 1 or min(lines, in_tile) * pitch < 2**32


def _is_chunked(layout: Layout) -> bool:
    """Whether xk::ChunkReader can read an operand as it lies."""
    (lines, stride), (length, _) = by_lines(layout).axes[-2:]
    # A line of rows is read to the end of its last chunk. One that repeats has no padding for that.
    may_repeat = is_row_major(layout) or length * layout.dtype.size % VECTOR_BYTES == 0
    ascends = lines <= 1 or stride > 0 or (stride == 0 and may_repeat)
    return has_aligned_lines(layout) and _has_near_lines(layout) and ascends


def _resident_blocks(tile: Tile, stages: int, target: Target) -> int:
    """How many blocks share a unit."""
    registers = (_sums_per_lane(tile, target) + _OTHER_REGISTERS) * tile.waves * target.lanes
    by_memory = target.unit_shared_bytes // (stages * _stage_bytes(tile))
    return max(1, min(by_memory, target.unit_registers // registers))


def _overlapped(*seconds: float) -> float:
    """Two things at once. Of choices with one bottleneck, that with time to spare is the safer."""
    return max(seconds) + 0.1 * min(seconds)


def _estimates(product: Product, target: Target) -> Iterator[tuple[float, Config]]:
    unaligned = [each.layout for each in product[:2] if not _is_chunked(each.layout)]
    matrices, m, n, k = product.sizes
    # The thin tiles are short along m. Otherwise rows should be the result's contiguous axis.
    thinnest = min(tile.m for tile in CHUNK_TILES)
    transposed = n < m if min(m, n) <= 2 * thinnest else not is_row_major(product.out.layout)
    if transposed:
        m, n = n, m
    memory = product.memory_seconds(target)

    can_relay = unaligned and k and all(map(_has_near_lines, unaligned))
    for relaid in (False, True) if can_relay else (False,):
        chunked = relaid or not unaligned
        copies = sum(relay_seconds(layout, target) for layout in unaligned) if relaid else 0.0
        load_rate = target.bandwidth * (_CHUNK_RATE if chunked else _ELEMENT_RATE)
        for tile in tiles(target, chunked):
            stages = _stages(tile, chunked, target)
            resident = _resident_blocks(tile, stages, target)
            step = target.units * _overlapped(
                2 * tile.m * tile.n * tile.k / (_MATH_EFFICIENCY * target.flops),
                (min(tile.m, m) + min(tile.n, n)) * tile.k * 2 / load_rate,
            )
            # Blocks on one unit hide each other's waits, as far as their own work lasts.
            wait = _LOAD_LATENCY_SECONDS / max(stages - 1, 1)
            tile_count = matrices * ceil_div(m, tile.m) * ceil_div(n, tile.n)
            k_tiles = ceil_div(k, tile.k)
            most = min(k_tiles // _MIN_STEPS_PER_SPLIT, target.units * resident // tile_count)
            for splits in {1, max(1, most // 4), max(1, most // 2), max(1, most)}:
                per_unit = ceil_div(tile_count * splits, target.units)
                steps = ceil_div(k_tiles, splits) + stages  # Filling the ring, and storing.
                loop = steps * max(per_unit * step, ceil_div(per_unit, resident) * wait)
                seconds = _overlapped(loop, memory)
                seconds += copies + sum_seconds(product, splits, target)
                yield seconds, Config(tile, splits, relaid, transposed)


def build(product: Product, config: Config, target: Target) -> Recipe:
    tile = config.tile
    recipe = Recipe(f"portable {tile.m}x{tile.n}x{tile.k}, {config.splits} splits")
    if config.transposed:
        product = product.transposed
    a, b = (
        relay(recipe, operand) if config.relaid and not _is_chunked(operand.layout) else operand
        for operand in product[:2]
    )
    chunked = [_is_chunked(operand.layout) for operand in (a, b)]
    stages = _stages(tile, all(chunked), target)
    in_flight = target.units * _resident_blocks(tile, stages, target)
    order, items = schedule(product, (tile.m, tile.n, tile.k), config.splits, in_flight)
    with results(recipe, product, config.splits) as out:
        kernel = instantiate(
            "xk_matmul",
            "kernels/matmul.h",
            "xk::Matmul",
            a.layout.dtype,
            out.cpp,
            f"xk::OperandAccess<{major(a.layout)}, {int(chunked[0])}>",
            f"xk::OperandAccess<{major(b.layout)}, {int(chunked[1])}>",
            *tile,
            stages,
        )
        params = record(a=a.field, b=b.field, out=out.field, schedule=order)
        recipe.launch(kernel, params, items, tile.waves * target.lanes, stages * _stage_bytes(tile))
    return recipe
