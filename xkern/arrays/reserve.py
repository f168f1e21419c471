"""Keeps a few freed blocks of device memory, since asking a driver costs as much as a launch."""

from __future__ import annotations

import functools
from collections.abc import Callable

from ..errors import DeviceError
from ..plugin import HOST, Allocation, Device

MOST_BYTES = 1 << 28
_MOST_SIZES, _BLOCKS_OF_A_SIZE = 256, 4
# The work on a larger array hides the driver's time.
_LARGEST_BLOCK = 1 << 25


class _Reserve:
    """Threads share it with no lock: each change is one call of a builtin."""

    def __init__(self) -> None:
        self.shelves: dict[int, list[Allocation]] = {}  # Free blocks, by their size.
        # Were a lease their only holder, the collector of cycles would free what it then shelves.
        self.lent: dict[int, Allocation] = {}


class _Lease:
    """Shelves its block when it is dropped. That is safe, since all its users are in stream 0."""

    __slots__ = ("nbytes", "pointer", "reserve")

    def __init__(self, reserve: _Reserve, pointer: int, nbytes: int) -> None:
        self.reserve, self.pointer, self.nbytes = reserve, pointer, nbytes

    def __del__(self, most: int = _BLOCKS_OF_A_SIZE) -> None:
        block = self.reserve.lent.pop(self.pointer)
        shelf = self.reserve.shelves.get(self.nbytes)
        if shelf is not None and len(shelf) < most:
            shelf.append(block)


@functools.cache
def _reserve_of(device: Device) -> _Reserve:
    return _Reserve()


def release(device: Device) -> None:
    """Give the free blocks back to the driver."""
    _reserve_of(device).shelves.clear()


def allocator(device: Device, nbytes: int) -> Callable[[], tuple[int, object]]:
    """A function that gives a pointer to `nbytes` of memory, and what keeps it."""
    if device.memory == HOST:
        return functools.partial(device.allocate, nbytes)
    reserve = _reserve_of(device)
    shelves, lent = reserve.shelves, reserve.lent

    def from_the_driver() -> Allocation:
        try:
            return device.allocate(nbytes)
        except DeviceError:
            shelves.clear()
            return device.allocate(nbytes)

    def allocate() -> tuple[int, object]:
        try:
            block = shelves[nbytes].pop()
        except IndexError:
            block = from_the_driver()
        except KeyError:
            if (
                _BLOCKS_OF_A_SIZE * (sum(list(shelves)) + nbytes) > MOST_BYTES
                or len(shelves) >= _MOST_SIZES
            ):
                shelves.clear()
            block, shelves[nbytes] = from_the_driver(), []
        lent[pointer := block[0]] = block
        return pointer, _Lease(reserve, pointer, nbytes)

    return from_the_driver if nbytes > _LARGEST_BLOCK else allocate
