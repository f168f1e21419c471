"""xk.softmax, with a scale, a cap and a logarithm."""

from __future__ import annotations

from typing import Any

from ..dtypes import require_dtype
from ..layout import Layout
from ..problems import SoftmaxProblem
from ..runtime.dispatch import run
from ..runtime.op import Op, Resolved
from . import lines
from .options import as_flag, as_scale, as_softcap, require_integers
from .results import result_layout


def softmax(
    x: Any,
    *,
    axis: int = -1,
    scale: float = 1.0,
    softcap: float | None = None,
    log: bool = False,
    out: Any = None,
) -> Any:
    """The softmax of `x * scale` along `axis`, or with `log` its logarithm.

    With `softcap=c`, a score s becomes `c * tanh(s / c)` after scaling. An element that is -inf is
    masked whatever the scale and cap, and a line that is all -inf gives zeros (-inf with `log`).

    `x` is float16, bfloat16, float32 or float64. The work is done in float32 or wider and rounded
    once. `out` may be `x` itself, but must not overlap it otherwise.
    """
    if type(axis) is not int:
        require_integers(axis, "axis")
    arrays = [x, out]
    if softcap is None and type(scale) is float and scale == 1.0:
        run(SOFTMAX, arrays, (axis, True, False, log), (1.0, 0.0))
    else:
        scale, cap = as_scale(scale), 0.0 if softcap is None else as_softcap(softcap)
        run(SOFTMAX, arrays, (axis, scale > 0, cap > 0, log), (scale, cap))
    return arrays[1]


def resolve(
    x: Layout, out: Layout | None, axis: Any, positive_scale: bool, capped: bool, log: Any
) -> Resolved:
    require_dtype(x.dtype, lines.FLOAT_TYPES, "the dtype of x")
    axis, log = lines.as_axis(axis, x), as_flag(log, "log")
    result = result_layout(x.shape, out, None, x.dtype, (x.dtype,))
    x, out = lines.along(axis, x, result)
    accumulator = lines.accumulator(x.dtype, out.dtype)
    return Resolved(SoftmaxProblem(x, out, accumulator, positive_scale, capped, log), (result,))


SOFTMAX = Op("softmax", ("x",), ("out",), resolve, in_place=("x",))
