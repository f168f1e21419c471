"""Run the ops on one device, check their results and time them."""

from __future__ import annotations

import argparse

from ..bench import demo_cases, measure
from ..bench.arenas import OwnArena
from ..bench.peers import COMPILED
from ..bench.report import rate
from ..plugin import HOST
from . import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_device(parser)


def main(arguments: argparse.Namespace) -> int:
    device = options.device(arguments)
    print(f"xkern on {device.name} ({device.description})")
    arena = OwnArena(device)
    all_right = True
    for case in demo_cases(large=device.memory != HOST):
        result = measure(case, arena, pairs=3, with_peers=False)
        all_right &= result.right
        outcome = f"ok {result.microseconds:10.1f} us  {rate(result)}" if result.right else "WRONG"
        print(f"  {case.name.removesuffix(COMPILED):60} {outcome}", flush=True)
    return 0 if all_right else 1
