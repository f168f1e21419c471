"""Gives TMA each operand as it lies if it can, and otherwise a copy that wgmma can use."""

from __future__ import annotations

import math

from xkern.plans import Operand, Recipe, instantiate, record
from xkern.plans.arguments import axes, ceil_div, i64
from xkern.plans.product import Product, copies_seconds, relaid_lines, relay, relay_seconds
from xkern.plans.slices import launch_in_slices
from xkern.plugin import VECTOR_BYTES, DType, Layout, Target, bfloat16

from .config import Shape, Tile
from .method import Method
from .tensor_map import BATCH_RANK, can_read

_PIECES = 3
_SPLIT_THREADS = 256


def _is_ready(layout: Layout, dtype: DType, k_major: bool) -> bool:
    return layout.dtype == dtype and can_read(layout if k_major else layout.swapped)


def copy_seconds(product: Product, shape: Shape, target: Target) -> float:
    method = shape.method
    copies = [
        relay_seconds(layout, target, dtype.size * (_PIECES if method.splits_floats else 1))
        for layout, dtype, k_major in (
            (product.a.layout, method.a_type, shape.a_k_major),
            (product.b.layout, method.b_type, shape.b_k_major),
        )
        if not _is_ready(layout, dtype, k_major)
    ]
    return copies_seconds(copies)


def readable_lines(recipe: Recipe, operand: Operand, tile: Tile, method: Method) -> Operand:
    """The operand or its copy, with the tile's major axis last."""
    lines = operand if tile.k_major else operand.swapped
    if _is_ready(operand.layout, tile.dtype, tile.k_major):
        return lines
    if method.splits_floats:
        return _split(recipe, lines)
    return relay(recipe, lines, tile.dtype, k_major=True)


def _split(recipe: Recipe, operand: Operand) -> Operand:
    """The bfloat16 pieces of a float32 operand, along the last batch axis that TMA has."""
    source, padded = relaid_lines(operand.layout, bfloat16)
    address = recipe.scratch(_PIECES * padded.nbytes)
    *outer, columns = source.shape
    shape = (*outer, ceil_div(columns * bfloat16.size, VECTOR_BYTES))
    launch_in_slices(
        recipe,
        instantiate(
            "xk_split_floats", "backend/sm90/float32.h", "xk::sm90::SplitFloats", _SPLIT_THREADS
        ),
        record(
            source=Operand(operand.address, source).field,
            pieces=Operand(address, padded).field,
            axes=axes(shape),
            chunks=i64(math.prod(shape)),
            columns=i64(columns),
            piece_stride=i64(padded.size),
        ),
        ceil_div(math.prod(shape), _SPLIT_THREADS),
        _SPLIT_THREADS,
    )
    lines = padded._replace(shape=source.shape).broadcast_to(operand.layout.shape)
    unused = [(1, 0)] * (BATCH_RANK + 1 - lines.ndim)
    pieces = lines.with_axes([(_PIECES, padded.size), *unused, *lines.axes])
    return Operand(address, pieces)
