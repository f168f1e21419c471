"""The parameters of kernels/fold_spans.h."""

from __future__ import annotations

from ..layout import VECTOR_BYTES
from .arguments import Constant, Field, ceil_div, i32, i64, record
from .recipe import Operand


def spaced_rows(
    array: Operand, length: int, pitch: int, shared_pitch: int, are_alone: bool
) -> Field:
    """An xk::SpacedRows."""
    size = array.layout.dtype.size
    begin, end = map(array.address.moved, array.layout.span)
    chunks = max(2, ceil_div((length - 1) * size, VECTOR_BYTES) + 1)
    return record(
        pitch=i64(pitch),
        begin=begin,
        end=end,
        shared_pitch=i32(shared_pitch),
        chunks=i32(chunks),
        reciprocal=Constant("I", ceil_div(2**32, chunks)),
        are_alone=i32(are_alone),
    )
