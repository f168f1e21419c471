"""The matrix product, its scaled operands and its epilogue."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .convert import multipliers


def matmul(
    a: NDArray[Any], b: NDArray[Any], accumulator: DTypeLike = np.float64, out: Any = None
) -> NDArray[Any]:
    """`a @ b` in the accumulator's type, not yet rounded to the result's."""
    with np.errstate(all="ignore"):  # Infinities and NaN are values here, not faults.
        return np.asarray(np.matmul(widen(a, accumulator), widen(b, accumulator), out))


def widen(operand: NDArray[Any], dtype: DTypeLike) -> NDArray[Any]:
    """In lines that BLAS takes. A matrix that is broadcast over a batch is converted once."""
    has_lines = (
        min(operand.shape[-2:], default=1) == 1 or min(operand.strides[-2:]) == operand.itemsize
    )
    is_ready = operand.dtype == dtype and has_lines
    if is_ready or 0 not in operand.strides[:-2]:
        return operand.astype(dtype, copy=not is_ready)
    stored = operand[tuple(slice(None if stride else 1) for stride in operand.strides[:-2])]
    return np.broadcast_to(stored.astype(dtype), operand.shape)


def dequantize(
    data: NDArray[Any],
    scales: NDArray[Any],
    block: Sequence[int],
    accumulator: DTypeLike = np.float64,
) -> NDArray[Any]:
    """The values of a scaled operand. `scales` and `block` have an entry for each of its axes."""
    with np.errstate(all="ignore"):
        return np.asarray(widen(data, accumulator) * multipliers(scales, block, data.shape))


def epilogue(
    sums: NDArray[Any],
    bias: NDArray[Any] | None = None,
    activation: str | None = None,
    c: NDArray[Any] | None = None,
    alpha: float = 1,
    beta: float = 1,
) -> NDArray[Any]:
    """`activation(alpha * sums + beta * c + bias)` in the type of `sums`. Integers wrap."""
    own = sums.dtype.type
    with np.errstate(all="ignore"):
        values = sums if alpha == 1 else own(alpha) * sums
        if c is not None and beta:
            values = values + own(beta) * widen(c, own)
        if bias is not None:
            values = values + widen(bias, own)
        return np.asarray(_ACTIVATIONS[activation](values) if activation else values)


def _gelu(x: NDArray[Any]) -> NDArray[Any]:
    arguments = (np.ravel(x) * -math.sqrt(0.5)).tolist()  # NumPy has no erfc.
    return np.asarray(x * (np.fromiter(map(math.erfc, arguments), x.dtype).reshape(x.shape) / 2))


def _gelu_tanh(x: NDArray[Any]) -> NDArray[Any]:
    # The same as x * (1 + tanh(y)) / 2, which cancels where y is negative.
    y = math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)
    return np.asarray(x / (1 + np.exp(-2 * y)))


_ACTIVATIONS: dict[str, Callable[[NDArray[Any]], NDArray[Any]]] = {
    "relu": lambda x: np.maximum(x, 0),
    "gelu": _gelu,
    "gelu_tanh": _gelu_tanh,
    "silu": lambda x: x / (1 + np.exp(-x)),
}
