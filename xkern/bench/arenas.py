"""Where a case runs: whose arrays it uses, and how a series of calls is timed."""

from __future__ import annotations

import functools
import importlib.util
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..dtypes import INTEGER_TYPES, DType
from ..ops.asarray import asarray
from ..plugin import HOST, Device
from ..testing.data import integers, normal

# Runs a series of calls once, and returns a function that waits for its time in seconds.
Replay = Callable[[], Callable[[], float]]
LARGEST_INTEGER = 100
_PERIOD = 100_003  # A prime, so that rows differ.


class Arena:
    """NumPy arrays, timed by the host's clock."""

    framework = "numpy"
    method = "wall clock"
    # How much input the calls rotate over, so that they find the device's cache cold.
    rotation_bytes = 0
    math: Any = np  # The functions that take what `wide` gives.

    def __init__(self, device: Device) -> None:
        self.device = device
        self.generator = np.random.default_rng(0)

    @property
    def description(self) -> str:
        return f"NumPy {np.__version__}"

    def random(self, shape: Sequence[int], dtype: DType) -> Any:
        """Standard normal values, none of them subnormal, or small integers."""
        seed = int(self.generator.integers(2**32))
        if dtype in INTEGER_TYPES:
            return integers(shape, dtype, seed, LARGEST_INTEGER)
        return normal(shape, dtype, seed)

    def for_rotation(self) -> Arena:
        """The arena that makes the inputs which are timed, but whose results are not checked."""
        return self

    def array(self, values: NDArray[Any]) -> Any:
        """Integers or booleans, as one of this arena's arrays."""
        return values

    def half_true(self, shape: Sequence[int]) -> Any:
        """Booleans, of which a random half are true."""
        return self.array(self.generator.permutation(np.prod(shape)).reshape(shape) % 2 == 0)

    def wide(self, array: Any) -> Any:
        """As float64, in a library that has NumPy's operators."""
        return np.asarray(array).astype(np.float64)

    def record(self, series: Callable[[], object]) -> Replay:
        """A series of calls, to be timed to the end of its work on the device."""

        def until_done() -> None:
            series()
            self.device.synchronize()

        return self.record_on_host(until_done)

    def record_on_host(self, series: Callable[[], object]) -> Replay:
        def replay() -> Callable[[], float]:
            self.device.synchronize()
            start = time.perf_counter()
            series()
            seconds = time.perf_counter() - start
            return lambda: seconds

        return replay


class OwnArena(Arena):
    """xk.Array, timed by the host's clock. It has no peers."""

    framework = "xkern"
    description = "xk.Array"

    def __init__(self, device: Device) -> None:
        super().__init__(device)
        self.rotation_bytes = 4 * device.target.cache_bytes if device.memory != HOST else 0

    def random(self, shape: Sequence[int], dtype: DType) -> Any:
        return asarray(super().random(shape, dtype), self.device)

    def array(self, values: NDArray[Any]) -> Any:
        return asarray(values, self.device)

    def for_rotation(self) -> Arena:
        return _RepeatingArena(self.device)


class _RepeatingArena(OwnArena):
    """Drawing every value on the host would take seconds for each case."""

    def __init__(self, device: Device) -> None:
        super().__init__(device)
        self.period = functools.cache(lambda dtype: normal([_PERIOD], dtype))

    def random(self, shape: Sequence[int], dtype: DType) -> Any:
        return self.array(np.resize(self.period(dtype), shape))


def best_arena(device: Device) -> Arena:
    """The arena with the strongest peers that `device` has here."""
    if device.memory == HOST:
        return Arena(device)
    if importlib.util.find_spec("torch"):
        from .torch_arena import TorchArena

        if TorchArena.serves(device):
            return TorchArena(device)
    return OwnArena(device)
