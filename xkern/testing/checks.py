"""Element-by-element comparisons with the float64 references."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import reference
from ..ops import blocks
from ..ops.quantize import Quantized

# Matrix units truncate where IEEE arithmetic rounds, so a step may lose a whole last place.
_FLOAT32_STEP_ERROR = 2.0**-23


def sum_error(terms: int, magnitude: NDArray[Any]) -> NDArray[Any]:
    """The most that a float32 sum can be off, in any order, given the sum of its terms' sizes."""
    return np.asarray((terms + 1) * _FLOAT32_STEP_ERROR * magnitude)


def assert_rounded(actual: ArrayLike, exact: ArrayLike, error: ArrayLike = 0.0) -> None:
    """Each element must be what one rounding makes of a value within `error` of the exact one."""
    actual, exact = np.asarray(actual), np.asarray(exact, np.float64)
    if actual.shape != exact.shape:
        raise AssertionError(f"the result has shape {actual.shape}, not {exact.shape}")
    error = np.where(np.isfinite(exact), error, 0.0)
    low, high = (_rounded(end, actual.dtype) for end in (exact - error, exact + error))
    with np.errstate(invalid="ignore"):
        values = actual.astype(np.float64)
    wrong = np.where(np.isnan(exact), ~np.isnan(values), ~((low <= values) & (values <= high)))
    _report(wrong, got=values, lowest=low, highest=high)


def assert_same_bits(actual: ArrayLike, expected: ArrayLike) -> None:
    actual, expected = np.asarray(actual), np.asarray(expected)
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        raise AssertionError(
            f"the result is {actual.dtype}{actual.shape}, not {expected.dtype}{expected.shape}"
        )
    bits = f"u{actual.itemsize}"
    _report(actual.view(bits) != expected.view(bits), got=actual, expected=expected)


def assert_same_values(actual: ArrayLike, expected: ArrayLike) -> None:
    """The same bits, except that any NaN may stand for any other."""
    actual, expected = np.array(actual), np.asarray(expected)
    if (actual.shape, actual.dtype) == (expected.shape, expected.dtype):
        with np.errstate(invalid="ignore"):
            np.copyto(actual, expected, where=np.isnan(actual) & np.isnan(expected))
    assert_same_bits(actual, expected)


def check_quantized(actual: Quantized, x: NDArray[Any]) -> None:
    """The data and scales must be the very ones that the reference makes of `x`."""
    data, scales = reference.quantize(x, actual.dtype, blocks.sizes(actual.block, x.shape))
    counts = blocks.counts(actual.block, x.shape)
    scales = np.broadcast_to(scales, counts)  # An empty axis may have no blocks.
    assert_same_values(actual.scale, scales.reshape(()) if actual.block is None else scales)
    assert_same_values(actual.data, data)


def check_matmul(actual: ArrayLike, a: NDArray[Any], b: NDArray[Any]) -> None:
    """`actual` must be `a @ b` summed in float32 and rounded once: exactly, if that can be."""
    wide_a, wide_b = a.astype(np.float64), b.astype(np.float64)
    k = a.shape[-1]
    exact = reference.matmul(wide_a, wide_b)
    if k * _largest_integer(wide_a) * _largest_integer(wide_b) <= 2**24:
        assert_rounded(actual, exact)
    else:
        assert_rounded(actual, exact, sum_error(k, reference.matmul(abs(wide_a), abs(wide_b))))


def _largest_integer(values: NDArray[Any]) -> float:
    """The largest finite magnitude, or infinity if the values are not all whole."""
    finite = values[np.isfinite(values)]
    return float(abs(finite).max(initial=0)) if (finite == np.rint(finite)).all() else float("inf")


def _rounded(values: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    out = np.empty(np.shape(values), dtype)
    reference.round_into(out, values)
    return out.astype(np.float64)


def _report(wrong: NDArray[Any], **columns: NDArray[Any]) -> None:
    if not wrong.any():
        return
    places = np.argwhere(wrong)
    lines = [
        f"{len(places)} of {wrong.size} elements are wrong, between indices"
        f" {places.min(0).tolist()} and {places.max(0).tolist()}"
    ]
    for index in places[:8].tolist():
        found = ", ".join(f"{name} {values[tuple(index)]}" for name, values in columns.items())
        lines.append(f"  {index}: {found}")
    raise AssertionError("\n".join(lines))
