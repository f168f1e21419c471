from tests.sim.harness import ARCHITECTURES
from xkern.testing.suite import *

device = device_fixture(*(f"sim:{arch}" for arch in ARCHITECTURES))

# test_reductions.py and test_copies.py run these on fewer chips.
TestAllreduce = TestReduce = TestSoftmax = None
TestConvert = TestCopy = TestMaskedCopy = None
TestDequantize = TestQuantize = TestQuantizeWithTranspose = None
