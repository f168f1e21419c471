"""The launches of the Hopper matrix product, for a configuration that was already chosen."""

from __future__ import annotations

import math
from contextlib import ExitStack

from xkern.plans import Field, Kernel, Operand, Recipe, i32, instantiate, record
from xkern.plans.arguments import Record, ceil_div, divisor
from xkern.plans.epilogue import Results, k_sums, results
from xkern.plans.product import Product, Scales, join_copies, schedule
from xkern.plugin import VECTOR_BYTES, Target

from . import wgmma
from .config import (
    MAX_SUMMING_COLUMNS,
    PREFETCH_BYTES,
    SQUARE_ROWS,
    STREAMED_BYTES,
    Block,
    Config,
    Shape,
    Tile,
    resident_clusters,
)
from .method import Method
from .operands import readable_lines
from .tensor_map import BATCH_RANK, TensorMap

_ABSENT = i32(0)
_ANYWHERE = 2**31 - 1


def build(product: Product, config: Config, target: Target) -> Recipe:
    if config.transposed:
        product = product.transposed
    shape = Shape.of(product)
    method, block = shape.method, Block.of(shape, config, target)
    assert block is not None
    all_splits = config.splits * config.cluster_splits
    recipe = Recipe(
        f"hopper {config.m}x{config.n}x{method.step_k}, clusters of {config.cluster_m}x"
        f"{config.cluster_n}x{config.cluster_splits}, {all_splits} splits"
    )
    recipe.tile = (config.m, config.n, method.step_k)
    cluster_tile = (config.m * config.cluster_m, config.n * config.cluster_n, method.step_k)
    a_users, b_users = ceil_div(shape.n, cluster_tile[1]), ceil_div(shape.m, cluster_tile[0])
    a, b = product[:2]
    a_map, a_feed = _feed(recipe, a, b, block.a, config.cluster_n, a_users, method, config)
    b_map, b_feed = _feed(recipe, b, a, block.b, config.cluster_m, b_users, method, config)
    join_copies(recipe)

    resident = resident_clusters(config.cluster, target)
    # The chip serves neighbouring blocks' requests for one line together. So where a cluster
    # shares b, and there are too few tiles for bands to matter, the next ones should share a.
    by_rows = config.cluster_m > config.cluster_n and a_users * b_users <= resident
    in_flight = None if by_rows else resident
    band_rows = SQUARE_ROWS if config.in_squares else None
    order, items = schedule(
        product,
        cluster_tile,
        config.splits,
        in_flight,
        config.cluster_splits,
        method.terms,
        band_rows,
    )
    clusters = items if config.cluster_splits > 1 else min(items, resident)
    first_row = sum(1 << column * config.cluster_m for column in range(config.cluster_n))

    with ExitStack() as afterwards:
        row_sums = _ABSENT
        if method.sums_rows:
            most = 1 if product.problem.batch_invariant else MAX_SUMMING_COLUMNS
            turns = min(ceil_div(shape.n, config.n), most)
            parts = afterwards.enter_context(k_sums(recipe, product, all_splits * turns))
            row_sums = record(parts=parts, turns=divisor(turns))
        out = afterwards.enter_context(results(recipe, product, config.splits))
        params = record(
            a_map=a_map,
            b_map=b_map,
            a=a_feed,
            b=b_feed,
            cluster=i32(
                config.cluster_m, config.cluster_n, config.cluster_splits, config.plane, first_row
            ),
            stages=i32(block.stages),
            stage_bytes=i32(block.stage_bytes),
            handover=_handover(shape, config),
            last_corner=i32(*map(_last_start, (shape.m, shape.n), config[:2], shape.moves_back)),
            out=out.field,
            schedule=order,
            scales=_scale_feeds(product, method),
            row_sums=row_sums,
        )
        kernel = _kernel(shape, block, out)
        blocks = clusters * config.cluster
        recipe.launch(
            kernel,
            params,
            blocks,
            block.threads,
            block.shared_bytes,
            config.cluster,
            starts_early=not config.in_squares,
        )
    return recipe


def _last_start(extent: int, side: int, moves_back: bool) -> int:
    return extent - side if moves_back and extent >= side else _ANYWHERE


