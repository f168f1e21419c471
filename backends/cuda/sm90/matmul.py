"""Chooses how Hopper computes a matrix product: the tile classes, and the search among them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from xkern.plans import Recipe
from xkern.plans.arguments import ceil_div, round_up
from xkern.plans.product import Product
from xkern.plugin import Declined, MatmulProblem, Target

from . import few_rows
from .config import GROUP_ROWS, THIN_ROWS, Block, Config, Shape, resident_clusters
from .cost import microseconds
from .launch import build
from .operands import copy_seconds
from .tensor_map import BATCH_RANK

TILES = (
    *((64, n) for n in (64, 96, 128, 192, 256)),
    *((128, n) for n in (64, 96, 128, 160, 176, 192, 208, 224, 256)),
    *((192, n) for n in (64, 96, 128, 160, 176, 192)),
)
# Weights by rows of activations.
WIDENING_TILES = tuple((m, n) for m in (64, 128) for n in (16, 32, 64, 128))

_MAX_EXTENT = 2**31 - 2**12  # Coordinates are 32-bit, and tiles reach past the end.
_MIN_STEPS_PER_SPLIT = 2
_CLUSTERS = ((1, 1), (2, 1), (1, 2), (2, 2), (4, 1), (1, 4), (4, 2), (2, 4))
_CLUSTER_SPLITS = (1, 2, 3, 4, 8)  # Other sizes divide the groups of units badly.


class Choice(NamedTuple):
    microseconds: float  # With those of the copies.
    config: Config
    shape: Shape
    copies: bool


def plan(problem: MatmulProblem, target: Target) -> Recipe:
    if not problem.k or max(problem.m, problem.n, problem.k) > _MAX_EXTENT:
        raise Declined(f"TMA takes extents from 1 to {_MAX_EXTENT}")
    product = Product.of(problem)
    if recipe := few_rows.plan(product, target):
        return recipe
    best = min(choices(product, target), key=lambda choice: choice[0], default=None)
    if best is None:
        return _with_portable_tile(product, target)
    estimate, config, shape, copies = best
    if len(problem.batch) > BATCH_RANK - shape.method.splits_floats:
        raise Declined("TMA has too few axes for the batch")

    if copies and _is_better_uncopied(product, estimate / 1e6, target):
        raise Declined("reading the operands as they lie is quicker than copying them for TMA")
    return build(product, config, target)


def _is_better_uncopied(product: Product, seconds: float, target: Target) -> bool:
    from xkern.plans import matmul as portable

    problem = product.problem
    if problem.tile or problem.batch_invariant:  # The latter's choice may not depend on m.
        return False
    estimate, config = portable.fastest(product, target)
    return not config.relaid and estimate < seconds


def _with_portable_tile(product: Product, target: Target) -> Recipe:
    """For a `tile` or `split_k` that this kernel cannot take, and the portable one may."""
    from xkern.plans import matmul as portable

    try:
        return portable.plan(product.problem, target)
    except ValueError as error:
        held = [
            tile
            for m, n in sorted({*TILES, *(each[::-1] for each in TILES)})
            for tile in ((m, n, k) for k in (32, 64, 128))
            if any(choices(product._replace(problem=product.problem._replace(tile=tile)), target))
        ]
        raise ValueError(f"{error}; with wgmma it holds {', '.join(map(str, held))}") from None


def choices(product: Product, target: Target) -> Iterator[Choice]:
    """Each configuration worth a look."""
    problem = product.problem
    for transposed, shape, configs in _searches(product, target):
        copies = 1e6 * copy_seconds(product.transposed if transposed else product, shape, target)
        for config in configs:
            splits = config.splits * config.cluster_splits
            if splits == (problem.split_k or (1 if problem.batch_invariant else splits)) and (
                block := Block.of(shape, config, target)
            ):
                estimate = microseconds(shape, config, block, target) + copies
                yield Choice(estimate, config._replace(transposed=transposed), shape, copies > 0)


def _searches(product: Product, target: Target) -> Iterator[tuple[bool, Shape, Iterator[Config]]]:
    """The product as it stands or with its operands exchanged, and the configurations for that."""
    problem = product.problem
    shapes = Shape.of(product), Shape.of(product.transposed)
    thinner = min(problem.m, problem.n)
    is_free = not (product.sums or problem.batch_invariant or problem.tile)
    widening = [index for index, shape in enumerate(shapes) if shape.method.widens]
    if widening and not problem.tile:
        shape = shapes[widening[0]]
        tiles = [(m, n) for m, n in WIDENING_TILES if n == 16 or shape.n > n // 2]
        configs = candidates(shape, tiles, target, problem.split_k)
        in_one_launch = (each for each in configs if each.splits == 1 or problem.split_k)
        yield bool(widening[0]), shape, in_one_launch
        if problem.batch_invariant:
            return
    if widening:  # Under many rows, it pays to widen the weights once, in a copy.
        transposed, is_free = not widening[0], False
    elif not is_free:  # Only a's rows can be summed.
        transposed = product.sums is not None and not product.sums_of_a
    elif shapes[0].method.transposes_a != shapes[1].method.transposes_a:  # That spares a copy.
        transposed = shapes[1].method.transposes_a
    elif thinner <= THIN_ROWS:  # Only m can be thin.
        transposed = problem.n < problem.m
    else:
        transposed = shapes[1].out_has_rows > shapes[0].out_has_rows
    shape, other = shapes[transposed], shapes[not transposed]
    tiles = _tiles_for(shape)
    if problem.tile:
        m, n = problem.tile[1::-1] if transposed else problem.tile[:2]
        tiles = [(m, n)] if (m, n) in TILES and problem.tile[2] == shape.method.step_k else []
    yield transposed, shape, candidates(shape, tiles, target, problem.split_k)

    # The other way round, tiles may fill the chip better, but their stores hide behind nothing.
    stores_well = other.out_has_columns and other.out_size == 2 and not other.has_epilogue
    if is_free and thinner > THIN_ROWS and stores_well and other.b_k_major:
        in_one_wave = (
            Config(m, n)
            for m, n in _tiles_for(other)
            if n % GROUP_ROWS
            and other.matrices * ceil_div(other.m, m) * ceil_div(other.n, n) <= target.units
        )
        yield not transposed, other, in_one_wave


def _tiles_for(shape: Shape) -> list[tuple[int, int]]:
    """Those that are not mostly empty."""
    return [(m, n) for m, n in TILES if shape.m > m - GROUP_ROWS and (n == 64 or shape.n > n // 2)]


def candidates(
    shape: Shape, tiles: Sequence[tuple[int, int]], target: Target, split_k: int | None = None
) -> Iterator[Config]:
    steps = shape.method.steps(shape.k)
    longest = steps if split_k else steps // _MIN_STEPS_PER_SPLIT
    for m, n in tiles:
        rows, columns = ceil_div(shape.m, m), ceil_div(shape.n, n)
        for cluster_m, cluster_n in _clusters(shape, rows, columns):
            plane = cluster_m * cluster_n
            count = shape.matrices * ceil_div(rows, cluster_m) * ceil_div(columns, cluster_n)
            splits = min(longest, split_k or resident_clusters(plane, target) // count)
            config = Config(m, n, cluster_m, cluster_n)
            if splits > 1 and max(cluster_m, cluster_n) <= 2:
                yield config._replace(splits=splits)
            if plane == 1:
                yield from _in_one_launch(config, count, longest, rows == 1, target)
            elif plane == 2 or 0.6 < count / resident_clusters(plane, target) <= 1:
                yield config


def _clusters(shape: Shape, rows: int, columns: int) -> Iterator[tuple[int, int]]:
    """Sharing pays if few blocks go idle, but not for the much smaller operand alone."""
    for down, across in _CLUSTERS:
        if (across > down == 1 and shape.n >= 2 * shape.m) or (
            down > across == 1 and shape.m > 2 * shape.n
        ):
            continue
        if 4 * round_up(rows, down) * round_up(columns, across) <= 5 * rows * columns:
            yield down, across


def _in_one_launch(
    config: Config, tiles: int, longest: int, is_flat: bool, target: Target
) -> Iterator[Config]:
    """With no split, and with those that a cluster adds up. `is_flat` means one row of tiles."""
    for splits in _CLUSTER_SPLITS:
        in_one_wave = tiles <= resident_clusters(splits, target)
        if splits == 1 or (in_one_wave and splits <= longest and config.m * config.n <= 128 * 128):
            split = config._replace(cluster_splits=splits)
            yield split
            if (
                in_one_wave
                and config.m * config.n <= 64 * 128
                and (config.m == GROUP_ROWS or is_flat)
            ):
                yield split._replace(overlaps=True)
