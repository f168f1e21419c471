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
        terms = x.astype(accumulator, copy=False)
        terms = np.abs(terms) if op == "absmax" else terms
        return np.asarray(_MERGES[op].reduce(terms, axis, accumulator))


def reduce_runs(
    x: NDArray[Any], op: str, width: int, accumulator: DTypeLike = np.float64
) -> NDArray[Any]:
    """The reduction of each run of `width` along the last axis. The last run may be short."""
    *outer, length = x.shape
    whole = length - length % width
    totals = reduce(x[..., :whole].reshape(*outer, whole // width, width), op, -1, accumulator)
    if whole == length:
        return totals
    return np.concatenate([totals, reduce(x[..., whole:], op, -1, accumulator)[..., None]], -1)


def allreduce(
    x: NDArray[Any], op: str = "sum", width: int | None = None, accumulator: DTypeLike = np.float64
) -> NDArray[Any]:
    length = x.shape[-1]
    width = max(1, min(width or length, length))
    return np.repeat(reduce_runs(x, op, width, accumulator), width, -1)[..., :length]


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
