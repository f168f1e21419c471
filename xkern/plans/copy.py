"""Plans of the portable strided copy."""

from __future__ import annotations

import math

from ..layout import VECTOR_BYTES
from .arguments import axes, ceil_div, i64, record
from .recipe import Operand, Recipe, instantiate

_THREADS = 256
_CHUNKS_PER_THREAD = 2


def copy_to_aligned_rows(recipe: Recipe, source: Operand, out: Operand) -> None:
    """Copy into rows that are contiguous, aligned, and have room for a whole last chunk."""
    *outer, columns = source.layout.shape
    dtype = source.layout.dtype
    shape = (*outer, ceil_div(columns * dtype.size, VECTOR_BYTES))
    chunks = math.prod(shape)
    recipe.launch(
        instantiate(
            "xk_copy", "kernels/copy.h", "xk::Copy", dtype.bits, _THREADS, _CHUNKS_PER_THREAD
        ),
        record(
            source=source.field,
            out=out.field,
            axes=axes(shape),
            chunks=i64(chunks),
            columns=i64(columns),
        ),
        ceil_div(chunks, _THREADS * _CHUNKS_PER_THREAD),
        _THREADS,
    )
