"""Time the ops beside their best peers, checking every result."""

from __future__ import annotations

import argparse
import contextlib
import functools
import sys
from collections.abc import Callable
from pathlib import Path

from ..bench import measure, products, report, standard_cases, startup
from ..bench.arenas import best_arena
from ..bench.case import Result
from ..bench.timing import failure
from ..dtypes import as_dtype
from ..errors import XkernError
from ..plugin import HOST
from . import options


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
    parser.add_argument("--pairs", type=int, default=11, help="timings of each side; default: 11")
    parser.add_argument("--list", action="store_true", help="name the cases and stop")
    parser.add_argument(
        "--json",
        nargs="?",
        const="-",
        metavar="FILE",
        help="write JSON to FILE, or in place of the table",
    )


def main(arguments: argparse.Namespace) -> int:
    if arguments.pairs < 1:
        raise ValueError(f"--pairs is {arguments.pairs}; it must be 1 or more")
    device = options.device(arguments)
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
    elif arguments.dtype or arguments.layout or arguments.scales:
        raise ValueError(
            "--dtype, --layout and --scales describe the products of --shape; give one"
        )
    else:
        cases = standard_cases(large=device.memory != HOST)

    arena = functools.cache(lambda: best_arena(device))
    jobs: dict[str, Callable[[], Result]] = {
        case.name: functools.partial(lambda case: measure(case, arena(), arguments.pairs), case)
        for case in cases
    }
    if not arguments.shape:
        jobs.update(startup.jobs(device, arena))
    wanted = [text.lower() for text in arguments.filters or [""]]
    jobs = {name: job for name, job in jobs.items() if any(text in name for text in wanted)}
    if not jobs:
        raise ValueError(f"no case matches {' or '.join(wanted)}; `xkern bench --list` names them")
    if arguments.list:
        print(*jobs, sep="\n")
        return 0

    to_file = arguments.json not in (None, "-")
    # Opened first, so that a bad path is refused before minutes of timing.
    with Path(arguments.json).open("w") if to_file else contextlib.nullcontext(sys.stdout) as file:
        results = []
        for number, (name, job) in enumerate(jobs.items(), 1):
            print(f"[{number}/{len(jobs)}] {name}", file=sys.stderr, flush=True)
            try:
                results.append(job())
            except XkernError as error:
                results.append(Result(name, right=False, notes=(failure("xkern", error),)))
        if arguments.json:
            print(report.as_json(results, arena()), file=file)
    if arguments.json != "-":
        print(report.as_table(results, arena()))
    return 0 if all(result.right for result in results) else 1
