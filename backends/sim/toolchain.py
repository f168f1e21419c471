"""The clang and the linker inside the ziglang wheel.

They are called directly: `zig c++` would first spend a minute building a C++ library.
"""

from __future__ import annotations

import ctypes
import functools
import importlib.metadata
import importlib.util
import platform
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from xkern.plugin import BackendUnavailable, CompileError, read_headers

from ..hip import zig

# By `platform.machine()`. Both sets fuse multiplies with adds and convert float16, as GPUs do.
_MACHINE_OPTIONS = {
    "x86_64": ["-mavx2", "-mfma", "-mf16c"],
    "aarch64": ["-mno-outline-atomics"],
}
_OPTIONS = [
    "-std=c++17",
    "-ffreestanding",
    "-nostdinc",
    "-fPIC",
    "-fvisibility=hidden",
    "-fsigned-char",
    "-fno-exceptions",
    "-fno-rtti",
    "-fno-threadsafe-statics",
    "-fno-stack-protector",
    "-fstack-clash-protection",  # So that a large frame cannot step over a stack's guard.
    "-fno-strict-aliasing",
    "-fno-math-errno",
    "-Wno-psabi",
]


@functools.cache
def require_host() -> None:
    """Raise unless this machine can build and run the simulator."""
    system, machine = platform.system(), platform.machine()
    if system != "Linux" or machine not in _MACHINE_OPTIONS:
        raise BackendUnavailable(
            f"the simulator runs on x86-64 and Arm Linux, and this is {machine} {system}"
        )
    if machine == "x86_64" and "avx2" not in Path("/proc/cpuinfo").read_text().split():
        raise BackendUnavailable("the simulator needs a processor with AVX2")
    zig.program()


def options(machine: str | None = None) -> list[str]:
    """What every build for a machine (this one, unless named) tells the compiler."""
    if machine is None:
        require_host()
        machine = platform.machine()
    return [f"--target={machine}-linux-gnu", *_MACHINE_OPTIONS[machine], *_OPTIONS]


def identity(arguments: Sequence[str]) -> str:
    return " ".join(["ziglang", importlib.metadata.version("ziglang"), *arguments])


def own_headers() -> Mapping[str, str]:
    return read_headers("xkern.backends.sim", "csrc", prefix="sim/")


def run(folder: Path, tool: str, *arguments: str, text: str = "") -> str:
    """What `tool` prints when given `text`."""
    done = subprocess.run(
        [zig.program(), tool, *arguments],
        cwd=folder,
        input=text,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )
    if done.returncode:
        raise CompileError(f"the simulator's {tool} failed", done.stderr)
    return done.stdout


def build_library(folder: Path, arguments: Sequence[str], text: str) -> bytes:
    """The shared library of `text`. What it leaves undefined is found when it is loaded."""
    run(folder, "clang", *arguments, "-c", "-o", "library.o", "-", text=text)
    run(folder, "ld.lld", "-shared", "-Bsymbolic", "-o", "library.so", "library.o")
    return (folder / "library.so").read_bytes()


def load_library(binary: bytes, mode: int = ctypes.RTLD_LOCAL) -> ctypes.CDLL:
    with tempfile.NamedTemporaryFile(prefix="xkern-sim-", suffix=".so") as file:
        file.write(binary)
        file.flush()
        try:
            return ctypes.CDLL(file.name, mode)
        except OSError as error:
            cause = str(error).removeprefix(f"{file.name}: ")
            if cause.startswith("undefined symbol"):
                raise CompileError("the kernel uses what the simulator lacks", cause) from None
            raise BackendUnavailable(
                f"the simulator cannot load code from {tempfile.gettempdir()} ({cause}); set"
                " TMPDIR to a folder that programs may run from"
            ) from None
