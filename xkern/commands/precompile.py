"""Compile the kernels that a script's calls need on a target. It needs no GPU."""

from __future__ import annotations

import argparse
import multiprocessing
import os
import sys
import time
import traceback
from concurrent.futures import ThreadPoolExecutor, as_completed
from multiprocessing.connection import Connection
from pathlib import Path

from ..errors import BackendUnavailable, XkernError
from ..plugin import Target
from ..runtime import cache, entries
from ..runtime.devices import default_device, find_target
from ..runtime.kernel import Kernel
from ..runtime.target_names import exact_name
from . import options
from .cache import counted
from .rehearsal import Needs, rehearse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "script",
        type=Path,
        help="a Python file that makes the calls, on host arrays. They are planned, and not run",
    )
    # With nargs="*", argparse would settle on none as soon as an option follows the script.
    parser.add_argument(
        "arguments", nargs="+", default=[], help="any for the script; write -- before an option"
    ).required = False
    parser.add_argument(
        "--target",
        action="append",
        help="such as hip:gfx942, or a chip as `xkern info` names it; may be repeated;"
        " default: that of the device in use",
    )
    parser.add_argument(
        "--output",
        metavar="FOLDER",
        help="a folder for XKERN_PRECOMPILED, which all can read; default: your own cache",
    )
    options.add_jobs(parser)


def main(arguments: argparse.Namespace) -> int:
    jobs = options.jobs(arguments)
    if not arguments.script.is_file():
        raise ValueError(f"the script {arguments.script} is not a file")
    if arguments.output == "":  # As a shell gives for a variable that is not set.
        raise ValueError("--output is empty; it must name a folder")
    cache.size_limit()  # Raises now, and not after the planning, if its setting is bad.
    targets = {name: _compiling(name) for name in arguments.target or [_own_target()]}
    store = _Store(Path(arguments.output).expanduser() if arguments.output else None)
    for name, target in targets.items():
        print(f"{name}: planning the calls of {arguments.script}", file=sys.stderr)
        calls, kernels = _in_new_process(str(arguments.script), arguments.arguments, name)
        if not kernels:
            raise ValueError(
                f"{arguments.script} launches no kernel; it must call xkern, and name no device"
            )
        missing = [kernel for kernel in kernels if not store.has(kernel, target)]
        _compile_all(missing, target, store, jobs)
        print(
            f"{name}: {counted(calls, 'call')}, {counted(len(kernels), 'kernel')},"
            f" {len(missing)} of them new, by {kernels[0].cache_key(target)[1].compiler}"
        )
    store.require_all_kept()
    print(f"the kernels are in {store.folder}")
    return 0


def _own_target() -> str:
    device = default_device()
    if device.target.compiler is None:
        raise BackendUnavailable(f"{device.name} runs no kernels; name a GPU with --target")
    return exact_name(device.target)


def _compiling(name: str) -> Target:
    target = find_target(name)
    if target.compiler is None:
        raise BackendUnavailable(f"the {target.backend} backend compiles no kernels")
    target.compiler.identity()  # Raises now if the compiler is not installed.
    return target


def _in_new_process(script: str, arguments: list[str], target: str) -> Needs:
    """So that what a script's modules remember of one target cannot hide calls from the next."""
    context = multiprocessing.get_context("spawn")
    reader, writer = context.Pipe(duplex=False)
    child = context.Process(target=_send_needs, args=(writer, script, arguments, target))
    child.start()
    try:
        writer.close()
        needs: Needs = reader.recv()
    except EOFError:
        child.join()
        raise XkernError(f"{script} failed with status {child.exitcode}") from None
    finally:
        child.kill()  # A server's threads may never end.
        child.join()
        reader.close()
    return needs


def _send_needs(writer: Connection, script: str, arguments: list[str], target: str) -> None:
    try:
        needs = rehearse(script, arguments, target)
    except KeyboardInterrupt:
        return
    except Exception:
        traceback.print_exc()
        sys.stdout.flush()
        os._exit(1)  # Without waiting for its threads.
    sys.stdout.flush()
    writer.send(needs)


class _Store:
    """Where the kernels go. Unlike a call, which carries on, it raises if they cannot be kept."""

    def __init__(self, output: Path | None) -> None:
        self.folder = output or cache.folder()
        self.shared = output is not None
        self.paths: set[Path] = set()
        entries.make_folder(self.folder, self.shared)

    def has(self, kernel: Kernel, target: Target) -> bool:
        path = entries.path_of(self.folder, kernel.cache_key(target)[0])
        if not entries.label_of(path, self.shared):
            return False
        self.paths.add(path)
        return True

    def add(self, kernel: Kernel, target: Target) -> None:
        key, _ = kernel.cache_key(target)
        if (entry := cache.read(key)) is None:
            key, entry = kernel.build(target)
        path = entries.path_of(self.folder, key)
        entries.store(path, entry, self.shared)
        self.paths.add(path)

    def require_all_kept(self) -> None:
        if self.shared:
            return
        for path in self.paths:
            os.utime(path)
        cache.trim(self.folder, cache.size_limit())
        if not all(path.exists() for path in self.paths):
            raise ValueError(
                f"the kernels take more than the {cache.size_limit()} bytes that the cache keeps;"
                " raise XKERN_CACHE_SIZE, or use --output"
            )


def _compile_all(kernels: list[Kernel], target: Target, store: _Store, jobs: int) -> None:
    def add(kernel: Kernel) -> str:
        started = time.perf_counter()
        store.add(kernel, target)
        return f"{kernel.name} in {time.perf_counter() - started:.1f} s"

    pool = ThreadPoolExecutor(jobs)
    try:
        done = as_completed([pool.submit(add, kernel) for kernel in kernels])
        for number, future in enumerate(done, 1):
            print(f"[{number}/{len(kernels)}] {future.result()}", file=sys.stderr)
    finally:
        pool.shutdown(cancel_futures=True)
