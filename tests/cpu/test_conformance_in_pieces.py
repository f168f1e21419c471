"""Most of the suite's arrays are too small to be cut, so here the pieces are small too."""

import pytest

from xkern.testing import suite

pytestmark = pytest.mark.usefixtures("small_pieces")

device = suite.device_fixture("cpu")

TestAllreduce, TestReduce, TestSoftmax = suite.TestAllreduce, suite.TestReduce, suite.TestSoftmax
TestConvert, TestFormats = suite.TestConvert, suite.TestFormats
TestCopy, TestMaskedCopy = suite.TestCopy, suite.TestMaskedCopy
TestDequantize, TestQuantize = suite.TestDequantize, suite.TestQuantize
TestQuantizeWithTranspose = suite.TestQuantizeWithTranspose
TestMatmul, TestMatmulViews = suite.TestMatmul, suite.TestMatmulViews
TestMatmulTypes, TestScaledMatmul = suite.TestMatmulTypes, suite.TestScaledMatmul
TestMatmulNumbers, TestMatmulRanges = suite.TestMatmulNumbers, suite.TestMatmulRanges
TestEpilogue, TestMatmulPlans = suite.TestEpilogue, suite.TestMatmulPlans
TestMatmulReduceK = suite.TestMatmulReduceK
TestAttention, TestFp8Attention = suite.TestAttention, suite.TestFp8Attention
TestPackedAttention, TestPagedAttention = suite.TestPackedAttention, suite.TestPagedAttention
TestMlaDecode = suite.TestMlaDecode
