"""xk.reduce: the sum or an extreme along axes."""

from __future__ import annotations

from typing import Any

from ..dtypes import DType, float32, float64, int32
from ..layout import Layout, in_memory_order
from ..problems import ReduceProblem
from ..runtime.dispatch import run
from ..runtime.op import Op, Resolved
from . import lines
from .options import as_flag, require_integers
from .results import result_layout


def reduce(
    x: Any,
    op: str = "sum",
    *,
    axis: int | tuple[int, ...] | None = -1,
    keepdims: bool = False,
    out_dtype: Any = None,
    out: Any = None,
) -> Any:
    """The "sum", "max", "min" or "absmax" of `x` along an axis, several, or all (`axis=None`).

    `x` is float16, bfloat16, float32, float64 or int32. Sums run in float32 or wider and are
    rounded once. NaN propagates. The result has the type of `x`, but int32 sums give int64;
    `out_dtype` or `out` may choose another of the same kind. `out` must not overlap `x`.
    """
    if type(axis) is not int:
        require_integers(axis, "axis")
    arrays = [x, out]
    run(REDUCE, arrays, (op, axis, keepdims, out_dtype))
    return arrays[1]


def resolve(
    x: Layout, out: Layout | None, op: Any, axis: Any, keepdims: Any, out_dtype: Any
) -> Resolved:
    op, keepdims = lines.as_operator(op), as_flag(keepdims, "keepdims")
    default = lines.reduced_dtype(x, op)
    axes = _as_axes(axis, x)
    kept = [each for each in range(x.ndim) if each not in axes]
    if op != "sum" and not all(x.shape[each] for each in axes):
        raise ValueError(
            f"axis is {axis}, along which x of shape {x.shape} is empty; {op} needs an element"
        )
    shape = [1 if each in axes else extent for each, extent in enumerate(x.shape)]
    result = result_layout(
        tuple(shape if keepdims else [shape[each] for each in kept]),
        out,
        out_dtype,
        default,
        _result_types(default),
    )

    out_axes = [result.axes[each] for each in kept] if keepdims else result.axes
    outer, out = in_memory_order(
        [x.with_axes([x.axes[each] for each in kept]), result.with_axes(out_axes)], range(len(kept))
    )
    inner = (in_memory_order([x], axes)[0].axes or [(1, 1)]) if x.size else [(0, 1)]
    lines.require_rank(x.with_axes(outer.axes + inner[1:]))
    x = x.with_axes(outer.axes + inner)
    return Resolved(ReduceProblem(x, out, op, lines.accumulator(x.dtype, out.dtype, op)), (result,))


def _as_axes(axis: Any, x: Layout) -> list[int]:
    if axis is None:
        return list(range(x.ndim))
    given = axis if isinstance(axis, tuple) else (axis,)
    axes = [lines.as_axis(each, x, "an integer, a tuple of them, or None") for each in given]
    if len(set(axes)) < len(axes):
        raise ValueError(f"axis is {axis}; it must name each axis once at most")
    return axes


def _result_types(default: DType) -> tuple[DType, ...]:
    if default == float64:  # Chips round it to 16 bits in two steps.
        return float32, float64
    if default == int32:
        return int32, lines.int64
    return lines.FLOAT_TYPES if default in lines.FLOAT_TYPES else (default,)


REDUCE = Op("reduce", ("x",), ("out",), resolve)
