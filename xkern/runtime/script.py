"""Writes out a function for one kind of call, as a named tuple's constructor is written.

Loops over a call's arguments, and tests of what it lacks, would double Python's share of a launch.
Only names and numbers go into the text. Calls whose texts are equal share its compiled form.
"""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Any


class Script:
    def __init__(self, name: str, parameters: str) -> None:
        self._name = name
        self._lines = [f"def {name}({parameters}):"]
        self._values: dict[str, Any] = {}

    def name(self, label: str, value: Any) -> str:
        """What the text calls `value`."""
        name = f"{label}_{len(self._values)}"
        self._values[name] = value
        return name

    def add(self, *lines: str) -> None:
        self._lines += (f" {line}" for line in lines)

    def function(self) -> Any:
        lines = [f"def make({listed(self._values)}):", *self._lines, f"return {self._name}"]
        return _maker("\n ".join(lines))(*self._values.values())


class InlineRunner(ABC):
    """A Runner that can also be written out in its caller."""

    @abstractmethod
    def write(self, script: Script, value: Callable[[int], str]) -> None:
        """Add the launches on `stream`. `value` gives the text for one of the call's values."""


def listed(items: Iterable[str]) -> str:
    """With the last comma, which one item needs to be a tuple."""
    return "".join(f"{item}, " for item in items)


def leave_if(conditions: Iterable[str]) -> list[str]:
    """The line, if one is needed, that returns False when any of `conditions` holds."""
    either = " or ".join(conditions)
    return [f"if {either}: return False"] if either else []


@functools.lru_cache(256)
def _maker(text: str) -> Callable[..., Any]:
    names: dict[str, Any] = {}
    exec(compile(text, "<a call that xkern prepared>", "exec"), names)
    make: Callable[..., Any] = names["make"]
    return make
