"""The error bounds of reduce, allreduce and softmax, as checks of each element."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import reference
from .checks import assert_rounded, assert_same_bits


def check_reduce(actual: NDArray[Any], x: NDArray[Any], op: str = "sum", axis: Any = -1) -> None:
    """Extremes and sums of whole numbers must be exact, and other sums within their bound."""
    _check_reduction(
        actual, x, op, lambda values, op, wide: reference.reduce(values, op, axis, wide)
    )


def check_allreduce(
    actual: NDArray[Any], x: NDArray[Any], op: str = "sum", width: int | None = None
) -> None:
    """As `check_reduce`, and each run must have the same bits in every place."""
    _check_reduction(
        actual, x, op, lambda values, op, wide: reference.allreduce(values, op, width, wide)
    )
    places = np.arange(x.shape[-1])
    assert_same_bits(actual, actual[..., places - places % (width or len(places) or 1)])


def _check_reduction(
    actual: NDArray[Any], x: NDArray[Any], op: str, fold: Callable[..., NDArray[Any]]
) -> None:
    if x.dtype.kind == "i":
        expected = np.empty_like(actual)
        reference.round_into(expected, fold(x, op, np.int64))
        return assert_same_bits(actual, expected)
    wide = _wide(x)
    error: Any = 0.0
    if op == "sum":
        unit, magnitude = _last_place(x, actual), fold(abs(wide), op, np.float64)
        exact = (fold(wide != np.rint(wide), op, np.int64) == 0) & (magnitude * unit <= 2)
        error = np.where(exact, 0, fold(wide != 0, op, np.int64) * unit * magnitude)
    return assert_rounded(actual, fold(wide, op, np.float64), error)


def check_softmax(
    actual: NDArray[Any],
    x: NDArray[Any],
    axis: int = -1,
    scale: float = 1.0,
    softcap: float | None = None,
    log: bool = False,
) -> None:
    wide = _wide(x)
    logs = reference.softmax(wide, axis, scale, softcap, log=True)
    with np.errstate(all="ignore"):
        visible = wide != -np.inf
        places = 16 + 4 * visible.sum(axis, keepdims=True) + 4 * abs(logs)
        if softcap is not None:
            scores = np.where(visible, np.minimum(abs(wide * scale), softcap), 0)
            places += 32 * scores.max(axis, keepdims=True, initial=0)
        error = np.where(visible, places * _last_place(x, actual), 0)
        if log:
            return assert_rounded(actual, logs, error)
        exact = reference.softmax(wide, axis, scale, softcap)
        working = np.finfo(np.float64 if x.dtype == np.float64 else np.float32)
        is_subnormal = visible & (exact < working.tiny)
        exact = np.where(is_subnormal, np.exp(logs), exact)  # The reference rounds these twice.
        error = np.where(exact, exact * error, 0) + is_subnormal * working.smallest_subnormal
        is_flushed = (actual == 0) & (exact - error < working.tiny)
        return assert_rounded(actual, np.where(is_flushed, 0, exact), error)


def _wide(x: NDArray[Any]) -> NDArray[Any]:
    with np.errstate(invalid="ignore"):
        return x.astype(np.float64)


def _last_place(*arrays: NDArray[Any]) -> float:
    """Of 1, in the type that the work is done in."""
    return 2.0**-52 if any(array.dtype == np.float64 for array in arrays) else 2.0**-23
