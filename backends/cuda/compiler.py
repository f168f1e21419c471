"""NVRTC, which needs neither a toolkit nor a GPU."""

from __future__ import annotations

import functools
import os
import re
import uuid
from collections.abc import Mapping
from types import ModuleType
from typing import Any

from xkern.plugin import BackendUnavailable, CodeReport, CompileError, read_headers

from .installation import bindings, missing


@functools.cache
def library() -> tuple[ModuleType, str]:
    """The bindings of NVRTC, and what tells its build from any other."""
    nvrtc = bindings("nvrtc")
    from cuda.pathfinder import load_nvidia_dynamic_lib

    try:
        path = load_nvidia_dynamic_lib("nvrtc").abs_path
        _, major, minor = nvrtc.nvrtcVersion()
    except (RuntimeError, OSError) as error:
        raise missing(f"NVRTC cannot be loaded ({str(error).splitlines()[0]})") from None
    # NVRTC does not report its patch release, but those differ in size.
    return nvrtc, f"NVRTC {major}.{minor} ({os.path.getsize(path)} bytes)"


def capabilities() -> list[int]:
    """The compute capabilities, times ten, that the installed NVRTC builds for."""
    return list(library()[0].nvrtcGetSupportedArchs()[1])


class Nvrtc:
    def __init__(self, arch: str, as_ptx: bool = False) -> None:
        self.arch = arch
        self.as_ptx = as_ptx
        self.options = [
            f"--gpu-architecture={arch.replace('sm', 'compute') if as_ptx else arch}",
            "--std=c++17",
            "--device-as-default-execution-space",
            "--ptxas-options=--verbose",
        ]

    def identity(self) -> str:
        return " ".join([library()[1], *self.options])

    def headers(self) -> Mapping[str, str]:
        return read_headers("xkern.csrc_cuda", prefix="backend/")

    def compile(self, source: str, headers: Mapping[str, str]) -> bytes:
        return self.compile_with_log(source, headers)[0]

    def inspect(self, source: str, headers: Mapping[str, str], name: str) -> CodeReport:
        # PTX has no registers yet. Where NVRTC's own cache has the binary, it writes no log.
        log = Nvrtc(self.arch).compile_with_log(f"{source}\n// {uuid.uuid4()}", headers)[1]
        entry = log.partition(f"entry function '{name}'")[2].partition("entry function")[0]
        if not entry:
            raise ValueError(f"the source has no kernel {name!r}")

        def number(before: str) -> int:
            match = re.search(rf"(\d+) {before}", entry)
            return int(match[1]) if match else 0

        return CodeReport(number("registers"), number("bytes smem"), number("bytes stack frame"))

    def compile_with_log(self, source: str, headers: Mapping[str, str]) -> tuple[bytes, str]:
        """The binary, and the log that reports its registers and spills."""
        nvrtc = library()[0]

        def checked(status: Any, *results: Any) -> Any:
            if status:
                raise BackendUnavailable(f"NVRTC failed with {status.name}")
            return results[0] if results else None

        def fetch(what: str) -> bytes:
            # NVRTC writes into the buffer, so it must not be `bytes`, which Python may share.
            buffer = bytearray(checked(*getattr(nvrtc, f"nvrtcGet{what}Size")(program)))
            checked(*getattr(nvrtc, f"nvrtcGet{what}")(program, buffer))
            return bytes(buffer)

        texts, names = ([each.encode() for each in part] for part in (headers.values(), headers))
        program = checked(
            *nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", len(names), texts, names)
        )
        try:
            options = [option.encode() for option in self.options]
            if nvrtc.nvrtcVersion()[1:] >= (12, 9):
                options.append(b"--no-cache")  # Its own cache would start the driver, to no gain.
            (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
            log = fetch("ProgramLog").rstrip(b"\0").decode(errors="replace")
            if status:
                raise CompileError(f"NVRTC failed with {status.name} ({self.options[0]})", log)
            return fetch("PTX" if self.as_ptx else "CUBIN"), log
        finally:
            nvrtc.nvrtcDestroyProgram(program)
