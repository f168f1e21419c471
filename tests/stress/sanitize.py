"""Runs every case under compute-sanitizer's four tools: `python -m tests.stress.sanitize`.

The status is 1 if a tool finds anything, a result is wrong, or a tool misses its planted fault.
"""

import argparse
import functools
import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from tests.cuda.architectures import built_for
from tests.stress import false_races, planted
from tests.stress.cases import CASES, names_for
from xkern import Kernel
from xkern.arrays import reserve

# For each tool, its options, and how many processes share its cases.
TOOLS = {
    "racecheck": (["--racecheck-num-workers=2", "--print-limit=0"], 4),
    "memcheck": (["--padding=256", "--destroy-on-device-error=kernel"], 2),
    "synccheck": ([], 2),
    "initcheck": ([], 2),
}
_ENDED = "every result is right"
_MOST_SECONDS = 600  # A wrong barrier hangs.


@functools.cache
def device_for(arch):
    """Its kernels carry their lines, for the tools' reports."""
    device = built_for(arch)
    device.target.compiler.options.append("--generate-line-info")
    return device


def compile_kernels(names):
    """Side by side, and outside the tools."""
    kernels = {}
    for case in map(CASES.get, names):
        target = device_for(case.arch).target
        for step in case.plan(target).steps:
            kernels[step.kernel.text, case.arch] = step.kernel, target
    with multiprocessing.get_context("spawn").Pool() as pool:
        pool.starmap(Kernel.compile, reversed(kernels.values()), chunksize=1)  # The slowest first.
    return len(kernels)


def run_cases(names):
    """What a tool watches. Each name is printed ahead of that case's findings."""
    for name in names:
        print(name, flush=True)
        device = device_for(CASES[name].arch)
        reserve.release(device)  # initcheck would take a block that is reused for written.
        CASES[name].run(device)
        device.synchronize()
    print(_ENDED)


def watch(tool, *arguments):
    command = ["compute-sanitizer", f"--tool={tool}", *TOOLS[tool][0], "--error-exitcode=1"]
    command += ["--show-backtrace=device", sys.executable, "-m", __spec__.name, *arguments]
    return subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=_MOST_SECONDS
    )


def is_clean(tool, names):
    process = watch(tool, "--watched", *names)
    may_excuse = tool == "racecheck" and not set(names) & set(false_races.NEVER_IN)
    if process.returncode and not (may_excuse and false_races.explain_all(process.stdout, _ENDED)):
        print(f"{tool} FAILED:\n{process.stdout}", flush=True)
        return False
    return True


def shares(tool, names):
    """The cases of each process."""
    if tool == "initcheck":
        names = [name for name in names if not CASES[name].loads_padding]
    apart = [name for name in names if tool == "racecheck" and name in false_races.NEVER_IN]
    rest, count = [name for name in names if name not in apart], TOOLS[tool][1]
    return list(filter(None, [apart, *(rest[at::count] for at in range(count))]))


def finds_its_fault(tool):
    process = watch(tool, "--planted", tool)
    found = process.returncode and planted.FINDINGS[tool] in process.stdout
    if not found:
        print(f"{tool} MISSED its planted fault:\n{process.stdout}", flush=True)
    return bool(found)


def sanitize(tools, names):
    print(f"{len(names)} cases, {compile_kernels(names)} kernels", flush=True)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        outcomes = {
            tool: [
                *(pool.submit(is_clean, tool, share) for share in shares(tool, names)),
                pool.submit(finds_its_fault, tool),
            ]
            for tool in tools
        }
    passed = {tool: all(each.result() for each in own) for tool, own in outcomes.items()}
    for tool in tools:
        print(tool, "found its planted fault, and no other" if passed[tool] else "FAILED")
    return all(passed.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tool", action="append", choices=TOOLS, help="default: all four")
    parser.add_argument(
        "-k", default="", metavar="TEXT", help="only cases with this in their names"
    )
    parser.add_argument("--watched", nargs="+", help=argparse.SUPPRESS)
    parser.add_argument("--planted", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.watched:
        return run_cases(arguments.watched)
    if arguments.planted:
        return planted.run(arguments.planted, device_for("native"))
    names = [name for name in names_for(built_for("native")) if arguments.k in name]
    if not names:
        parser.error(f"no case for this GPU has {arguments.k!r} in its name")
    return 0 if sanitize(arguments.tool or list(TOOLS), names) else 1


if __name__ == "__main__":
    sys.exit(main())
