"""Reads C++ headers from the installed package, to hand to a compiler from memory."""

import functools
import importlib
import os
from collections.abc import Mapping


@functools.cache
def read_headers(package: str, folder: str = "", prefix: str = "") -> Mapping[str, str]:
    """The text of each header under a package's `folder`, by `prefix` plus its path there."""
    # With pathlib, this would be a fifth of a first call that the disk cache serves.
    root, headers = os.path.join(importlib.import_module(package).__path__[0], folder, ""), {}
    for parent, _, names in os.walk(root):
        for path in (os.path.join(parent, name) for name in names if name.endswith(".h")):
            with open(path, encoding="utf-8") as file:
                headers[prefix + path.removeprefix(root).replace(os.sep, "/")] = file.read()
    return dict(sorted(headers.items()))


@functools.cache
def core_headers() -> Mapping[str, str]:
    """The device library and the portable kernels."""
    return {**read_headers("xkern", "include"), **read_headers("xkern", "kernels", "kernels/")}
