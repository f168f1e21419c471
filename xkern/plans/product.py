"""What every main loop's plan needs around it: readable operands and a schedule."""

from __future__ import annotations

import math
from typing import NamedTuple

from ..dtypes import DType, float32, float64, int8, int32
from ..layout import MAX_RANK, VECTOR_BYTES, Layout
from ..plugin import Target
from ..problems import MatmulProblem
from .arguments import Address, Field, axes, ceil_div, divisor, i32, i64, record, round_up
from .both import join_last_two
from .recipe import MAX_BLOCKS, Operand, Recipe

# What one more launch adds to a call: its gap on the device, and a share of its host cost.
LAUNCH_SECONDS = 1.5e-6
# Python's time for a call, and for each further launch. A graph's replay takes none of it, and
# only a share of a call's wait for it counts.
_CALL_SECONDS, _HOST_LAUNCH_SECONDS, _HOST_SHARE = 8e-6, 4e-6, 0.15
# The share of the peak bandwidth that a streaming kernel reaches.
STREAMING_EFFICIENCY = 0.9

CACHE_LINE_BYTES = 128
_MOST_GROWTH = 1.5


class Scales(NamedTuple):
    """An operand's scales, as (*batch, blocks of rows, blocks of k)."""

    array: Operand
    block_rows: int
    block_k: int

    @property
    def vary_along_k(self) -> bool:
        """Whether the main loop must apply them. The epilogue applies the others."""
        return self.array.layout.shape[-1] > 1


def in_main_loop(scales: Scales | None) -> Scales | None:
    """`scales` if they vary along k."""
    return scales if scales and scales.vary_along_k else None


class Product(NamedTuple):
    """A matmul as main loops see it: both operands are (*batch, rows, k), so `b` is transposed.

    `problem` is there for its options. Its layouts do not follow an exchange of the operands.
    """

    a: Operand
    b: Operand
    out: Operand
    a_scales: Scales | None
    b_scales: Scales | None
    bias: Operand | None
    c: Operand | None
    sums: Operand | None
    sums_of_a: bool
    problem: MatmulProblem

    @classmethod
    def of(cls, problem: MatmulProblem) -> Product:
        def operand(name: str, layout: Layout) -> Operand:
            return Operand(Address(problem.slots.index(name)), layout)

        a_scales, b_scales = problem.a_scales, problem.b_scales
        return cls(
            operand("a", problem.a),
            operand("b", problem.b.swapped),
            operand("out", problem.out),
            a_scales and Scales(operand("a_scales", a_scales.layout), *a_scales.block),
            b_scales
            and Scales(operand("b_scales", b_scales.layout.swapped), *b_scales.block[::-1]),
            problem.bias and operand("bias", problem.bias),
            problem.c and operand("c", problem.c),
            problem.sums and operand("sums", problem.sums),
            problem.sums_of == "a",
            problem,
        )

    @property
    def transposed(self) -> Product:
        """The same work with the operands' roles exchanged."""
        return self._replace(
            a=self.b,
            b=self.a,
            out=self.out.swapped,
            a_scales=self.b_scales,
            b_scales=self.a_scales,
            bias=self.bias and self.bias.swapped,
            c=self.c and self.c.swapped,
            sums_of_a=not self.sums_of_a,
        )

    @property
    def sizes(self) -> tuple[int, int, int, int]:
        """The number of matrices, m, n and k."""
        *batch, m, n = self.out.layout.shape
        return math.prod(batch), m, n, self.a.layout.shape[-1]

    @property
    def sum_type(self) -> DType:
        """The type in which a main loop hands over its sums."""
        a, b = self.a.layout.dtype, self.b.layout.dtype
        scaled_in_loop = any(each and each.vary_along_k for each in (self.a_scales, self.b_scales))
        if a == b == int8 and not scaled_in_loop:
            return int32
        return float64 if a == float64 else float32

    def memory_seconds(self, target: Target) -> float:
        """The time to read the operands and write the result once."""
        nbytes = sum(operand.layout.stored.nbytes for operand in self[:3])
        return streaming_seconds(nbytes, target)


def streaming_seconds(nbytes: int, target: Target) -> float:
    return nbytes / (STREAMING_EFFICIENCY * target.bandwidth)


def with_host_seconds(seconds: float, further_launches: int) -> float:
    """A product's time on the device, and more if its further launches keep the device waiting."""
    host = _CALL_SECONDS + further_launches * _HOST_LAUNCH_SECONDS
    return seconds + _HOST_SHARE * max(0, host - max(seconds, _CALL_SECONDS))


def is_row_major(layout: Layout) -> bool:
    """Whether neighbours along the last axis lie closer than those along the one before."""
    (rows, row_stride), (columns, column_stride) = layout.axes[-2:]
    if min(rows, columns) <= 1:
        return rows <= 1
    return not row_stride or 0 < abs(column_stride) <= abs(row_stride)


