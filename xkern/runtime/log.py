"""The logger "xkern": compiles at the level "info", and plans and loads at "debug"."""

from __future__ import annotations

import functools
import os
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from logging import Logger

_LEVELS = {"info": "INFO", "debug": "DEBUG", "1": "DEBUG"}
_SILENT = ("", "0", "off", "warn", "warning", "error", "critical")  # No record is that severe.


def logger() -> Logger | None:
    """None if nobody can be listening, since importing `logging` would slow the first call."""
    setting = os.environ.get("XKERN_LOG", "").strip().lower()
    level = _LEVELS.get(setting)
    if not level and setting not in _SILENT:
        raise ValueError(f"XKERN_LOG is {setting!r}; it must be info, debug or off")
    return _configured(level) if level or "logging" in sys.modules else None


@functools.cache
def _configured(level: str | None) -> Logger:
    import logging

    found = logging.getLogger("xkern")
    if level:
        handler = logging.StreamHandler()
        handler.setFormatter(logging.Formatter("xkern: %(message)s"))
        # The program's own handlers would print each line again.
        found.handlers, found.propagate = [handler], False
        found.setLevel(level)
    return found
