"""The memory in which a call works on its pieces."""

from __future__ import annotations

import math
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from xkern.plugin import aligned_bytes

_of_thread = threading.local()


class Workspace:
    """Each piece gets the memory that the one before it had, which is still in the cache."""

    def __init__(self) -> None:
        self._memory: dict[str, NDArray[np.uint8]] = {}

    def array(self, role: str, shape: Sequence[int], dtype: DTypeLike) -> NDArray[Any]:
        """A row-major array, which overwrites the last one of the same `role`."""
        nbytes = math.prod(shape) * np.dtype(dtype).itemsize
        if (memory := self._memory.get(role)) is None or memory.size < nbytes:
            # A vector that straddles two lines of the cache costs two accesses.
            memory = self._memory[role] = aligned_bytes(nbytes)
        return np.ndarray(shape, dtype, memory)


@contextmanager
def working() -> Iterator[Workspace]:
    """A thread keeps its workspace between calls: new pages can cost more than the work in them."""
    space = vars(_of_thread).pop("space", None) or Workspace()
    with np.errstate(all="ignore"):  # Infinities and NaN are values here, not faults.
        yield space
    _of_thread.space = space
