"""The conversions around BLAS: the references', or a copy in pieces where that is quicker."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xkern import reference
from xkern.plugin import (
    FP8_TYPES,
    CopyProblem,
    DType,
    Layout,
    as_dtype,
    bfloat16,
    float16,
    int8,
    memory_order,
)

from . import copy

# The slower NumPy's own cast, the sooner pieces pay. Here they must pay for their planning too,
# as attention learns its lengths only when it runs.
LARGEST_WHOLE = {
    **dict.fromkeys(FP8_TYPES, 1 << 15),
    float16: 1 << 16,
    bfloat16: 1 << 18,
    int8: 1 << 20,
}

_runner = functools.lru_cache(64)(copy.runner)


def gains_from_pieces(dtype: DType, size: int) -> bool:
    """In a conversion to or from float32."""
    return size > LARGEST_WHOLE.get(dtype, size)


def widen_in_pieces(
    x: NDArray[Any], scales: NDArray[Any] | None, block: Sequence[int]
) -> NDArray[Any]:
    """The float32 values of a product's operand, in lines that BLAS takes."""
    *batch, down, across = range(x.ndim)
    order = [*batch, *memory_order(_layout(x), (down, across))]
    values = np.empty(x.transpose(order).shape, np.float32).transpose(np.argsort(order))
    _copy(values, x, scales, block)
    return values


def row_major_values(x: NDArray[Any]) -> NDArray[Any]:
    """A float32 copy."""
    if not gains_from_pieces(_type(x.dtype), x.size):
        return x.astype(np.float32, order="C")
    values = np.empty(x.shape, np.float32)
    _copy(values, x)
    return values


def round_into(out: NDArray[Any], values: NDArray[Any]) -> None:
    """As `reference.round_into` does."""
    if gains_from_pieces(_type(out.dtype), out.size) and values.dtype == np.float32:
        _copy(out, np.broadcast_to(values, out.shape))
    else:
        reference.round_into(out, values)


def _copy(
    out: NDArray[Any],
    x: NDArray[Any],
    scales: NDArray[Any] | None = None,
    block: Sequence[int] = (),
) -> None:
    problem = CopyProblem(_layout(x), _layout(out))
    pointers = [0] * (copy.OUT + 1)
    pointers[copy.SRC], pointers[copy.OUT] = x.ctypes.data, out.ctypes.data
    if scales is not None:
        problem = problem._replace(scales=_layout(scales), block=tuple(block))
        pointers[copy.SCALES] = scales.ctypes.data
    _runner(problem)(0, pointers)


def _layout(array: NDArray[Any]) -> Layout:
    return Layout.of_numpy(array, _type(array.dtype))


@functools.cache  # NumPy is slow to name a type.
def _type(dtype: np.dtype[Any]) -> DType:
    return as_dtype(dtype, "dtype")
