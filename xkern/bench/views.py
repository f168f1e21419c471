"""Random inputs that lie as users' arrays do: dense, transposed or cut from a larger array."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..dtypes import DType
from .arenas import Arena

_MARGIN = 64


def random_view(arena: Arena, shape: Sequence[int], dtype: DType, view: str = "") -> Any:
    """`view` is "", "transposed", "sliced", "offset" or "stepped". A view has two axes or more."""
    if not view:
        return arena.random(shape, dtype)
    *batch, rows, columns = shape
    if view == "transposed":
        return arena.random((*batch, columns, rows), dtype).swapaxes(-1, -2)
    if view == "stepped":
        return arena.random((*batch, 2 * rows, columns), dtype)[..., ::2, :]
    skipped = {"sliced": _MARGIN, "offset": 1}[view]
    return arena.random((*batch, rows, skipped + columns), dtype)[..., skipped:]


def named(*words: object) -> str:
    """A case's name. Shapes are joined by x, and what is empty or false is left out."""
    return " ".join(
        "x".join(map(str, word)) if type(word) in (tuple, list) else str(word)  # type: ignore[call-overload]
        for word in words
        if word
    )
