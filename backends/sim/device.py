"""A simulated device: host memory, and launches that have ended when they return."""

from __future__ import annotations

import ctypes
import math
import os
import re
from collections.abc import Callable

from xkern.plans.assertions import SYMBOL, Assertions
from xkern.plugin import Arguments, Device, DeviceError, Function, Geometry, Limits, Target

from ..hip import architectures
from ..hip.architectures import MAX_THREADS_PER_AXIS
from . import runtime, toolchain
from .compiler import HostCompiler

# With few units, problems that are quick to simulate get the tiles and schedules of large ones.
_UNITS = 4
_MAX_THREADS = 1024
_ORDERS = ("forward", "reverse", "shuffle")  # As xk_sim::Order numbers them.


def small_target(name: str) -> Target:
    """A slice of a typical chip, with its share of the bandwidth."""
    arch = architectures.parse(name)
    chip = architectures.ARCHITECTURES[arch]
    chip = chip._replace(units=_UNITS, bandwidth=chip.bandwidth * _UNITS / chip.units)
    return architectures.target_of(arch, "sim", HostCompiler(arch), chip)


class SimDevice(Device):
    def __init__(self, target: Target) -> None:
        toolchain.require_host()
        super().__init__(f"sim:{target.arch}", f"{target.arch}, simulated on the host", target)
        self.assertions = Assertions(self.name, self._pin, self.synchronize)

    def load(self, binary: bytes, name: str) -> Function:
        runtime.worker.start()  # A kernel cannot be loaded before the runtime.
        module = toolchain.load_library(binary)
        base, start, end = (ctypes.c_size_t * 3).in_dll(module, "xk_sim_module")
        addresses = range(start, end, ctypes.sizeof(runtime.Entry))
        listed = list(map(runtime.Entry.from_address, addresses))
        entries = {each.name.decode(): each for each in listed}
        if name.startswith("_Z"):  # Mangled, as that of a template's instance is.
            from .source_lines import offset_of

            kernel = base + offset_of(binary, name)
            entries.update((name, each) for each in listed if each.kernel == kernel)
        if name not in entries:
            raise DeviceError(
                f"the source has no kernel {name!r}; it has: {', '.join(entries) or 'none'}"
            )
        function = SimFunction(entries[name], self, binary, base)
        if SYMBOL not in binary:
            return function
        watched = self.assertions.watch(function)
        type(watched.hook).in_dll(module, SYMBOL.decode())[:] = list(watched.hook)
        return watched

    def _pin(self, nbytes: int) -> int:
        self._record = self.allocate(nbytes)
        return self._record.pointer


class SimFunction:
    def __init__(self, entry: runtime.Entry, device: SimDevice, binary: bytes, base: int) -> None:
        self.entry = entry
        self.device = device
        self.binary = binary
        self.base = base  # Where the binary is loaded.

    def limits(self) -> Limits:
        return Limits(
            min(self.entry.max_threads, _MAX_THREADS),
            self.device.target.shared_bytes,
            threads_along_axis=MAX_THREADS_PER_AXIS,
        )

    def bind(self, geometry: Geometry, arguments: Arguments) -> Callable[[int], None]:
        if fault := self._geometry_fault(geometry) or self._arguments_fault(arguments):
            raise self._error(fault)
        target = self.device.target
        addresses = [arguments.address + offset for offset in arguments.offsets]
        pointers = (ctypes.c_void_p * len(addresses))(*addresses)

        def launch(stream: int) -> None:
            description = runtime.Launch(
                self.entry.call,
                pointers,
                tuple(geometry.grid),
                tuple(geometry.block),
                geometry.shared_bytes,
                target.shared_bytes,
                target.lanes,
                target.fp8 == "fnuz",
                target.arch == "gfx90a",
                *_wave_order(),
            )
            runtime.worker.run(description)
            if description.error:
                self.device.assertions.check()
                raise self._error(self._report(description))

        return launch

    def _error(self, fault: str) -> DeviceError:
        return DeviceError(f"{self.entry.name.decode()} on {self.device.name}: {fault}")

    def _report(self, launch: runtime.Launch) -> str:
        from .source_lines import locate

        lines = [launch.error.decode(errors="replace")]
        for label, address in zip(("at", "the other at"), launch.blamed, strict=True):
            if places := address and locate(self.binary, address - self.base):
                lines.append(f"  {label} {', called from '.join(places)}")
        return "\n".join(lines)

    def _geometry_fault(self, geometry: Geometry) -> str | None:
        grid, block, limit = geometry.grid, geometry.block, self.device.target.shared_bytes
        threads = math.prod(block)
        if min(*grid, *block) < 1:
            return f"the grid {grid} and the block {block} must be at least 1 along each axis"
        if threads > _MAX_THREADS:
            return f"a block has {threads} threads; the limit is {_MAX_THREADS}"
        if threads > self.entry.max_threads:
            return f"a block has {threads} threads; __launch_bounds__ is {self.entry.max_threads}"
        if any(a * b > MAX_THREADS_PER_AXIS for a, b in zip(grid, block, strict=True)):
            return (
                f"the grid {grid} of blocks {block} is too long; the limit is"
                f" {MAX_THREADS_PER_AXIS} threads along an axis"
            )
        if not 0 <= geometry.shared_bytes <= limit:
            return f"the launch asks for {geometry.shared_bytes} bytes of LDS; the limit is {limit}"
        if geometry.cluster > 1:
            return "the architecture has no clusters"
        return None

    def _arguments_fault(self, arguments: Arguments) -> str | None:
        sizes, offsets = self.entry.sizes[: self.entry.parameters], arguments.offsets
        if len(offsets) != len(sizes):
            return f"the kernel has {len(sizes)} parameters, and the launch gives {len(offsets)}"
        ends = [*offsets, arguments.size][1:]
        for index, (size, start, end) in enumerate(zip(sizes, offsets, ends, strict=True)):
            if size > end - start:
                return f"parameter {index} has {size} bytes, and the launch gives {end - start}"
        return None


def _wave_order() -> tuple[int, int]:
    """The order's number and the seed. Read at each launch, so that a test can try several."""
    text = os.environ.get("XKERN_SIM_ORDER", "").strip().lower() or _ORDERS[0]
    match = re.fullmatch(r"forward|reverse|shuffle(?::(\d{1,9}))?", text)
    if not match:
        raise ValueError(
            f"XKERN_SIM_ORDER is {text!r}; it must be forward, reverse, shuffle or shuffle:SEED"
        )
    return _ORDERS.index(text.partition(":")[0]), int(match[1] or 0)
