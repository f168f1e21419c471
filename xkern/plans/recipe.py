"""A plan that is a list of kernel launches, with the scratch that they share."""

from __future__ import annotations

import copy
import ctypes
import functools
import math
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ..dtypes import DType
from ..errors import NotCurrent
from ..layout import Layout
from ..plugin import Arguments, Device, Function, Geometry, Runner
from ..runtime.kernel import Kernel, load_together
from ..runtime.script import InlineRunner, Script, listed
from .arguments import Address, Field, Patch, round_up, strided

MAX_BLOCKS = 2**31 - 1
_SCRATCH_SLOT = -1
_SCRATCH_ALIGNMENT = 256


class Operand(NamedTuple):
    """An array as a plan sees it: one of the call's, or a part of the scratch."""

    address: Address
    layout: Layout

    @property
    def field(self) -> Field:
        return strided(self.address, self.layout.strides)

    @property
    def swapped(self) -> Operand:
        return Operand(self.address, self.layout.swapped)

    def view(self, axes: Sequence[tuple[int, int]], skip: int = 0) -> Operand:
        """With other extents and strides, from `skip` elements further on in memory."""
        offset = skip * self.layout.dtype.size
        layout = self.layout._replace(alignment=math.gcd(self.layout.alignment, offset))
        return Operand(self.address.moved(offset), layout.with_axes(axes))


class Instance(Kernel):
    """The kernel that runs the C++ struct `type`, which the text of `prelude` declares."""

    def __init__(self, name: str, type: str, prelude: str) -> None:
        source = f"{prelude}\nusing Instance = {type};\nXK_ENTRY({name}, Instance)\n"
        super().__init__(source, name, checked=False)
        self.type, self.prelude = type, prelude


def instantiate(
    name: str, header: str, template: str, *arguments: object, prelude: str = ""
) -> Instance:
    """The kernel that runs the C++ struct `template<arguments...>` of `header`."""
    listed = ", ".join(map(_cpp, arguments))
    return Instance(name, f"{template}<{listed}>", f"#include <{header}>\n{prelude}")


def require_blocks(blocks: int) -> None:
    if blocks > MAX_BLOCKS:
        raise ValueError(f"this call needs {blocks} blocks; the limit is {MAX_BLOCKS}")


def _cpp(argument: object) -> str:
    if isinstance(argument, DType):
        return argument.cpp
    return str(argument).lower() if isinstance(argument, bool) else str(argument)


class Step(NamedTuple):
    kernel: Kernel
    geometry: Geometry
    params: Field


class Recipe:
    """Built step by step by a planner, and then a `Plan`."""

    def __init__(self, summary: str = "") -> None:
        self.summary = summary
        self.tile: tuple[int, ...] | None = None
        self.steps: list[Step] = []
        self.scratch_bytes = 0

    def add_to_summary(self, step: str) -> None:
        self.summary += f"; then {step}" if self.summary else step

    def scratch(self, nbytes: int) -> Address:
        offset = round_up(self.scratch_bytes, _SCRATCH_ALIGNMENT)
        self.scratch_bytes = offset + nbytes
        return Address(_SCRATCH_SLOT, offset)

    def scratch_array(self, layout: Layout) -> Operand:
        """`layout` must have no gaps."""
        return Operand(self.scratch(layout.nbytes), layout)

    def launch(
        self,
        kernel: Kernel,
        params: Field,
        blocks: int,
        threads: int,
        shared_bytes: int = 0,
        cluster: int = 1,
        needs_cache: bool = False,
        starts_early: bool = True,
    ) -> None:
        """Add a launch of an instantiated kernel, which must call wait_for_earlier_kernels()."""
        require_blocks(blocks)
        # The compiler then holds the two descriptions of the parameters to each other.
        check = f"static_assert(sizeof(Instance::Params) == {params.size});\n"
        sized = copy.copy(kernel)
        sized.source = sized.text = kernel.source + check
        geometry = Geometry(
            (blocks, 1, 1), (threads, 1, 1), shared_bytes, cluster, starts_early, needs_cache
        )
        self.steps.append(Step(sized, geometry, params))

    def load(self, device: Device) -> Runner:
        load_together([step.kernel for step in self.steps], device)
        functions = [step.kernel.load(device) for step in self.steps]
        return _Runner(self.steps, functions, device)


class _Bound(threading.local):
    """Each thread has its own parameter buffers, which it patches with no lock.

    Nothing here refers to itself, so a plan that leaves the cache is freed at once.
    """

    def __init__(
        self, steps: Sequence[Step], functions: Sequence[Function], device: Device
    ) -> None:
        must_ask = not (device.notices_if_not_current and device.is_current())
        self.buffers, launches = [], []
        self.patches: list[Patch] = []
        for (_, geometry, params), function in zip(steps, functions, strict=True):
            buffer = ctypes.create_string_buffer(params.size + params.alignment)
            address = round_up(ctypes.addressof(buffer), params.alignment)
            with device.current():
                self.patches += params.place(address)
                launches.append(function.bind(geometry, Arguments(address, params.size, [0])))
            self.buffers.append(buffer)
        self.ready = (must_ask, *(word for word, _, _ in self.patches), *launches)


class _Runner(InlineRunner):
    def __init__(
        self, steps: Sequence[Step], functions: Sequence[Function], device: Device
    ) -> None:
        self._bound, self._device, self._steps = (
            _Bound(steps, functions, device),
            device,
            len(steps),
        )

    def write(self, script: Script, value: Callable[[int], str]) -> None:
        patches = self._bound.patches
        words = [f"word{number}" for number in range(len(patches))]
        launches = [f"launch{number}" for number in range(self._steps)]
        # No launch is made until all are patched, so that a refusal leaves nothing half done.
        work = [
            f"{word}.value = {value(slot)}" + (f" + {script.name('offset', by)}" if by else "")
            for word, (_, slot, by) in zip(words, patches, strict=True)
        ]
        work += [f"{launch}(stream)" for launch in launches]
        not_current = script.name("NotCurrent", NotCurrent)
        is_current = script.name("is_current", self._device.is_current)
        script.add(
            f"must_ask, {listed(words + launches)} = {script.name('bound', self._bound)}.ready",
            "try:",
            f" if must_ask and not {is_current}(): raise {not_current}",
            *(f" {line}" for line in work),
            f"except {not_current}:",
            f" with {script.name('current', self._device.current)}():",
            *(f"  {line}" for line in work or ["pass"]),
        )

    @functools.cached_property
    def _run(self) -> Runner:
        script = Script("run", "stream, values")
        self.write(script, "values[{}]".format)
        run: Runner = script.function()
        return run

    def __call__(self, stream: int, values: Sequence[Any]) -> None:
        self._run(stream, values)
