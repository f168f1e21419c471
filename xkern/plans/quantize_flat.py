"""The launch of kernels/quantize_flat.h, which quantizes runs of dense rows of any width."""

from __future__ import annotations

import math

from ..dtypes import float32
from ..layout import SECTOR_BYTES, VECTOR_BYTES, Shape
from .arguments import ceil_div, divisor, i32, i64, record
from .recipe import Operand, Recipe, instantiate
from .slices import launch_in_slices

_THREADS, _STEPS = 256, 4
_NARROW_COLUMNS, _NARROW_RUNS = 2048, 40
_LEAST_FOLDED, _MOST_LENGTH = 256, 512  # Of runs. Folds do long ones well, and tiles powers of two.
_MARGIN = 16  # As in the kernel.
_MOST_COLUMNS = 2**29  # A block counts over two rows in 31 bits.


def is_best_flat(x: Operand, data: Operand, block: Shape) -> bool:
    if not _can_be_flat(x, data, block):
        return False
    columns, length = x.layout.shape[1], block[1]
    if math.gcd(columns, length) * x.layout.dtype.size % VECTOR_BYTES == 0:
        return False
    # A block's scales are a short piece of each of their columns, so many columns are slow.
    is_narrow = columns <= min(_NARROW_COLUMNS, _NARROW_RUNS * length)
    return is_narrow or (length < _LEAST_FOLDED and length.bit_count() > 1)


def _can_be_flat(x: Operand, data: Operand, block: Shape) -> bool:
    if x.layout.ndim != 2 or block[0] != 1:
        return False
    columns, width = x.layout.shape[1], VECTOR_BYTES // x.layout.dtype.size
    return (
        all(each.layout.strides == (columns, 1) for each in (x, data))
        and x.layout.alignment % VECTOR_BYTES == data.layout.alignment % width == 0
        and SECTOR_BYTES <= columns <= _MOST_COLUMNS
        and width <= block[1] <= _MOST_LENGTH
    )


def launch_flat(recipe: Recipe, x: Operand, data: Operand, scales: Operand, length: int) -> None:
    rows, columns = x.layout.shape
    width, runs = VECTOR_BYTES // x.layout.dtype.size, ceil_div(columns, length)
    whole_rows, rest = divmod(_THREADS * _STEPS * width - SECTOR_BYTES, columns)
    per_block = whole_rows * runs + rest // length
    parts = 3 if 0 < columns % length < width - 1 else 2
    params = record(
        x=x.address,
        data=data.address,
        scales=scales.address,
        scale_strides=i64(*scales.layout.strides),
        counts=i64(rows * columns, rows * runs),
        long_runs=divisor(runs, 64),
        runs=divisor(runs),
        columns=divisor(columns),
        length=divisor(length),
        runs_per_block=i32(per_block),
    )
    types = x.layout.dtype, data.layout.dtype
    kernel = instantiate(
        "xk_quantize_flat",
        "kernels/quantize_flat.h",
        "xk::QuantizeFlat",
        *types,
        parts,
        _THREADS,
        _STEPS,
    )
    shared_bytes = (width + 1) * VECTOR_BYTES + (per_block + 2 * _MARGIN) * float32.size
    launch_in_slices(
        recipe, kernel, params, ceil_div(rows * runs, per_block), _THREADS, shared_bytes
    )
    recipe.add_to_summary(f"{per_block} runs of {length} for a block, as one line")
