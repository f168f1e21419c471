"""The benchmark's results as a table or as JSON."""

from __future__ import annotations

import json
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from .arenas import Arena
from .case import Result

# Below this many operations for each byte, memory is what limits a GPU.
_BALANCE = 200


def rate(result: Result) -> str:
    """The speed, in the unit that limits the case."""
    if not result.microseconds or not result.bytes:
        return ""
    amount, unit = (
        (result.flops, "FLOP/s")
        if result.flops > _BALANCE * result.bytes
        else (result.bytes, "B/s")
    )
    giga = amount / result.microseconds / 1e3
    if giga >= 999.5e3:
        return f"{giga / 1e6:.3g} P{unit}"
    return f"{giga / 1e3:.3g} T{unit}" if giga >= 999.5 else f"{giga:.3g} G{unit}"


def number(value: float | None, digits: int) -> str:
    return "" if value is None else f"{value:.{digits}f}"


def markdown(rows: Sequence[Sequence[str]]) -> str:
    """A table whose first row is its heading."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
    return "\n".join(
        "| " + " | ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) + " |"
        for row in [rows[0], rule, *rows[1:]]
    )


def as_table(results: Sequence[Result], arena: Arena, method: str | None = None) -> str:
    rows = [["case", "xkern, us", "rate", "peer", "peer, us", "speed-up"]]
    rows += [
        [
            result.name,
            number(result.microseconds, 1) if result.right else "WRONG",
            rate(result),
            result.peer or "",
            number(result.peer_microseconds, 1),
            number(result.speedup, 2),
        ]
        for result in results
    ]
    device = arena.device
    heading = f"{device.name} ({device.description}), {arena.description}, {method or arena.method}"
    notes = [f"- {result.name}: {note}" for result in results for note in result.notes]
    return "\n".join([heading, "", markdown(rows), *(["", *notes] if notes else [])])


def as_json(results: Sequence[Result], arena: Arena, **facts: object) -> str:
    document = {
        "xkern": version("xkern"),
        "device": arena.device.name,
        "hardware": arena.device.description,
        "arrays": arena.description,
        "method": arena.method,
        **facts,
        "results": [result._asdict() for result in results],
    }
    return json.dumps(document, indent=2)


def from_json(path: Path) -> tuple[list[Result], str]:
    """The results that `as_json` wrote, and the hardware that they came from."""
    try:
        document = json.loads(path.read_text())
        return [Result(**fields) for fields in document["results"]], str(document["hardware"])
    except (ValueError, TypeError, KeyError) as error:
        raise ValueError(f"{path} is not what `xkern bench --json` writes: {error!r}") from None
