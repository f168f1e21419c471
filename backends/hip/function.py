"""A loaded kernel, and its launch."""

from __future__ import annotations

import ctypes
from collections.abc import Callable

from xkern.plugin import Arguments, Geometry, Limits

from .architectures import MAX_THREADS_PER_AXIS
from .runtime import call, failure, hip

# The marks in the list by which a launch takes its arguments as one buffer.
_BUFFER_POINTER, _BUFFER_SIZE, _END = 1, 2, 3


class HipFunction:
    def __init__(self, binary: bytes, name: str, shared_bytes: int) -> None:
        self.name = name
        self.shared_bytes = shared_bytes
        self.binary = binary  # The runtime may read it later, when the kernel first runs.
        self.module = call(hip.hipModuleLoadData, binary)
        self.handle = call(hip.hipModuleGetFunction, self.module, name.encode())

    def limits(self) -> Limits:
        from .code_object import metadata

        kernel = metadata(self.binary, self.name)
        return Limits(
            kernel[".max_flat_workgroup_size"],
            self.shared_bytes - kernel[".group_segment_fixed_size"],
            threads_along_axis=MAX_THREADS_PER_AXIS,
        )

    def bind(self, geometry: Geometry, arguments: Arguments) -> Callable[[int], None]:
        if geometry.cluster > 1:
            raise ValueError(f"{self.name} asks for clusters of blocks, which HIP does not have")
        for blocks, threads in zip(geometry.grid, geometry.block, strict=True):
            if blocks * threads > MAX_THREADS_PER_AXIS:
                raise ValueError(
                    f"{self.name} needs {blocks} blocks of {threads} threads; HIP's limit is"
                    f" {MAX_THREADS_PER_AXIS} threads in all"
                )
        # The list names the size by its address, so the size rides behind the list's end.
        extra = (ctypes.c_size_t * 6)(_BUFFER_POINTER, arguments.address, _BUFFER_SIZE, 0, _END)
        extra[3], extra[5] = (
            ctypes.addressof(extra) + 5 * ctypes.sizeof(ctypes.c_size_t),
            arguments.size,
        )
        fixed = (self.handle, *geometry.grid, *geometry.block, geometry.shared_bytes)
        launch_kernel, address_of = hip.hipModuleLaunchKernel, ctypes.addressof

        def launch(stream: int) -> None:
            (status,) = launch_kernel(*fixed, stream, None, address_of(extra))
            if status:
                raise failure(f"the launch of {self.name}", status)

        return launch
