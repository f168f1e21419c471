"""PyTorch tensors, timed by the clock or in a graph. PyTorch has one name for all GPUs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from numpy.typing import NDArray

from ..dtypes import FP8_TYPES, INTEGER_TYPES, DType, int8
from ..plugin import HOST, Device
from ..testing.data import SMALLEST_NORMAL_FLOAT16
from .arenas import LARGEST_INTEGER, Arena, Replay


class EagerArena(Arena):
    """Timed by the host's clock, so that the cost of each call in Python counts."""

    framework = "torch"
    description = f"PyTorch {torch.__version__}"
    math = torch

    def __init__(self, device: Device) -> None:
        super().__init__(device)
        on_host = device.memory == HOST
        self.place = torch.device("cpu" if on_host else f"cuda:{device.memory.number}")
        torch.manual_seed(0)

    def random(self, shape: Sequence[int], dtype: DType) -> Any:
        options: dict[str, Any] = {"dtype": getattr(torch, dtype.name), "device": self.place}
        if dtype.name == "bool":
            return self.half_true(shape)
        if dtype in FP8_TYPES or dtype.name.startswith("uint"):  # PyTorch cannot draw them all.
            return self.random(shape, int8).abs().to(**options)
        if dtype in INTEGER_TYPES:
            return torch.randint(-LARGEST_INTEGER, LARGEST_INTEGER + 1, tuple(shape), **options)
        values = torch.randn(tuple(shape), **options)
        return torch.nn.functional.hardshrink(values, SMALLEST_NORMAL_FLOAT16)

    def array(self, values: NDArray[Any]) -> Any:
        return torch.from_numpy(values).to(self.place)

    def half_true(self, shape: Sequence[int]) -> Any:
        return torch.rand(tuple(shape), device=self.place) < 0.5

    def wide(self, array: Any) -> Any:
        return array.to(torch.float64, copy=True)


class TorchArena(EagerArena):
    method = "graph replays"

    @staticmethod
    def serves(device: Device) -> bool:
        if device.memory == HOST or device.memory.number >= torch.cuda.device_count():
            return False
        probe = torch.empty(0, device=device.memory.number)
        return bool(probe.__dlpack_device__() == device.memory)

    def __init__(self, device: Device) -> None:
        super().__init__(device)
        self.rotation_bytes = max(210_000_000, 16 * device.target.cache_bytes)
        torch.cuda.set_device(self.place)
        # Reading this empties the cache. Rotation alone would not: a kernel whose loads are marked
        # for early eviction leaves in place the inputs that the other side brought in.
        self.filler = torch.ones(device.target.cache_bytes, device=self.place)
        self.stream = torch.cuda.Stream()
        # Graphs keep no results, so they can share the memory of one that outlives them all.
        self.first_graph = self._capture(self.filler.sum, None)

    def _capture(self, series: Callable[[], object], pool: Any) -> torch.cuda.CUDAGraph:
        graph = torch.cuda.CUDAGraph()
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream):
            series()  # Libraries set up their workspaces for a stream at its first call.
            graph.capture_begin(pool)
            try:
                series()
            finally:
                graph.capture_end()
        torch.cuda.current_stream().wait_stream(self.stream)
        return graph

    def record(self, series: Callable[[], object]) -> Replay:
        graph = self._capture(series, self.first_graph.pool())

        def replay() -> Callable[[], float]:
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            self.filler.sum()
            start.record()
            graph.replay()
            end.record()

            def seconds() -> float:
                end.synchronize()
                return float(start.elapsed_time(end)) / 1e3

            return seconds

        return replay
