"""Conversion, the predicated copy and quantization. Their arithmetic is float32 by definition."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from ..dtypes import LARGEST, as_dtype

_LEAST_SCALE = np.float32(2.0**-126)


@functools.cache  # NumPy takes as long to name a type as to cast a thousand elements.
def _largest(dtype: np.dtype[Any]) -> float | None:
    return LARGEST.get(as_dtype(dtype, "dtype"))


def convert(
    x: NDArray[Any], dtype: DTypeLike, multiplier: ArrayLike | None = None, saturate: bool = True
) -> NDArray[Any]:
    """`x * multiplier` in float32, rounded once to nearest even."""
    out = np.empty(x.shape, dtype)
    convert_into(out, x, multiplier, saturate)
    return out


def convert_into(
    out: NDArray[Any],
    x: NDArray[Any],
    multiplier: ArrayLike | None = None,
    saturate: bool = True,
    quantizes: bool = False,
) -> None:
    """If it `quantizes` by a given scale, an infinite `x` does not saturate in FP8, but is NaN."""
    largest = _largest(out.dtype)
    with np.errstate(all="ignore"):  # Infinities and NaN are values here, not faults.
        if multiplier is None and not largest and np.dtype(np.float32) in (x.dtype, out.dtype):
            return np.copyto(out, x, casting="unsafe")
        values = x.astype(np.float32)
        before_rounding(values, out.dtype, multiplier, quantizes)
        if out.dtype == np.int8:
            np.rint(values.clip(-128, 127, values), out=values)
            values[np.isnan(values)] = 0
        elif largest and saturate:
            values.clip(-largest, largest, values)
        return np.copyto(out, values, casting="unsafe")


def before_rounding(
    values: NDArray[Any], dtype: np.dtype[Any], multiplier: ArrayLike | None, quantizes: bool
) -> None:
    """What `convert_into` does to its float32 values before it rounds them to `dtype`, in place."""
    if quantizes and dtype != np.int8:
        values[np.isinf(values)] = np.nan
    if multiplier is not None:
        values *= np.asarray(multiplier, np.float32)


def copy_into(
    out: NDArray[Any],
    src: NDArray[Any],
    where: NDArray[Any] | None = None,
    lengths: NDArray[Any] | None = None,
    fill: ArrayLike | None = None,
) -> None:
    """`src` has the rank and dtype of `out`. The masks suit the part that is inside both."""
    shape = tuple(map(min, src.shape, out.shape))
    inside: tuple[Any, ...] = (*map(slice, shape), ...)
    where = mask_of(shape, where, lengths)
    if where is None:
        out[inside] = src[inside]
    elif fill is None:
        np.copyto(out[inside], src[inside], where=where)
    else:
        out[inside] = np.where(where, src[inside], np.asarray(fill, out.dtype))
    if fill is not None:
        fill_beyond(out, shape, fill)


def mask_of(
    shape: Sequence[int], where: NDArray[Any] | None, lengths: NDArray[Any] | None
) -> NDArray[Any] | None:
    """Both masks as one, which broadcasts to `shape`."""
    if lengths is None:
        return where
    after = (None,) * (len(shape) - lengths.ndim - 1)
    within = (np.arange(shape[lengths.ndim]) < lengths[..., None])[(..., *after)]
    return np.asarray(within if where is None else where & within)


def fill_beyond(out: NDArray[Any], shape: Sequence[int], fill: ArrayLike) -> None:
    for axis, extent in enumerate(shape):
        if extent < out.shape[axis]:
            out[(*map(slice, shape[:axis]), slice(extent, None))] = fill


def _block_scales(x: NDArray[Any], dtype: np.dtype[Any], block: Sequence[int]) -> NDArray[Any]:
    """The scale of each block. `block` has a size for every axis, and an empty axis has one."""
    # Magnitudes are ordered as their bits are, with NaN above all, and integers are quicker.
    magnitudes = np.asarray(np.abs(x)).view(np.int32)
    for axis in reversed(range(x.ndim)):
        if block[axis] >= x.shape[axis] and (block[axis] > 1 or not x.shape[axis]):
            magnitudes = magnitudes.max(axis, keepdims=True, initial=0)
        elif block[axis] > 1:
            starts = np.arange(0, x.shape[axis], block[axis])
            magnitudes = np.maximum.reduceat(magnitudes, starts, axis)
    return scales_of(magnitudes.view(np.float32), dtype)


def scales_of(absmax: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Of blocks whose largest magnitudes are `absmax`, for data of `dtype`."""
    return np.asarray(np.maximum(absmax / np.float32(_largest(dtype)), _LEAST_SCALE))


def multipliers(
    scales: NDArray[Any], block: Sequence[int], shape: Sequence[int], reciprocal: bool = False
) -> NDArray[Any]:
    """Each block's scale, or its reciprocal, in an array that broadcasts to `shape`."""
    result = np.asarray(scales)
    if reciprocal:
        with np.errstate(all="ignore"):
            result = np.asarray(np.float32(1) / scales)
    for axis in reversed(range(len(shape))):
        if block[axis] > 1 and result.shape[axis] > 1:
            repeated = np.repeat(result, block[axis], axis)
            result = repeated[(*[slice(None)] * axis, slice(shape[axis]))]
    return result


def quantize(
    x: NDArray[Any], dtype: DTypeLike, block: Sequence[int]
) -> tuple[NDArray[Any], NDArray[Any]]:
    """The data, and the scales."""
    data = np.empty(x.shape, dtype)
    return data, quantize_into(data, x, block)


def quantize_into(data: NDArray[Any], x: NDArray[Any], block: Sequence[int]) -> NDArray[Any]:
    """Fill `data` and return the scales."""
    with np.errstate(all="ignore"):
        x = x.astype(np.float32, order="C", copy=False)
        scales = _block_scales(x, data.dtype, block)
    convert_into(data, x, multipliers(scales, block, x.shape, reciprocal=True))
    return scales
