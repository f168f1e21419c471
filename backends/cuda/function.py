"""A loaded kernel, and its launch."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any

from xkern.plugin import Arguments, Geometry

from .driver import call, cu, failure


class CudaFunction:
    def __init__(self, binary: bytes, name: str, shared_bytes: int, can_start_early: bool) -> None:
        self.name = name
        self.can_start_early = can_start_early
        self.module = call(cu.cuModuleLoadData, binary)
        self.handle = call(cu.cuModuleGetFunction, self.module, name.encode())
        attributes = cu.CUfunction_attribute
        static = call(
            cu.cuFuncGetAttribute, attributes.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, self.handle
        )
        call(
            cu.cuFuncSetAttribute,
            self.handle,
            attributes.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
            shared_bytes - static,
        )

    def bind(self, geometry: Geometry, arguments: Arguments) -> Callable[[int], None]:
        config = self._config(geometry)
        addresses = [arguments.address + offset for offset in arguments.offsets]
        parameters = (ctypes.c_void_p * len(addresses))(*addresses)
        handle, launch_kernel, address_of = self.handle, cu.cuLaunchKernelEx, ctypes.addressof
        configured_stream = 0

        def launch(stream: int) -> None:
            nonlocal configured_stream
            if stream != configured_stream:
                config.hStream = configured_stream = stream
            (status,) = launch_kernel(config, handle, address_of(parameters), 0)
            if status:
                raise failure(f"the launch of {self.name}", status)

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
