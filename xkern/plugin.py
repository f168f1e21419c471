"""The contract between the core and a backend.

A plugin is a module named by an entry point in the group "xkern". It states the version of this
contract that it was written for as `XKERN_PROTOCOL`, and marks its hooks with `hookimpl`. Importing
it must be quick and touch no driver.
"""

from __future__ import annotations

import ctypes
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any, NamedTuple, Protocol, runtime_checkable

import pluggy

from .dtypes import FP8_TYPES, DType, as_dtype, bfloat16, float16, float32, float64, int8
from .errors import BackendUnavailable, CompileError, DeviceError, NoHardware, NotCurrent
from .layout import SECTOR_BYTES, VECTOR_BYTES, Layout, aligned_bytes, in_memory_order, memory_order
from .problems import (
    AllreduceProblem,
    AttentionProblem,
    CopyProblem,
    MatmulProblem,
    QuantizeProblem,
    ReduceProblem,
    SoftmaxProblem,
)
from .runtime.headers import read_headers

__all__ = [
    "EVERYTHING",
    "FP8_TYPES",
    "HOST",
    "PROTOCOL",
    "SECTOR_BYTES",
    "VECTOR_BYTES",
    "Allocation",
    "AllreduceProblem",
    "Arguments",
    "AttentionProblem",
    "Backend",
    "BackendUnavailable",
    "Capabilities",
    "CodeReport",
    "CompileError",
    "Compiler",
    "CopyProblem",
    "DType",
    "Declined",
    "Device",
    "DeviceError",
    "Function",
    "Geometry",
    "HostPlan",
    "Implementation",
    "Inspector",
    "Layout",
    "Limits",
    "MatmulProblem",
    "Memory",
    "NoHardware",
    "NotCurrent",
    "Owner",
    "Plan",
    "QuantizeProblem",
    "ReduceProblem",
    "Runner",
    "SoftmaxProblem",
    "Target",
    "aligned_bytes",
    "as_dtype",
    "bfloat16",
    "float16",
    "float32",
    "float64",
    "hookimpl",
    "in_memory_order",
    "int8",
    "memory_order",
    "read_headers",
    "register",
]

PROTOCOL = 1  # Rises with any change that would break a plugin.
PROJECT = "xkern"
hookspec = pluggy.HookspecMarker(PROJECT)
hookimpl = pluggy.HookimplMarker(PROJECT)


class Hooks(Protocol):
    @hookspec
    def xkern_backend(self) -> Backend:
        """The backend that this plugin adds."""

    @hookspec
    def xkern_implementations(self, op: str, target: Target) -> Iterable[Implementation]:
        """This plugin's ways to run `op` on `target`, which may be another plugin's."""


def register(name: str, plugin: object) -> None:
    """Add a plugin that has no entry point, as in a test or a notebook. A broken one raises."""
    from .runtime import discovery, dispatch

    with discovery.lock:
        discovery.registry().register(name, plugin)
    dispatch.forget_plans()


class Memory(NamedTuple):
    """Where an array lives, as DLPack numbers it."""

    kind: int
    number: int


HOST = Memory(1, 0)


class Compiler(Protocol):
    """Turns C++ into a binary for one target. It needs no device."""

    def identity(self) -> str:
        """All that shapes a binary besides its text: the compiler's build, target and options."""

    def headers(self) -> Mapping[str, str]:
        """The backend's headers by include name, among them "backend/primitives.h"."""

    def compile(self, source: str, headers: Mapping[str, str]) -> bytes:
        """Build C++17 `source`, which may include `headers` alone, or raise CompileError."""


class CodeReport(NamedTuple):
    """What a compiled kernel needs, and what it does most."""

    registers: int  # Of a lane.
    shared_bytes: int  # What the kernel declares. A launch may add to it.
    scratch_bytes: int  # A lane's stack, which holds the registers that were spilled.
    main_loop: Mapping[str, int] | None = None  # How often each instruction occurs, if known.
    matrix_instructions: int = 0  # How many of those multiply matrices.
    instructions: Mapping[str, int] | None = None  # As `main_loop`, for the whole kernel.


