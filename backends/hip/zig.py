"""The program in the ziglang wheel, which holds a clang and a linker, and its files."""

from __future__ import annotations

import importlib.util
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from xkern.plugin import BackendUnavailable


def program() -> Path:
    spec = importlib.util.find_spec("ziglang")
    if not (spec and spec.origin):
        raise BackendUnavailable("ziglang is not installed; install xkern with its extra [sim]")
    return Path(spec.origin).with_name("zig")


@contextmanager
def workspace(files: Mapping[str, str]) -> Iterator[Path]:
    """A temporary folder that holds the texts in `files`."""
    with tempfile.TemporaryDirectory(prefix="xkern-") as name:
        for path, text in files.items():
            file = Path(name, path)
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text, encoding="utf-8")
        yield Path(name)
