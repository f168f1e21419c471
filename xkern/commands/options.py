"""Command-line options that several subcommands take."""

from __future__ import annotations

import argparse

from ..plugin import Device
from ..runtime.devices import default_device, find_device


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", help="a name that `xkern info` lists; default: the first")


def device(arguments: argparse.Namespace) -> Device:
    return find_device(arguments.device) if arguments.device else default_device()


def sizes(text: str) -> tuple[int, ...]:
    """Sizes written as "16x4096x4096"."""
    parts = text.lower().split("x")
    if not all(part.strip().isdecimal() and int(part) for part in parts):
        raise argparse.ArgumentTypeError(f"{text!r} must be positive sizes, like 16x4096x4096")
    return tuple(map(int, parts))
