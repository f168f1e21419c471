"""NumPy views of a call's pointers."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

from xkern.plugin import Layout

Viewer = Callable[[int], NDArray[Any]]


def values_at(layout: Layout) -> Viewer:
    """Making a view takes as long as a small cast, and a loop's arrays return to a few places.

    The views that are kept own no memory, and so hold on to none.
    """
    return functools.lru_cache(4)(layout.viewer(layout.dtype.numpy))


def bits_at(layout: Layout) -> Viewer:
    return values_at(layout._replace(dtype=layout.dtype.bits))
