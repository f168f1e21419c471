"""Which devices there are, and which one a call runs on."""

from __future__ import annotations

import functools
import os
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager

from ..errors import BackendUnavailable, NoHardware
from ..plugin import Backend, Device, Memory, Target
from .discovery import lock, registry
from .in_use import Question, chosen

_MOST_DEVICES = 64  # In a target's name, a larger number is an architecture's.

_opened: dict[str, Device] = {}
_warned: set[str] = set()


def devices() -> list[Device]:
    """The detected devices, best first."""
    return list(_detected())


def use(device: str | Device) -> AbstractContextManager[Device]:
    """Run calls on the named device, in this thread or task alone.

    That lasts to the end of the `with` block, or with no block until the next `use`.
    """
    return _InUse(find_device(device))


class _InUse:
    def __init__(self, device: Device) -> None:
        self._device = device
        self._before = chosen.get()
        chosen.set(device)

    def __enter__(self) -> Device:
        chosen.set(self._device)
        return self._device

    def __exit__(self, *error: object) -> None:
        chosen.set(self._before)


def find_device(name: str | Device) -> Device:
    """The device of a name such as "cpu" or "BACKEND:1". "BACKEND" alone is its first."""
    if isinstance(name, Device):
        return name
    # Other libraries' device objects print as such names.
    text = str(name).strip().lower()
    with lock:
        if text not in _opened:
            _opened[text] = _open(text)
        return _opened[text]


def find_target(name: str | Device | Target) -> Target:
    """The target of a device or its name, or "BACKEND:ARCH", which this machine need not have.

    Facts of one chip may follow, as in "BACKEND:ARCH,units=114".
    """
    if isinstance(name, Device | Target):
        return name.target if isinstance(name, Device) else name
    from .target_names import with_facts

    family, *facts = str(name).lower().split(",")
    backend, colon, arch = family.strip().partition(":")
    if not arch and backend not in registry().backends:
        raise ValueError(
            f"target is {name!r}; it must be BACKEND:ARCH, such as cuda:sm_90a or hip:gfx942"
        )
    names_device = not colon or (arch.isdecimal() and int(arch) < _MOST_DEVICES)
    target = find_device(family).target if names_device else _backend(backend, name).target(arch)
    return with_facts(target, facts)


def named_device() -> Device | None:
    """The device that `use`, or else XKERN_DEVICE, asks for."""
    device = chosen.get()
    return device.device if isinstance(device, Question) else device or _from_environment()


def default_device() -> Device:
    """Where arrays with no device of their own are computed."""
    return named_device() or next(_detected())


def device_of(memory: Memory) -> Device:
    """The device that owns `memory`."""
    reasons = []
    for backend in registry().backends.values():
        if backend.memory_kind == memory.kind:
            found = registry().detect(backend)
            if isinstance(found, BackendUnavailable):
                reasons.append(f"{backend.name}: {found}")
                continue
            for device in found:
                if device.memory == memory:
                    return device
    raise BackendUnavailable(
        "; ".join(reasons) or f"no backend serves DLPack device {tuple(memory)}; see `xkern info`"
    )


@functools.cache
def _from_environment() -> Device | None:
    name = os.environ.get("XKERN_DEVICE", "").strip()
    try:
        return find_device(name) if name else None
    except (ValueError, BackendUnavailable) as error:
        raise type(error)(f"XKERN_DEVICE: {error}") from None


def _detected() -> Iterator[Device]:
    """Lazy, so that a call that takes the first device starts no other vendor's driver."""
    for backend in registry().backends.values():
        yield from _usable(backend)


def _usable(backend: Backend) -> list[Device]:
    found = registry().detect(backend)
    if not isinstance(found, BackendUnavailable):
        return list(found)
    if not isinstance(found, NoHardware) and backend.name not in _warned:
        _warned.add(backend.name)
        warnings.warn(f"xkern cannot use {backend.name}: {found}", RuntimeWarning, stacklevel=2)
    return []


def _backend(name: str, asked: str) -> Backend:
    plugins = registry()
    if name in plugins.backends:
        return plugins.backends[name]
    if name in plugins.set_aside:
        raise BackendUnavailable(f"the plugin {name} failed to load: {plugins.set_aside[name]}")
    raise ValueError(
        f"device is {asked!r}; it must start with one of {', '.join(plugins.backends)}"
    )


def _open(name: str) -> Device:
    prefix, _, which = name.partition(":")
    backend = _backend(prefix, name)
    if device := registry().open(backend, which):
        return _opened.setdefault(device.name, device)
    found = registry().detect(backend)
    if isinstance(found, NoHardware):
        # A framework may know a GPU by another vendor's name.
        others = ", ".join(device.name for device in _detected())
        raise BackendUnavailable(f"{name} cannot be used: {found}; the devices here are: {others}")
    if isinstance(found, BackendUnavailable):
        raise BackendUnavailable(f"{name} cannot be used: {found}")
    for device in found:
        if not which or device.name.lower() in (name, name.removesuffix(":0")):
            return device
    known = ", ".join(device.name for device in found) or "none"
    error = BackendUnavailable if which.isdigit() or not which else ValueError
    raise error(f"device is {name!r}, but the {prefix} devices here are: {known}")
