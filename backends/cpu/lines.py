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
    """Each fold, and the store, is a pass over the parts that first makes any changes that are due.

    Between passes the values are kept in the workspace if there is one part, or else in `result` if
    that can hold them. Otherwise each pass widens and changes them anew.
    """

    def __init__(
        self,
        pieces: Pieces,
        x: NDArray[Any],
        accumulator: np.dtype[Any],
        space: Workspace,
        result: NDArray[Any] | None = None,
    ) -> None:
        self._pieces, self._accumulator, self._space = pieces, accumulator, space
        self._source, self._room = x, None
        self._due: list[Step] = []
        if (
            result is not None
            and self._are_wide_rows(result)
            and (result.flags.c_contiguous or not pieces.has_one_part)
        ):
            self._room = result
        elif pieces.has_one_part:
            self._room = space.array("values", x.shape, accumulator)

    def change(self, step: Step) -> None:
        """`step` changes an array of the values in place."""
        self._due.append(step)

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
        if op == "sum" and compared == np.float32 and not self._pieces.has_one_part:
            totals = totals.astype(np.float64)  # A running total of many parts would drift.
        for part in parts:
            _UFUNCS[op](totals, part, out=totals)
        if op == "sum":
            totals = totals + 0  # Sums start at 0, and so are never -0.
        return totals.astype(compared, copy=False).view(self._accumulator)

    def store(self, out: NDArray[Any]) -> None:
        for part, values in zip(self._pieces.parts(), self._values(), strict=True):
            if self._room is not out:
                casts.narrow(out[part], values, self._space)

    def _values(self) -> Iterator[NDArray[Any]]:
        """One pass, which must be taken to its end."""
        source, room = self._source, self._room
        if not self._due and self._are_wide_rows(source):
            yield from (source[part] for part in self._pieces.parts())
            return
        for part in self._pieces.parts():
            piece = source[part]
            if room is None:
                values = self._space.array("values", piece.shape, self._accumulator)
            else:
                values = room[part]
            if source is not room:
                casts.widen(values, piece, self._space)
            for step in self._due:
                step(values)
            yield values
        if room is not None:
            self._source, self._due = room, []

    def _are_wide_rows(self, array: NDArray[Any]) -> bool:
        return bool(array.dtype == self._accumulator and array.strides[-1] == array.itemsize)


def _folded(values: NDArray[Any], op: str, axes: Sequence[int]) -> NDArray[Any]:
    """The slowest axes go first, since NumPy takes whole rows at a time there."""
    for axis in axes:
        shape, length = (*values.shape[:axis], 1, *values.shape[axis + 1 :]), values.shape[axis]
        if axis == values.ndim - 1 and length < _LONG_ROW:
            starts = np.arange(0, values.size, length)
            totals = _UFUNCS[op].reduceat(values.ravel(), starts, dtype=values.dtype)
        else:
            totals = reference.reduce(values, op, axis, values.dtype)
        values = totals.reshape(shape)
    return values
