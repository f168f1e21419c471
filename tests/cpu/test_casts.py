"""The rounding of large arrays to 16 bits, beside NumPy's and ml_dtypes' own casts."""

import ml_dtypes
import numpy as np
import pytest

import xkern as xk
from xkern.testing import assert_same_bits, assert_same_values
from xkern.testing.suite import device_fixture

device = device_fixture("cpu")
each_type = pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])


def around_every_boundary(dtype):
    """Each value of `dtype`, the midpoints between them, and the float32 next to both. No NaN."""
    infinity = int(np.array(np.inf, dtype).view(np.uint16))
    values = np.arange(infinity, dtype=np.uint16).view(dtype).astype(np.float64)
    values = np.append(values, 2 * values[-1] - values[-2])  # Where infinity would be.
    with np.errstate(over="ignore"):
        points = np.concatenate([values, (values[1:] + values[:-1]) / 2, [1e38, np.inf]]).astype(
            "f4"
        )
        points = np.concatenate([points, np.nextafter(points, 0), np.nextafter(points, np.inf)])
    return np.concatenate([points, -points])


@each_type
def test_both_sides_of_every_boundary(device, dtype):
    x = around_every_boundary(dtype)
    with np.errstate(all="ignore"):
        expected = x.astype(dtype)
    assert_same_bits(xk.convert(x, dtype), expected)


@each_type
@pytest.mark.parametrize("bits", [0x7F800001, 0x7FFFFFFF, 0xFF800001, 0xFFFFFFFF])
def test_a_nan_of_any_payload_stays_one(device, dtype, bits):
    x = np.ones(100_000, np.float32)
    x.view(np.uint32)[777] = bits
    expected = np.ones(x.shape, dtype)
    expected[777] = np.nan
    assert_same_values(xk.convert(x, dtype), expected)
