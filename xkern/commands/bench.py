"""Time the ops beside their best peers, checking every result."""

from __future__ import annotations

import argparse
import contextlib
import functools
import importlib.util
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ..bench import measure, products, report, standard_cases, startup
from ..bench.arenas import Arena, best_arena
from ..bench.case import Result
from ..bench.sweep.draws import drawn_cases
from ..bench.sweep.summary import INTERFACES, summary
from ..bench.timing import failure
from ..dtypes import as_dtype
from ..errors import BackendUnavailable, XkernError
from ..plugin import HOST, Device
from . import options

if TYPE_CHECKING:
    from ..bench.sweep.run import Sweep

_PAIRS, _SWEEP_PAIRS = 11, 5
_SEED = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "filters",
        nargs="*",
        metavar="FILTER",
        help="run only the cases whose name holds one of these",
    )
    options.add_device(parser)
    parser.add_argument(
        "--shape",
        action="append",
        type=options.sizes,
        metavar="[Bx]MxNxK",
        help="time this product in place of the standard cases; may be repeated",
    )
    parser.add_argument(
        "--dtype",
        help="of --shape's operands, or tf32; default: bfloat16, or float8_e4m3fn with --scales",
    )
    parser.add_argument(
        "--scales",
        type=str.lower,
        choices=products.SCALES,
        help="quantize the operands of --shape; with weight-*, only b, under a in bfloat16",
    )
    parser.add_argument(
        "--layout",
        action="append",
        type=str.lower,
        choices=products.LAYOUTS,
        help="of a and b for --shape, n for row-major and t for transposed; default: nn and nt,"
        " or nt with --scales",
    )
    parser.add_argument(
        "--sweep",
        action="store_true",
        help="time hundreds of drawn cases beside eager PyTorch, in place of the standard cases",
    )
    parser.add_argument("--seed", type=int, help=f"draws the shapes of --sweep; default: {_SEED}")
    parser.add_argument(
        "--through",
        action="append",
        type=str.lower,
        choices=[name.lower() for name in INTERFACES],
        help="an interface for --sweep; may be repeated; default: all that there are here",
    )
    parser.add_argument(
        "--first", type=int, metavar="N", help="run N cases; of a sweep, they are a fair sample"
    )
    options.add_jobs(parser)
    parser.add_argument(
        "--pairs",
        type=int,
        help=f"timings of each side; default: {_PAIRS}, or {_SWEEP_PAIRS} with --sweep",
    )
    parser.add_argument("--list", action="store_true", help="name the cases and stop")
    parser.add_argument(
        "--json",
        nargs="?",
        const="-",
        metavar="FILE",
        help="write JSON to FILE, or in place of the table",
    )
    parser.add_argument(
        "--chart", type=Path, metavar="FILE", help="draw the speed-ups, as .svg, .png or .pdf"
    )
    parser.add_argument(
        "--load",
        type=Path,
        metavar="FILE",
        help="with --chart, draw the results that --json saved, and time nothing",
    )


class _Run(NamedTuple):
    names: list[str]
    results: Callable[[], Iterator[Result]]
    arena: Callable[[], Arena]


def main(arguments: argparse.Namespace) -> int:
    for option in ("pairs", "first"):
        if (count := getattr(arguments, option)) is not None and count < 1:
            raise ValueError(f"--{option} is {count}; it must be 1 or more")
    if not arguments.shape and (arguments.dtype or arguments.layout or arguments.scales):
        raise ValueError(
            "--dtype, --layout and --scales describe the products of --shape; give one"
        )
    if not arguments.sweep and (arguments.seed is not None or arguments.through):
        raise ValueError("--seed and --through describe --sweep; give that too")
    if arguments.sweep and arguments.shape:
        raise ValueError("--sweep draws its own shapes; leave out --shape")
    if arguments.load and (
        not arguments.chart or arguments.json or arguments.shape or arguments.sweep
    ):
        raise ValueError("--load only draws saved results; give --chart, and nothing to time")
    draw = _chart_drawer(arguments.chart) if arguments.chart else None
    if draw and arguments.load:
        saved, hardware = report.from_json(arguments.load)
        names = set(_matching(dict.fromkeys(result.name for result in saved), arguments))
        draw([result for result in saved if result.name in names], hardware)
        return 0
    run = (_sweep if arguments.sweep else _standard)(arguments, options.device(arguments))
    if arguments.list:
        print(*run.names, sep="\n")
        return 0

    to_file = arguments.json not in (None, "-")
    # Opened first, so that a bad path is refused before minutes of timing.
    with Path(arguments.json).open("w") if to_file else contextlib.nullcontext(sys.stdout) as file:
        results: list[Result] = []
        try:
            results.extend(run.results())
        finally:  # After Ctrl-C too.
            facts = {"seed": _seed(arguments), "method": INTERFACES} if arguments.sweep else {}
            if results and arguments.json:
                print(report.as_json(results, run.arena(), **facts), file=file, flush=True)
            if results and arguments.json != "-":
                print(_as_text(results, run.arena()), flush=True)
    if draw:
        draw(results, run.arena().device.description)
    return 0 if all(result.right for result in results) else 1


