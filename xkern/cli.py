"""The `xkern` command. Each subcommand is a module of xkern.commands."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from importlib.metadata import version

from .commands import bench, cache, demo, info, inspect, precompile
from .errors import XkernError

# Each has a docstring, `add_arguments(parser)` and `main(arguments) -> exit status`.
COMMANDS = {
    "demo": demo,
    "info": info,
    "bench": bench,
    "inspect": inspect,
    "precompile": precompile,
    "cache": cache,
}


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="xkern", description="Cross-vendor GPU kernels.")
    parser.add_argument("--version", action="version", version=f"xkern {version('xkern')}")
    subparsers = parser.add_subparsers(dest="command", required=True)
    for name, command in COMMANDS.items():
        command.add_arguments(
            subparsers.add_parser(name, help=command.__doc__, description=command.__doc__)
        )
    arguments = parser.parse_args(argv)
    try:
        status: int = COMMANDS[arguments.command].main(arguments)
    except (XkernError, ValueError, TypeError, OSError, MemoryError) as error:
        print(f"xkern {arguments.command}: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return status
