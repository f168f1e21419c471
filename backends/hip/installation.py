"""Which ROCm this process uses, and what to do if there is none.

PyTorch brings a HIP runtime of its own. Its streams and pointers mean nothing to a second runtime,
so we must load the very same file, whichever of us is imported first.
"""

from __future__ import annotations

import functools
import importlib.util
import os
import re
from pathlib import Path
from types import ModuleType

from xkern.plugin import BackendUnavailable, NoHardware

# The kernel's driver for computing, on AMD and Hygon alike.
DRIVER_NODE = Path("/dev/kfd")
_MEMORY_MAP = Path("/proc/self/maps")
_RUNTIME_FILE = re.compile(r"/.*/lib(?:amdhip64|galaxyhip)[^/\n]*\.so[.\d]*[^/\s]*$", re.MULTILINE)
_INSTALL_ROCM = "install ROCm 6 or later, and set ROCM_PATH if it is not in /opt/rocm"


def _paths() -> ModuleType:
    """The module by which hip-python finds ROCm's libraries."""
    try:
        return importlib.import_module("rocm.bindings.util.paths")
    except ImportError as error:
        raise BackendUnavailable(
            f"hip-python cannot be imported ({error}); install xkern with its extra [hip]"
        ) from None


def _loaded_runtime() -> Path | None:
    found = _MEMORY_MAP.exists() and _RUNTIME_FILE.search(os.fsdecode(_MEMORY_MAP.read_bytes()))
    return Path(found[0]) if found else None


def _pytorch_runtime() -> Path | None:
    spec = importlib.util.find_spec("torch")
    if not (spec and spec.origin):
        return None
    return min(Path(spec.origin).parent.glob("lib/libamdhip64.so*"), default=None)


def runtime_path() -> Path:
    """The HIP runtime. A bare name is left to the system's loader."""
    return (
        _loaded_runtime()
        or _pytorch_runtime()
        or Path(os.fsdecode(_paths().get_library_path("amdhip64")))
    )


@functools.cache
def hiprtc_path() -> Path:
    """The compiler that belongs to the runtime, as an older runtime may not load a newer's code."""
    runtime = runtime_path()
    beside = sorted(runtime.parent.glob("libhiprtc.so*")) if runtime.is_absolute() else []
    path = beside[0] if beside else Path(os.fsdecode(_paths().get_library_path("hiprtc")))
    if not path.is_absolute():
        raise BackendUnavailable(f"ROCm's compiler, {path}, was not found; {_INSTALL_ROCM}")
    return path.resolve()


def load_runtime() -> None:
    """Have hip-python open the runtime, which it then keeps for the life of the process."""
    try:
        paths, runtime = _paths(), runtime_path()
        own_search = paths.get_library_path
        # hip-python has no setting for this, but it asks once, at its first call.
        vars(paths)["get_library_path"] = lambda name: (
            os.fsencode(runtime) if name == "amdhip64" else own_search(name)
        )
        try:
            importlib.import_module("rocm.bindings.hip").hipGetDeviceCount()
        except RuntimeError as error:
            raise BackendUnavailable(
                f"the HIP runtime cannot be loaded ({error}); {_INSTALL_ROCM}"
            ) from None
        finally:
            vars(paths)["get_library_path"] = own_search
    except BackendUnavailable as error:
        if DRIVER_NODE.exists():
            raise
        raise NoHardware(f"no AMD or Hygon driver is running, and {error}") from None


def no_device() -> BackendUnavailable:
    """Why a runtime that works may see no GPU."""
    if DRIVER_NODE.exists() and not os.access(DRIVER_NODE, os.R_OK | os.W_OK):
        return BackendUnavailable(
            f"this user may not open {DRIVER_NODE}; join the groups render and video"
        )
    return NoHardware("the HIP runtime sees no GPU; see whether rocminfo lists one")
