"""The error bounds of the matrix product, and a product that is placed, run and checked."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import reference
from ..dtypes import FP8_TYPES, as_dtype
from ..ops import blocks
from ..ops.matmul import matmul, matmul_reduce_k
from ..ops.quantize import Quantized
from ..plugin import Device
from .checks import FLOAT32_STEP_ERROR, assert_rounded, assert_same_bits
from .data import integers
from .placement import ROWS, TIGHT, Output, Placement, place

Operand = NDArray[Any] | Quantized

_FLOAT32_STEP, _FLOAT64_STEP = FLOAT32_STEP_ERROR, 2.0**-52
# The accumulator of some FP8 units is this short. At full precision, sums leave it every 128.
_FP8_STEP, _FP8_RUN = 2.0**-13, 128
_TF32_ROUNDING = 2.0**-11
_EPILOGUE_STEPS, _ACTIVATION_STEPS = 4, 8
_STEEPEST_ACTIVATION = 1.13


def check_matmul(
    actual: ArrayLike,
    a: Operand,
    b: Operand,
    *,
    bias: NDArray[Any] | None = None,
    activation: str | None = None,
    c: NDArray[Any] | None = None,
    alpha: float = 1,
    beta: float = 1,
    precision: str = "full",
    **plan: Any,
) -> None:
    """`actual` must be what xk.matmul may make of these: within the bound, or exact if it can be.

    The options in `plan`, such as `split_k`, do not change the bound.
    """
    actual, wide_a, wide_b = np.asarray(actual), values_of(a), values_of(b)
    sums = reference.matmul(wide_a, wide_b)
    if actual.dtype == np.int32:
        exact = reference.epilogue(sums.astype(np.int32), bias, activation, c, alpha, beta)
        return assert_same_bits(actual, exact)
    step = _FLOAT64_STEP if np.float64 in (a.dtype, actual.dtype) else _FLOAT32_STEP
    terms = [np.asarray(each, np.float64) for each in (alpha, beta, bias, c) if each is not None]
    with np.errstate(invalid="ignore"):
        magnitude = reference.matmul(abs(wide_a), abs(wide_b))
        error = _relative_error(a, b, precision == "fast") * magnitude
        bias_size, c_size = (each if each is None else abs(values_of(each)) for each in (bias, c))
        size = reference.epilogue(abs(sums), bias_size, None, c_size, abs(alpha), abs(beta))
        # In eighths, so that an alpha such as 1/8 counts as exact.
        is_whole = all(_largest_integer(8 * each) < np.inf for each in terms)
        is_exact = is_whole and not np.any(error > 0) and 8 * _largest_integer(8 * size) < 1 / step
        is_plain = alpha == 1 and bias is None and c is None and a.dtype != np.int8
        error = abs(alpha) * error + (0 if is_exact or is_plain else _EPILOGUE_STEPS * step * size)
        if activation not in (None, "relu"):
            error = _STEEPEST_ACTIVATION * error + _ACTIVATION_STEPS * step * size
    error = np.where(np.isfinite(size), error, 0)
    assert_rounded(actual, reference.epilogue(sums, bias, activation, c, alpha, beta), error)


def check_k_sums(
    actual: ArrayLike,
    operand: Operand,
    name: str = "a",
    added_to: NDArray[Any] | None = None,
    fp8_by_fp8: bool = False,
) -> None:
    """`actual` must be the sums over K of `operand`, which is "a" or "b" of its product.

    In a product of `fp8_by_fp8` they may pass through the matrix unit's short accumulator.
    """
    values = values_of(operand)
    terms = values if name == "a" or values.ndim == 1 else values.swapaxes(-1, -2)
    if added_to is not None:
        terms = np.concatenate([terms, added_to[..., None]], -1, dtype=np.float64)
    actual, count = np.asarray(actual), terms.shape[-1]
    step = _FLOAT64_STEP if actual.dtype == np.float64 else _FLOAT32_STEP
    is_exact = actual.dtype == np.int32 or count * _largest_integer(terms) <= 2 / step
    share = 0.0 if is_exact else (count + 2) * step
    if fp8_by_fp8:
        share += _short_sum_error(min(count, _FP8_RUN), operand)
    with np.errstate(invalid="ignore"):
        assert_rounded(actual, terms.sum(-1), share * abs(terms).sum(-1) if share else 0)


def values_of(operand: Operand) -> NDArray[Any]:
    """In float64."""
    if not isinstance(operand, Quantized):
        return operand.astype(np.float64)
    scales = operand.scale.reshape(blocks.counts(operand.block, operand.shape))
    return reference.dequantize(operand.data, scales, blocks.sizes(operand.block, operand.shape))


def _relative_error(a: Operand, b: Operand, fast: bool) -> float:
    """The most that a sum can be off, as a share of the sum of its terms' sizes."""
    k = a.shape[-1]
    scaled = sum(isinstance(each, Quantized) for each in (a, b))
    if a.dtype == b.dtype == np.int8 and not scaled:
        return 0.0
    step = _FLOAT64_STEP if a.dtype == np.float64 else _FLOAT32_STEP
    largest_a, largest_b = (_largest_integer(values_of(each)) for each in (a, b))
    error = 0.0 if k * largest_a * largest_b <= 2 / step else (k + 1 + 2 * scaled) * step
    if _are_fp8(a, b):
        error += _short_sum_error(k if fast else min(k, _FP8_RUN), a, b)
    if fast and a.dtype == np.float32 and max(largest_a, largest_b) > 1 / _TF32_ROUNDING:
        error += (1 + _TF32_ROUNDING) ** 2 - 1
    return error


