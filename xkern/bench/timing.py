"""Checks a case, then times it in alternation with its peer."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

from ..runtime.devices import use
from .arenas import Arena, Replay
from .case import Case, Result

_MAX_INPUT_SETS = 512
_MAX_CALLS = 512
# Long enough that the start of a replay is lost in it.
_REPLAY_SECONDS = 2e-3
# The first replay of a turn meets the clocks that the other side left.
_REPLAYS_PER_TURN = 3
_WARM_UP_TURNS = 2


class Series(NamedTuple):
    replay: Replay
    calls: int
    replays: int = _REPLAYS_PER_TURN

    def turn(self) -> Callable[[], float]:
        """Queue one turn, and return a function that waits for its seconds a call."""
        pending = [self.replay() for _ in range(self.replays)]
        return lambda: statistics.median(seconds() for seconds in pending) / self.calls


def record(
    arena: Arena,
    function: Callable[..., Any],
    input_sets: Sequence[Sequence[Any]],
    on_host: bool = False,
) -> Series:
    """A series that goes round the input sets often enough to be timed well."""

    def rounds(count: int) -> Series:
        def series() -> None:
            for inputs in repeated:
                function(*inputs)

        repeated = list(input_sets) * count
        return Series((arena.record_on_host if on_host else arena.record)(series), len(repeated))

    function(*input_sets[0])
    once = rounds(1)
    seconds = min(once.replay()() for _ in range(2))
    count = min(math.ceil(_REPLAY_SECONDS / seconds), _MAX_CALLS // len(input_sets))
    return rounds(count) if count > 1 else once


def alternate(
    sides: Sequence[Series], pairs: int, warm_ups: int = _WARM_UP_TURNS
) -> list[list[float]]:
    """Each side's seconds a call in every turn. The order of the sides swaps from turn to turn."""
    pending: list[list[Callable[[], float]]] = [[] for _ in sides]
    order = list(range(len(sides)))
    for _ in range(warm_ups + pairs):
        for side in order:
            pending[side].append(sides[side].turn())
        order.reverse()
    return [[seconds() for seconds in turns[warm_ups:]] for turns in pending]


def input_sets(case: Case, arena: Arena) -> list[Sequence[Any]]:
    count = (
        1 if case.on_host else min(arena.rotation_bytes // case.input_bytes + 1, _MAX_INPUT_SETS)
    )
    others = arena.for_rotation()
    return [case.inputs(arena), *(case.inputs(others) for _ in range(count - 1))]


def failure(who: str, error: Exception) -> str:
    first_line = str(error).strip().partition("\n")[0]
    return f"{who} failed: {type(error).__name__}: {first_line}"


def measure(case: Case, arena: Arena, pairs: int) -> Result:
    if case.framework not in (None, arena.framework):
        return Result(case.name, notes=(f"not timed: it needs {case.framework} on this device",))
    in_torch = arena.framework == "torch"
    with use(arena.device), case.torch_settings() if in_torch else nullcontext():
        sets = input_sets(case, arena)
        if not case.is_right(arena, sets[0], case.ours(*sets[0])):
            return Result(case.name, right=False)
        own_series, peers, notes = record(arena, case.ours, sets, case.on_host), {}, []
        peer_sets = [case.for_peers(*each) for each in sets] if in_torch else sets
        for name, function in case.peers.get(arena.framework, {}).items():
            try:
                peers[name] = record(arena, function, peer_sets, case.on_host)
            except Exception as error:  # Peers refuse many shapes, each in its own way.
                notes.append(failure(name, error))
                continue
            if case.error:
                own, theirs = (
                    case.error(arena, sets[0], f(*sets[0])) for f in (case.ours, function)
                )
                notes.append(f"the relative error is {own:.2e}, and that of {name} {theirs:.2e}")
        ours, *others = alternate([own_series, *peers.values()], pairs)

    return compared(case, ours, dict(zip(peers, others, strict=True)))._replace(notes=tuple(notes))


def compared(case: Case, ours: Sequence[float], peers: Mapping[str, Sequence[float]]) -> Result:
    """From each side's seconds a call in every turn."""
    result = Result(case.name, microseconds=1e6 * statistics.median(ours))
    if not case.on_host:
        result = result._replace(flops=case.flops, bytes=case.bytes)
    if not peers:
        return result
    peer, times = min(peers.items(), key=lambda each: statistics.median(each[1]))
    return result._replace(
        peer=peer,
        peer_microseconds=1e6 * statistics.median(times),
        speedup=statistics.median(theirs / own for theirs, own in zip(times, ours, strict=True)),
    )
