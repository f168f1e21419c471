"""Large copies between a device and pageable memory, through a pinned buffer.

A driver stages such a copy itself, but in one thread, and one core moves a fraction of what the bus
can. Here several threads fill or empty the buffer's parts, while the device copies the others.
"""

from __future__ import annotations

import ctypes
import functools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor

# Takes the destination, the source and the bytes, and returns when both may be used.
Copy = Callable[[int, int, int], None]

# Waking the threads would cost a smaller download more than it gains. An upload, which cannot
# start until they have filled a part, needs twice as much.
LEAST_BYTES = 12 << 20
BUFFER_BYTES = 1 << 26
_LEAST_PART, _MOST_PART = 1 << 21, 1 << 22
_UPLOAD_GAIN = 2  # The rate of a staged upload over that of the driver's own.
_THREADS = min(os.cpu_count() or 1, 8)


class Staging:
    """`pin` gives pinned memory of some size. `upload` and `download` are the driver's copies."""

    def __init__(self, pin: Callable[[int], int], upload: Copy, download: Copy) -> None:
        self._buffer = functools.cache(lambda: pin(BUFFER_BYTES))
        self._upload, self._download = upload, download
        self._lock = threading.Lock()
        self._process = os.getpid()

    @functools.cached_property
    def _threads(self) -> ThreadPoolExecutor:
        from concurrent.futures import ThreadPoolExecutor  # Slow to import, and few need it.

        return ThreadPoolExecutor(_THREADS, "xkern-copy")

    def joined(self, parts: Sequence[tuple[int, int]]) -> Sequence[tuple[int, int]]:
        """The rising parts of an upload, as one if staging it, gaps and all, is quicker."""
        if len(parts) < 2 or not self._can_stage_upload(span := parts[-1][1] - parts[0][0]):
            return parts
        sizes = [end - start for start, end in parts]
        apart = sum(size if self._can_stage_upload(size) else _UPLOAD_GAIN * size for size in sizes)
        return [(parts[0][0], parts[-1][1])] if span < apart else parts

    def upload(self, pointer: int, host_pointer: int, nbytes: int) -> None:
        if not self._can_stage_upload(nbytes):
            return self._upload(pointer, host_pointer, nbytes)
        for start in range(0, nbytes, BUFFER_BYTES):
            with self._round(start, nbytes) as (parts, move):
                moves = [move(part, host_pointer + offset, size) for part, offset, size in parts]
                for (part, offset, size), moved in zip(parts, moves, strict=True):
                    moved.result()
                    self._upload(pointer + offset, part, size)

    def download(self, host_pointer: int, pointer: int, nbytes: int) -> None:
        if not self._can_stage(nbytes):
            return self._download(host_pointer, pointer, nbytes)
        for start in range(0, nbytes, BUFFER_BYTES):
            with self._round(start, nbytes) as (parts, move):
                for part, offset, size in parts:
                    self._download(part, pointer + offset, size)
                    move(host_pointer + offset, part, size)

    def _can_stage_upload(self, nbytes: int) -> bool:
        return self._can_stage(nbytes // 2)

    def _can_stage(self, nbytes: int) -> bool:
        """The pool has no threads in a forked child, and takes no work once Python is ending."""
        return (
            nbytes >= LEAST_BYTES
            and os.getpid() == self._process
            and threading.main_thread().is_alive()
        )

    @contextmanager
    def _round(
        self, start: int, nbytes: int
    ) -> Iterator[tuple[list[tuple[int, int, int]], Callable[[int, int, int], Future[Any]]]]:
        """The buffer's parts, with their offsets in the copy and sizes, and a mover of them."""
        size = min(nbytes - start, BUFFER_BYTES)
        step = min(max(size // _THREADS & -_LEAST_PART, _LEAST_PART), _MOST_PART)
        moves: list[Future[Any]] = []

        def move(destination: int, source: int, size: int) -> Future[Any]:
            moves.append(_move(threads, destination, source, size))
            return moves[-1]

        with self._lock:
            buffer, threads = self._buffer(), self._threads
            try:
                yield (
                    [
                        (buffer + at, start + at, min(step, size - at))
                        for at in range(0, size, step)
                    ],
                    move,
                )
            finally:
                _outlast(moves)


def _move(threads: ThreadPoolExecutor, destination: int, source: int, size: int) -> Future[Any]:
    from concurrent.futures import Future

    try:
        return threads.submit(ctypes.memmove, destination, source, size)
    except RuntimeError:  # The main thread has ended during this copy, or no thread can start.
        threads.shutdown()  # Nothing that it queued may run later.
    done: Future[Any] = Future()
    done.set_result(ctypes.memmove(destination, source, size))
    return done


def _outlast(moves: list[Future[Any]]) -> None:
    """Even after Ctrl-C, which would let the caller free the memory that they touch."""
    try:
        for move in moves:
            move.result()
    except KeyboardInterrupt:
        _outlast(moves)
        raise
