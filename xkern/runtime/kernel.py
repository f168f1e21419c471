"""A kernel's source, and its way through the compiler and the caches to a device."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Iterable
from contextlib import suppress

from ..errors import BackendUnavailable
from ..plugin import CodeReport, Compiler, Device, Function, Inspector, Target
from . import cache
from .headers import read_headers

_loaded: dict[tuple[str, str, Device], Function] = {}


class Kernel:
    """The `extern "C"` kernel `name` of a C++ source, which may include <xk/...>."""

    def __init__(self, source: str, name: str) -> None:
        self.source = source
        self.name = name

    def __repr__(self) -> str:
        return f"<xkern kernel {self.name}>"

    def compile(self, target: Target) -> bytes:
        """The binary for `target`, from the disk cache if it is there. Needs no device."""
        compiler = target.compiler
        if compiler is None:
            raise BackendUnavailable(f"the {target.backend} backend compiles no kernels")
        headers = _headers(compiler)
        text = cache.key_of(self.source, *itertools.chain(*headers.items()))
        binary = cache.read(cache.key_of(compiler.identity(), text))
        if binary is None:
            binary = compiler.compile(self.source, headers)
            # Asked again: a compiler that is loaded late may know itself better now.
            cache.write(cache.key_of(compiler.identity(), text), binary)
        return binary

    def inspect(self, target: Target) -> CodeReport:
        """Registers, memory and instruction counts on `target`. It always compiles anew."""
        compiler = target.compiler
        if compiler is None or not isinstance(compiler, Inspector):
            raise BackendUnavailable(f"the {target.backend} backend cannot report on its kernels")
        return compiler.inspect(self.source, _headers(compiler), self.name)

    def load(self, device: Device) -> Function:
        key = (self.source, self.name, device)
        if key not in _loaded:
            _loaded.setdefault(key, device.load(self.compile(device.target), self.name))
        return _loaded[key]


def _headers(compiler: Compiler) -> dict[str, str]:
    return {
        **read_headers("xkern", "include"),
        **read_headers("xkern", "kernels", prefix="kernels/"),
        **compiler.headers(),
    }


def load_together(kernels: Iterable[Kernel], device: Device) -> None:
    """Load several kernels in about the time of the slowest: compilers release the GIL."""
    missing = {
        kernel.source: kernel
        for kernel in kernels
        if (kernel.source, kernel.name, device) not in _loaded
    }

    def load(kernel: Kernel) -> None:
        with suppress(Exception):  # Whoever needs the kernel loads it again, and sees the failure.
            kernel.load(device)

    # Not a pool, which would refuse a caller that outlives the main thread.
    threads = [threading.Thread(target=load, args=[kernel]) for kernel in missing.values()]
    if len(threads) > 1:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