def major(layout: Layout) -> str:
    """An operand's xk::Major."""
    return "xk::Major::K" if is_row_major(layout) else "xk::Major::Row"


def by_lines(layout: Layout) -> Layout:
    """An operand with its major axis last."""
    return layout if is_row_major(layout) else layout.swapped


def has_aligned_lines(layout: Layout) -> bool:
    """Whether an operand's lines are contiguous, and each starts on a chunk boundary."""
    *outer, (length, stride) = by_lines(layout).axes
    return (
        (stride == 1 or length <= 1)
        and layout.alignment == VECTOR_BYTES
        and all(step * layout.dtype.size % VECTOR_BYTES == 0 for _, step in outer)
    )


def relaid_lines(lines: Layout, dtype: DType) -> tuple[Layout, Layout]:
    """An operand's lines, each broadcast matrix once, and the padded array that takes them."""
    source = lines.with_axes(lines.stored.axes[:-2] + lines.axes[-2:])
    *outer, length = source.shape
    nbytes = length * dtype.size
    # Whole cache lines are quicker to read, and cost long lines little.
    pitch = round_up(nbytes, CACHE_LINE_BYTES if nbytes >= 16 * CACHE_LINE_BYTES else VECTOR_BYTES)
    return source, Layout.dense((*outer, pitch // dtype.size), dtype)


def relay_seconds(layout: Layout, target: Target, element_bytes: int = 0) -> float:
    """`element_bytes` is the size of an element of the copy, if that is not the operand's.

    Infinite if padding short lines or spelling out broadcast ones would outgrow the operand.
    """
    source, padded = relaid_lines(by_lines(layout), layout.dtype)
    if padded.size > _MOST_GROWTH * layout.stored.size + CACHE_LINE_BYTES:
        return math.inf
    moved = source.nbytes + padded.size * (element_bytes or layout.dtype.size)
    return streaming_seconds(moved, target)


def copies_seconds(each: list[float]) -> float:
    """With the launch that they share, and as long again for the first reads from memory."""
    return 2 * LAUNCH_SECONDS + sum(each) if each else 0.0


def relay(
    recipe: Recipe, operand: Operand, dtype: DType | None = None, k_major: bool | None = None
) -> Operand:
    """A copy of `operand` in scratch with aligned lines, by default of its type and major axis."""
    # Most products need no copy, and a first call need not wait for it.
    from .copy import copy_into

    if not (is_row_major(operand.layout) if k_major is None else k_major):
        return relay(recipe, operand.swapped, dtype, k_major=True).swapped
    source, padded = relaid_lines(operand.layout, dtype or operand.layout.dtype)
    address = recipe.scratch(padded.nbytes)
    copy = padded._replace(shape=source.shape)
    copy_into(recipe, Operand(operand.address, source), Operand(address, copy))
    return Operand(address, copy.broadcast_to(operand.layout.shape))


def join_copies(recipe: Recipe) -> None:
    """For a recipe that holds only the copies of a product's operands."""
    if len(recipe.steps) == 2:
        join_last_two(recipe)


def schedule(
    product: Product,
    tile: tuple[int, int, int],
    splits: int,
    in_flight: int | None,
    cluster_splits: int = 1,
    steps_per_tile: int = 1,
    band_rows: int | None = None,
) -> tuple[Field, int]:
    """An xk::Schedule and its number of items, of which `in_flight` run at once.

    With None for that, the items go row by row. Each of an item's `cluster_splits` blocks takes a
    share of k for itself. A main loop may take several steps over each tile along k.
    `band_rows` sets the height of the bands of tiles.
    """
    matrices, m, n, k = product.sizes
    rows, columns, k_tiles = map(ceil_div, (m, n, k), tile)
    items = matrices * splits * rows * columns
    if items > MAX_BLOCKS:
        raise ValueError(f"a and b make {items} tiles of results; the limit is {MAX_BLOCKS}")
    # Tiles in flight read least when they cover a square. Bands of one height keep it so.
    bands = max(1, round(rows / math.sqrt(in_flight * tile[1] / tile[0]))) if in_flight else rows
    band_rows = min(rows, band_rows or ceil_div(rows, bands))
    last_band = (rows - 1) // band_rows
    k_tiles_per_split, longer_splits = divmod(k_tiles * steps_per_tile, splits * cluster_splits)
    field = record(
        sizes=i64(m, n, k),
        items=i32(items),
        tiles_per_matrix=divisor(rows * columns),
        tiles_per_band=divisor(band_rows * columns),
        band_rows=divisor(band_rows),
        last_band_rows=divisor(rows - last_band * band_rows),
        last_band=i32(last_band),
        tile_columns=i32(columns),
        splits=divisor(splits),
        k_tiles_per_split=i32(k_tiles_per_split),
        longer_splits=i32(longer_splits),
        batch=axes(product.out.layout.shape[:-2], 32, MAX_RANK - 2),
    )
    return field, items
