"""Chooses how Hopper computes a matrix product: the tile classes, and the search among them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from xkern.plans import Recipe
from xkern.plans.arguments import ceil_div
from xkern.plans.product import Product, relay_seconds
from xkern.plugin import Declined, MatmulProblem, Target

from .config import GROUP_ROWS, THIN_ROWS, TILE_K, Config, Shape, Stages, resident_clusters
from .cost import microseconds
from .launch import build
from .tensor_map import BATCH_RANK, can_read

TILES = (
    (128, 256),
    (128, 224),
    (128, 192),
    (192, 192),
    (192, 176),
    (192, 128),
    (128, 160),
    (128, 144),
    (128, 128),
    (128, 112),
    (128, 96),
    (128, 80),
    (192, 96),
    (192, 64),
    (128, 64),
    (64, 256),
    (64, 128),
    (64, 96),
    (64, 64),
)

_MAX_EXTENT = 2**31 - 2**12  # Coordinates are 32-bit, and tiles reach past the end.
_MIN_STEPS_PER_SPLIT = 2
_CLUSTER_SPLITS = (1, 2, 3, 4, 8)  # Other sizes divide the groups of units badly.


def plan(problem: MatmulProblem, target: Target) -> Recipe:
    if not problem.k or max(problem.m, problem.n, problem.k) > _MAX_EXTENT:
        raise Declined(f"TMA takes extents from 1 to {_MAX_EXTENT}")
    if len(problem.batch) > BATCH_RANK:
        raise Declined(f"TMA takes {BATCH_RANK} batch axes")
    product = Product.of(problem)
    estimate, config = fastest(product, target)
    copies = [
        relay_seconds(each.layout, target) for each in product[:2] if not can_read(each.layout)
    ]
    if copies:
        from xkern.plans import matmul as portable

        seconds, other = portable.fastest(product, target)
        if not other.relaid and seconds < estimate / 1e6 + sum(copies):
            raise Declined("reading the operands as they lie is quicker than copying them for TMA")
    return build(product, config, target)


def fastest(product: Product, target: Target) -> tuple[float, Config]:
    """The configuration that the cost model likes best, after its estimate in microseconds."""
    return min(
        (microseconds(shape, config, stages, target), config._replace(transposed=transposed))
        for transposed, shape, configs in _searches(product, target)
        for config in configs
        if (stages := Stages.of(shape, config, target)).suffice(shape.m, config)
    )


def _searches(product: Product, target: Target) -> Iterator[tuple[bool, Shape, Iterable[Config]]]:
    """The configurations worth a look, as the product stands and with its operands exchanged."""
    shapes = Shape.of(product), Shape.of(product.transposed)
    # The result's rows should be contiguous. But only m can be thin, which matters more.
    _, m, n, _ = product.sizes
    transposed = (
        n < m if min(m, n) <= THIN_ROWS else shapes[1].out_has_rows > shapes[0].out_has_rows
    )
    shape, other = shapes[transposed], shapes[not transposed]
    yield transposed, shape, candidates(shape, target)
    # The other way round, tiles may fill the chip better, but their stores hide behind nothing.
    if min(m, n) > THIN_ROWS and other.out_has_columns and other.out_size == 2 and other.b_k_major:
        yield (
            not transposed,
            other,
            (
                Config(tile_m, tile_n)
                for tile_m, tile_n in TILES
                if tile_n % GROUP_ROWS
                and other.matrices * ceil_div(other.m, tile_m) * ceil_div(other.n, tile_n)
                <= target.units
            ),
        )


def candidates(shape: Shape, target: Target) -> Iterator[Config]:
    for m, n in TILES:
        if (m > GROUP_ROWS and shape.m <= m - GROUP_ROWS) or (n > 64 and shape.n <= n // 2):
            continue
        rows, columns = ceil_div(shape.m, m), ceil_div(shape.n, n)
        for cluster_m, cluster_n in _clusters(shape, rows, columns):
            plane = cluster_m * cluster_n
            tiles = shape.matrices * ceil_div(rows, cluster_m) * ceil_div(columns, cluster_n)
            longest = ceil_div(shape.k, TILE_K) // _MIN_STEPS_PER_SPLIT
            most = min(longest, resident_clusters(plane, target) // tiles)
            config = Config(m, n, cluster_m, cluster_n)
            if most > 1:
                yield config._replace(splits=most)
            if plane == 1:
                yield from _in_one_launch(config, tiles, longest, target)
            elif plane == 2:
                yield config


def _clusters(shape: Shape, rows: int, columns: int) -> Iterator[tuple[int, int]]:
    """Sharing pays for the larger operand, which comes from memory, if few blocks go idle."""
    yield 1, 1
    pairs_down, pairs_across = (count % 2 == 0 or count > 8 for count in (rows, columns))
    if pairs_across and shape.m > 2 * shape.n:
        yield 1, 2
    elif pairs_down:
        yield 2, 1
    if rows % 2 == columns % 2 == 0:
        yield 2, 2


def _in_one_launch(config: Config, tiles: int, longest: int, target: Target) -> Iterator[Config]:
    """With no split, and with those that a cluster adds up."""
    for splits in _CLUSTER_SPLITS:
        in_one_wave = tiles <= resident_clusters(splits, target)
        if splits > 1 and not (
            in_one_wave and splits <= longest and config.m * config.n <= 128 * 128
        ):
            continue
        split = config._replace(cluster_splits=splits)
        yield split
        if in_one_wave and config.can_overlap:
            yield split._replace(overlaps=True)
