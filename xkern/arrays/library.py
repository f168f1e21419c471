"""What the dispatcher needs from an array library."""

from __future__ import annotations

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping
from typing import TYPE_CHECKING, Any

from ..dtypes import uint8
from ..layout import VECTOR_BYTES, Layout
from ..plugin import Device, Memory

if TYPE_CHECKING:
    from ..runtime.op import Call, Dispatch, Op
    from ..runtime.script import Script

# An array's own device, or the memory that its framework put it in, or None if it may go anywhere.
Place = Device | Memory | None


class Library(ABC):
    """`size`, `pointer` and `mark_written` run on every call, so most are builtins."""

    noun: str
    # Whether its arrays are reached through DLPack at each call, and so have no `pointer`.
    is_foreign = False
    is_immutable = False
    results_of: Library | None = None  # The library of its results, if that is another.
    pointer: Callable[[Any], int]
    # Anything quick to read that tells most arrays of different sizes apart.
    size: Callable[[Any], Hashable] = type
    # The attributes that, with its type and pointer, settle what the other methods say of an array.
    facts: tuple[str, ...]

    def inspect(self, arrays: list[Any], key: list[Any]) -> list[int]:
        """Each array's pointer, or 0 for None. May raise anything for another library's array.

        Adds to `key` all that settles what the other methods say of each.
        """
        facts = operator.attrgetter(*self.facts)
        pointers = [0 if array is None else self.pointer(array) for array in arrays]
        for array, pointer in zip(arrays, pointers, strict=True):
            key += (type(array), array is None or facts(array), pointer % VECTOR_BYTES)
        return pointers

    def differences(self, arrays: Mapping[str, Any], script: Script) -> list[str]:
        """Conditions on the named variables. Unless one holds, only their pointers are new."""
        conditions = []
        for name, array in arrays.items():
            conditions.append(f"type({name}) is not {script.name('type', type(array))}")
            conditions += (
                f"{name}.{fact} != {script.name('fact', operator.attrgetter(fact)(array))}"
                for fact in self.facts
            )
        return conditions

    def pointer_text(self, name: str, script: Script) -> str:
        """An expression for the pointer of the named variable."""
        return f"{script.name('pointer', self.pointer)}({name})"

    def stream_text(self, array: Any, script: Script) -> str:
        """An expression for what `stream_getter` gives."""
        return f"{script.name('stream', self.stream_getter(array))}()"

    @abstractmethod
    def layout(self, array: Any, name: str) -> Layout: ...

    @abstractmethod
    def place(self, array: Any) -> Place: ...

    @abstractmethod
    def allocator(self, layout: Layout, beside: Any) -> Callable[[], Any]:
        """A function that makes an array of `layout` where `beside` is. It holds no array.

        The layout may have gaps, but no negative strides.
        """

    def aligned_allocator(self, layout: Layout, beside: Any) -> Callable[[], Any]:
        """As `allocator`, for kernels that run on the host. Arrays start as they do on a GPU."""
        return self.allocator(layout, beside)

    def scratch_allocator(self, nbytes: int, beside: Any) -> Callable[[], tuple[int, object]]:
        """A function that gives a pointer to `nbytes` where `beside` is, and what keeps them."""
        allocate, pointer = self.allocator(Layout.dense([nbytes], uint8), beside), self.pointer
        return lambda: (pointer(array := allocate()), array)

    @abstractmethod
    def scalar(self, value: float, beside: Any) -> Any:
        """A float32 array with no axes, where `beside` is."""

    @abstractmethod
    def require_usable(self, array: Any, name: str, written: bool) -> None:
        """Raise TypeError or ValueError if an op cannot read, or write, `array`."""

    def detour(
        self, op: Op, arrays: list[Any], options: tuple[Any, ...], dispatch: Dispatch
    ) -> Call | None:
        """What serves these arrays, if the op cannot run on them directly. It gets no pointers."""
        return None

    def stream_getter(self, array: Any) -> Callable[[], int]:
        """A function that gives the library's current stream on the device of `array`."""
        return lambda: 0

    def is_plain(self, array: Any) -> bool:
        """Whether the array's bytes are its values, aligned and in this machine's order."""
        return True

    def plain_copy(self, array: Any) -> Any:
        return array

    def mark_written(self, array: Any) -> None:  # noqa: B027
        """Tell the library that an op changes `array` in place."""


def require_writable(writable: bool, name: str) -> None:
    if not writable:
        raise ValueError(f"{name} is read-only; it must be writable")