def _chart_drawer(path: Path) -> Callable[[list[Result], str], None]:
    """What would stop the drawing is refused now, and not after minutes of timing."""
    if path.suffix.lower() not in (".svg", ".png", ".pdf") or not path.parent.is_dir():
        raise ValueError(
            f"--chart is {path}; it must be a .svg, .png or .pdf in a folder that exists"
        )
    if not importlib.util.find_spec("matplotlib"):
        raise BackendUnavailable("--chart needs Matplotlib; pip install 'xkern[chart]'")
    from ..bench import chart

    return functools.partial(chart.draw, path=path)


def _as_text(results: list[Result], arena: Arena) -> str:
    if not results[0].interface:
        return report.as_table(results, arena)
    tables = [
        report.as_table(own, arena, method)
        for name, method in INTERFACES.items()
        if (own := [result for result in results if result.interface == name])
    ]
    return "\n\n".join([*tables, summary(results)])


def _matching(names: Iterable[str], arguments: argparse.Namespace) -> list[str]:
    wanted = [text.lower() for text in arguments.filters or [""]]
    names = [name for name in names if any(text in name for text in wanted)]
    if not names:
        raise ValueError(f"no case matches {' or '.join(wanted)}; `xkern bench --list` names them")
    return names[: arguments.first]


def _seed(arguments: argparse.Namespace) -> int:
    return _SEED if arguments.seed is None else int(arguments.seed)


def _sweep(arguments: argparse.Namespace, device: Device) -> _Run:
    drawn = drawn_cases(_seed(arguments), large=device.memory != HOST)
    names = _matching((case.name for _, case in drawn), arguments)

    @functools.cache
    def sweep() -> Sweep:
        if not importlib.util.find_spec("torch"):
            raise BackendUnavailable("the sweep's peer is PyTorch; pip install 'xkern[torch]'")
        from ..bench.sweep.run import Sweep, lacking

        wanted = []
        for name in INTERFACES:
            if arguments.through and name.lower() not in arguments.through:
                continue
            if not (reason := lacking(name, device)):
                wanted.append(name)
            elif arguments.through:
                raise BackendUnavailable(f"--through {name} cannot be timed: {reason}")
            else:
                print(f"not timed through {name}: {reason}", file=sys.stderr)
        return Sweep(device, wanted, arguments.pairs or _SWEEP_PAIRS)

    def results() -> Iterator[Result]:
        cases = [(op, case) for op, case in drawn if case.name in names]
        return sweep().results(cases, options.jobs(arguments))

    return _Run(names, results, lambda: sweep().clock)


def _standard(arguments: argparse.Namespace, device: Device) -> _Run:
    if arguments.shape:
        name = arguments.dtype or ("float8_e4m3fn" if arguments.scales else "bfloat16")
        is_tf32 = name.lower() == "tf32"
        dtype = as_dtype("float32" if is_tf32 else name, "--dtype")
        layouts = arguments.layout or (("nt",) if arguments.scales else ("nn", "nt"))
        cases = [
            products.product(shape, layout, dtype, arguments.scales, fast=is_tf32)
            for shape in arguments.shape
            for layout in layouts
        ]
    else:
        cases = standard_cases(large=device.memory != HOST)

    arena = functools.cache(lambda: best_arena(device))
    jobs: dict[str, Callable[[], Result]] = {
        case.name: functools.partial(
            lambda case: measure(case, arena(), arguments.pairs or _PAIRS), case
        )
        for case in cases
    }
    if not arguments.shape:
        jobs.update(startup.jobs(device, arena))
    names = _matching(jobs, arguments)

    def results() -> Iterator[Result]:
        for number, name in enumerate(names, 1):
            print(f"[{number}/{len(names)}] {name}", file=sys.stderr, flush=True)
            try:
                yield jobs[name]()
            except XkernError as error:
                yield Result(name, right=False, notes=(failure("xkern", error),))

    return _Run(names, results, arena)
