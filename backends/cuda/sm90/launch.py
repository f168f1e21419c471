"""The launches of the Hopper matrix product, for a configuration that was already chosen."""

from __future__ import annotations

from typing import NamedTuple

from xkern.plans import Field, Operand, Recipe, i32, instantiate, record
from xkern.plans.arguments import ceil_div, round_up
from xkern.plans.product import Product, is_row_major, relay, results, schedule
from xkern.plugin import DType, Layout, Target

from . import wgmma
from .tensor_map import BATCH_RANK, TensorMap, can_read

TILE_K = 64
GROUP_ROWS = 64
WAVE_ROWS = 16
LINE_BYTES = 128
_SWIZZLE_LINES = 8
_MAX_STAGES = 32
_RING_BYTES = 16 * _MAX_STAGES
_RESERVED_BYTES = 1024  # Of a unit's shared memory, for each block on it.
# What a ring leaves of a unit, so that the kernel that adds the splits can wait beside it.
_ROOM_FOR_SUMS = 24 * 1024
# About what memory delivers between one kernel's last load and the next one's first.
_PREFETCH_BYTES = 4_300_000
# Operands smaller than this push nothing of value out of the cache.
_STREAMED_BYTES = 12_000_000


class Config(NamedTuple):
    m: int
    n: int
    cluster_m: int = 1
    cluster_n: int = 1
    cluster_splits: int = 1  # Splits of k that a cluster adds up itself.
    splits: int = 1  # Splits of k that a second launch adds up.
    transposed: bool = False
    # Takes half of a unit, so that the next kernel's block can get ready in the other half.
    overlaps: bool = False

    @property
    def cluster(self) -> int:
        return self.cluster_m * self.cluster_n * self.cluster_splits

    @property
    def threads(self) -> int:
        trades_registers = self.m * self.n > 128 * 128 and self.m > GROUP_ROWS
        return 2 * self.m + (128 if trades_registers else 32)

    @property
    def can_overlap(self) -> bool:
        """Whether two blocks' registers fit in a unit."""
        return self.m * self.n <= 64 * 128


def resident_clusters(size: int, target: Target) -> int:
    """How many clusters run at once. Larger ones leave units over in each group of the chip."""
    return max(1, (target.units if size <= 2 else target.units * 10 // 11) // size)


class Tile(NamedTuple):
    """One operand's xk::sm90::BoxedTile."""

    rows: int
    k_major: bool
    loaded_rows: int  # Those after them feed sums that are never stored.

    @property
    def panel(self) -> int:
        return 32 if not self.k_major and self.rows % 64 == 32 else 64

    @property
    def nbytes(self) -> int:
        return LINE_BYTES * (self.loaded_rows if self.k_major else round_up(self.rows, self.panel))

    def cpp(self, dtype: DType) -> str:
        major = "xk::Major::K" if self.k_major else "xk::Major::Row"
        return f"xk::sm90::BoxedTile<{dtype.cpp}, {self.rows}, {TILE_K}, {major}, {self.panel}>"


class Stages(NamedTuple):
    """How a block divides its shared memory."""

    a: Tile
    b: Tile
    epilogue: str
    epilogue_bytes: int
    length: int
    stage_bytes: int

    @classmethod
    def of(cls, product: Product, config: Config, target: Target) -> Stages:
        m = product.sizes[1]
        thin = min(config.m, round_up(m, _SWIZZLE_LINES * config.cluster_n))
        a = Tile(config.m, is_row_major(product.a.layout), thin)
        b = Tile(config.n, is_row_major(product.b.layout), config.n)
        epilogue, epilogue_bytes = _epilogue(product.out.layout, config)
        room = target.shared_bytes - (_ROOM_FOR_SUMS if config.splits > 1 else 0)
        if config.overlaps:
            room = target.unit_shared_bytes // 2 - _RESERVED_BYTES
        # wgmma reads a whole tile of a, loaded or not.
        stage_bytes = max(a.nbytes + b.nbytes, config.m * LINE_BYTES)
        length = min(_MAX_STAGES, (room - epilogue_bytes - _RING_BYTES) // stage_bytes)
        return cls(a, b, epilogue, epilogue_bytes, length, stage_bytes)

    def suffice(self, m: int, config: Config) -> bool:
        """Whether the ring can run ahead, and can hold the sums that a cluster exchanges."""
        inbox = (
            4
            * min(config.m, round_up(m, WAVE_ROWS))
            * round_up(config.n, 16 * config.cluster_splits)
        )
        return self.length >= 3 and (
            config.cluster_splits == 1 or inbox <= self.length * self.stage_bytes
        )


def _epilogue(out: Layout, config: Config) -> tuple[str, int]:
    """The epilogue that suits a result, and the shared memory that it needs."""
    if config.cluster_splits > 1:
        return "ClusterSum", 16
    has_rows = config.splits == 1 and out.dtype.size == 2 and out.strides[-1] == 1
    if has_rows and out.shape[-2] > 2 * WAVE_ROWS:  # A few rows are out sooner with no detour.
        return "RowStore", config.m * (config.n + 8)
    return "DirectStore", 0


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
    a, b, _ = product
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
    steps = max(2, min(64, _PREFETCH_BYTES // step_bytes))
    return record(prefetched_steps=i32(steps), early_steps=i32(max(4, min(8, steps // 2))))


def build(product: Product, config: Config, target: Target) -> Recipe:
    recipe = Recipe(
        f"hopper {config.m}x{config.n}x{TILE_K}, clusters of {config.cluster_m}x{config.cluster_n}"
        f"x{config.cluster_splits}, {config.splits * config.cluster_splits} splits"
    )
    if config.transposed:
        product = product.transposed
    a, b = (each if can_read(each.layout) else relay(recipe, each) for each in product[:2])
    product = Product(a, b, product.out)
    stages = Stages.of(product, config, target)
    (a_map, a_feed), (b_map, b_feed) = _feeds(product, stages, config)

    resident = resident_clusters(config.cluster, target)
    cluster_tile = (config.m * config.cluster_m, config.n * config.cluster_n, TILE_K)
    order, items = schedule(product, cluster_tile, config.splits, resident, config.cluster_splits)
    clusters = items if config.cluster_splits > 1 else min(items, resident)
    first_row = sum(1 << column * config.cluster_m for column in range(config.cluster_n))
    # Capping the registers also lets the kernel that adds the splits wait on the same unit.
    is_light = config.can_overlap or (config.splits > 1 and config[:2] == (128, 128))

    with results(recipe, product.out, config.splits) as out:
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
        shared_bytes = stages.length * stages.stage_bytes + stages.epilogue_bytes + _RING_BYTES
        recipe.launch(
            kernel, params, clusters * config.cluster, config.threads, shared_bytes, config.cluster
        )
    return recipe
