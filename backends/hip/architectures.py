"""What is known of each AMD and Hygon architecture. This module needs no ROCm."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from xkern.plugin import BackendUnavailable, Compiler, Target, read_headers

# The hardware counts a grid in threads, with 32 bits an axis.
MAX_THREADS_PER_AXIS = 2**32 - 1
_KIB = 1024
_MIB = 1024 * _KIB


class Architecture(NamedTuple):
    """A unit is a CU, or on RDNA the pair of them that shares a block's memory.

    The last four describe a typical chip. They steer the cost model, and nothing else.
    """

    family: str  # As csrc_hip/family.h tells them apart.
    lanes: int
    fp8: str | None
    shared_kib: int  # For one block.
    unit_shared_kib: int
    unit_register_kib: int
    flops_per_clock: int  # Of one unit's matrix cores, in 16 bits.
    units: int
    hertz: float
    bandwidth: float
    cache_mib: int


ARCHITECTURES = {
    "gfx90a": Architecture("cdna", 64, None, 64, 64, 512, 1024, 104, 1.70e9, 1.64e12, 8),
    "gfx942": Architecture("cdna", 64, "fnuz", 64, 64, 512, 2048, 304, 2.10e9, 5.30e12, 256),
    "gfx950": Architecture("cdna", 64, "ocp", 160, 160, 512, 4096, 256, 2.40e9, 8.00e12, 256),
    "gfx1100": Architecture("rdna3", 32, None, 64, 128, 768, 1024, 48, 2.50e9, 0.96e12, 96),
    "gfx1101": Architecture("rdna3", 32, None, 64, 128, 768, 1024, 30, 2.43e9, 0.62e12, 64),
    "gfx1102": Architecture("rdna3", 32, None, 64, 128, 512, 1024, 16, 2.66e9, 0.29e12, 32),
    "gfx1103": Architecture("rdna3", 32, None, 64, 128, 512, 1024, 6, 2.70e9, 0.09e12, 2),
    "gfx1150": Architecture("rdna3", 32, None, 64, 128, 512, 1024, 8, 2.90e9, 0.12e12, 2),
    "gfx1151": Architecture("rdna3", 32, None, 64, 128, 768, 1024, 20, 2.90e9, 0.26e12, 32),
    "gfx1200": Architecture("rdna4", 32, "ocp", 64, 128, 768, 2048, 16, 3.13e9, 0.32e12, 32),
    "gfx1201": Architecture("rdna4", 32, "ocp", 64, 128, 768, 2048, 32, 2.97e9, 0.64e12, 64),
    # Hygon publishes no manual, so all but the lanes are cautious estimates.
    "gfx928": Architecture("hygon", 64, None, 64, 64, 256, 1024, 120, 1.5e9, 0.9e12, 8),
    "gfx936": Architecture("hygon", 64, None, 64, 64, 256, 2048, 80, 1.5e9, 1.8e12, 8),
    "gfx938": Architecture("hygon", 64, None, 64, 64, 256, 2048, 80, 1.5e9, 1.8e12, 8),
}

# By architecture or family: what the matrix cores take beside 16-bit types, and how fast.
_MATRIX_RATES: dict[str, dict[str, float]] = {
    "gfx90a": {"int8": 1, "float32": 1 / 4, "float64": 1 / 4},
    "gfx942": {"int8": 2, "float8": 2, "tfloat32": 1 / 2, "float32": 1 / 8, "float64": 1 / 8},
    "gfx950": {"int8": 2, "float8": 1, "float32": 1 / 16, "float64": 1 / 32},
    "rdna3": {"int8": 1},
    "rdna4": {"int8": 2, "float8": 2},
    "hygon": {"int8": 2, "float32": 1 / 4},
}


def parse(name: str) -> str:
    """The architecture in a name such as "gfx942:sramecc+:xnack-", if it is one of ours."""
    arch = name.strip().lower().partition(":")[0]
    if arch not in ARCHITECTURES:
        raise BackendUnavailable(
            f"xkern has no kernels for the architecture {name!r}; "
            f"it has them for {', '.join(ARCHITECTURES)}"
        )
    return arch


def headers() -> Mapping[str, str]:
    """The device primitives of every architecture here, as a Compiler hands them over."""
    return read_headers("xkern.csrc_hip", prefix="backend/")


def target_of(
    name: str, backend: str, compiler: Compiler, chip: Architecture | None = None
) -> Target:
    """The architecture `name` as a target: a typical chip, unless a real one is described."""
    arch = parse(name)
    chip = chip or ARCHITECTURES[arch]
    rates = _MATRIX_RATES.get(arch) or _MATRIX_RATES[chip.family]
    return Target(
        backend=backend,
        arch=arch,
        compiler=compiler,
        lanes=chip.lanes,
        fp8=chip.fp8,
        units=chip.units,
        shared_bytes=chip.shared_kib * _KIB,
        unit_shared_bytes=chip.unit_shared_kib * _KIB,
        unit_registers=chip.unit_register_kib * _KIB // 4,
        # RDNA 3 holds each operand twice, and how many registers Hygon has is not published.
        lane_sums=64 if chip.family in ("rdna3", "hygon") else 128,
        flops=chip.units * chip.hertz * chip.flops_per_clock,
        matrix_rates=(("float16", 1), ("bfloat16", 1), *rates.items()),
        bandwidth=chip.bandwidth,
        cache_bytes=chip.cache_mib * _MIB,
    )
