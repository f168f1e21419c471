"""xk.matmul: the matrix product, with NumPy's rules for shapes."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..dtypes import bfloat16, float16, float32, require_dtype
from ..layout import MAX_RANK, Layout, merge_axes
from ..problems import MatmulProblem
from ..runtime.dispatch import run
from ..runtime.op import Op, Resolved
from .results import result_layout

OPERAND_TYPES = (float16, bfloat16)
RESULT_TYPES = (float16, bfloat16, float32)
MAX_BATCH_RANK = MAX_RANK - 2


def matmul(a: Any, b: Any, *, out: Any = None, out_dtype: Any = None) -> Any:
    """`a @ b` of float16 or bfloat16 arrays, summed in float32 and rounded once.

    The last two axes are the matrix and the others broadcast; a vector is a row on the left and a
    column on the right. Any size, strides and alignment will do.

    `out` is filled and returned, and must not overlap `a` or `b`. `out_dtype` is float16, bfloat16
    or float32; it defaults to the type of `out`, or else of the operands.
    """
    arrays = [a, b, out]
    run(MATMUL, arrays, (out_dtype,))
    return arrays[2]


def resolve(a: Layout, b: Layout | None, out: Layout | None, out_dtype: Any) -> Resolved:
    if b is None:
        raise TypeError("b is None; it must be an array")
    for name, operand in (("a", a), ("b", b)):
        require_dtype(operand.dtype, OPERAND_TYPES, f"the dtype of {name}")
        if not operand.ndim:
            raise ValueError(f"{name} is a scalar; it must have at least one axis")
    if b.dtype != a.dtype:
        raise TypeError(f"b is {b.dtype}, but a is {a.dtype}; the operands must have one dtype")

    rows, columns = a.shape[-2:-1], b.shape[-1:] if b.ndim > 1 else ()
    k, b_rows = a.shape[-1], b.shape[-2 if columns else -1]
    if b_rows != k:
        raise ValueError(
            f"b has shape {b.shape}, with {b_rows} rows; it needs {k}, one for each column of a,"
            f" whose shape is {a.shape}"
        )
    try:
        batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    except ValueError:
        raise ValueError(
            f"a has shape {a.shape} and b has shape {b.shape}; the axes before their last two must"
            " broadcast together"
        ) from None
    result = result_layout((*batch, *rows, *columns), out, out_dtype, a.dtype, RESULT_TYPES)

    # Vectors become matrices, and all three get the whole batch shape.
    single = [(1, 0)]
    out_axes = result.axes
    if not columns:
        b, out_axes = b.with_axes(b.axes + single), out_axes + single
    if not rows:
        a, out_axes = a.with_axes(single + a.axes), out_axes[:-1] + single + out_axes[-1:]
    a, b, out = (
        layout.broadcast_to((*batch, *layout.shape[-2:]))
        for layout in (a, b, result.with_axes(out_axes))
    )
    return Resolved(_with_fewest_batch_axes(a, b, out), (result,))


def _with_fewest_batch_axes(*layouts: Layout) -> MatmulProblem:
    """Merge batch axes, and fold one into m where all its matrices meet the same `b`."""
    batches = merge_axes(*(layout.with_axes(layout.axes[:-2]) for layout in layouts))
    a, b, out = (
        layout.with_axes(batch.axes + layout.axes[-2:])
        for layout, batch in zip(layouts, batches, strict=True)
    )
    if out.ndim > 2 and b.strides[-3] == 0:
        rows = merge_axes(*(layout.with_axes(layout.axes[-3:-1]) for layout in (a, out)))
        if rows[0].ndim == 1:
            a, out = (
                layout.with_axes(layout.axes[:-3] + merged.axes + layout.axes[-1:])
                for layout, merged in zip((a, out), rows, strict=True)
            )
            b = b.with_axes(b.axes[:-3] + b.axes[-2:])
    if out.size and out.ndim - 2 > MAX_BATCH_RANK:
        raise ValueError(
            f"a, b and out have {out.ndim - 2} batch axes that their strides keep apart; the limit"
            f" is {MAX_BATCH_RANK}"
        )
    return MatmulProblem(a, b, out)


MATMUL = Op("matmul", ("a", "b"), ("out",), resolve)