@runtime_checkable
class Inspector(Protocol):
    """What a Compiler may add, for `xkern inspect`."""

    def inspect(self, source: str, headers: Mapping[str, str], name: str) -> CodeReport:
        """Compile as `compile` does, and report on the kernel `name`."""


class Capabilities(NamedTuple):
    """What a target takes on. Any other call raises xk.Unsupported, and the suite skips it."""

    ops: Collection[str] | None = None  # As `xkern_implementations` is asked. None is all.
    dtypes: Collection[Any] | None = None  # Of all of a problem's arrays, scales and masks too.
    without: Collection[str] = ()  # Fields of problems that must be unset, as "matmul.bias".


EVERYTHING = Capabilities()


class Target(NamedTuple):
    """What planning knows of a chip. A unit is what runs a block: an SM or a CU."""

    backend: str
    arch: str
    compiler: Compiler | None = None  # With one, the target inherits every portable kernel.
    lanes: int = 1
    fp8: str | None = None  # The FP8 family that the hardware knows: "ocp" or "fnuz".
    units: int = 1
    shared_bytes: int = 0  # The most shared memory that a block can have.
    unit_shared_bytes: int = 0
    unit_registers: int = 0  # 32-bit registers, over all of a unit's lanes.
    lane_sums: int = 128  # The most float32 sums that a lane has room for, beside operands.
    async_copy: bool = False  # Whether global memory reaches shared memory without registers.
    flops: float = 0.0  # 16-bit matrix operations a second, for the whole chip.
    # The types that matrix instructions take, each with its share of `flops`. "float8" is the
    # family in `fp8`, and "tfloat32" is float32 with 10 bits of mantissa.
    matrix_rates: tuple[tuple[str, float], ...] = (("float16", 1.0), ("bfloat16", 1.0))
    short_fp8_sums: bool = False  # Whether they keep fewer bits of FP8 sums than float32 has.
    bandwidth: float = 0.0  # Bytes a second from device memory.
    cache_bytes: int = 0  # The last-level cache.
    cluster: int = 1  # The most blocks that can run as a cluster.
    capabilities: Capabilities = EVERYTHING


class Geometry(NamedTuple):
    """The shape of a launch."""

    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    shared_bytes: int = 0
    cluster: int = 1  # Neighbours along the grid's first axis that run together.
    # The kernel calls wait_for_earlier_kernels(), so it may start before they end.
    starts_early: bool = False
    # Its loads wait in the first-level cache, so that must get what shared memory leaves of it.
    needs_cache: bool = False


class Arguments(NamedTuple):
    """A host buffer that holds a kernel's parameters, laid out as a C struct of them would be."""

    address: int
    size: int
    offsets: Sequence[int]


class Limits(NamedTuple):
    """The most that a launch of one kernel may ask for."""

    threads: int  # Of a block.
    shared_bytes: int  # Beside what the kernel declares.
    block: tuple[int, int, int] = (1024, 1024, 1024)
    grid: tuple[int, int, int] = (2**31 - 1, 65535, 65535)
    threads_along_axis: int = 2**63  # Of the whole grid.


class Function(Protocol):
    """A kernel loaded on a device."""

    def limits(self) -> Limits:
        """Asked, with the device current, before a user's kernel is bound."""

    def bind(self, geometry: Geometry, arguments: Arguments) -> Callable[[int], None]:
        """A function that launches on a stream with what the buffer holds at that moment.

        One thread alone calls it, with the device current.
        """


class Allocation(NamedTuple):
    """Memory, aligned to VECTOR_BYTES at least, that lasts as long as `owner` does."""

    pointer: int
    owner: object


class Owner:
    """Calls `free(pointer)` when it is dropped."""

    __slots__ = ("_free", "_pointer")

    def __init__(self, free: Callable[[int], None], pointer: int) -> None:
        self._free = free
        self._pointer = pointer

    def __del__(self, suppress: Any = suppress) -> None:
        # After a fault, a fork or the driver's shutdown, the memory is gone anyway.
        with suppress(Exception):
            self._free(self._pointer)


