"""NVIDIA devices: detection, contexts, memory and streams."""

from __future__ import annotations

import ctypes
import functools
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from xkern.plans.assertions import SYMBOL, Assertions
from xkern.plans.staging import LEAST_BYTES, Staging
from xkern.plugin import (
    Allocation,
    BackendUnavailable,
    Device,
    Function,
    Memory,
    NoHardware,
    Owner,
    Target,
)

from . import DLPACK_CUDA, architectures, compiler
from .driver import call, cu, failure
from .function import CudaFunction

# Freed memory that the pool keeps for the next arrays, rather than hand back at each wait: the
# larger of these bytes and this share of the device's.
_POOL_KEEPS_BYTES, _POOL_KEEPS_SHARE = 1 << 30, 1 / 16
_KNOWN_TO_EVERY_NVRTC = 90


def detect_devices() -> list[Device]:
    (status,) = cu.cuInit(0)
    if status == cu.CUresult.CUDA_ERROR_NO_DEVICE:
        raise NoHardware("the NVIDIA driver sees no GPU")
    if status:
        raise BackendUnavailable(f"{failure('cuInit', status)}; see whether nvidia-smi works")
    devices: list[Device] = []
    refusal: BackendUnavailable = NoHardware("the NVIDIA driver sees no GPU")
    for ordinal in range(count := call(cu.cuDeviceGetCount)):
        try:
            devices.append(CudaDevice(ordinal, is_alone=count == 1))
        except BackendUnavailable as error:  # One old card leaves the others usable.
            refusal = error
    if not devices:
        raise refusal
    return devices


def _pin(nbytes: int) -> int:
    return int(call(cu.cuMemHostAlloc, nbytes, cu.CU_MEMHOSTALLOC_DEVICEMAP))


@contextmanager
def _outside_any_capture() -> Iterator[Any]:
    """A stream for work that must happen now, even if a graph is being captured."""
    relaxed = cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
    mode = call(cu.cuThreadExchangeStreamCaptureMode, relaxed)
    stream = call(cu.cuStreamCreate, cu.CUstream_flags.CU_STREAM_NON_BLOCKING)
    try:
        yield stream
    finally:
        cu.cuStreamDestroy(stream)
        cu.cuThreadExchangeStreamCaptureMode(mode)


