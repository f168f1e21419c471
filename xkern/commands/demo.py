"""Run the ops on one device, check their results and time them."""

from __future__ import annotations

import argparse
import sys
from concurrent.futures import ThreadPoolExecutor

from ..bench import demo_cases, timing
from ..bench.arenas import OwnArena
from ..bench.case import Case
from ..bench.peers import COMPILED
from ..bench.report import rate
from ..plugin import HOST
from ..runtime.devices import use
from . import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_device(parser)
    options.add_jobs(parser)


def main(arguments: argparse.Namespace) -> int:
    device, jobs = options.device(arguments), options.jobs(arguments)
    print(f"xkern on {device.name} ({device.description})", flush=True)
    cases = demo_cases(large=device.memory != HOST)

    def is_right(case: Case) -> bool:
        arena = OwnArena(device)
        with use(device):
            inputs = case.inputs(arena)
            return case.is_right(arena, inputs, case.ours(*inputs))

    # Compiling and checking are the host's work, and take most of the time.
    print(f"compiling and checking {len(cases)} cases", file=sys.stderr, flush=True)
    with ThreadPoolExecutor(jobs) as threads:
        verdicts = list(threads.map(is_right, cases))
    arena = OwnArena(device).for_rotation()
    for case, right in zip(cases, verdicts, strict=True):
        outcome = "WRONG"
        if right:
            with use(device):
                series = timing.record(arena, case.ours, timing.input_sets(case, arena))
                result = timing.compared(case, timing.alternate([series], pairs=3)[0], {})
            outcome = f"ok {result.microseconds:10.1f} us  {rate(result)}"
        print(f"  {case.name.removesuffix(COMPILED):68} {outcome}", flush=True)
    return 0 if all(verdicts) else 1
