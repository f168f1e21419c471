"""The rules for `out` and `out_dtype` that every op shares."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from ..dtypes import DType, as_dtype, require_dtype
from ..layout import Layout, Shape


def result_layout(
    shape: Shape,
    out: Layout | None,
    out_dtype: Any,
    default: DType,
    allowed: Collection[DType],
    argument: str = "out_dtype",
) -> Layout:
    """`out` if it suits a result of `shape`, or the layout of a new array if there is none."""
    dtype = None
    if out_dtype is not None:
        dtype = as_dtype(out_dtype, argument)
        require_dtype(dtype, allowed, argument)
    if out is None:
        return Layout.dense(shape, dtype or default)
    require_dtype(out.dtype, allowed, "the dtype of out")
    if dtype not in (None, out.dtype):
        raise TypeError(f"out is {out.dtype}, but {argument} is {dtype}; they must agree")
    if out.shape != shape:
        raise ValueError(f"out has shape {out.shape}; the result needs {shape}")
    return out
