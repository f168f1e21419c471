"""A loaded kernel, and its launch."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any

from xkern.plugin import Arguments, Geometry, Limits

from .architectures import PORTABLE_CLUSTER
from .driver import call, cu, failure
from .installation import driver_library


class CudaFunction:
    def __init__(self, binary: bytes, name: str, shared_bytes: int, can_start_early: bool) -> None:
        self.name = name
        self.can_start_early = can_start_early
        self.module = call(cu.cuModuleLoadData, binary)
        self.handle = call(cu.cuModuleGetFunction, self.module, name.encode())
        self.shared_bytes = shared_bytes - self._get("SHARED_SIZE_BYTES")
        self._set("MAX_DYNAMIC_SHARED_SIZE_BYTES", self.shared_bytes)

    def limits(self) -> Limits:
        return Limits(self._get("MAX_THREADS_PER_BLOCK"), self.shared_bytes, (1024, 1024, 64))

    def _get(self, attribute: str) -> int:
        return int(call(cu.cuFuncGetAttribute, _attribute(attribute), self.handle))

    def _set(self, attribute: str, value: int) -> None:
        call(cu.cuFuncSetAttribute, self.handle, _attribute(attribute), value)

    def bind(self, geometry: Geometry, arguments: Arguments) -> Callable[[int], None]:
        overlaps = geometry.starts_early and self.can_start_early
        if overlaps and geometry.shared_bytes and not geometry.needs_cache:
            # Two kernels overlap on a unit only if they divide its memory in the same way.
            self._set("PREFERRED_SHARED_MEMORY_CARVEOUT", 100)
        if geometry.cluster > PORTABLE_CLUSTER:
            self._set("NON_PORTABLE_CLUSTER_SIZE_ALLOWED", 1)
        config = self._config(geometry)
        addresses = [arguments.address + offset for offset in arguments.offsets]
        parameters = (ctypes.c_void_p * len(addresses))(*addresses)
        # Through ctypes, with arguments that it need not convert.
        launch_kernel, parameters_at = driver_library().cuLaunchKernelEx, ctypes.byref(parameters)
        config_at, handle = map(ctypes.c_void_p.from_param, (config.getPtr(), int(self.handle)))
        configured_stream = 0

        def launch(stream: int) -> None:
            nonlocal configured_stream
            if stream != configured_stream:
                config.hStream = configured_stream = stream
            if status := launch_kernel(config_at, handle, parameters_at, None):
                raise failure(f"the launch of {self.name}", cu.CUresult(status))

        return launch

    def _config(self, geometry: Geometry) -> Any:
        config = cu.CUlaunchConfig()
        config.gridDimX, config.gridDimY, config.gridDimZ = geometry.grid
        config.blockDimX, config.blockDimY, config.blockDimZ = geometry.block
        config.sharedMemBytes = geometry.shared_bytes
        attributes = []
        if geometry.cluster > 1:
            cluster = cu.CUlaunchAttribute()
            cluster.id = cu.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
            shape = cluster.value.clusterDim
            shape.x, shape.y, shape.z = geometry.cluster, 1, 1
            attributes.append(cluster)
        if geometry.starts_early and self.can_start_early:
            early = cu.CUlaunchAttribute()
            early.id = cu.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
            early.value.programmaticStreamSerializationAllowed = 1
            attributes.append(early)
        if attributes:
            config.attrs, config.numAttrs = attributes, len(attributes)
        return config


def _attribute(name: str) -> Any:
    return getattr(cu.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")
