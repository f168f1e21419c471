"""Show the compiled kernels on disk, or clear them."""

from __future__ import annotations

import argparse
import math
from collections import defaultdict
from pathlib import Path

from ..runtime import cache, entries


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "action",
        nargs="?",
        type=str.lower,
        choices=("show", "clear"),
        default="show",
        help="clear removes xkern's own files from your cache, and no others; default: show",
    )


def main(arguments: argparse.Namespace) -> int:
    folder = cache.folder()
    if arguments.action == "clear":
        found = list(entries.files(folder))
        for path, _ in found:
            path.unlink(missing_ok=True)
        print(f"removed {_amount([status.st_size for _, status in found])} from {folder}")
        return 0
    _show(f"cache, of at most {_size(cache.size_limit())}", folder, shared=False)
    for each in cache.precompiled_folders():
        _show("precompiled", each, shared=True)
    return 0


def _show(title: str, folder: Path, shared: bool) -> None:
    try:
        found = list(entries.files(folder))
    except OSError as error:
        print(f"{folder} ({title}): cannot be read: {error.strerror}")
        return
    groups = defaultdict(list)
    for path, status in found:
        label = entries.label_of(path, shared)
        name = (
            f"{label.target} by {label.compiler}" if label else "unusable (damaged, or not trusted)"
        )
        groups[name].append(status.st_size)
    total = _amount([status.st_size for _, status in found])
    print(f"{folder} ({title}): {total}{'' if folder.exists() else '; there is no such folder'}")
    for name, sizes in sorted(groups.items()):
        print(f"  {name}: {_amount(sizes)}")


def _amount(sizes: list[int]) -> str:
    return f"{counted(len(sizes), 'kernel')}, {_size(sum(sizes))}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _size(nbytes: int) -> str:
    return f"{nbytes / 2**20:,.1f} MiB" if nbytes >= 2**20 else f"{math.ceil(nbytes / 2**10)} KiB"
