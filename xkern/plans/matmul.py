"""Plans of the portable matrix product: the configurations that suit one, and their launches."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from contextlib import ExitStack
from typing import NamedTuple

from ..layout import SECTOR_BYTES, VECTOR_BYTES, Layout
from ..plugin import Target
from ..problems import MatmulProblem
from . import matmul_untiled as untiled
from .arguments import Field, ceil_div, divisor, i32, log2, record
from .epilogue import Results, k_sums, results, sum_seconds
from .matmul_cost import Work, reads_ahead, resident_blocks, seconds, usable_units
from .matmul_lines import NEITHER, Lines, relayings
from .matmul_tiles import WORD_BYTES, Factor, Method, Tile
from .product import (
    Product,
    Scales,
    by_lines,
    copies_seconds,
    has_aligned_lines,
    is_row_major,
    join_copies,
    major,
    relay,
    relay_seconds,
    schedule,
    with_host_seconds,
)
from .recipe import Operand, Recipe, instantiate

_MIN_STEPS_PER_SPLIT = 4
_BALANCING_SPLITS = 3  # With no room to run at once, they may still even out the units' shares.
_MAX_TURNS = 8
_THIN_ROWS, _STREAMING_ROWS = 32, 64
_WIDEST_PREDICATED = 64  # As in xk::AsyncChunkLoader.
_STAGING_PADDING = 8
_FEW_BLOCKS, _MANY_BLOCKS = 4, 16  # For each unit.
_CLUSTERS = (2, 4)


class Config(NamedTuple):
    tile: Tile
    splits: int = 1
    relaid: tuple[bool, bool] = NEITHER  # Whether each operand is first copied to aligned lines.
    transposed: bool = False
    stages: int = 0  # By default, as many as suit the tile.


def plan(problem: MatmulProblem, target: Target) -> Recipe:
    product = Product.of(problem)
    return build(product, fastest(product, target)[1], target)


def fastest(product: Product, target: Target) -> tuple[float, Config | untiled.Config]:
    """The configuration that the cost models like best, after its estimate in seconds."""
    choices: list[tuple[float, Config | untiled.Config]] = [
        *estimates(product, target),
        *untiled.estimates(product, target),
    ]
    return min(choices, key=lambda choice: choice[0])


def estimates(product: Product, target: Target) -> Iterator[tuple[float, Config]]:
    """The seconds of each configuration with tiles that is worth a look."""
    for transposed in _ways_round(product):
        oriented = product.transposed if transposed else product
        for total, config in _estimates(oriented, target):
            yield total, config._replace(transposed=transposed)


def _estimates(product: Product, target: Target) -> Iterator[tuple[float, Config]]:
    wanted = product.problem.tile
    method = Method.of(product, target)
    choices = _choices(product, method, target)
    held = sorted({tile[:3] for tiles in choices.values() for tile in tiles})
    if wanted and wanted not in held:
        listed = ", ".join(map(str, held))
        raise ValueError(f"tile is {wanted}; for these operands, {target.arch} can hold {listed}")
    for relaid, tiles in choices.items():
        work, copies = prepared(product, method, relaid, target)
        is_direct = _is_direct(work)
        tiles = [each for each in tiles if not wanted or each[:3] == wanted]
        for tile in (*tiles, *_in_clusters(product, method, tiles, target)):
            stages = _stages(work, tile, is_direct, target)
            for splits in _splits(product, work, tile, stages, target):
                total = seconds(work, tile, stages, splits, target) + copies
                total += sum_seconds(product, splits, target)
                total = with_host_seconds(total, any(relaid) + (splits > 1))
                yield total, Config(tile, splits, relaid)


def _ways_round(product: Product) -> set[bool]:
    """Whether the operands may be exchanged, or must be."""
    if product.problem.tile or product.problem.batch_invariant:
        return {False}
    # The thin tiles are short along m, but rows should be the result's contiguous axis.
    _, m, n, _ = product.sizes
    if _streams_weights(product):
        return {n < m}
    for_stores = not is_row_major(product.out.layout)
    return {for_stores, n < m} if min(m, n) <= _THIN_ROWS else {for_stores}


def _streams_weights(product: Product) -> bool:
    """Whether it is a few rows by narrower weights. That is too short a task for two launches."""
    _, m, n, _ = product.sizes
    is_weight_only = product.a.layout.dtype.size != product.b.layout.dtype.size
    return is_weight_only and min(m, n) <= _STREAMING_ROWS


def _is_direct(work: Work) -> bool:
    """Whether both operands can reach shared memory without registers, where bytes are turned."""
    method = work.method
    if method.a.shared_size == 1 or method.b.shared_size == 1:
        return all(each.read_bytes == VECTOR_BYTES and each.along_k for each in work.lines)
    return work.least_read_bytes >= WORD_BYTES


def _choices(
    product: Product, method: Method, target: Target
) -> dict[tuple[bool, bool], list[Tile]]:
    """The tiles that the product may take, by which of its operands are copied first."""
    problem, family = product.problem, method.family
    own = [Lines.of(each.layout, method).read_bytes for each in product[:2]]
    choices = {}
    for relaid in relayings(product, method):
        least = min(
            VECTOR_BYTES if each else nbytes for each, nbytes in zip(relaid, own, strict=True)
        )
        tiles = method.tiles(target, least)
        if problem.tile or problem.batch_invariant:
            tiles += [tile for tile in method.tiles(target, 1) if tile not in tiles]
        elif _streams_weights(product):
            tiles = [tile for tile in tiles if tile.teams > 1] or tiles
        else:  # A block of one wave is for a whole matrix.
            tiles = [tile for tile in tiles if tile.waves > 1 or max(product.sizes[1:3]) <= tile.n]
            tiles = [tile for tile in tiles if not _rereads_much(tile, product.sizes[2])] or tiles
        choices[relaid] = tiles
    if problem.tile or not problem.batch_invariant:
        return choices
    # A tile's depth decides the order of a sum, and only one depth serves every layout.
    return {
        relaid: [tile for tile in tiles if tile.k == family.least_depth]
        for relaid, tiles in choices.items()
    }


def _rereads_much(tile: Tile, n: int) -> bool:
    """A wide tile reads b's last column again for each that is missing, and the cache is slow."""
    return tile.n > _WIDEST_PREDICATED and 3 * n <= tile.n


