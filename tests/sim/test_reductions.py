"""The reductions use no matrix instruction, so one chip of each lane count stands for the rest."""

from xkern.testing.suite import TestAllreduce, TestReduce, TestSoftmax, device_fixture

__all__ = ["TestAllreduce", "TestReduce", "TestSoftmax"]

device = device_fixture("sim:gfx950", "sim:gfx1100")
