"""Finds the installed plugins. One that is broken is set aside, and the rest keep working."""

from __future__ import annotations

import functools
import threading
from collections.abc import Sequence
from importlib.metadata import entry_points

import pluggy

from ..errors import BackendUnavailable
from ..plans import portable
from ..plugin import PROJECT, Backend, Device, Hooks, Implementation, Target


class Registry:
    """The plugins of this process, and what each backend detected."""

    def __init__(self) -> None:
        self.backends: dict[str, Backend] = {}  # Best first.
        self.set_aside: dict[str, str] = {}  # The reason, by the plugin's name.
        self._detected: dict[str, Sequence[Device] | BackendUnavailable] = {}
        self._manager = pluggy.PluginManager(PROJECT)
        self._manager.add_hookspecs(Hooks)
        self._manager.register(portable, "portable")
        # pluggy's own loader would stop at the first broken plugin.
        for entry in entry_points(group=PROJECT):
            try:
                self.register(entry.name, entry.load())
            except Exception as error:
                self.set_aside[entry.name] = f"{type(error).__name__}: {error}"

    def register(self, name: str, plugin: object) -> None:
        """Add a plugin whole, or raise and leave nothing of it."""
        trial = pluggy.PluginManager(PROJECT)
        trial.add_hookspecs(Hooks)
        trial.register(plugin)
        trial.check_pending()
        added = {backend.name.lower(): backend for backend in trial.hook.xkern_backend()}
        if taken := added.keys() & self.backends.keys():
            raise ValueError(f"the backend name {taken.pop()!r} is taken")
        backends = sorted({**self.backends, **added}.items(), key=lambda item: -item[1].priority)
        self._manager.register(plugin, name)
        self.backends = dict(backends)

    def detect(self, backend: Backend) -> Sequence[Device] | BackendUnavailable:
        """A backend's devices, or why it has none. Each backend is asked once."""
        with lock:
            if backend.name not in self._detected:
                try:
                    self._detected[backend.name] = tuple(backend.detect())
                except BackendUnavailable as error:
                    self._detected[backend.name] = error
                except Exception as error:
                    reason = f"detection failed with {type(error).__name__}: {error}"
                    self._detected[backend.name] = BackendUnavailable(reason)
            return self._detected[backend.name]

    def implementations(self, op: str, target: Target) -> list[Implementation]:
        """Every plugin's ways to run `op` on `target`, in the order that they are tried."""
        offers = self._manager.hook.xkern_implementations(op=op, target=target)
        found: list[Implementation] = [each for offer in offers for each in offer]
        return sorted(found, key=lambda each: -each.priority)


# Devices are compared by identity, so threads that race to the first call must get the same ones.
lock = threading.RLock()
_first_registry = functools.cache(Registry)


def registry() -> Registry:
    with lock:
        return _first_registry()
