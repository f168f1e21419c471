"""NVRTC, which needs neither a toolkit nor a GPU."""

from __future__ import annotations

import ctypes
import functools
import importlib.util
import os
import re
import threading
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from xkern.plugin import BackendUnavailable, CodeReport, CompileError, read_headers

from .installation import EXTRAS, bindings, missing

# NVRTC is two libraries. A thread that met the first half loaded would compile without the second.
_loading = threading.Lock()
_WGMMA = "backend/sm90/wgmma_instructions.h"
_CROWDED_WGMMA = "serialized due to insufficient register resources"


@functools.cache
def library() -> tuple[ModuleType, Path]:
    """The bindings of NVRTC, and the file that they loaded."""
    nvrtc = bindings("nvrtc")
    from cuda.pathfinder import load_nvidia_dynamic_lib

    try:
        with _loading:
            path = load_nvidia_dynamic_lib("nvrtc").abs_path
            nvrtc.nvrtcVersion()
    except (RuntimeError, OSError) as error:
        raise missing(f"NVRTC cannot be loaded ({str(error).splitlines()[0]})") from None
    return nvrtc, Path(path)


def build() -> str:
    """What tells this NVRTC from any other. It reports no patch release, but those differ in size.

    Loading it takes several times as long as a first call that the disk cache serves, so that is
    left until a compile if there is no doubt which file it will be.
    """
    path = (not library.cache_info().currsize and _certain_library()) or library()[1]
    return _described(path)


def _described(path: Path) -> str:
    return f"{path.name} of {path.stat().st_size} bytes"


@functools.cache
def _certain_library() -> Path | None:
    """cuda-python takes a wheel's, unless the process has loaded another."""
    wheels = _wheel_libraries()
    if len(set(map(_described, wheels))) != 1:
        return None
    loaded = {_handle(f"libnvrtc.so.{major}") for major in EXTRAS}
    return wheels[0] if loaded <= {None, *map(_handle, map(str, wheels))} else None


def _wheel_libraries() -> list[Path]:
    package = importlib.util.find_spec("nvidia")
    folders = (package and package.submodule_search_locations) or []
    return [path for folder in folders for path in Path(folder).glob("cu*/lib/libnvrtc.so.*")]


def _handle(name: str) -> int | None:
    """Of a library, if it is loaded already."""
    try:
        return ctypes.CDLL(name, os.RTLD_NOLOAD)._handle
    except OSError:
        return None


@functools.cache
def _wgmma_writer() -> str:
    return (Path(__file__).parent / "sm90" / "wgmma.py").read_text("utf-8")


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
        return " ".join([build(), *self.options])

    def headers(self) -> Mapping[str, str]:
        # Writing that header takes a millisecond, so until a compile its writer stands in for it.
        return {**read_headers("xkern.csrc_cuda", prefix="backend/"), _WGMMA: _wgmma_writer()}

    def compile(self, source: str, headers: Mapping[str, str]) -> bytes:
        binary, log = self.compile_with_log(source, headers)
        # To spill wgmma's sums, ptxas 13.0 and 13.5 can load them over a live operand, silently.
        if _CROWDED_WGMMA in log and re.search(r"\b[1-9]\d* bytes spill stores", log):
            raise CompileError(
                "the kernel's wgmma sums do not fit a thread's registers, and NVRTC can give wrong"
                " results when it spills them: give each wave fewer sums, or the block fewer waves",
                log,
            )
        return binary

    def inspect(self, source: str, headers: Mapping[str, str], name: str) -> CodeReport:
        log = Nvrtc(self.arch).compile_with_log(source, headers)[1]  # PTX has no registers yet.
        entry = log.partition(f"entry function '{name}'")[2].partition("entry function")[0]
        if not entry:
            raise ValueError(f"the source has no kernel {name!r}")

        def number(before: str) -> int:
            match = re.search(rf"(\d+) {before}", entry)
            return int(match[1]) if match else 0

        return CodeReport(number("registers"), number("bytes smem"), number("bytes stack frame"))

    def compile_with_log(self, source: str, headers: Mapping[str, str]) -> tuple[bytes, str]:
        """The binary, and the log that reports its registers and spills."""
        from .sm90 import wgmma

        nvrtc = library()[0]
        headers = {**headers, _WGMMA: wgmma.header()}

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
                options.append(b"--no-cache")  # Its own cache starts the driver and keeps no log.
            (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
            log = fetch("ProgramLog").rstrip(b"\0").decode(errors="replace")
            if status:
                raise CompileError(f"NVRTC failed with {status.name} ({self.options[0]})", log)
            return fetch("PTX" if self.as_ptx else "CUBIN"), log
        finally:
            nvrtc.nvrtcDestroyProgram(program)
