"""The blocks of a quantized array, and how their scales lie."""

from __future__ import annotations

import math
from typing import Any

from ..dtypes import float32, require_dtype
from ..layout import VECTOR_BYTES, Layout, Shape
from .options import is_integer, is_sequence, require_integers

# As a user gives it: None for one scale, or a size or None for each of the last axes.
Block = tuple[int | None, ...] | None


def as_block(block: Any) -> Block:
    """Fit for a plan's key, and not yet checked against a shape."""
    if block is None:
        return None
    sizes = block if type(block) is tuple else tuple(block) if is_sequence(block) else (block,)
    require_integers(sizes, "block")
    return sizes


def for_each_axis(block: Block, shape: Shape) -> tuple[int | None, ...]:
    if block is None:
        return (None,) * len(shape)
    if not all(size is None or is_integer(size) for size in block):
        raise TypeError(f"block is {block}; each entry must be an integer or None")
    if any(size is not None and size < 1 for size in block):
        raise ValueError(f"block is {block}; each size must be 1 or more")
    if len(block) > len(shape):
        raise ValueError(f"block is {block}, with more entries than the shape {shape} has axes")
    return (1,) * (len(shape) - len(block)) + tuple(size and int(size) for size in block)


def sizes(block: Block, shape: Shape) -> Shape:
    """A block's extent along each axis: at least 1, and no more than the array's."""
    return tuple(
        max(1, min(size or extent, extent))
        for size, extent in zip(for_each_axis(block, shape), shape, strict=True)
    )


def counts(block: Block, shape: Shape) -> Shape:
    return tuple(
        -(-extent // size) if size else 1
        for size, extent in zip(for_each_axis(block, shape), shape, strict=True)
    )


def groups_matrices(block: Block, shape: Shape) -> bool:
    """Whether along an axis before the last two, a block has more than one entry but not all."""
    block = block or ()
    return any(1 < (block[axis] or 1) < shape[axis] for axis in range(-len(block), -2))


def checked_scales(scale: Layout, block: Block, shape: Shape, name: str) -> Layout:
    """`scale` with an axis for each of the data's."""
    require_dtype(scale.dtype, (float32,), f"the dtype of {name}")
    needed = counts(block, shape)
    if block is None and scale.size == 1:
        return scale.with_axes([(1, 0)] * len(shape))
    if scale.shape != needed:
        raise ValueError(
            f"{name} has shape {scale.shape}; blocks of {block} in an array of shape {shape} need"
            f" {'one scale' if block is None else needed}"
        )
    return scale


def new_scales(block: Block, shape: Shape) -> Layout:
    """Row-major, unless each row has several blocks of its own.

    A product reads those for many rows of one block at a time, so they lie side by side, and each
    block's start on a 16-byte boundary.
    """
    if block is None:
        return Layout.dense((), float32)
    *rows, columns = counts(block, shape) or (1,)
    if columns < 2 or math.prod(rows) < 2 or max(sizes(block, shape)[:-1]) > 1:
        return Layout.dense(counts(block, shape), float32)
    pitch = math.prod(rows) + -math.prod(rows) % (VECTOR_BYTES // float32.size)
    of_rows = Layout.dense(rows, float32)
    return of_rows.with_axes([*of_rows.axes, (columns, pitch)])
