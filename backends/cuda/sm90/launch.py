"""The launches of the Hopper matrix product, for a configuration that was already chosen."""

from __future__ import annotations

from typing import NamedTuple

from xkern.plans import Field, Operand, Recipe, i32, instantiate, record
from xkern.plans.arguments import ceil_div, round_up
from xkern.plans.product import Product, is_row_major, major, relay, results, schedule
from xkern.plugin import Layout, Target

from . import wgmma
from .tensor_map import BATCH_RANK, TensorMap, can_read

TILE_K = 64
GROUP_ROWS = 64
_PANEL_LENGTH = 64
_LINE_BYTES = 2 * TILE_K
_SWIZZLE_LINES = 8
_MAX_STAGES = 32
_RING_BYTES = 16 * _MAX_STAGES


class Config(NamedTuple):
    m: int
    n: int
    cluster_m: int = 1
    cluster_n: int = 1
    cluster_splits: int = 1  # Splits of k that a cluster adds up itself.
    splits: int = 1  # Splits of k that a second launch adds up.
    transposed: bool = False
    shared_limit: int = 0
    prefetch: int = 0
    early: int = 1
    band: int = 0
    direct: int = 0
    stream: int = 0

    @property
    def cluster(self) -> int:
        return self.cluster_m * self.cluster_n * self.cluster_splits

    @property
    def threads(self) -> int:
        trades_registers = self.m * self.n > 128 * 128 and self.m > GROUP_ROWS
        return 2 * self.m + (128 if trades_registers else 32)


def resident_clusters(size: int, target: Target) -> int:
    """How many clusters run at once. Larger ones leave units over in each group of the chip."""
    return max(1, (target.units if size <= 2 else target.units * 10 // 11) // size)


def _feed(
    operand: Operand, rows: int, sharers: int, users: int, streamed: int
) -> tuple[TensorMap, Field, int]:
    """The map and xk::sm90::Feed of an operand whose tiles have `rows`, and their size in bytes."""
    layout = operand.layout
    if is_row_major(layout):
        box, tile_bytes = (TILE_K, rows // sharers), rows * _LINE_BYTES
    else:
        panel = min(rows, _PANEL_LENGTH)
        box, tile_bytes = (panel, TILE_K // sharers), round_up(rows, panel) * _LINE_BYTES
    steps = [int(stride != 0) for stride in reversed(layout.strides[:-2])]
    feed = record(
        batch_steps=i32(*steps, *[0] * (BATCH_RANK - len(steps))),
        slice_lines=i32(box[1]),
        tile_bytes=i32(tile_bytes),
        users=i32(users),
        is_streamed=i32(streamed),
    )
    return TensorMap(operand, *box), feed, tile_bytes


def loaded_rows(a: Layout, config: Config) -> int:
    """The rows of a's tile that are loaded. Those after them feed sums that are never stored."""
    if not is_row_major(a):
        return config.m
    return min(config.m, round_up(a.shape[-2], _SWIZZLE_LINES * config.cluster_n))


def _epilogue(out: Layout, config: Config) -> tuple[str, int]:
    """The epilogue that suits a result, and the shared memory that it needs."""
    if config.cluster_splits > 1:
        return "ClusterSum", 16
    if not config.direct and out.dtype.size == 2 and (out.strides[-1] == 1 or out.shape[-1] == 1):
        return "RowStore", config.m * (config.n + 8)
    return "DirectStore", 0


def build(product: Product, config: Config, target: Target) -> Recipe:
    recipe = Recipe(
        f"hopper {config.m}x{config.n}x{TILE_K}, clusters of {config.cluster_m}x{config.cluster_n}"
        f"x{config.cluster_splits}, {config.splits * config.cluster_splits} splits"
    )
    if config.transposed:
        product = product.transposed
    a, b = (each if can_read(each.layout) else relay(recipe, each) for each in product[:2])
    a_map, a_feed, a_bytes = _feed(
        a,
        loaded_rows(a.layout, config),
        config.cluster_n,
        ceil_div(product.sizes[2], config.n * config.cluster_n),
        config.stream & 1,
    )
    b_map, b_feed, b_bytes = _feed(
        b,
        config.n,
        config.cluster_m,
        ceil_div(product.sizes[1], config.m * config.cluster_m),
        config.stream >> 1,
    )
    # wgmma reads a whole tile of a, loaded or not.
    stage_bytes = max(a_bytes + b_bytes, config.m * _LINE_BYTES)

    resident = resident_clusters(config.cluster, target)
    cluster_tile = (config.m * config.cluster_m, config.n * config.cluster_n, TILE_K)
    order, items = schedule(
        product, cluster_tile, config.splits, config.band or resident, config.cluster_splits
    )
    clusters = (
        items
        if config.cluster_splits > 1 or items * config.cluster <= target.units
        else min(items, resident)
    )

    with results(recipe, product.out, config.splits) as out:
        epilogue, epilogue_bytes = _epilogue(out.operand.layout, config)
        room = (config.shared_limit or target.shared_bytes) - epilogue_bytes - _RING_BYTES
        stages = min(_MAX_STAGES, room // stage_bytes)
        assert stages >= 2
        assert (
            config.cluster_splits == 1
            or stages * stage_bytes
            >= min(config.m, round_up(product.sizes[1], 16))
            * round_up(config.n, 8 * config.cluster_splits)
            * 4
        )
        kernel = instantiate(
            "xk_matmul_sm90",
            "backend/sm90/matmul.h",
            "xk::sm90::Matmul",
            a.layout.dtype,
            out.operand.layout.dtype,
            major(a.layout),
            major(b.layout),
            config.m,
            config.n,
            f"xk::sm90::{epilogue}",
            prelude=wgmma.specialization(a.layout.dtype, config.n),
        )
        column_mask = sum(1 << column * config.cluster_m for column in range(config.cluster_n))
        params = record(
            a_map=a_map,
            b_map=b_map,
            a=a_feed,
            b=b_feed,
            cluster=i32(config.cluster_m, config.cluster_n, config.cluster_splits, column_mask),
            stages=i32(stages),
            stage_bytes=i32(stage_bytes),
            prefetched_steps=i32(config.prefetch),
            early_steps=i32(config.early),
            out=out.field,
            schedule=order,
        )
        shared_bytes = stages * stage_bytes + epilogue_bytes + _RING_BYTES
        recipe.launch(
            kernel, params, clusters * config.cluster, config.threads, shared_bytes, config.cluster
        )
    return recipe
