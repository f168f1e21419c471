"""Reductions and softmax. Each result is in the accumulator's type, not yet rounded."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

_EXTREMES: dict[str, np.ufunc] = {"max": np.maximum, "min": np.minimum, "absmax": np.maximum}
_LONGEST_RUN = 4096  # Of terms that are added one after another.


def reduce(
    x: NDArray[Any],
    op: str = "sum",
    axis: int | tuple[int, ...] | None = -1,
    accumulator: DTypeLike = np.float64,
    out: NDArray[Any] | None = None,
) -> NDArray[Any]:
    with np.errstate(all="ignore"):  # Infinities and NaN are values here, not faults.
        terms = x.astype(accumulator, copy=False)
        if op == "sum":
            return _sum(terms, axis, out)
        terms = np.abs(terms) if op == "absmax" else terms
        return np.asarray(_EXTREMES[op].reduce(terms, axis, accumulator, out))


def _sum(terms: NDArray[Any], axis: int | tuple[int, ...] | None, out: Any = None) -> NDArray[Any]:
    if terms.size > _LONGEST_RUN:
        terms = _partial_sums(terms, range(terms.ndim) if axis is None else axis)
    return np.asarray(np.add.reduce(terms, axis, terms.dtype, out))


def _partial_sums(terms: NDArray[Any], axis: int | tuple[int, ...] | range) -> NDArray[Any]:
    """Fewer terms with the same sums, if NumPy would add too many of these in a row.

    It adds pairwise only along a contiguous axis. Along any other it keeps a running total, which
    in float32 stops growing after 2^24 like terms.
    """
    axes = axis if isinstance(axis, tuple | range) else (axis,)
    if len(axes) == 1 and terms.strides[axes[0]] == terms.itemsize:
        return terms
    while math.prod(terms.shape[each] for each in axes) > _LONGEST_RUN:
        longest = max(axes, key=terms.shape.__getitem__)
        width = min(terms.shape[longest], _LONGEST_RUN)
        totals = reduce_runs(terms.swapaxes(longest, -1), "sum", width, terms.dtype)
        terms = totals.swapaxes(longest, -1)
    return terms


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


def fill_runs(out: NDArray[Any], totals: NDArray[Any], width: int) -> None:
    """Fill each run of `width` along the last axis with its total."""
    *outer, length = out.shape
    runs = length // width
    out[..., : runs * width].reshape(*outer, runs, width)[...] = totals[..., :runs, None]
    out[..., runs * width :] = totals[..., -1:]


def allreduce(
    x: NDArray[Any], op: str = "sum", width: int | None = None, accumulator: DTypeLike = np.float64
) -> NDArray[Any]:
    length = x.shape[-1]
    width = max(1, min(width or length, length))
    out = np.empty(x.shape, accumulator)
    fill_runs(out, reduce_runs(x, op, width, accumulator), width)
    return out


def softmax(
    x: NDArray[Any],
    axis: int = -1,
    scale: float = 1.0,
    softcap: float | None = None,
    log: bool = False,
    accumulator: DTypeLike = np.float64,
    scratch: NDArray[Any] | None = None,
) -> NDArray[Any]:
    """`scratch` has the shape of `x` and the accumulator's type, and may become the result."""
    # A score is `key * factor`. Subtracting before multiplying keeps large scores finite.
    keys, factor = np.empty_like(x, accumulator) if scratch is None else scratch, scale
    keys[...] = x
    with np.errstate(all="ignore"):
        if softcap is not None or scale <= 0:
            masked = keys == -np.inf
            if softcap is None:
                keys, factor = keys * (-1 if scale else 0), -scale or 1.0
            else:
                keys, factor = np.tanh(keys * (scale / softcap)), softcap
            keys[masked] = -np.inf
        peaks = keys.max(axis, keepdims=True, initial=np.finfo(keys.dtype).min)
        keys -= peaks
        if factor != 1:
            keys *= factor
        weights = np.exp(keys, out=None if log else keys)
        total = _sum(weights, axis).reshape(peaks.shape)
        total[total == 0] = 1  # All are masked, and have no weight.
        result = np.subtract(keys, np.log(total), keys) if log else np.divide(weights, total, keys)
    return np.asarray(result)
