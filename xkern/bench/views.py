"""Random inputs that lie as users' arrays do: dense, transposed or cut from a larger array."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from ..dtypes import DType
from .arenas import Arena

_MARGIN = 64


class Permuted(NamedTuple):
    """A row-major array seen through NumPy's `transpose(axes)`, or PyTorch's `permute(axes)`."""

    axes: tuple[int, ...]

    def __str__(self) -> str:
        return f"permuted {listed(self.axes)}"

    def stored(self, shape: Sequence[int]) -> tuple[int, ...]:
        """The shape of the array whose view has `shape`."""
        return tuple(shape[self.axes.index(axis)] for axis in range(len(shape)))

    def of(self, array: Any) -> Any:
        """By exchanges, which every library spells alike."""
        order = sorted(self.axes)
        for place, axis in enumerate(self.axes):
            other = order.index(axis)
            order[place], order[other] = axis, order[place]
            array = array.swapaxes(place, other)
        return array


# A word is "", "transposed", "sliced", "offset" or "stepped".
View = str | Permuted


def random_view(arena: Arena, shape: Sequence[int], dtype: DType, view: View = "") -> Any:
    """`shape` is that of the view, which has two axes or more."""
    if not view:
        return arena.random(shape, dtype)
    if isinstance(view, Permuted):
        return view.of(arena.random(view.stored(shape), dtype))
    *batch, rows, columns = shape
    if view == "transposed":
        return arena.random((*batch, columns, rows), dtype).swapaxes(-1, -2)
    if view == "stepped":
        return arena.random((*batch, 2 * rows, columns), dtype)[..., ::2, :]
    skipped = {"sliced": _MARGIN, "offset": 1}[view]
    return arena.random((*batch, rows, skipped + columns), dtype)[..., skipped:]


def listed(axes: Sequence[int]) -> str:
    return ",".join(map(str, axes))


def named(*words: object) -> str:
    """A case's name. Shapes are joined by x, and what is empty or false is left out."""
    return " ".join(
        "x".join(map(str, word)) if type(word) in (tuple, list) else str(word)  # type: ignore[call-overload]
        for word in words
        if word
    )
