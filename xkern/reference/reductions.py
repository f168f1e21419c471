"""Reductions and softmax. Each result is in the accumulator's type, not yet rounded."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

_MERGES: dict[str, np.ufunc] = {
    "sum": np.add,
    "max": np.maximum,
    "min": np.minimum,
    "absmax": np.maximum,
}


def reduce(
    x: NDArray[Any],
    op: str = "sum",
    axis: int | tuple[int, ...] | None = -1,
    accumulator: DTypeLike = np.float64,
) -> NDArray[Any]:
    with np.errstate(all="ignore"):  # Infinities and NaN are values here, not faults.
        return np.asarray(_MERGES[op].reduce(_terms(x, op, accumulator), axis, accumulator))


def allreduce(
    x: NDArray[Any], op: str = "sum", width: int | None = None, accumulator: DTypeLike = np.float64
) -> NDArray[Any]:
    """The result may be a view that repeats its elements."""
    length = x.shape[-1]
    if not x.size:
        return x.astype(accumulator)
    if width is None or width >= length:
        return np.broadcast_to(reduce(x, op, -1, accumulator)[..., None], x.shape)
    starts = np.arange(0, length, width)
    with np.errstate(all="ignore"):
        totals = _MERGES[op].reduceat(_terms(x, op, accumulator), starts, -1, accumulator)
    return np.repeat(totals, width, -1)[..., :length]


def _terms(x: NDArray[Any], op: str, accumulator: DTypeLike) -> NDArray[Any]:
    wide = x.astype(accumulator, copy=False)
    return np.abs(wide) if op == "absmax" else wide


def softmax(
    x: NDArray[Any],
    axis: int = -1,
    scale: float = 1.0,
    softcap: float | None = None,
    log: bool = False,
    accumulator: DTypeLike = np.float64,
) -> NDArray[Any]:
    # A score is `key * factor`. Subtracting before multiplying keeps large scores finite.
    keys, factor = x.astype(accumulator), scale
    with np.errstate(all="ignore"):
        if softcap is not None or scale <= 0:
            masked = keys == -np.inf
            if softcap is None:
                keys, factor = keys * (-1 if scale else 0), -scale or 1.0
            else:
                keys, factor = np.tanh(keys * (scale / softcap)), softcap
            keys[masked] = -np.inf
        keys -= keys.max(axis, keepdims=True, initial=np.finfo(keys.dtype).min)
        if factor != 1:
            keys *= factor
        weights = np.exp(keys, out=None if log else keys)
        total = weights.sum(axis, keepdims=True)
        total[total == 0] = 1  # All are masked, and have no weight.
        result = np.subtract(keys, np.log(total), keys) if log else np.divide(weights, total, keys)
    return np.asarray(result)
