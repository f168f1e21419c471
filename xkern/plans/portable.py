"""The plugin that offers the portable kernels to every target that has a compiler."""

from __future__ import annotations

import importlib
from collections.abc import Iterable

from ..plugin import Implementation, Target, hookimpl


@hookimpl
def xkern_implementations(op: str, target: Target) -> Iterable[Implementation]:
    if target.compiler is None:
        return []
    # Each op has a module of its name here, imported when the op is first called.
    return [Implementation("portable", importlib.import_module(f".{op}", __package__).plan)]