def _are_fp8(*operands: Operand) -> bool:
    return all(as_dtype(each.dtype, "dtype") in FP8_TYPES for each in operands)


def _short_sum_error(run: int, *factors: Operand) -> float:
    """Of `run` terms in an FP8 unit's accumulator. Small whole numbers are exact there too."""
    data = [each.data if isinstance(each, Quantized) else each for each in factors]
    is_exact = run * np.prod([_largest_integer(values_of(each)) for each in data]) <= 1 / _FP8_STEP
    return 0.0 if is_exact else (run + 1) * _FP8_STEP


def _largest_integer(values: NDArray[Any]) -> float:
    """The largest finite magnitude, or infinity if the values are not all whole."""
    finite = values[np.isfinite(values)]
    return float(abs(finite).max(initial=0)) if (finite == np.rint(finite)).all() else float("inf")


def with_scales(data: NDArray[Any], block: blocks.Block, seed: int = 0) -> Quantized:
    """`data` with scales that are powers of two, under which sums of small integers stay exact."""
    shape = () if block is None else blocks.counts(block, data.shape)
    exponents = integers(shape, "float32", seed + 100, limit=1) + (block is None) + 1
    return Quantized(data, np.asarray(2**exponents, np.float32), block)


def place_operand(operand: Operand, device: Device, placement: Placement = ROWS) -> Any:
    """As `place`. Scales lie in the data's order, and fill their allocation if the data does."""
    if not isinstance(operand, Quantized):
        return place(operand, device, placement)
    data, scale = (place(each, device, placement) for each in (operand.data, operand.scale))
    return Quantized(data, scale, operand.block)


def multiply(
    device: Device,
    a: Operand,
    b: Operand,
    layout: tuple[Placement, Placement] = (ROWS, ROWS),
    out: Placement = ROWS,
    out_dtype: Any = None,
    operand: str | None = None,
    **options: Any,
) -> Any:
    """The checked product of arrays that lie amid NaN, stored amid guards.

    With `operand`, that and its checked sums over K.
    """
    no_k = np.empty((*b.shape[:-2], 0, b.shape[-1]) if b.ndim > 1 else 0)
    shape = np.matmul(np.empty((*a.shape[:-1], 0)), no_k).shape
    output = Output(shape, out_dtype or a.dtype, device, out)
    operands = place_operand(a, device, layout[0]), place_operand(b, device, layout[1])
    placed = {
        name: place(value, device, TIGHT if out == TIGHT else ROWS)
        for name, value in options.items()
        if isinstance(value, np.ndarray)
    }
    arguments = {**options, **placed, "out": output.array}
    if operand:
        returned, sums = matmul_reduce_k(*operands, operand=operand, **arguments)
        check_k_sums(sums.numpy(), a if operand == "a" else b, operand, fp8_by_fp8=_are_fp8(a, b))
    else:
        returned = matmul(*operands, **arguments)
    if returned is not output.array:
        raise AssertionError("the op did not return its out")
    result = output.read()
    check_matmul(result, a, b, **options)
    return (result, sums.numpy()) if operand else result
