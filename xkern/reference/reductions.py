"""Reductions and softmax. Each result is in the accumulator's type, not yet rounded."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

_EXTREMES: dict[str, np.ufunc] = {"max": np.maximum, "min": np.minimum, "absmax": np.maximum}
_LONGEST_RUN = 4096  # Of terms that are added one after another.


def reduce(
    x: NDArray[Any],
    op: str = "sum",
    axis: int | tuple[int, ...] | None = -1,
    accumulator: DTypeLike = np.float64,
    scratch: NDArray[Any] | None = None,
) -> NDArray[Any]:
    """`scratch` has the result's shape and type, and may become the result."""
    with np.errstate(all="ignore"):  # Infinities and NaN are values here, not faults.
        terms = x.astype(accumulator, copy=False)
        if op == "sum":
            return _sum(terms, axis, scratch)
        terms = np.abs(terms) if op == "absmax" else terms
        # Given an `out`, NumPy before 2.2 misses an element of a reversed axis.
        return np.asarray(_EXTREMES[op].reduce(terms, axis, accumulator))


def _sum(terms: NDArray[Any], axis: int | tuple[int, ...] | None, out: Any = None) -> NDArray[Any]:
    """NumPy adds pairwise only along the axis that is fastest in memory.

    Along others it keeps a running total, which in float32 stops growing after 2^24 like terms.
    """
    if terms.size > _LONGEST_RUN:
        axes = range(terms.ndim) if axis is None else axis if isinstance(axis, tuple) else [axis]
        is_pairwise = [terms.strides[each] for each in axes] == [terms.itemsize]
        if not is_pairwise and math.prod(terms.shape[each] for each in axes) > _LONGEST_RUN:
            return _sum_in_runs(terms, axes)
    return np.asarray(np.add.reduce(terms, axis, terms.dtype, out))


def _sum_in_runs(terms: NDArray[Any], axes: Sequence[int]) -> NDArray[Any]:
    """Cut the longest of `axes` into slabs, add up each slab, and then add their totals."""
    count = len(axes)
    terms = np.moveaxis(terms, sorted(axes, key=terms.shape.__getitem__)[::-1], range(count))
    width = max(_LONGEST_RUN // math.prod(terms.shape[1:count]), 1)
    whole = len(terms) - len(terms) % width
    slabs = terms[:whole].reshape(-1, width, *terms.shape[1:])
    totals = _sum(slabs, tuple(range(1, count + 1)))
    return np.asarray(_sum(totals, 0) + _sum(terms[whole:], tuple(range(count))))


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


class SoftmaxSteps(NamedTuple):
    """What a softmax does to its elements, in place, around its two reductions.

    A score is a key times a positive factor. Subtracting before multiplying keeps large scores
    finite.
    """

    scale: float
    softcap: float | None
    log: bool

    def to_keys(self, x: NDArray[Any]) -> None:
        if self.softcap is None and self.scale > 0:
            return
        masked = x == -np.inf
        if self.softcap is None:
            x *= -1 if self.scale else 0
        else:
            x *= self.scale / self.softcap
            np.tanh(x, x)
        x[masked] = -np.inf

    def to_weights(self, keys: NDArray[Any], greatest: NDArray[Any]) -> None:
        """With `log`, to their logarithms."""
        keys -= np.maximum(greatest, np.finfo(keys.dtype).min)
        if (factor := self.softcap or abs(self.scale)) not in (0, 1):
            keys *= factor
        if not self.log:
            np.exp(keys, keys)

    def to_shares(self, weights: NDArray[Any], total: NDArray[Any]) -> None:
        total = np.maximum(total, 1)  # The greatest key weighs 1, unless all are masked.
        if self.log:
            weights -= np.log(total)
        else:
            weights /= total


def softmax(
    x: NDArray[Any],
    axis: int = -1,
    scale: float = 1.0,
    softcap: float | None = None,
    log: bool = False,
    accumulator: DTypeLike = np.float64,
    scratch: NDArray[Any] | None = None,
) -> NDArray[Any]:
    """`scratch` is as in `reduce`."""
    steps = SoftmaxSteps(scale, softcap, log)
    values = np.empty_like(x, accumulator) if scratch is None else scratch
    with np.errstate(all="ignore"):
        values[...] = x
        steps.to_keys(values)
        greatest = values.max(axis, keepdims=True, initial=-np.inf)
        steps.to_weights(values, greatest)
        total = _sum(np.exp(values) if log else values, axis)
        steps.to_shares(values, total.reshape(greatest.shape))
    return values
