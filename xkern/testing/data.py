"""Seeded inputs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..dtypes import as_dtype
from ..plugin import HOST, Device

SMALLEST_NORMAL_FLOAT16 = 2.0**-14


def normal(shape: Sequence[int], dtype: Any, seed: int = 0) -> NDArray[Any]:
    """Standard normal values. None is subnormal, since some matrix units flush those."""
    values = np.asarray(np.random.default_rng(seed).standard_normal(shape, np.float32))
    values[np.abs(values) < SMALLEST_NORMAL_FLOAT16] = 0
    return values.astype(as_dtype(dtype, "dtype").numpy)


def integers(shape: Sequence[int], dtype: Any, seed: int = 0, limit: int = 3) -> NDArray[Any]:
    """Whole numbers from -limit to limit, whose sums are exact in any order."""
    values = np.random.default_rng(seed).integers(-limit, limit, shape, np.int16, endpoint=True)
    return np.asarray(values).astype(as_dtype(dtype, "dtype").numpy)


def has_own_memory(device: Device) -> bool:
    """Whether a device is an accelerator, and so quick enough for large inputs."""
    return device.memory != HOST
