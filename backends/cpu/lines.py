"""A group of lines as they go through a fold: widened, changed, reduced and stored."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xkern import reference

from . import casts
from .pieces import Pieces
from .workspace import Workspace

Step = Callable[[NDArray[Any]], object]

_UFUNCS: dict[str, np.ufunc] = {"sum": np.add, "max": np.maximum, "min": np.minimum}
_LONG_ROW = 2048  # Beside shorter ones, the time that NumPy's `reduce` takes to start shows.


class Lines:
    """Lines that are one piece are held between passes. Longer ones are read anew in each."""

    def __init__(
        self, pieces: Pieces, x: NDArray[Any], accumulator: np.dtype[Any], space: Workspace
    ) -> None:
        self._pieces, self._x, self._accumulator, self._space = pieces, x, accumulator, space
        self._steps: list[Step] = []
        self._held = self._widened(x) if pieces.has_one_part else None

    def change(self, step: Step) -> None:
        """`step` changes an array of the values in place. It never gets the caller's."""
        self._steps.append(step)
        if self._held is self._x:
            self._held = self._widened(self._x)
        if self._held is not None:
            step(self._held)

    def fold(self, op: str, term: np.ufunc | None = None) -> NDArray[Any]:
        """The reduction of each line's values, or of `term` of them, with the axes kept."""
        compared = self._accumulator
        if op == "absmax":
            # As in the reference's scales, magnitudes are compared by their bits.
            op, term, compared = "max", np.abs, np.dtype(f"i{compared.itemsize}")

        def of_part(values: NDArray[Any]) -> NDArray[Any]:
            if term:
                values = term(values, self._space.array("terms", values.shape, values.dtype))
            return _folded(values.view(compared), op, self._pieces.folded)

        parts = map(of_part, self._values())
        totals = next(parts)
        if self._held is None and op == "sum" and compared == np.float32:
            totals = totals.astype(np.float64)  # A running total of many parts would drift.
        for part in parts:
            _UFUNCS[op](totals, part, out=totals)
        return totals.astype(compared, copy=False).view(self._accumulator)

    def store(self, out: NDArray[Any]) -> None:
        for part, values in zip(self._pieces.parts(), self._values(), strict=True):
            casts.narrow(out[part], values, self._space)

    def _values(self) -> Iterator[NDArray[Any]]:
        if self._held is not None:
            yield self._held
            return
        for part in self._pieces.parts():
            values = self._widened(self._x[part])
            for step in self._steps:
                step(values)
            yield values

    def _widened(self, piece: NDArray[Any]) -> NDArray[Any]:
        is_ready = piece.dtype == self._accumulator and piece.strides[-1] == piece.itemsize
        if is_ready and not self._steps:
            return piece
        values = self._space.array("values", piece.shape, self._accumulator)
        casts.widen(values, piece, self._space)
        return values


def _folded(values: NDArray[Any], op: str, axes: Sequence[int]) -> NDArray[Any]:
    """A new array. The slowest axes go first, since NumPy takes whole rows at a time there."""
    for axis in axes:
        shape, length = (*values.shape[:axis], 1, *values.shape[axis + 1 :]), values.shape[axis]
        if axis == values.ndim - 1 and length < _LONG_ROW:
            starts = np.arange(0, values.size, length)
            totals = _UFUNCS[op].reduceat(values.ravel(), starts, dtype=values.dtype)
        else:
            totals = reference.reduce(values, op, axis, values.dtype)
        values = totals.reshape(shape)
    return values if axes else values.copy()
