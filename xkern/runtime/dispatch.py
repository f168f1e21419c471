"""The path of every call: look at the arrays, find the prepared call, run it."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from ..arrays import inspectors, is_traced, sizers
from .in_use import chosen
from .op import Call, Op
from .prepare import detour, prepare
from .threads import forget, remember

MAX_PLANS = 8192  # Most stand under two keys, and so count twice.

_calls: dict[tuple[Hashable, ...], Call] = {}
_chosen_device = chosen.get


def forget_plans() -> None:
    forget(_calls)


def run(
    op: Op, arrays: list[Any], options: tuple[Any, ...] = (), scalars: tuple[Any, ...] = ()
) -> None:
    """Run `op`, and replace each absent output in `arrays` with the new array.

    `options` shape the plan and are part of its key; `scalars` only reach the kernels.
    """
    if is_traced():
        from ..torch.operators import trace

        return trace(op, arrays, options, scalars)
    # Reading and hashing whole signatures is slow. Two sizes nearly always lead to the right call,
    # which then needs only to recognise the arrays.
    clue: tuple[Hashable, ...] | None
    try:
        first, second = arrays[0], arrays[1]
        size = sizers[type(first)]
        clue = (op, options, _chosen_device(), size(first), second is None or size(second))
        latest = _calls.get(clue)
    except Exception:
        clue = latest = None
    if latest and latest(arrays, None, scalars):
        return None
    call, pointers = _find(op, arrays, options)
    if call(arrays, pointers, scalars) and clue and call is not latest:
        remember(_calls, clue, call, MAX_PLANS)


def _find(op: Op, arrays: list[Any], options: tuple[Any, ...]) -> tuple[Call, list[int]]:
    """The call for the arrays' whole signatures, and their pointers."""
    key: list[Hashable] = [op, options, _chosen_device()]
    try:
        pointers = inspectors[type(arrays[0])](arrays, key)
        call = _calls.get(tuple(key))
    except Exception:
        # Arrays with no pointer to read, or a mistake that preparing the call will name.
        try:
            pointers, call = [], detour(op, arrays, options, run)
            if call is None:
                prepare(op, arrays, options, run)
                raise
        except (TypeError, ValueError) as refusal:
            raise refusal from None
    if call is None:
        call = detour(op, arrays, options, run) or prepare(op, arrays, options, run)
        remember(_calls, tuple(key), call, MAX_PLANS)
    return call, pointers