def prepared(
    product: Product, method: Method, relaid: tuple[bool, bool], target: Target
) -> tuple[Work, float]:
    """The product as the main loop meets it, and the seconds of the copies before that."""
    a, b, out = (each.layout for each in product[:3])
    work = Work(
        *product.sizes,
        method,
        (Lines.of(a, method, relaid[0]), Lines.of(b, method, relaid[1])),
        _stores_sectors(out),
        is_row_major(out) and has_aligned_lines(out),
        product.memory_seconds(target),
    )
    copied = [layout for layout, is_copied in zip((a, b), relaid, strict=True) if is_copied]
    return work, copies_seconds([relay_seconds(layout, target) for layout in copied])


def _stages(work: Work, tile: Tile, is_direct: bool, target: Target) -> int:
    """A single step needs no ring, and without one more small blocks share a unit."""
    stages = work.method.stages(tile, is_direct, target)
    return min(stages, 2) if work.k <= tile.k and tile.is_small else stages


def _may_split(product: Product) -> bool:
    problem = product.problem
    return not (problem.split_k or problem.batch_invariant or _streams_weights(product))


def _in_clusters(
    product: Product, method: Method, tiles: list[Tile], target: Target
) -> Iterator[Tile]:
    """Where few blocks would take many steps, a cluster shares them out with no second launch."""
    matrices, m, n, k = product.sizes
    for tile, blocks in itertools.product(tiles if _may_split(product) else (), _CLUSTERS):
        items = matrices * ceil_div(m, tile.m) * ceil_div(n, tile.n)
        if (
            tile.blocks == 1
            and blocks <= min(target.cluster, tile.waves_m * tile.waves_n, k // (2 * tile.k))
            and items * blocks <= _MANY_BLOCKS * target.units
            and method.shared_bytes(tile._replace(blocks=blocks), 2) <= target.shared_bytes
        ):
            yield tile._replace(blocks=blocks)


def _splits(product: Product, work: Work, tile: Tile, stages: int, target: Target) -> set[int]:
    problem, (matrices, m, n, k) = product.problem, product.sizes
    k_tiles = ceil_div(k, tile.k * tile.blocks)
    if not _may_split(product):
        return {max(1, min(problem.split_k or 1, k_tiles))}
    blocks = matrices * ceil_div(m, tile.m) * ceil_div(n, tile.n) * tile.blocks
    room = usable_units(tile, target) * resident_blocks(work, tile, stages, target) // blocks
    longest = k_tiles // _MIN_STEPS_PER_SPLIT
    most = min(longest, room)
    counts = [1, most] if tile.blocks > 1 else [1, most // 4, most // 2, most]
    if tile.blocks == 1 and blocks <= _FEW_BLOCKS * target.units and room < _BALANCING_SPLITS:
        counts.append(min(longest, _BALANCING_SPLITS))
    return {max(1, each) for each in counts}


def _stores_sectors(out: Layout) -> bool:
    pitch = by_lines(out).strides[-2] * out.dtype.size
    return out.dtype.size >= 4 and has_aligned_lines(out) and pitch % SECTOR_BYTES == 0


def _staging_bytes(out: Results, tile: Tile) -> int:
    """For xk::store_staged, or 0."""
    layout = out.operand.layout
    # Staging rounds sums of doubles to floats, which a wider result would show in some layouts.
    if _stores_sectors(layout) or not tile.can_stage or layout.dtype.size > out.sum_type.size:
        return 0
    return tile.m * (tile.n + _STAGING_PADDING) * out.sum_type.size


def _spreading_bytes(blocks: int, tile: Tile, target: Target) -> int:
    """Shared memory that keeps a unit from taking more than its share of a few blocks.

    Chips with clusters start a launch early, and then fill the first units that come free.
    """
    share = ceil_div(blocks, usable_units(tile, target))
    if target.cluster == 1 or share > _FEW_BLOCKS or 2 * blocks <= target.units:
        return 0
    return target.unit_shared_bytes // (share + 1)


def _access(operand: Operand, factor: Factor, read_bytes: int) -> str:
    """An xk::OperandAccess."""
    types = f"{factor.stored.cpp}, {factor.input.cpp}"
    way = f"{major(operand.layout)}, {read_bytes}, xk::Scaled::{factor.scaled}"
    return f"xk::OperandAccess<{types}, {way}>"


def _operand_field(operand: Operand, scales: Scales | None) -> Field:
    if not (scales and scales.vary_along_k):
        return record(data=operand.field, scales=i32(0))
    blocks = record(
        array=scales.array.field,
        block_rows=divisor(scales.block_rows, 64),
        block_k=divisor(scales.block_k, 64),
    )
    return record(data=operand.field, scales=blocks)


def _turns(product: Product, tile: Tile) -> int:
    """How many of the blocks that hold the same rows take turns at summing them."""
    _, m, n, _ = product.sizes
    holders = ceil_div(n, tile.n) if product.sums_of_a else ceil_div(m, tile.m)
    if product.problem.batch_invariant:
        return 1
    return min(_MAX_TURNS, 1 << log2(holders))


def build(product: Product, config: Config | untiled.Config, target: Target) -> Recipe:
    if isinstance(config, untiled.Config):
        return untiled.build(product, config, target)
    tile, splits = config.tile, config.splits
    cluster = f", clusters of {tile.blocks}" if tile.blocks > 1 else ""
    recipe = Recipe(f"portable {tile.m}x{tile.n}x{tile.k}{cluster}, {splits} splits")
    recipe.tile = (tile.m, tile.n, tile.k)
    if config.transposed:
        product = product.transposed
    method = Method.of(product, target)
    a, b = (
        relay(recipe, each) if is_copied else each
        for each, is_copied in zip(product[:2], config.relaid, strict=True)
    )
    join_copies(recipe)
    work, _ = prepared(product._replace(a=a, b=b), method, NEITHER, target)
    stages = config.stages or _stages(work, tile, _is_direct(work), target)
    in_flight = target.units * resident_blocks(work, tile, stages, target)
    order, items = schedule(product, tile[:3], splits, in_flight, tile.blocks)
    with ExitStack() as later_launches:
        out = later_launches.enter_context(results(recipe, product, splits))
        summed, sums = "Neither", i32(0)
        if product.sums:
            turns = _turns(product, tile)
            parts = later_launches.enter_context(
                k_sums(recipe, product, splits * tile.blocks * turns)
            )
            summed = "A" if product.sums_of_a else "B"
            sums = record(parts=parts, turns=i32(turns))
        staging_bytes = _staging_bytes(out, tile)
        kernel = instantiate(
            "xk_matmul",
            "kernels/matmul.h",
            "xk::Matmul",
            _access(a, method.a, work.lines[0].read_bytes),
            _access(b, method.b, work.lines[1].read_bytes),
            out.cpp,
            f"xk::SumsOf::{summed}",
            method.promoted,
            staging_bytes > 0,
            reads_ahead(work, tile, stages, target),
            *tile,
            stages,
        )
        params = record(
            a=_operand_field(a, product.a_scales),
            b=_operand_field(b, product.b_scales),
            out=out.field,
            schedule=order,
            sums=sums,
        )
        threads = tile.waves * target.lanes
        shared_bytes = max(method.shared_bytes(tile, stages), staging_bytes)
        if not _streams_weights(product):  # Those leave room for the next launch.
            shared_bytes = max(shared_bytes, _spreading_bytes(items * tile.blocks, tile, target))
        recipe.launch(kernel, params, items * tile.blocks, threads, shared_bytes, tile.blocks)
    return recipe
