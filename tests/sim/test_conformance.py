from tests.sim.harness import ARCHITECTURES
from tests.sweeps import sweep
from xkern.testing.suite import *

# A plain run takes a chip of each family of matrix instructions.
FAMILIES = ["sim:gfx942", "sim:gfx1100", "sim:gfx1201", "sim:gfx936"]
device = device_fixture(*sweep([f"sim:{arch}" for arch in ARCHITECTURES], always=FAMILIES))

# test_reductions.py, test_copies.py and test_products.py run these on fewer chips.
TestAllreduce = TestReduce = TestSoftmax = None
TestConvert = TestCopy = TestMaskedCopy = None
TestEpilogue = TestMatmulPlans = TestMatmulRanges = TestMatmulReduceK = TestScaledMatmul = None
TestDequantize = TestQuantize = TestQuantizeWithTranspose = None
TestAttention = TestFp8Attention = TestPackedAttention = None  # In test_attention.py.
TestPagedAttention = TestMlaDecode = TestAttentionKinds = None
TestFarRows = None  # In test_products.py.
TestFormats = None  # In test_formats.py.
