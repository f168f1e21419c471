"""The compilers of code objects: ROCm's hiprtc, and the clang of the ziglang wheel.

Both run as child processes. hiprtc kills its process on an architecture that it does not know, and
on any fatal error in LLVM.

Code is built for the bare architecture. It then loads whatever a device's xnack and sramecc are.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path

from xkern.plugin import BackendUnavailable, CodeReport, CompileError

from . import architectures, zig
from .installation import hiprtc_path

_EMPTY_KERNEL = 'extern "C" __global__ void empty() {}'
# Adds a section with the instructions as text, and changes none of them.
_WITH_LISTING = [
    word
    for option in ("-target-feature", "+dumpcode", "-msave-temp-labels")
    for word in ("-Xclang", option)
]


def compiler_for(name: str) -> CodeObjectCompiler:
    compilers = {"hiprtc": Hiprtc, "ziglang": ZigClang}
    chosen = os.environ.get("XKERN_HIP_COMPILER", "").strip().lower() or "hiprtc"
    if chosen not in compilers:
        raise BackendUnavailable(
            f"XKERN_HIP_COMPILER is {chosen!r}; it must be {' or '.join(compilers)}"
        )
    return compilers[chosen](architectures.parse(name))


class CodeObjectCompiler(ABC):
    def __init__(self, arch: str) -> None:
        self.arch = arch
        self.options = [f"--offload-arch={arch}", "-std=c++17", "-O3"]

    @abstractmethod
    def files(self) -> Sequence[Path]:
        """The compiler itself, and then any other file that tells its build from another."""

    @abstractmethod
    def build(self, source: str, headers: Mapping[str, str], options: Sequence[str]) -> bytes:
        """The code object, or CompileError for a failure of any kind."""

    def identity(self) -> str:
        builds = [f"{path.name} ({path.stat().st_size} bytes)" for path in self.files()]
        return " ".join([*builds, *self.options])

    def headers(self) -> Mapping[str, str]:
        return architectures.headers()

    def compile(self, source: str, headers: Mapping[str, str], *options: str) -> bytes:
        try:
            return self.build(source, headers, [*self.options, *options])
        except CompileError:
            self._require_architecture()
            raise

    def inspect(self, source: str, headers: Mapping[str, str], name: str) -> CodeReport:
        try:
            from .code_object import report
        except ImportError as error:
            raise BackendUnavailable(f"{error}; install xkern with its extra [hip]") from None
        return report(self.compile(source, headers, *_WITH_LISTING), name)

    def _require_architecture(self) -> None:
        """Tell a fault of the source from a compiler that can build nothing for this chip."""
        try:
            self.build(_EMPTY_KERNEL, {}, self.options)
        except CompileError as error:
            is_hygon = architectures.ARCHITECTURES[self.arch].family == "hygon"
            toolchain = "Hygon's DTK" if is_hygon else "a ROCm that knows it"
            raise BackendUnavailable(
                f"{self.files()[0]} cannot build even an empty kernel for {self.arch}; install"
                f" {toolchain}, and set ROCM_PATH to it\n{error.log}".rstrip()
            ) from None

    def _run(self, command: Sequence[str | Path], text: str) -> bytes:
        try:
            done = subprocess.run(command, input=text.encode(), capture_output=True)
        except OSError as error:
            raise BackendUnavailable(f"the compiler cannot be started: {error}") from None
        if done.returncode:
            what = "failed" if done.returncode > 0 else f"died of signal {-done.returncode}"
            log = done.stderr.decode(errors="replace")
            raise CompileError(f"{self.files()[0].name} {what} ({self.arch})", log)
        return done.stdout


class Hiprtc(CodeObjectCompiler):
    def files(self) -> Sequence[Path]:
        library = hiprtc_path()
        # hiprtc is a thin layer, and comgr holds clang.
        clang = {path.resolve() for path in library.parent.glob("libamd_comgr.so*")}
        return [library, *sorted(clang)]

    def build(self, source: str, headers: Mapping[str, str], options: Sequence[str]) -> bytes:
        child = Path(__file__).with_name("hiprtc_child.py")
        # hiprtc's prelude has a global `half`, which `using namespace xk` would make ambiguous.
        source, options = f"#undef half\n#line 1\n{source}", [*options, "-Dhalf=hip_half"]
        request = json.dumps([source, dict(headers), options])
        # hiprtc asks for comgr by a name that PyTorch's copy has only once it is loaded.
        return self._run([sys.executable, "-I", "-S", child, *reversed(self.files())], request)


class ZigClang(CodeObjectCompiler):
    """Needs no ROCm, and has none of HIP's own functions: it is for kernels over <xk/...>."""

    _KEYWORDS = (
        "-D__device__=__attribute__((device))",
        "-D__global__=__attribute__((global))",
        "-D__shared__=__attribute__((shared))",
        "-D__launch_bounds__(threads,waves)="
        "__attribute__((amdgpu_flat_work_group_size(1,threads),amdgpu_waves_per_eu(waves)))",
    )
    _DEVICE_ALONE = ("--cuda-device-only", "--no-gpu-bundle-output", "-nogpulib", "-nogpuinc")

    def files(self) -> Sequence[Path]:
        return [zig.program()]

    def build(self, source: str, headers: Mapping[str, str], options: Sequence[str]) -> bytes:
        program = zig.program()
        with zig.workspace(headers) as folder:
            unlinked, linked = Path(folder, "kernel.o"), Path(folder, "kernel.hsaco")
            flags = [*self._DEVICE_ALONE, *self._KEYWORDS, *options, f"-I{folder}"]
            # clang's own link step wants an lld on the PATH, so stop before it.
            flags += ["-S", "-Xclang", "-emit-obj"]
            self._run([program, "clang", "-x", "hip", *flags, "-", "-o", unlinked], source)
            self._run([program, "ld.lld", "-shared", "--no-undefined", unlinked, "-o", linked], "")
            return linked.read_bytes()
