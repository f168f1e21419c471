"""xk.convert, for every value or boundary of every format, against ml_dtypes."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import strategies as st

import xkern as xk
from xkern import reference
from xkern.dtypes import FP8_TYPES, LARGEST, as_dtype
from xkern.testing import COLUMNS, TIGHT, Output, assert_same_values, normal, place
from xkern.testing.strategies import extents, for_all, placements

from .test_copy import ODD, coins

each_byte_format = pytest.mark.parametrize("dtype", [each.name for each in LARGEST])


def every_value(dtype):
    element = as_dtype(dtype, "dtype")
    return np.arange(256**element.size, dtype=element.bits.numpy).view(element.numpy)


@np.errstate(all="ignore")
def cast(values, dtype, saturate=True):
    """What ml_dtypes and NumPy make of float32 values. They overflow, so these are clamped."""
    dtype, values = as_dtype(dtype, "dtype"), values.astype(np.float32)
    if dtype.name == "int8":
        return np.rint(np.nan_to_num(values).clip(-128, 127)).astype(np.int8)
    if dtype in FP8_TYPES and saturate:
        largest = float(ml_dtypes.finfo(dtype.numpy).max)
        values = values.clip(-largest, largest)
    return values.astype(dtype.numpy)


@np.errstate(all="ignore")
def boundaries(dtype):
    """Each value of a format, each tie between two, and the float32 on either side of those."""
    values = every_value(dtype).astype(np.float64)
    values = np.unique(values[np.isfinite(values)])
    values = np.concatenate([[2 * values[0] - values[1]], values, [2 * values[-1] - values[-2]]])
    points = np.concatenate([values, (values[1:] + values[:-1]) / 2]).astype(np.float32)
    special = np.array([np.nan, np.inf, 3e38, 1e-45, 1e-38, 0], np.float32)
    sides = [np.nextafter(points, np.float32(end)) for end in (-np.inf, np.inf)]
    values = np.concatenate([points, *sides, special, -special])
    return np.pad(values, (0, -values.size % 16))  # Whole chunks need no further kernel.


def check_both_modes(x, dtype):
    for saturate in (True, False):
        result = xk.convert(xk.asarray(x), dtype, saturate=saturate)
        assert_same_values(result, cast(x, dtype, saturate))


class TestFormats:
    @each_byte_format
    def test_every_code_comes_back(self, device, dtype):
        codes = every_value(dtype)
        assert_same_values(xk.convert(xk.asarray(codes), "float32"), codes.astype(np.float32))

    @each_byte_format
    @pytest.mark.parametrize("source", ["float16", "bfloat16"])
    def test_every_16_bit_value(self, device, source, dtype):
        check_both_modes(every_value(source), dtype)

    @pytest.mark.parametrize("dtype", [*(each.name for each in LARGEST), "float16", "bfloat16"])
    def test_both_sides_of_every_boundary(self, device, dtype):
        x = boundaries(dtype)
        if np.dtype(as_dtype(dtype, "dtype").numpy).itemsize == 1:
            check_both_modes(x, dtype)
        else:
            assert_same_values(xk.convert(xk.asarray(x), dtype), cast(x, dtype))


class TestConvert:
    def test_overflow(self, device):
        x = np.array([448, 465, 1000, -1000, np.nan], np.float32)
        result = xk.convert(x, "float8_e4m3fn").astype(np.float32)
        assert_same_values(result, np.array([448, 448, 448, -448, np.nan], np.float32))

    def test_zeros_and_nan_are_decoded(self, device):
        codes = np.array([0x00, 0x80, 0x7F], np.uint8).view(ml_dtypes.float8_e4m3fn)
        assert_same_values(xk.convert(codes, "float32"), np.array([0, -0.0, np.nan], np.float32))

    def test_a_format_saturates_its_own_infinity(self, device):
        check_both_modes(every_value("float8_e5m2"), "float8_e5m2")

    @pytest.mark.parametrize("multiplier", [0.3, -17, np.float32(1e-3), 0.0])
    def test_the_product_is_rounded_to_float32_and_then_once_more(self, device, multiplier):
        x = normal((64, 1024), "float32")
        for dtype in ("float16", "float8_e4m3fn"):
            result = xk.convert(x, dtype, multiplier=multiplier)
            assert_same_values(result, cast(x * np.float32(multiplier), dtype))

    @pytest.mark.parametrize("shape", [(), (9, 1), (40,), (9, 40)], ids=str)
    def test_a_multiplier_on_the_device(self, device, shape):
        x, multiplier = normal((9, 40), "bfloat16"), normal(shape, "float32", seed=1)
        result = xk.convert(xk.asarray(x), "float8_e4m3fn", multiplier=xk.asarray(multiplier))
        assert_same_values(result, cast(x.astype(np.float32) * multiplier, "float8_e4m3fn"))

    @pytest.mark.parametrize("shape", [(33, 2101), (2101, 33)], ids=str)
    @pytest.mark.parametrize(
        "types", [("bfloat16", "float8_e4m3fn"), ("float8_e4m3fn", "float32")], ids="-".join
    )
    def test_ragged_transposes_by_spans(self, device, types, shape):
        x = normal(shape, types[0])
        for saturate in (True, False):
            turned = place(x.T.copy(), device, TIGHT).T
            result = xk.convert(turned, types[1], multiplier=200, saturate=saturate)
            assert_same_values(result, reference.convert(x, result.dtype, 200, saturate))

    @pytest.mark.parametrize("view", [ODD, COLUMNS], ids=["odd", "columns"])
    def test_a_copy_converts_what_it_masks_and_pads(self, device, view):
        x, where = normal((20, 45), "bfloat16") * 300, coins((20, 45))
        output = Output((21, 48), "float8_e4m3fn", device, ODD)
        xk.copy(place(x, device, view), where=xk.asarray(where), fill=-2, out=output.array)
        expected = np.pad(np.where(where, x, -2), [(0, 1), (0, 3)], constant_values=-2)
        assert_same_values(output.read(), cast(expected, "float8_e4m3fn"))

    @pytest.mark.parametrize(
        "types", [("bfloat16", "float8_e4m3fn"), ("float8_e4m3fn", "float32")], ids="-".join
    )
    def test_any_ragged_shapes_and_views(self, device, types):
        @for_all(
            device,
            shape=st.tuples(st.integers(1, 3), extents, extents),
            views=st.tuples(placements, placements),
        )
        def check(shape, views):
            x, output = normal(shape, types[0]), Output(shape, types[1], device, views[1])
            xk.convert(place(x, device, views[0]), types[1], multiplier=3.3, out=output.array)
            assert_same_values(output.read(), reference.convert(x, output.array.dtype, 3.3))
