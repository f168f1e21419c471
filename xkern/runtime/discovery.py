"""Finds the installed plugins. One that is broken is set aside, and the rest keep working."""

from __future__ import annotations

import functools
import threading
import warnings
from collections.abc import Sequence
from importlib.metadata import entry_points

import pluggy

from ..errors import BackendUnavailable
from ..plans import portable
from ..plugin import PROJECT, Backend, Device, Hooks, Implementation, Target

_FAILURES = (Exception, SystemExit)  # A plugin may not end its user's process.

# Listed at import, which loads none of them, so that no first call waits for the scan.
installed = entry_points(group=PROJECT)


class Registry:
    """The plugins of this process, and what each backend detected."""

    def __init__(self) -> None:
        self.backends: dict[str, Backend] = {}  # Best first.
        self.set_aside: dict[str, str] = {}  # The reason, by the plugin's name.
        self._detected: dict[str, Sequence[Device] | BackendUnavailable] = {}
        # Each plugin has a manager of its own, so that its hooks fail alone.
        self._hooks: dict[str, pluggy.HookRelay] = {}
        self.register("portable", portable)
        # pluggy's own loader would stop at the first broken plugin.
        for entry in installed:
            try:
                self.register(entry.name, entry.load())
            except _FAILURES as error:
                self.set_aside[entry.name] = _describe(error)

    def register(self, name: str, plugin: object) -> None:
        """Add a plugin whole, or raise and leave nothing of it."""
        if name in self._hooks:
            raise ValueError(f"the plugin name {name!r} is taken")
        manager = pluggy.PluginManager(PROJECT)
        manager.add_hookspecs(Hooks)
        manager.register(plugin)
        manager.check_pending()
        added = {backend.name.lower(): backend for backend in manager.hook.xkern_backend()}
        if taken := added.keys() & self.backends.keys():
            raise ValueError(f"the backend name {taken.pop()!r} is taken")
        backends = sorted({**self.backends, **added}.items(), key=lambda item: -item[1].priority)
        self._hooks[name] = manager.hook
        self.backends = dict(backends)

    def detect(self, backend: Backend) -> Sequence[Device] | BackendUnavailable:
        """A backend's devices, or why it has none. Each backend is asked once."""
        with lock:
            if backend.name not in self._detected:
                try:
                    self._detected[backend.name] = tuple(backend.detect())
                except BackendUnavailable as error:
                    self._detected[backend.name] = error
                except _FAILURES as error:
                    reason = f"detection failed with {_describe(error)}"
                    self._detected[backend.name] = BackendUnavailable(reason)
            return self._detected[backend.name]

    def implementations(self, op: str, target: Target) -> list[Implementation]:
        """Every plugin's ways to run `op` on `target`, in the order that they are tried."""
        found: list[Implementation] = []
        for name, hooks in reversed(self._hooks.items()):  # The portable kernels lose a tie.
            try:
                offers = hooks.xkern_implementations(op=op, target=target)
                found += [Implementation(*each) for offer in offers for each in offer]
            except _FAILURES as error:
                if name not in self.set_aside:
                    self.set_aside[name] = _describe(error)
                    message = f"the xkern plugin {name} failed with {_describe(error)}"
                    warnings.warn(message, RuntimeWarning, stacklevel=2)
        return sorted(found, key=lambda each: -each.priority)


def _describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


# Devices are compared by identity, so threads that race to the first call must get the same ones.
lock = threading.RLock()
_first_registry = functools.cache(Registry)


def registry() -> Registry:
    with lock:
        return _first_registry()
