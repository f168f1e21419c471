"""NumPy views of a call's pointers."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xkern.plugin import Layout

Viewer = Callable[[int], NDArray[Any]]

_UNSIGNED = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}


def values_at(layout: Layout) -> Viewer:
    """Making a view takes as long as a small cast, and a loop's arrays return to a few places.

    The views that are kept own no memory, and so hold on to none.
    """
    return functools.lru_cache(4)(layout.viewer(layout.dtype.numpy))


def bits_at(layout: Layout) -> Viewer:
    return values_at(layout._replace(dtype=layout.dtype.bits))


def bits_of(array: NDArray[Any]) -> NDArray[Any]:
    return array.view(_UNSIGNED[array.itemsize])
