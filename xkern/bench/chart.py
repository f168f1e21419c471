"""The benchmark's results as a chart: a dot for each case, on a row for each op."""

from __future__ import annotations

import random
import statistics
from collections.abc import Sequence
from pathlib import Path

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from .case import Result
from .sweep.summary import INTERFACES, interfaces_of, ops_of, speedups

_WIN, _LOSS, _INK, _GRID = "#2a78b8", "#d9541e", "#1f2328", "#e4e7eb"
_WIDTH, _ROW_HEIGHT, _MARGINS = 8.8, 0.27, 1.0  # In inches.
# A fixed salt and no date make the same results give the same file.
_STYLE = {"font.size": 10, "svg.hashsalt": "xkern", "text.color": _INK, "text.parse_math": False}

# A label and its speed-ups. A row with none is a heading.
Row = tuple[str, Sequence[float]]


def draw(results: Sequence[Result], hardware: str, path: Path) -> None:
    """The suffix of `path` gives the format. The ground is white, on a dark page too."""
    rows = _rows(results)
    peer = "eager PyTorch" if interfaces_of(results) else "the best peer"
    with rc_context(_STYLE):
        figure = Figure((_WIDTH, _MARGINS + _ROW_HEIGHT * len(rows)), 150, layout="constrained")
        figure.suptitle(f"Speed-up over {peer} on {hardware}", fontweight="bold")
        axes = figure.subplots()
        _draw_rows(axes, rows)
        axes.set_xlabel("A dot is a case, orange if xkern is slower. A bar is the geometric mean.")
        figure.savefig(path, metadata={"Date": None} if path.suffix.lower() == ".svg" else None)


def _rows(results: Sequence[Result]) -> list[Row]:
    if not speedups(results):
        raise ValueError("no result has a speed-up, so there is nothing to draw")
    names = interfaces_of(results)
    if not names:
        results = [result._replace(op=result.name.split()[0]) for result in results]
    first = names[0] if names else None
    by_op = [(op, speedups(results, interface=first, op=op)) for op in ops_of(results)]
    rows: list[Row] = [(INTERFACES[first] if first else "By op", [])]
    rows += sorted((row for row in by_op if row[1]), key=lambda row: -_mean(row[1]))
    if names:
        rows.append(("All ops, by interface", []))
        rows += [(INTERFACES[name], speedups(results, interface=name)) for name in names]
    return rows


def _mean(values: Sequence[float]) -> float:
    return statistics.geometric_mean(values)


def _draw_rows(axes: Axes, rows: Sequence[Row]) -> None:
    jitter = random.Random(0)

    def figures(line: int, *texts: str, weight: str = "normal") -> None:
        for points, text in zip((40, 115), texts, strict=True):
            axes.annotate(
                text,
                (1, line),
                (points, 0),
                ("axes fraction", "data"),
                "offset points",
                ha="right",
                va="center",
                fontweight=weight,
            )

    for line, (_, values) in enumerate(rows):
        if not values:
            figures(line, "mean", "slower", weight="bold")
            continue
        heights = [line + jitter.uniform(-0.3, 0.3) for _ in values]
        colours = [_WIN if value >= 1 else _LOSS for value in values]
        size = 16 if len(values) < 100 else 8
        axes.scatter(values, heights, size, colours, alpha=0.65, linewidths=0, zorder=2)
        axes.vlines(_mean(values), line - 0.42, line + 0.42, _INK, linewidth=2, zorder=3)
        figures(line, f"{_mean(values):.2f}", f"{sum(x < 1 for x in values)} of {len(values)}")

    axes.set_xscale("log")
    axes.xaxis.set_major_locator(LogLocator(2))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:.3g}x"))
    axes.axvline(1, color=_INK, linewidth=0.8, zorder=1)
    axes.set_axisbelow(True)
    axes.grid(axis="x", color=_GRID)
    axes.set_ylim(len(rows) - 0.4, -0.6)
    axes.set_yticks(range(len(rows)), [label for label, _ in rows])
    for label, (_, values) in zip(axes.get_yticklabels(), rows, strict=True):
        label.set_fontweight("normal" if values else "bold")
    axes.tick_params(length=0, labelcolor=_INK)
    axes.spines[:].set_visible(False)
