"""Gives pytest the option --device when it is asked to run the conformance suite."""

from __future__ import annotations

from collections.abc import Iterator

import pytest

from ..plugin import Device
from ..runtime.devices import default_device, use


class _DeviceOption:
    def pytest_addoption(self, parser: pytest.Parser) -> None:
        parser.addoption("--device", help="the xkern device to test (default: the best one)")

    @pytest.fixture
    def device(self, pytestconfig: pytest.Config) -> Iterator[Device]:
        with use(pytestconfig.getoption("device") or default_device()) as device:
            yield device


def pytest_load_initial_conftests(early_config: pytest.Config, args: list[str]) -> None:
    # Every pytest run beside xkern loads this module, and other projects have a --device too.
    if any(argument.startswith("xkern.testing") for argument in args):
        early_config.pluginmanager.register(_DeviceOption())
