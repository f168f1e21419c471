"""xk.copy: pads, crops, masks, transposes and converts in one pass."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..dtypes import DTYPES, INTEGER_TYPES, DType, require_dtype
from ..layout import Layout, Shape
from ..problems import CopyProblem
from ..runtime.dispatch import run
from ..runtime.op import Op, Resolved
from .convert import CONVERTED_TYPES
from .options import is_integer, is_sequence, require_integers, untraced
from .results import result_layout

_BOOL = DTYPES["bool"]
_MOST_ELEMENTS = 2**59  # Their bytes are counted in 64 bits.


def copy(
    src: Any,
    *,
    shape: Any = None,
    where: Any = None,
    lengths: Any = None,
    fill: Any = ...,
    out: Any = None,
    out_dtype: Any = None,
) -> Any:
    """`src`, cropped or padded to `shape`, with `fill` wherever it is absent or masked out.

    An element is masked out where the boolean `where` is false, or where its position on axis
    `lengths.ndim` is not below `lengths`. With no `fill`, `out` keeps what it had there, and a new
    array has zeros. `shape` defaults to that of `out`, or else of `src`.

    Any dtype is copied bit for bit. Another `out_dtype` converts, as `xk.convert` does.
    """
    if shape is not None:
        if type(shape) is not tuple:
            shape = tuple(shape) if is_sequence(shape) else (shape,)
        require_integers(shape, "shape")
    arrays = [src, where, lengths, None, out]
    run(COPY, arrays, (shape, None if fill is ... else _as_key(fill), out_dtype))
    return arrays[4]


def _as_key(fill: Any) -> int | str | None:
    """Floats go as text, since -0.0 equals 0.0 and NaN equals nothing."""
    fill = untraced(fill)
    if isinstance(fill, np.generic):
        fill = fill.item()
    if isinstance(fill, float):
        return fill.hex()
    if fill is None or isinstance(fill, int):
        return fill
    raise TypeError(f"fill is a {type(fill).__name__}; it must be a real number")


def resolve(
    src: Layout,
    where: Layout | None,
    lengths: Layout | None,
    scales: None,
    out: Layout | None,
    shape: Shape | None,
    fill: int | str | None,
    out_dtype: Any,
) -> Resolved:
    shape = _result_shape(src, out, shape)
    allowed = CONVERTED_TYPES if src.dtype in CONVERTED_TYPES else (src.dtype,)
    result = result_layout(shape, out, out_dtype, src.dtype, allowed)
    inside = tuple(map(min, src.shape, shape))
    keeps = fill is None and out is not None
    problem = CopyProblem(
        src=src._replace(shape=inside),
        out=result._replace(shape=inside) if keeps else result,
        where=where and _where(where, shape, src.shape)._replace(shape=inside),
        lengths=lengths
        and _lengths(lengths, shape, src.shape)._replace(shape=inside[: lengths.ndim]),
        fill=None if keeps else _bits(fill or 0, result.dtype),
    )
    return Resolved(problem, (result,), keeps and bool(where or lengths or inside != shape))


def _result_shape(src: Layout, out: Layout | None, shape: Shape | None) -> Shape:
    name = "the shape of out" if shape is None else "shape"
    if shape is None:
        shape = (out or src).shape
    elif not all(map(is_integer, shape)):
        raise TypeError(f"shape is {shape}; it must hold integers")
    if len(shape) != src.ndim or min(shape, default=0) < 0:
        raise ValueError(
            f"{name} is {shape}; it needs a size of 0 or more for each axis of src, whose shape is"
            f" {src.shape}"
        )
    shape = tuple(map(int, shape))
    if math.prod(size or 1 for size in shape) > _MOST_ELEMENTS:
        raise ValueError(f"{name} is {shape}; the limit is {_MOST_ELEMENTS} elements")
    return shape


def _where(where: Layout, *shapes: Shape) -> Layout:
    """Only the part inside both arrays matters, so it may suit either."""
    require_dtype(where.dtype, (_BOOL,), "the dtype of where")
    for shape in shapes:
        if where.broadcasts_to(shape):
            return where.broadcast_to(shape)
    raise ValueError(f"where has shape {where.shape}; it must broadcast to {shapes[0]}")


def _lengths(lengths: Layout, *shapes: Shape) -> Layout:
    require_dtype(lengths.dtype, INTEGER_TYPES, "the dtype of lengths")
    if not any(lengths.shape == shape[:-1][: lengths.ndim] and shape for shape in shapes):
        raise ValueError(
            f"lengths has shape {lengths.shape}; that must be the start of {shapes[0]}, up to the"
            " axis that it limits"
        )
    return lengths


def _bits(fill: int | str, dtype: DType) -> int:
    """`fill` as an element of `dtype`. It may be rounded, but must stay what kind it is."""
    if fill in (0, (0.0).hex()):
        return 0
    value = float.fromhex(fill) if isinstance(fill, str) else fill
    refusal = ValueError(f"fill is {value}, which {dtype} cannot hold")
    try:
        with np.errstate(all="ignore"):
            is_whole = dtype == _BOOL or dtype in INTEGER_TYPES
            element = np.array(int(value) if is_whole else float(value)).astype(dtype.numpy)
    except (OverflowError, ValueError):
        raise refusal from None
    held = element.item()
    if is_whole:
        if held != value:
            raise refusal
    elif (math.isinf(held), math.isnan(held)) != (math.isinf(value), math.isnan(value)):
        raise refusal
    return int(element.view(dtype.bits.numpy))


COPY = Op("copy", ("src", "where", "lengths", "scales"), ("out",), resolve, in_place=("src",))
