"""Whether the driver and the wheels are there and fit together, and what to do if not."""

from __future__ import annotations

import ctypes
import importlib
import sys
from types import ModuleType

from xkern.plugin import BackendUnavailable, NoHardware

_DRIVER_LIBRARY = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
EXTRAS = {12: "cuda12", 13: "cuda"}


def missing(what: str, cuda_major: int = 13) -> BackendUnavailable:
    extra = EXTRAS[min(cuda_major, max(EXTRAS))]
    return BackendUnavailable(f"{what}; install xkern with its extra [{extra}]")


def bindings(module: str, cuda_major: int = 13) -> ModuleType:
    try:
        return importlib.import_module(f"cuda.bindings.{module}")
    except ImportError as error:
        raise missing(f"cuda-python cannot be imported ({error})", cuda_major) from None


def driver_library() -> ctypes.CDLL:
    return ctypes.CDLL(_DRIVER_LIBRARY)


def require_driver_and_bindings() -> None:
    # Asked without cuda-python, to tell a machine with no GPU from one that lacks the extra.
    try:
        library = driver_library()
    except OSError:
        raise NoHardware("no NVIDIA driver is installed") from None
    version = ctypes.c_int()
    library.cuDriverGetVersion(ctypes.byref(version))
    major = version.value // 1000
    if not major:
        raise NoHardware("only a stub of the NVIDIA driver is installed")
    if major < min(EXTRAS):
        raise BackendUnavailable(
            f"the NVIDIA driver supports CUDA {major}; update it to CUDA {min(EXTRAS)} or later"
        )
    built_for = bindings("driver", major).CUDA_VERSION // 1000
    if built_for > major:
        raise missing(
            f"cuda-python is for CUDA {built_for}, but the NVIDIA driver supports CUDA {major}",
            major,
        )
