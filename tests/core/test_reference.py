"""The references, against known values and PyTorch."""

import ml_dtypes
import numpy as np
import pytest

from xkern import reference
from xkern.testing import assert_same_bits, normal


def rounded(values, dtype):
    out = np.empty(np.shape(values), dtype)
    reference.round_into(out, np.asarray(values))
    return out


def test_a_known_product():
    a, b = np.float16([[1, 2, 3], [4, 5, 6]]), np.float16([[7, 8], [9, 10], [11, 12]])
    assert_same_bits(reference.matmul(a, b), np.float64([[58, 64], [139, 154]]))


def test_the_accumulator_is_the_one_asked_for():
    a = np.float16([4096, 1])
    assert reference.matmul(a, a) == 2**24 + 1
    assert_same_bits(reference.matmul(a, a, np.float32), np.float32(2**24))


@pytest.mark.parametrize(
    ("dtype", "values", "expected"),
    [
        (np.float16, [2049, 2051, 65519, 65520, 2**-25], [2048, 2052, 65504, np.inf, 0]),
        (ml_dtypes.bfloat16, [257, 259, -257.5, 3.4e38, np.nan], [256, 260, -258, np.inf, np.nan]),
    ],
)
def test_known_roundings(dtype, values, expected):
    np.testing.assert_array_equal(rounded(np.float32(values), dtype).astype(float), expected)


@pytest.mark.parametrize(
    "shapes", [((5, 7), (7, 3)), ((7,), (2, 7, 3)), ((2, 1, 5, 7), (4, 7, 3)), ((5, 0), (0, 3))]
)
def test_products_agree_with_pytorch(torch, shapes):
    a, b = (normal(shape, "bfloat16", seed) for seed, shape in enumerate(shapes))
    b = np.broadcast_to(b, (1, *b.shape)) if b.ndim > 2 else b
    expected = torch.tensor(a.astype(float)) @ torch.tensor(b.astype(float))
    np.testing.assert_allclose(reference.matmul(a, b), expected.numpy(), rtol=0, atol=1e-13)


@pytest.mark.parametrize("name", ["float16", "bfloat16"])
def test_roundings_agree_with_pytorch(torch, name):
    # Every upper half of a float32, with lower halves at and around both types' ties.
    lower = np.uint32([0, 0xFFF, 0x1000, 0x1001, 0x3000, 0x7FFF, 0x8000, 0x8001])
    values = (np.arange(2**16, dtype=np.uint32)[:, None] << 16 | lower).view(np.float32)
    expected = torch.tensor(values).to(getattr(torch, name)).float().numpy()
    np.testing.assert_array_equal(rounded(values, name).astype(np.float32), expected)


@pytest.mark.parametrize("multiplier", [None, 1.0])
def test_quantizing_makes_an_infinity_nan_with_or_without_a_multiplier(multiplier):
    out = np.empty(2, ml_dtypes.float8_e4m3fn)
    reference.convert_into(out, np.array([np.inf, 1e9], np.float32), multiplier, quantizes=True)
    assert np.isnan(out[0]) and out[1] == 448
