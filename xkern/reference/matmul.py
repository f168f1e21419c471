"""The matrix product."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray


def matmul(a: NDArray[Any], b: NDArray[Any], accumulator: DTypeLike = np.float64) -> NDArray[Any]:
    """`a @ b` in the accumulator's type, not yet rounded to the result's."""
    with np.errstate(all="ignore"):  # Infinities and NaN are values here, not faults.
        return np.asarray(np.matmul(_widen(a, accumulator), _widen(b, accumulator)))


def _widen(operand: NDArray[Any], dtype: DTypeLike) -> NDArray[Any]:
    """Convert a matrix that is broadcast over a batch once, not once for each use."""
    if 0 not in operand.strides[:-2]:
        return operand.astype(dtype)
    stored = operand[tuple(slice(None if stride else 1) for stride in operand.strides[:-2])]
    return np.broadcast_to(stored.astype(dtype), operand.shape)
