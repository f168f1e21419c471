import functools
from types import SimpleNamespace

import pytest
from xkern.backends import cpu

from tests.core import toy as toy_module
from xkern.runtime import devices, discovery, dispatch


@pytest.fixture(autouse=True)
def install(monkeypatch):
    """Makes the process as new, with `cpu` alone. Calling it adds plugins, or their loaders."""

    def reset(**plugins):
        entries = [
            SimpleNamespace(name=name, load=plugin if callable(plugin) else lambda p=plugin: p)
            for name, plugin in {**plugins, "cpu": cpu}.items()
        ]
        monkeypatch.setattr(discovery, "installed", entries)
        monkeypatch.setattr(discovery, "_first_registry", functools.cache(discovery.Registry))
        read_environment = functools.cache(devices._from_environment.__wrapped__)
        monkeypatch.setattr(devices, "_from_environment", read_environment)
        monkeypatch.setattr(devices, "_opened", {})
        monkeypatch.setattr(devices, "_warned", set())
        monkeypatch.setattr(dispatch, "_calls", {})

    reset()
    yield reset
    devices.chosen.set(None)


@pytest.fixture
def toy(install):
    """An installed plugin, whose devices toy:0 and toy:1 come before cpu."""
    plugin = toy_module.Plugin()
    install(toy=plugin)
    return plugin


@pytest.fixture
def torch():
    return pytest.importorskip("torch")
