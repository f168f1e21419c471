"""How an op describes itself to the dispatcher."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from ..layout import Layout


class Resolved(NamedTuple):
    """A valid call: its problem, and the layout of each output, given or yet to be made."""

    problem: Hashable
    outputs: tuple[Layout, ...]
    reads_outputs: bool = False  # Whether what the given outputs hold now has any effect.


class Op:
    """`resolve` takes each array's layout (None if absent), inputs first, and then the options.

    It raises TypeError or ValueError for a bad call, and runs only on a miss of the plan cache.
    An output may be exactly one of the inputs named in `in_place`, element for element.
    """

    def __init__(
        self,
        name: str,
        inputs: tuple[str, ...],
        outputs: tuple[str, ...],
        resolve: Callable[..., Resolved],
        in_place: tuple[str, ...] = (),
    ) -> None:
        self.name = name
        self.arrays = inputs + outputs
        self.output_slots = range(len(inputs), len(self.arrays))
        self.resolve = resolve
        self.in_place = in_place


# Takes the arrays, their pointers and the scalars, and fills in the absent outputs. One that
# returns True also takes any arrays with no pointers, and returns False unless they are its kind.
Call = Callable[[list[Any], Any, tuple[Any, ...]], bool | None]
Dispatch = Callable[[Op, list[Any], tuple[Any, ...], tuple[Any, ...]], None]
