"""xk.explain: which implementation and tile a call would get."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..plugin import Device, Target
from ..runtime.choice import Answered, Choice
from ..runtime.devices import find_target, named_device
from ..runtime.in_use import Question, chosen


def explain(
    op: Callable[..., Any],
    /,
    *arrays: Any,
    target: str | Device | Target | None = None,
    **options: Any,
) -> Choice:
    """How `op(*arrays, **options)` would run, and why the implementations ahead of that declined.

    The call is validated and planned. Nothing is compiled, computed or written. With a `target`
    such as "BACKEND:ARCH", it is planned for that chip, which this machine need not have.
    """
    name = getattr(op, "__name__", "")
    if name not in public_ops() or public_ops()[name] is not op:
        raise TypeError(f"op is {op!r}; it must be one of xkern's ops, such as xk.matmul")
    token = chosen.set(Question(named_device(), None if target is None else find_target(target)))
    try:
        op(*arrays, **options)
    except Answered as answer:
        choice: Choice = answer.args[0]
        return choice
    finally:
        chosen.reset(token)
    return Choice.of_empty_result(name)


def public_ops() -> dict[str, Callable[..., Any]]:
    """The functions of `xk` that plan and launch, by name."""
    import xkern

    names = (name for name in xkern.__all__ if name not in ("Quantized", "asarray", "explain"))
    found = {name: getattr(xkern, name) for name in names}
    return {name: each for name, each in found.items() if each.__module__.startswith("xkern.ops.")}
