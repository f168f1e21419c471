"""Time the ops beside their best peers, checking every result."""

from __future__ import annotations

import argparse
import contextlib
import functools
import importlib.util
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ..bench import measure, products, report, standard_cases, startup
from ..bench.arenas import Arena, best_arena
from ..bench.case import Case, Result
from ..bench.sweep import shares
from ..bench.sweep.draws import MOST_BYTES, drawn_cases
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
    parser.add_argument(
        "--shares",
        action="store_true",
        help="time hundreds of drawn large calls beside a copy of as many bytes, in place of the"
        " standard cases",
    )
    parser.add_argument(
        "--seed", type=int, help=f"draws the shapes of --sweep or --shares; default: {_SEED}"
    )
    parser.add_argument(
        "--through",
        action="append",
        type=str.lower,
        choices=[name.lower() for name in INTERFACES],
        help="an interface for --sweep; may be repeated; default: all that there are here",
    )
    parser.add_argument(
        "--first", type=int, metavar="N", help="run N cases; of drawn ones, they are a fair sample"
    )
    options.add_jobs(parser)
    parser.add_argument(
        "--pairs",
        type=int,
        help=f"timings of each side; default: {_PAIRS}, or {_SWEEP_PAIRS} with --sweep or --shares",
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
    as_text: Callable[[list[Result], Arena], str] = report.as_table
    facts: Mapping[str, object] = {}  # What the JSON says beside the results.


def main(arguments: argparse.Namespace) -> int:
    for option in ("pairs", "first"):
        if (count := getattr(arguments, option)) is not None and count < 1:
            raise ValueError(f"--{option} is {count}; it must be 1 or more")
    if not arguments.shape and (arguments.dtype or arguments.layout or arguments.scales):
        raise ValueError(
            "--dtype, --layout and --scales describe the products of --shape; give one"
        )
    if arguments.sweep and arguments.shares:
        raise ValueError("--sweep and --shares draw different cases; give one of them")
    drawing = "--sweep" if arguments.sweep else "--shares" if arguments.shares else None
    if arguments.shares and arguments.through:
        raise ValueError("--shares times graph replays, or calls on the host; leave out --through")
    if not drawing and (arguments.seed is not None or arguments.through):
        others = "" if arguments.through else ", or --shares"
        raise ValueError(f"--seed and --through describe --sweep; give that too{others}")
    if drawing and arguments.shape:
        raise ValueError(f"{drawing} draws its own shapes; leave out --shape")
    if arguments.load and (not arguments.chart or arguments.json or arguments.shape or drawing):
        raise ValueError("--load only draws saved results; give --chart, and nothing to time")
    draw = _chart_drawer(arguments.chart) if arguments.chart else None
    if draw and arguments.load:
        saved, hardware = report.from_json(arguments.load)
        names = set(_matching(dict.fromkeys(result.name for result in saved), arguments))
        draw([result for result in saved if result.name in names], hardware)
        return 0
    mode = _sweep if arguments.sweep else _shares if arguments.shares else _standard
    run = mode(arguments, options.device(arguments))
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
            if results and arguments.json:
                print(report.as_json(results, run.arena(), **run.facts), file=file, flush=True)
            if results and arguments.json != "-":
                print(run.as_text(results, run.arena()), flush=True)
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


def _sweep_as_text(results: list[Result], arena: Arena) -> str:
    tables = [
        report.as_table(own, arena, method)
        for name, method in INTERFACES.items()
        if (own := [result for result in results if result.interface == name])
    ]
    return "\n\n".join([*tables, summary(results)])


def _shares_as_text(results: list[Result], arena: Arena) -> str:
    return "\n\n".join([report.as_table(results, arena), shares.summary(results)])


def _matching(names: Iterable[str], arguments: argparse.Namespace) -> list[str]:
    wanted = [text.lower() for text in arguments.filters or [""]]
    names = [name for name in names if any(text in name for text in wanted)]
    if not names:
        raise ValueError(f"no case matches {' or '.join(wanted)}; `xkern bench --list` names them")
    return names[: arguments.first]


def _seed(arguments: argparse.Namespace) -> int:
    return _SEED if arguments.seed is None else int(arguments.seed)


def _sweep(arguments: argparse.Namespace, device: Device) -> _Run:
    def interfaces() -> Iterator[str]:
        from ..bench.sweep.run import lacking

        for name in INTERFACES:
            if arguments.through and name.lower() not in arguments.through:
                continue
            if not (reason := lacking(name, device)):
                yield name
            elif arguments.through:
                raise BackendUnavailable(f"--through {name} cannot be timed: {reason}")
            else:
                print(f"not timed through {name}: {reason}", file=sys.stderr)

    drawn = drawn_cases(_seed(arguments), large=device.memory != HOST)
    run = _drawn(arguments, device, drawn, interfaces, MOST_BYTES)
    return run._replace(as_text=_sweep_as_text, facts={**run.facts, "method": INTERFACES})


def _shares(arguments: argparse.Namespace, device: Device) -> _Run:
    large = device.memory != HOST

    def interfaces() -> Iterator[str]:
        from ..bench.sweep.run import lacking

        name = "graph" if large else "torch"
        if reason := lacking(name, device):
            raise BackendUnavailable(f"--shares cannot be timed: {reason}")
        yield name

    drawn = shares.drawn_cases(_seed(arguments), large)
    run = _drawn(arguments, device, drawn, interfaces, shares.MOST_BYTES)
    return run._replace(
        # A chart takes results that name an interface for speed-ups over eager PyTorch.
        results=lambda: (result._replace(interface=None) for result in run.results()),
        as_text=_shares_as_text,
    )


def _drawn(
    arguments: argparse.Namespace,
    device: Device,
    drawn: Sequence[tuple[str, Case]],
    interfaces: Callable[[], Iterable[str]],
    most_bytes: float,
) -> _Run:
    """`interfaces` may import PyTorch, which --list does without."""
    names = _matching((case.name for _, case in drawn), arguments)

    @functools.cache
    def sweep() -> Sweep:
        if not importlib.util.find_spec("torch"):
            raise BackendUnavailable(
                "--sweep and --shares need PyTorch; pip install 'xkern[torch]'"
            )
        from ..bench.sweep.run import Sweep

        return Sweep(device, list(interfaces()), arguments.pairs or _SWEEP_PAIRS, most_bytes)

    def results() -> Iterator[Result]:
        cases = [(op, case) for op, case in drawn if case.name in names]
        return sweep().results(cases, options.jobs(arguments))

    def arena() -> Arena:
        return sweep().graphs or sweep().clock

    return _Run(names, results, arena, facts={"seed": _seed(arguments)})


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
