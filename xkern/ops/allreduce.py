"""xk.allreduce: each run of elements replaced by its reduction."""

from __future__ import annotations

from typing import Any

from ..layout import Layout
from ..problems import AllreduceProblem
from ..runtime.dispatch import run
from ..runtime.op import Op, Resolved
from . import lines
from .options import is_integer, require_integers
from .results import result_layout


def allreduce(x: Any, op: str = "sum", *, width: int | None = None, out: Any = None) -> Any:
    """`x` with each run of `width` elements along its last axis replaced by their reduction.

    This works across lanes, not across GPUs. `width` defaults to the whole axis, and the last run
    may be short. Every place of a run gets the same bits. `op` and the types are as in `reduce`.
    `out` may be `x` itself, but must not overlap it otherwise.
    """
    if width is not None and type(width) is not int:
        require_integers(width, "width")
    arrays = [x, out]
    run(ALLREDUCE, arrays, (op, width))
    return arrays[1]


def resolve(x: Layout, out: Layout | None, op: Any, width: Any) -> Resolved:
    op = lines.as_operator(op)
    dtype = lines.reduced_dtype(x, op)
    if not x.ndim:
        raise ValueError("x is a scalar; it must have at least one axis")
    if width is not None and not is_integer(width):
        raise TypeError(f"width is {width!r}; it must be an integer or None")
    if width is not None and width < 1:
        raise ValueError(f"width is {width}; it must be 1 or more")
    width = min(int(width or x.shape[-1]), x.shape[-1])
    result = result_layout(x.shape, out, None, dtype, (dtype,))
    x, out = lines.along(x.ndim - 1, x, result)
    problem = AllreduceProblem(x, out, op, lines.accumulator(x.dtype, dtype, op), width)
    return Resolved(problem, (result,))


ALLREDUCE = Op("allreduce", ("x",), ("out",), resolve, in_place=("x",))
