"""What is timed, and what comes of it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

from .arenas import Arena


class Case(NamedTuple):
    """`ours` and each peer take the arrays that `inputs` makes."""

    name: str
    inputs: Callable[[Arena], Sequence[Any]]
    ours: Callable[..., Any]
    # By the framework whose arrays they take, then by name. The fastest is the one to beat.
    # Those under "eager" are the sweep's: all that PyTorch offers without a compiler.
    peers: Mapping[str, Mapping[str, Callable[..., Any]]]
    is_right: Callable[[Arena, Sequence[Any], Any], bool]
    input_bytes: int
    output_bytes: int
    flops: int = 0
    on_host: bool = False  # Time the Python call, and not the work on the device.
    # Where accuracy is part of the comparison: a result's relative error, as a root mean square.
    error: Callable[[Arena, Sequence[Any], Any], float] | None = None
    framework: str | None = None  # The one whose arrays it needs, if it cannot take any.
    # Makes from the inputs those of PyTorch's peers, if it cannot take them. This is not timed.
    for_peers: Callable[..., Sequence[Any]] = lambda *inputs: inputs
    # What PyTorch must be set to for its peers. It holds throughout, so that no call pays for it.
    torch_settings: Callable[[], AbstractContextManager[None]] = nullcontext

    @property
    def bytes(self) -> int:
        return self.input_bytes + self.output_bytes


class Result(NamedTuple):
    """A wrong result has no time. The speed-up is the median of the pairs' ratios."""

    name: str
    right: bool = True
    microseconds: float | None = None
    peer: str | None = None
    peer_microseconds: float | None = None
    speedup: float | None = None
    flops: int = 0
    bytes: int = 0
    notes: tuple[str, ...] = ()
    op: str | None = None  # Of a drawn case: the group that it counts in, and how it was called.
    interface: str | None = None
