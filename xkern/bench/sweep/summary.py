"""What a sweep's results come to: geometric means, and the cases that lose."""

from __future__ import annotations

import statistics
from collections.abc import Sequence

from ..case import Result
from ..report import markdown, number

# What each interface is timed by, and against.
INTERFACES = {
    "graph": "PyTorch tensors, graph replays",
    "torch": "PyTorch tensors, wall clock",
    "cupy": "CuPy arrays, wall clock",
    "xk.Array": "xk.Array, wall clock",
    "numpy": "NumPy and its copies, wall clock",
}
LOSSES = (1.0, 0.85)
_WORST_SHOWN = 8


def speedups(results: Sequence[Result], **wanted: str | None) -> list[float]:
    """Of the results whose fields are as `wanted`."""
    return [
        result.speedup
        for result in results
        if result.speedup and all(getattr(result, name) == value for name, value in wanted.items())
    ]


def interfaces_of(results: Sequence[Result]) -> list[str]:
    return [name for name in INTERFACES if speedups(results, interface=name)]


def ops_of(results: Sequence[Result]) -> list[str]:
    return sorted({result.op for result in results if result.op})


def summary(results: Sequence[Result]) -> str:
    """The worst cases, and then a column of figures for each interface."""
    names = interfaces_of(results)
    worst = [["interface", "worst cases", "xkern, us", "peer", "peer, us", "speed-up"]]
    for name in names:
        timed = [each for each in results if each.interface == name and each.speedup]
        worst += [
            [
                name,
                each.name,
                number(each.microseconds, 1),
                each.peer or "",
                number(each.peer_microseconds, 1),
                number(each.speedup, 2),
            ]
            for each in sorted(timed, key=lambda each: each.speedup or 0)[:_WORST_SHOWN]
        ]

    def mean(values: Sequence[float]) -> str:
        return number(statistics.geometric_mean(values) if values else None, 2)

    columns = [speedups(results, interface=name) for name in names]
    figures = [
        ["speed-up over eager PyTorch", *names],
        *(
            [op, *(mean(speedups(results, interface=name, op=op)) for name in names)]
            for op in ops_of(results)
        ),
        ["geometric mean", *map(mean, columns)],
        ["least", *(number(min(column), 2) for column in columns)],
        ["cases", *(str(len(column)) for column in columns)],
        *(
            [f"cases under {limit}", *(str(sum(x < limit for x in column)) for column in columns)]
            for limit in LOSSES
        ),
    ]
    return "\n".join([markdown(worst), "", markdown(figures), *left_out(results)])


def left_out(results: Sequence[Result]) -> list[str]:
    """A line for each result that is in no figure."""
    return [
        f"{why}: {each.name}" + (f", {each.interface}" if each.interface else "")
        for why, right in (("WRONG", False), ("not compared", True))
        for each in results
        if each.right == right and not each.speedup
    ]