def _kernel(shape: Shape, block: Block, out: Results) -> Kernel:
    method, m, n = shape.method, block.a.rows, block.b.rows
    tiles = f"{block.a.cpp}, {block.b.cpp}, {int(method.sums_rows)}"
    loop = f"xk::sm90::Accumulating<{tiles}>"
    if method.a_in_registers:
        loop = f"xk::sm90::FromRegisters<{block.a.cpp}, {block.b.cpp}, {m * method.scales_a}>"
    elif method.promotes:
        pieces = "xk::sm90::ThreePieces" if method.splits_floats else "xk::sm90::OnePiece"
        scales = f"{m * method.scales_a}, {method.scales_of_b(n)}"
        loop = f"xk::sm90::Promoting<{tiles}, {pieces}, {scales}, {block.turns}>"
    store = f"xk::sm90::{block.store.name}"
    if block.store.name == "RowStore":
        reads_ahead = shape.has_c_in_pairs and block.turns == 1  # Two leave no registers for it.
        options = f"{int(block.store.holds)}, {int(reads_ahead)}"
        store += f"<{out.operand.layout.dtype.cpp}, {m}, {n}, {options}>"
    a_type = None if method.a_in_registers else method.a_type
    widths = [n // block.turns, *[8] * method.sums_rows]
    return instantiate(
        "xk_matmul_sm90",
        "backend/sm90/matmul.h",
        "xk::sm90::Matmul",
        loop,
        out.cpp,
        store,
        block.trades_registers,
        2 if block.is_light else 1,
        prelude="".join(wgmma.specialization(a_type, method.b_type, each) for each in widths),
    )


def _feed(
    recipe: Recipe,
    operand: Operand,
    other: Operand,
    tile: Tile,
    sharers: int,
    users: int,
    method: Method,
    config: Config,
) -> tuple[TensorMap, Field]:
    """An operand's map and its xk::sm90::Feed."""
    # What is read once should make way in the cache for the other operand, or for partial sums.
    size, other_size = operand.layout.stored.nbytes, other.layout.stored.nbytes
    is_streamed = (
        users <= 2
        and size == operand.layout.nbytes
        and size + other_size > STREAMED_BYTES
        and (size >= other_size or config.splits > 1)
        and not method.splits_floats
    )
    lines = readable_lines(recipe, operand, tile, method)
    slice_lines = (tile.loaded_rows if tile.k_major else tile.depth) // sharers
    steps = [int(stride != 0) for stride in reversed(lines.layout.strides[:-2])]
    feed = record(
        batch_steps=i32(*steps, *[0] * (BATCH_RANK - len(steps))),
        slice_lines=i32(slice_lines),
        tile_bytes=i32(tile.nbytes),
        users=i32(users),
        is_streamed=i32(is_streamed),
    )
    return TensorMap(lines, tile.panel, slice_lines), feed


def _scale_feeds(product: Product, method: Method) -> Field:
    """An xk::sm90::ScaleFeed for each operand. One with no scales repeats the other's, unread."""

    def feed(scales: Scales) -> Field:
        layout = scales.array.layout
        *batch, row_stride, k_stride = layout.strides
        starts = (layout.alignment, *(each * layout.dtype.size for each in (*batch, k_stride)))
        is_aligned = math.gcd(*starts) == VECTOR_BYTES
        return record(
            scales=scales.array.field,
            block_rows=divisor(scales.block_rows),
            block_steps=divisor(scales.block_k // method.step_k),
            is_in_chunks=i32(is_aligned and scales.block_rows == row_stride == 1),
        )

    feeds = [
        feed(each) for each in (product.a_scales, product.b_scales) if each and each.vary_along_k
    ]
    return Record([feeds[0], feeds[-1]]) if feeds else _ABSENT


def _handover(shape: Shape, config: Config) -> Field:
    """How many steps a block prefetches, and how many before its end it lets the next kernel in."""
    # Split floats were only just written, and a block in a square does not start early.
    if shape.method.splits_floats or config.in_squares:
        return record(prefetched_steps=i32(0), early_steps=i32(1))
    if not config.overlaps:
        return record(prefetched_steps=i32(2), early_steps=i32(1))
    if shape.operand_bytes <= PREFETCH_BYTES:
        return record(prefetched_steps=i32(shape.method.steps(shape.k)), early_steps=i32(8))
    # Where the loads must take over from the prefetch, a longer one holds them up.
    step_bytes = shape.operand_bytes * config.cluster_splits // shape.method.steps(shape.k)
    steps = max(2, round(PREFETCH_BYTES / 2 / step_bytes))
    return record(prefetched_steps=i32(steps), early_steps=i32(4))
