"""Runs a user's script on a device that computes nothing, to learn which kernels it needs."""

from __future__ import annotations

import os
import runpy
import sys
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

from .. import plugin
from ..plans import Recipe
from ..plugin import Arguments, Geometry, HostPlan, Implementation, Limits, Plan, Target
from ..runtime.choice import choose_plan
from ..runtime.devices import find_target
from ..runtime.kernel import Kernel, loaded_on

_NAME = "rehearsal"
_CALLS_PER_REPORT = 2000


class Needs(NamedTuple):
    calls: int  # That differ in shapes, strides, types or options.
    kernels: list[Kernel]


class _IdleFunction:
    def __init__(self, target: Target) -> None:
        self.target = target

    def limits(self) -> Limits:
        return Limits(1024, self.target.shared_bytes)

    def bind(self, geometry: Geometry, arguments: Arguments) -> Callable[[int], None]:
        return lambda stream: None


class _IdleDevice(plugin.Device):
    """Its memory is the host's, so host arrays are planned as they lie, as a GPU's would be."""

    def load(self, binary: bytes, name: str) -> plugin.Function:
        return _IdleFunction(self.target)


class _Rehearsal(plugin.Backend):
    """A plugin that takes every call on its device, and notes what the real plan would launch."""

    XKERN_PROTOCOL = plugin.PROTOCOL
    name = _NAME

    def __init__(self, target: Target) -> None:
        self.target_planned_for = target
        # An equal target, which `is` tells from the one that the other plugins are asked about.
        self.device = _IdleDevice(_NAME, "plans, and computes nothing", target._replace())
        self.calls = 0
        self.bypassed_for: set[str] = set()  # The backends on which the script has run calls.
        self.kernels: dict[str, Kernel] = {}

    def detect(self) -> Sequence[plugin.Device]:
        return []

    def open(self, which: str) -> plugin.Device:
        return self.device

    @plugin.hookimpl
    def xkern_backend(self) -> plugin.Backend:
        return self

    @plugin.hookimpl
    def xkern_implementations(self, op: str, target: Target) -> Iterable[Implementation]:
        if target is self.device.target:
            yield Implementation(_NAME, lambda problem, _: self._note(op, problem), sys.maxsize)
        elif target is not self.target_planned_for and target.backend not in self.bypassed_for:
            self.bypassed_for.add(target.backend)
            print(
                f"warning: the script names a {target.backend} device; its calls there are run,"
                " and nothing is precompiled for them",
                file=sys.stderr,
            )

    def _note(self, op: str, problem: Hashable) -> Plan:
        plan = choose_plan(op, problem, self.target_planned_for)
        if isinstance(plan, Recipe):  # Its kernels can wait, and then be compiled side by side.
            self.kernels.update({step.kernel.text: step.kernel for step in plan.steps})
        else:
            plan.load(self.device)
        self.calls += 1
        if not self.calls % _CALLS_PER_REPORT:
            print(f"planned {self.calls} calls", file=sys.stderr)
        return HostPlan(lambda stream, values: None, plan.summary)


def rehearse(script: str, arguments: Sequence[str], target: str) -> Needs:
    """Run `script` as Python would. This takes over the process, so give it one of its own."""
    rehearsal = _Rehearsal(find_target(target))
    plugin.register(_NAME, rehearsal)
    os.environ["XKERN_DEVICE"] = _NAME  # Unlike xk.use, it holds in the script's threads too.
    sys.argv = [script, *arguments]
    sys.path.insert(0, os.path.dirname(os.path.abspath(script)))
    try:
        runpy.run_path(script, run_name="__main__")
    except SystemExit as ending:
        if ending.code:
            raise
    own = {kernel.text: kernel for kernel in loaded_on(rehearsal.device)}
    return Needs(rehearsal.calls, list({**rehearsal.kernels, **own}.values()))
