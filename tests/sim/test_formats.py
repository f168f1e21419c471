"""Every value and boundary of every format, on every chip."""

from tests.sim.harness import ARCHITECTURES
from tests.sweeps import sweep
from xkern.testing.suite import TestFormats, device_fixture

__all__ = ["TestFormats"]

# Each of these two converts in hardware the FP8 formats that the other converts in software.
device = device_fixture(
    *sweep([f"sim:{arch}" for arch in ARCHITECTURES], always=["sim:gfx942", "sim:gfx1201"])
)