class Device:
    """Somewhere to run. The defaults suit a device that computes on host memory at once.

    A stream is the driver's handle as an integer. The memory methods work on stream 0.
    """

    # Whether a launch that it gets while it is not current either works or raises NotCurrent. A
    # thread where it was current at a plan's first call then stops asking.
    notices_if_not_current = False

    def __init__(self, name: str, description: str, target: Target, memory: Memory = HOST) -> None:
        self.name = name
        self.description = description
        self.target = target
        self.memory = memory
        self.backend = target.backend
        self.arch = target.arch
        self.lanes = target.lanes
        self.fp8 = target.fp8

    def __repr__(self) -> str:
        return f"<xkern device {self.name}: {self.description}>"

    def __reduce__(self) -> tuple[Any, ...]:
        # Devices are compared by identity, and their handles mean nothing to another process.
        from .runtime.devices import find_device

        return find_device, (self.name,)

    def load(self, binary: bytes, name: str) -> Function:
        """The kernel `name` of a binary from the target's compiler."""
        raise BackendUnavailable(f"{self.name} runs no compiled kernels")

    def is_current(self) -> bool:
        """Whether this thread's launches go to this device."""
        return True

    def current(self) -> AbstractContextManager[None]:
        """Make this device the thread's current one, then restore the one before."""
        return nullcontext()

    def allocate(self, nbytes: int) -> Allocation:
        buffer = aligned_bytes(nbytes)
        return Allocation(buffer.ctypes.data, buffer)

    def upload(self, pointer: int, host_pointer: int, nbytes: int) -> None:
        """Copy to the device. The host's bytes may change once this returns."""
        ctypes.memmove(pointer, host_pointer, nbytes)

    def upload_parts(
        self, pointer: int, host_pointer: int, parts: Sequence[tuple[int, int]]
    ) -> None:
        """As `upload`, for each part's start and end, which rise. Their gaps may be copied too."""
        for start, end in parts:
            self.upload(pointer + start, host_pointer + start, end - start)

    def download(self, host_pointer: int, pointer: int, nbytes: int) -> None:
        """Copy from the device, and wait for the bytes."""
        ctypes.memmove(host_pointer, pointer, nbytes)

    def synchronize(self) -> None:
        """Wait for the work on every stream."""

    def order_streams(self, earlier: int, later: int) -> None:
        """Make what is yet to be queued on `later` wait for what is queued on `earlier`."""

    def dlpack_stream(self) -> int | None:
        """Stream 0 as `__dlpack__(stream=...)` names it for this kind of memory."""
        return None


class Backend(ABC):
    """A family of devices, named "NAME" or "NAME:WHICH"."""

    name: str
    # The detected devices of a higher backend come first, and the very first is the default. cpu
    # has -100, so that installing a backend moves nobody's calls unless it says so here.
    priority: int = -500
    memory_kind: int = HOST.kind

    @abstractmethod
    def detect(self) -> Sequence[Device]:
        """The devices that may be chosen unasked. Called once.

        Raise NoHardware if there are none, and BackendUnavailable if they cannot be used.
        """

    def open(self, which: str) -> Device | None:
        """The device "NAME:WHICH" if it is one that runs only when named."""
        return None

    def target(self, arch: str) -> Target:
        """A typical chip of an architecture, to plan and compile for without having one."""
        raise BackendUnavailable(f"the {self.name} backend compiles no kernels")


# Runs a plan on a stream. The values are the call's pointers (0 for an absent array), then its
# run-time scalars, and last a pointer to the scratch, if the plan has any.
Runner = Callable[[int, Sequence[Any]], None]


class Plan(Protocol):
    """One way to solve one problem on one target. It may also have a `tile`, for xk.explain."""

    @property
    def summary(self) -> str:
        """What was chosen, in a line."""

    @property
    def scratch_bytes(self) -> int:
        """Device memory that each run needs for itself. It arrives holding anything."""

    def load(self, device: Device) -> Runner: ...


class HostPlan(NamedTuple):
    """A plan that is one Python function, with nothing to load."""

    runner: Runner
    summary: str = "NumPy on the host"
    scratch_bytes: int = 0

    def load(self, device: Device) -> Runner:
        return self.runner


class Declined(Exception):
    """Raised, with the reason, by an implementation that leaves a problem to the others."""


class Implementation(NamedTuple):
    """The highest priority that does not decline gets the problem. Portable kernels have 0."""

    name: str
    plan: Callable[[Any, Target], Plan]
    priority: int = 0
