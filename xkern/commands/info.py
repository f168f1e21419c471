"""List the backends and their devices, and say why any cannot be used."""

from __future__ import annotations

import argparse
from importlib.metadata import version

from ..errors import BackendUnavailable
from ..plugin import Device
from ..runtime import cache
from ..runtime.devices import default_device
from ..runtime.discovery import registry


def add_arguments(parser: argparse.ArgumentParser) -> None:
    pass


def main(arguments: argparse.Namespace) -> int:
    plugins = registry()
    print(f"xkern {version('xkern')}")
    for name, backend in plugins.backends.items():
        found = plugins.detect(backend)
        if isinstance(found, BackendUnavailable):
            print(f"{name}: no device: {found}")
        elif not found:
            print(f"{name}: runs only when named")
        else:
            print(f"{name}:", *(f"  {_describe(device)}" for device in found), sep="\n")
    for name, reason in plugins.set_aside.items():
        print(f"{name}: set aside: {reason}")
    print(f"compile cache: {cache.folder()}")
    print(f"default device: {default_device().name}")
    return 0


def _describe(device: Device) -> str:
    target = device.target
    facts = [device.description]
    if target.compiler:
        facts += [
            target.arch,
            f"{target.units} units of {target.lanes} lanes",
            f"FP8 {target.fp8 or 'in software'}",
            f"{target.bandwidth / 1e12:.2f} TB/s",
        ]
    return f"{device.name}  {', '.join(facts)}"