class CudaDevice(Device):
    def __init__(self, ordinal: int, is_alone: bool) -> None:
        # Among several, a refused launch might end the capture of a graph on the current one.
        self.notices_if_not_current = is_alone
        self._handle = call(cu.cuDeviceGet, ordinal)
        self._freed_bytes = 0  # Since a download last let the pool shrink.
        name = call(cu.cuDeviceGetName, 256, self._handle).split(b"\0")[0].decode()
        super().__init__(f"cuda:{ordinal}", name, self._target(), Memory(DLPACK_CUDA, ordinal))
        self._assertions = Assertions(self.name, _pin, lambda: self._call(cu.cuCtxSynchronize))

    def _attribute(self, name: str) -> int:
        attribute = getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(call(cu.cuDeviceGetAttribute, attribute, self._handle))

    def _target(self) -> Target:
        read = self._attribute
        own = 10 * read("COMPUTE_CAPABILITY_MAJOR") + read("COMPUTE_CAPABILITY_MINOR")
        architectures.architecture(own)
        compiler.build()  # Raises if there is no NVRTC.
        capability = own
        if own > _KNOWN_TO_EVERY_NVRTC:
            # A GPU that is newer than NVRTC runs the PTX of the newest architecture that it knows.
            capability = max(known for known in compiler.capabilities() if known <= own)
        if forced := os.environ.get("XKERN_CUDA_ARCH", "").strip():
            capability = architectures.parse(forced)
            if capability > own:
                raise BackendUnavailable(
                    f"XKERN_CUDA_ARCH is {forced}, but this GPU is only sm_{own}"
                )
        typical = architectures.architecture(capability)
        chip = typical._replace(
            unit_shared_kib=min(
                typical.unit_shared_kib, read("MAX_SHARED_MEMORY_PER_MULTIPROCESSOR") >> 10
            ),
            units=read("MULTIPROCESSOR_COUNT"),
            hertz=1e3 * read("CLOCK_RATE") or typical.hertz,
            bandwidth=2e3 * read("MEMORY_CLOCK_RATE") * read("GLOBAL_MEMORY_BUS_WIDTH") / 8
            or typical.bandwidth,
            cache_mib=read("L2_CACHE_SIZE") >> 20,
        )
        return architectures.target_of(capability, chip, as_ptx=bool(forced) or capability != own)

    @functools.cached_property
    def _context(self) -> int:
        """The primary context, which every array library on the device uses too."""
        return int(call(cu.cuDevicePrimaryCtxRetain, self._handle))

    def is_current(self) -> bool:
        status, context = cu.cuCtxGetCurrent()
        return not status and int(context) == self._context

    @contextmanager
    def current(self) -> Iterator[None]:
        call(cu.cuCtxPushCurrent, self._context)
        try:
            yield
        finally:
            cu.cuCtxPopCurrent()

    def _call(self, function: Any, *arguments: Any) -> Any:
        if self.is_current():
            return call(function, *arguments)
        with self.current():
            return call(function, *arguments)

    def load(self, binary: bytes, name: str) -> Function:
        # Code for an older architecture has no instruction to wait for earlier kernels with.
        can_start_early = architectures.parse(self.arch) >= 90
        with self.current():
            function = CudaFunction(binary, name, self.target.shared_bytes, can_start_early)
            if SYMBOL not in binary:
                return function
            with _outside_any_capture() as stream:
                watched = self._assertions.watch(function)
                hook, place = watched.hook, call(cu.cuModuleGetGlobal, function.module, SYMBOL)
                call(
                    cu.cuMemcpyHtoDAsync, place, ctypes.addressof(hook), ctypes.sizeof(hook), stream
                )
                call(cu.cuStreamSynchronize, stream)
                return watched

    @functools.cached_property
    def _pool(self) -> Any:
        if not self._attribute("MEMORY_POOLS_SUPPORTED"):
            return None
        properties = cu.CUmemPoolProps()
        properties.allocType = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        properties.location.type = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        properties.location.id = self.memory.number
        pool = self._call(cu.cuMemPoolCreate, properties)
        threshold = cu.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
        share = int(_POOL_KEEPS_SHARE * self._memory_bytes)
        kept = cu.cuuint64_t(max(share, _POOL_KEEPS_BYTES))
        self._call(cu.cuMemPoolSetAttribute, pool, threshold, kept)
        return pool

    @functools.cached_property
    def _memory_bytes(self) -> int:
        return int(call(cu.cuDeviceTotalMem, self._handle))

    def allocate(self, nbytes: int) -> Allocation:
        nbytes = max(nbytes, 1)
        # More than the device has is bound to fail, but the pool would first take all there is.
        if self._pool is None or nbytes > self._memory_bytes:
            pointer = int(self._call(cu.cuMemAlloc, nbytes))
        else:
            pointer = int(self._call(cu.cuMemAllocFromPoolAsync, nbytes, self._pool, 0))
        return Allocation(pointer, Owner(functools.partial(self._free, nbytes), pointer))

    def _free(self, nbytes: int, pointer: int) -> None:
        if self._pool is None:
            self._call(cu.cuMemFree, pointer)
        else:
            self._call(cu.cuMemFreeAsync, pointer, 0)
            self._freed_bytes += nbytes

    @functools.cached_property
    def _staging(self) -> Staging:
        return Staging(
            lambda nbytes: int(self._call(cu.cuMemHostAlloc, nbytes, 0)),
            functools.partial(self._call, cu.cuMemcpyHtoD),
            functools.partial(self._call, cu.cuMemcpyDtoH),
        )

    def upload(self, pointer: int, host_pointer: int, nbytes: int) -> None:
        if nbytes:
            self._staging.upload(pointer, host_pointer, nbytes)

    def upload_parts(
        self, pointer: int, host_pointer: int, parts: Sequence[tuple[int, int]]
    ) -> None:
        parts = self._staging.joined(parts)
        # A plain copy first waits for the one before it, so it is enough that the last is plain.
        for number, (start, end) in enumerate(parts, 1):
            copy = pointer + start, host_pointer + start, end - start
            if number < len(parts) and end - start < LEAST_BYTES:
                self._call(cu.cuMemcpyHtoDAsync, *copy, 0)
            else:
                self.upload(*copy)

    def download(self, host_pointer: int, pointer: int, nbytes: int) -> None:
        if nbytes:
            self._staging.download(host_pointer, pointer, nbytes)
            if self._freed_bytes > _POOL_KEEPS_BYTES:
                # A copy waits too, but only this kind of wait makes the pool hand memory back.
                self._freed_bytes = 0
                self._call(cu.cuStreamSynchronize, 0)
        self._assertions.check()

    def synchronize(self) -> None:
        self._call(cu.cuCtxSynchronize)
        self._assertions.check()

    def order_streams(self, earlier: int, later: int) -> None:
        with self.current():
            event = call(cu.cuEventCreate, cu.CUevent_flags.CU_EVENT_DISABLE_TIMING)
            try:
                call(cu.cuEventRecord, event, earlier)
                call(cu.cuStreamWaitEvent, later, event, 0)
            finally:
                cu.cuEventDestroy(event)

    def dlpack_stream(self) -> int:
        return 1
