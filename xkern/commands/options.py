"""Command-line options that several subcommands take."""

from __future__ import annotations

import argparse
import os

from ..plugin import Device
from ..runtime.devices import default_device, find_device

_MOST_DEFAULT_JOBS = 16  # A container may see far more cores than it has memory to compile on.


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", help="a name that `xkern info` lists; default: the first")


def device(arguments: argparse.Namespace) -> Device:
    return find_device(arguments.device) if arguments.device else default_device()


def add_jobs(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--jobs",
        type=int,
        default=min(os.cpu_count() or 1, _MOST_DEFAULT_JOBS),
        help="compiles at a time; default: %(default)s",
    )


def jobs(arguments: argparse.Namespace) -> int:
    if arguments.jobs < 1:
        raise ValueError(f"--jobs is {arguments.jobs}; it must be at least 1")
    return int(arguments.jobs)


def sizes(text: str) -> tuple[int, ...]:
    """Sizes written as "16x4096x4096"."""
    parts = text.lower().split("x")
    if not all(part.strip().isdecimal() and int(part) for part in parts):
        raise argparse.ArgumentTypeError(f"{text!r} must be positive sizes, like 16x4096x4096")
    return tuple(map(int, parts))
