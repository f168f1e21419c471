"""Names of particular chips, such as "BACKEND:ARCH,units=114", for a machine that lacks them."""

from __future__ import annotations

from typing import Any

from ..errors import BackendUnavailable
from ..plugin import Target
from .discovery import registry

# What differs between the chips of one architecture, and steers the choice of kernels.
FACTS = ("units", "flops", "bandwidth", "cache_bytes", "shared_bytes", "unit_shared_bytes")


def with_facts(typical: Target, facts: list[str]) -> Target:
    changes: dict[str, Any] = {}
    for fact in facts:
        name, _, text = map(str.strip, fact.partition("="))
        if ":" in name:
            raise ValueError(f"the target goes on with {name!r}; name one target at a time")
        if name not in FACTS:
            raise ValueError(f"a target has no fact {name!r}; it has {', '.join(FACTS)}")
        kind, least = type(getattr(typical, name)), 0 if name == "cache_bytes" else 1
        try:
            number = float(text)
        except ValueError:
            number = -1
        if not least <= number < 2**63:
            raise ValueError(f"the target's {name} is {text!r}; it must be a positive number")
        changes[name] = kind(number)
    return typical._replace(**changes)


def exact_name(target: Target) -> str:
    """The name for which `find_target` gives the plans and the binaries of a device's target."""
    name = f"{target.backend}:{target.arch}"
    typical = registry().backends[target.backend].target(target.arch)
    if _identity(typical) != _identity(target):
        raise BackendUnavailable(f"this device's kernels are not built as those of {name} are")
    own = (fact for fact in FACTS if getattr(target, fact) != getattr(typical, fact))
    return ",".join(
        [name, *(f"{fact}={getattr(target, fact)!r}".removesuffix(".0") for fact in own)]
    )


def _identity(target: Target) -> str | None:
    return target.compiler.identity() if target.compiler else None
