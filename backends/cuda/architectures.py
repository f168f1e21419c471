"""What is known of each NVIDIA architecture."""

from __future__ import annotations

import re
from typing import NamedTuple

from xkern.plugin import BackendUnavailable, Target

from .compiler import Nvrtc

_KIB = 1024
_MIB = 1024 * _KIB
PORTABLE_CLUSTER = 8


class Architecture(NamedTuple):
    """The last four describe a typical chip, and a real device reports its own."""

    unit_shared_kib: int
    flops_per_clock: int  # Of one unit's tensor cores, in 16 bits, as our kernels can use them.
    units: int
    hertz: float
    bandwidth: float
    cache_mib: int


# By compute capability. One that is not listed is like the nearest below it.
ARCHITECTURES = {
    75: Architecture(64, 1024, 40, 1.59e9, 0.32e12, 4),
    80: Architecture(164, 2048, 108, 1.41e9, 2.04e12, 40),
    86: Architecture(100, 1024, 84, 1.74e9, 0.70e12, 6),
    89: Architecture(100, 1024, 142, 2.52e9, 0.86e12, 96),
    90: Architecture(228, 4096, 132, 1.98e9, 3.35e12, 50),
    100: Architecture(228, 2048, 148, 1.96e9, 7.70e12, 126),
    120: Architecture(100, 1024, 170, 2.41e9, 1.79e12, 96),
}


def parse(arch: str) -> int:
    """The compute capability, times ten, of a name such as "sm_90a"."""
    match = re.fullmatch(r"(?:sm_?|compute_)?(\d{2,3})a?", arch.strip().lower())
    if not match:
        raise BackendUnavailable(f"{arch!r} is no NVIDIA architecture; those are like 'sm_80'")
    return int(match[1])


def architecture(capability: int) -> Architecture:
    if capability < min(ARCHITECTURES):
        raise BackendUnavailable(
            f"sm_{capability} is too old; xkern needs sm_{min(ARCHITECTURES)} or later"
        )
    return ARCHITECTURES[max(known for known in ARCHITECTURES if known <= capability)]


def _matrix_rates(capability: int) -> tuple[tuple[str, float], ...]:
    """Those of mma.sync. Only some chips are built for float64."""
    rates = {"float16": 1.0, "int8": 2.0}
    if capability >= 80:
        doubles = {80: 1 / 16, 90: 1 / 16, 100: 1 / 64}.get(capability, 1 / 256)
        rates.update(bfloat16=1.0, tfloat32=0.5, float64=doubles)
    # Between these, the assembler widens FP8 for mma.sync, with more registers than we need to.
    if capability == 89 or capability >= 120:
        rates.update(float8=2.0)
    return tuple(rates.items())


def _largest_cluster(capability: int, units: int) -> int:
    """A cluster runs in one of Hopper's eight groups of units, which come in pairs."""
    if capability == 90 and units > 8 * 14:
        return 16
    return PORTABLE_CLUSTER if capability >= 90 else 1


def target_of(capability: int, chip: Architecture, as_ptx: bool = False) -> Target:
    # Only Hopper has kernels that need the instructions of one architecture alone.
    arch = "sm_90a" if capability == 90 and not as_ptx else f"sm_{capability}"
    reserved = _KIB if capability >= 80 else 0
    return Target(
        backend="cuda",
        arch=arch,
        compiler=Nvrtc(arch, as_ptx),
        lanes=32,
        fp8="ocp" if capability >= 89 else None,
        units=chip.units,
        shared_bytes=chip.unit_shared_kib * _KIB - reserved,
        unit_shared_bytes=chip.unit_shared_kib * _KIB,
        unit_registers=65536,
        async_copy=capability >= 80,
        flops=chip.units * chip.hertz * chip.flops_per_clock,
        matrix_rates=_matrix_rates(capability),
        short_fp8_sums=True,
        bandwidth=chip.bandwidth,
        cache_bytes=chip.cache_mib * _MIB,
        cluster=_largest_cluster(capability, chip.units),
    )


def typical_target(arch: str) -> Target:
    capability = parse(arch)
    return target_of(capability, architecture(capability))
