"""Element-by-element comparisons with the float64 references."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import reference
from ..ops import blocks
from ..ops.quantize import Quantized

# Matrix units truncate where IEEE arithmetic rounds, so a step may lose a whole last place.
FLOAT32_STEP_ERROR = 2.0**-23


def sum_error(terms: int, magnitude: NDArray[Any]) -> NDArray[Any]:
    """The most that a float32 sum can be off, in any order, given the sum of its terms' sizes."""
    return np.asarray((terms + 1) * FLOAT32_STEP_ERROR * magnitude)


def assert_rounded(actual: ArrayLike, exact: ArrayLike, error: ArrayLike = 0.0) -> None:
    """Each element must be what one rounding makes of a value within `error` of the exact one."""
    actual, exact = np.asarray(actual), np.asarray(exact, np.float64)
    if actual.shape != exact.shape:
        raise AssertionError(f"the result has shape {actual.shape}, not {exact.shape}")
    error = np.where(np.isfinite(exact), error, 0.0)
    low, high = (_rounded(end, actual.dtype) for end in (exact - error, exact + error))
    with np.errstate(invalid="ignore"):
        values = actual.astype(np.float64)
    wrong = np.where(np.isnan(low), ~np.isnan(values), ~((low <= values) & (values <= high)))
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
