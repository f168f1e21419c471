"""The reductions use no matrix instruction, so one chip of each lane count stands for the rest."""

from tests.sweeps import sweep
from xkern.testing.suite import TestAllreduce, TestReduce, TestSoftmax, device_fixture

__all__ = ["TestAllreduce", "TestReduce", "TestSoftmax"]

# A plain run has 64 lanes here, and 32 in test_teams.py.
device = device_fixture(*sweep(["sim:gfx950", "sim:gfx1100"], always=["sim:gfx950"]))
