"""The launches of the Hopper matrix product, for a configuration that was already chosen."""

from __future__ import annotations

from xkern.plans import Field, Operand, Recipe, i32, instantiate, record
from xkern.plans.arguments import ceil_div
from xkern.plans.epilogue import results
from xkern.plans.product import Product, relay, schedule
from xkern.plugin import Target

from . import wgmma
from .config import (
    LINE_BYTES,
    PREFETCH_BYTES,
    TILE_K,
    Config,
    Shape,
    Stages,
    Tile,
    resident_clusters,
)
from .tensor_map import BATCH_RANK, TensorMap, can_read

# Operands smaller than this push nothing of value out of the cache.
_STREAMED_BYTES = 12_000_000


def _feed(
    operand: Operand, tile: Tile, sharers: int, users: int, streamed: bool
) -> tuple[TensorMap, Field]:
    """An operand's map and its xk::sm90::Feed."""
    slice_lines = (tile.loaded_rows if tile.k_major else TILE_K) // sharers
    steps = [int(stride != 0) for stride in reversed(operand.layout.strides[:-2])]
    feed = record(
        batch_steps=i32(*steps, *[0] * (BATCH_RANK - len(steps))),
        slice_lines=i32(slice_lines),
        tile_bytes=i32(tile.nbytes),
        users=i32(users),
        is_streamed=i32(streamed),
    )
    return TensorMap(operand, tile.panel, slice_lines), feed


def _feeds(product: Product, stages: Stages, config: Config) -> list[tuple[TensorMap, Field]]:
    _, m, n, _ = product.sizes
    a, b = product[:2]
    a_users, b_users = (
        ceil_div(n, config.n * config.cluster_n),
        ceil_div(m, config.m * config.cluster_m),
    )

    def is_streamed(operand: Operand, other: Operand, users: int) -> bool:
        """Whether it should make way in the cache for the other operand, or for partial sums."""
        size, other_size = operand.layout.stored.nbytes, other.layout.stored.nbytes
        is_read_once = users <= 2 and size == operand.layout.nbytes
        return (
            is_read_once
            and size + other_size > _STREAMED_BYTES
            and (size >= other_size or config.splits > 1)
        )

    return [
        _feed(a, stages.a, config.cluster_n, a_users, is_streamed(a, b, a_users)),
        _feed(b, stages.b, config.cluster_m, b_users, is_streamed(b, a, b_users)),
    ]


def _handover(product: Product, config: Config) -> Field:
    """How many steps a block prefetches, and how many before its end it lets the next kernel in."""
    if not config.overlaps:
        return record(prefetched_steps=i32(2), early_steps=i32(1))
    matrices, m, n, _ = product.sizes
    step_bytes = matrices * (m + n) * LINE_BYTES * config.splits * config.cluster_splits
    steps = max(2, min(64, PREFETCH_BYTES // step_bytes))
    return record(prefetched_steps=i32(steps), early_steps=i32(max(4, min(8, steps // 2))))


def build(product: Product, config: Config, target: Target) -> Recipe:
    recipe = Recipe(
        f"hopper {config.m}x{config.n}x{TILE_K}, clusters of {config.cluster_m}x{config.cluster_n}"
        f"x{config.cluster_splits}, {config.splits * config.cluster_splits} splits"
    )
    if config.transposed:
        product = product.transposed
    a, b = (each if can_read(each.layout) else relay(recipe, each) for each in product[:2])
    product = product._replace(a=a, b=b)
    stages = Stages.of(Shape.of(product), config, target)
    (a_map, a_feed), (b_map, b_feed) = _feeds(product, stages, config)

    resident = resident_clusters(config.cluster, target)
    cluster_tile = (config.m * config.cluster_m, config.n * config.cluster_n, TILE_K)
    order, items = schedule(product, cluster_tile, config.splits, resident, config.cluster_splits)
    clusters = items if config.cluster_splits > 1 else min(items, resident)
    first_row = sum(1 << column * config.cluster_m for column in range(config.cluster_n))
    # Capping the registers also lets the kernel that adds the splits wait on the same unit.
    is_light = config.can_overlap or (config.splits > 1 and config[:2] == (128, 128))

    with results(recipe, product, config.splits) as out:
        dtype = a.layout.dtype
        kernel = instantiate(
            "xk_matmul_sm90",
            "backend/sm90/matmul.h",
            "xk::sm90::Matmul",
            stages.a.cpp(dtype),
            stages.b.cpp(dtype),
            out.operand.layout.dtype,
            f"xk::sm90::{stages.epilogue}",
            2 if is_light else 1,
            prelude=wgmma.specialization(dtype, config.n),
        )
        params = record(
            a_map=a_map,
            b_map=b_map,
            a=a_feed,
            b=b_feed,
            cluster=i32(config.cluster_m, config.cluster_n, config.cluster_splits, first_row),
            stages=i32(stages.length),
            stage_bytes=i32(stages.stage_bytes),
            handover=_handover(product, config),
            out=out.field,
            schedule=order,
        )
        recipe.launch(
            kernel,
            params,
            clusters * config.cluster,
            config.threads,
            stages.shared_bytes,
            config.cluster,
        )
    return recipe
