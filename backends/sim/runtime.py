"""The library that runs kernels (csrc/runtime/), and the one thread that it runs them on."""

from __future__ import annotations

import ctypes
import functools
import os
import signal
import threading
from collections.abc import Mapping
from queue import SimpleQueue

from xkern.plans import Kernel
from xkern.plugin import Target

from ..hip import zig
from . import intrinsics, matrices, toolchain

_LOOK_AGAIN_SECONDS = 0.01


class Entry(ctypes.Structure):
    """An xk_sim::Entry."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("kernel", ctypes.c_void_p),
        ("call", ctypes.c_void_p),
        ("sizes", ctypes.POINTER(ctypes.c_int)),
        ("parameters", ctypes.c_int),
        ("max_threads", ctypes.c_int),
    )


class Launch(ctypes.Structure):
    """An xk_sim::Launch."""

    _fields_ = (
        ("call", ctypes.c_void_p),
        ("arguments", ctypes.POINTER(ctypes.c_void_p)),
        ("grid", ctypes.c_uint32 * 3),
        ("block", ctypes.c_uint32 * 3),
        ("shared_bytes", ctypes.c_uint32),
        ("shared_limit", ctypes.c_uint32),
        ("lanes", ctypes.c_int),
        ("fnuz", ctypes.c_int),
        ("flushes_subnormals", ctypes.c_int),
        ("order", ctypes.c_int),
        ("seed", ctypes.c_uint32),
        ("cancelled", ctypes.c_int),
        ("active", ctypes.c_int),
        ("error", ctypes.c_char * 1024),
        ("blamed", ctypes.c_uint64 * 2),
    )


class RuntimeCompiler:
    """A `Compiler`, so that the runtime shares the kernels' cache."""

    def __init__(self, machine: str | None = None) -> None:
        self.options = [*toolchain.options(machine), "-O2", "-I.", "-xc++"]

    def identity(self) -> str:
        return toolchain.identity(self.options)

    def headers(self) -> Mapping[str, str]:
        return {**toolchain.own_headers(), "sim/builtins.h": intrinsics.declarations()}

    def compile(self, source: str, headers: Mapping[str, str]) -> bytes:
        with zig.workspace(headers) as folder:
            return toolchain.build_library(folder, self.options, source)


def build(machine: str | None = None) -> bytes:
    """The runtime's shared library."""
    source = f"#include <sim/runtime/runtime.h>\n{matrices.definitions()}\n"
    return Kernel(source, "xk_sim_run", checked=False).compile(
        Target("sim", "host", RuntimeCompiler(machine))
    )


@functools.cache
def _library() -> ctypes.CDLL:
    # Kernels find the builtins among the process's global symbols.
    return toolchain.load_library(build(), ctypes.RTLD_GLOBAL)


class _Worker:
    """The runtime's state is global, so launches queue for one thread.

    That also leaves the caller in Python, where Ctrl-C and other signal handlers can reach it. A
    ThreadPoolExecutor would refuse threads that outlive the main one.
    """

    def __init__(self) -> None:
        self._start_afresh()
        os.register_at_fork(after_in_child=self._start_afresh)

    def _start_afresh(self) -> None:
        self._starting = threading.Lock()
        self._queue: SimpleQueue[tuple[Launch, threading.Lock]] = SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name="xkern-sim", daemon=True)

    def start(self) -> None:
        """Load the runtime and start the thread, unless that has been done."""
        with self._starting:
            if self._thread.ident is None:
                _library()
                self._thread.start()

    def _serve(self) -> None:
        while True:
            launch, unfinished = self._queue.get()
            _library().xk_sim_run(ctypes.byref(launch))
            unfinished.release()

    def run(self, launch: Launch) -> None:
        """Run a launch to its end, or to its `error`."""
        self.start()
        unfinished = threading.Lock()  # Ctrl-C can leave an Event's own lock held.
        unfinished.acquire()
        try:
            self._queue.put((launch, unfinished))
            # Python handles a signal only once this thread wakes. One that comes just before it
            # sleeps, or that another thread takes, does not wake it.
            while not unfinished.acquire(timeout=_LOOK_AGAIN_SECONDS):
                pass
        except BaseException:
            # The caller is about to free the kernel's arrays, so the kernel must stop first.
            launch.cancelled = True
            while launch.active and self._thread.ident:
                signal.pthread_kill(self._thread.ident, signal.SIGURG)
                unfinished.acquire(timeout=_LOOK_AGAIN_SECONDS)
            raise


worker = _Worker()
