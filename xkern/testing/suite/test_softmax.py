"""xk.softmax. Most cases are float32, in which one element too few or too many shows."""

import numpy as np
import pytest
from hypothesis import strategies as st

import xkern as xk
from xkern.testing import (
    ROWS,
    TIGHT,
    Output,
    assert_rounded,
    assert_same_bits,
    check_softmax,
    has_own_memory,
    normal,
    place,
)
from xkern.testing.strategies import extents, for_all, placements

from .test_reduce import DENSE, each_shape, each_view, fitted, rows_far_apart


def softmax(device, x, view=ROWS, out=ROWS, **options):
    """The checked softmax of an array that lies amid NaN, stored amid guards."""
    output = Output(x.shape, x.dtype, device, out)
    assert xk.softmax(place(x, device, view), out=output.array, **options) is output.array
    result = output.read()
    check_softmax(result, x, **options)
    return result


def mostly_masked(shape, axis):
    """Lines with a few elements left, the ends among them. Their error bound is tight."""
    x = normal(shape, "float32")
    masked = np.random.default_rng(1).random(shape) > 20 / shape[axis]
    np.moveaxis(masked, axis, 0)[[0, -1]] = False
    x[masked] = -np.inf
    return x


class TestSoftmax:
    @each_shape((1, 1), (3, 7), (70, 8), (300, 13), (9, 64), (5, 257), (3, 4099), (0, 5))
    @pytest.mark.parametrize("axis", [0, 1])
    def test_ragged_arrays_that_fill_their_allocations(self, device, shape, axis):
        softmax(device, normal(shape, "float32"), TIGHT, TIGHT, axis=axis)

    @each_view
    @pytest.mark.parametrize("axis", [0, 1, 2])
    def test_ragged_views(self, device, view, axis):
        x = normal((3, 37, 72), "float32")
        softmax(device, x, view, view, axis=axis)
        softmax(device, x, view, DENSE, axis=axis)

    @pytest.mark.parametrize(
        ("shape", "axis"),
        [((7, 50257), 1), ((2, 1500001), 1), ((4099, 520), 0), ((400001, 8), 0), ((300001, 3), 0)],
        ids=str,
    )
    def test_long_ragged_lines(self, device, shape, axis):
        shape = fitted(device, shape)
        softmax(device, mostly_masked(shape, axis), DENSE, DENSE, axis=axis)
        even = place(np.full(shape, 3, np.float32), device, DENSE)
        share = np.full(shape, 1 / shape[axis])
        assert_rounded(xk.softmax(even, axis=axis, out=even).numpy(), share, share * 2.0**-22)

    def test_any_ragged_views(self, device):
        @for_all(
            device,
            shape=st.tuples(st.integers(1, 3), extents, extents),
            axis=st.integers(-3, 2),
            scale=st.sampled_from([1.0, 0.125, 7.3]),
            view=placements,
            out=placements,
        )
        def it_is_within_the_bound(shape, axis, scale, view, out):
            softmax(device, normal(shape, "float32"), view, out, axis=axis, scale=scale)

    @each_view
    @each_shape((700, 3), (150, 67))
    def test_many_short_ragged_rows(self, device, shape, view):
        softmax(device, normal(shape, "float32"), view, DENSE)

    @each_shape((40, 11), (5, 1001))
    def test_in_place(self, device, shape):
        x = normal(shape, "float32")
        array = place(x, device, DENSE)
        assert xk.softmax(array, out=array) is array
        check_softmax(array.numpy(), x)

    def test_offsets_past_32_bits(self, device):
        x = normal((3, 128), "float16")
        far = rows_far_apart(device, x)
        check_softmax(xk.softmax(far, axis=0).numpy(), x, axis=0)
        check_softmax(xk.softmax(far, out=far)[2].numpy(), x[2])

    @pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
    @pytest.mark.parametrize("axis", [0, 1])
    def test_each_type_is_within_the_bound(self, device, dtype, axis):
        x = normal((24, 136), dtype)
        result = xk.softmax(x, axis=axis, scale=3)
        assert (type(result), result.dtype) == (np.ndarray, x.dtype)
        check_softmax(result, x, axis, 3)

    @pytest.mark.parametrize("dtype", ["float32", "float64"])
    @pytest.mark.parametrize("log", [False, True])
    def test_caps_from_tight_to_loose(self, device, dtype, log):
        x = normal((6, 136), dtype)
        for scale, softcap in [(1, 2), (40, 50), (1, 1e6), (-3, 0.01), (0, 1), (1e9, 3)]:
            softmax(device, x, scale=scale, softcap=softcap, log=log)

    @pytest.mark.parametrize("log", [False, True])
    def test_capped_16_bit_lines(self, device, log):
        """Some kernels are less careful under a small cap, and where little is masked."""
        x = normal((6, 4099), "float16")
        x[1], x[2], x[3, ::3] = mostly_masked((4099,), 0), -np.inf, -np.inf
        x[4], x[5] = -abs(x[4]) - 9, abs(x[5]) + 9
        for scale, softcap in [(1e-3, 60), (20, 30), (100, 60), (100, 90), (-3, 0.01), (0, 1)]:
            softmax(device, x, DENSE, DENSE, scale=scale, softcap=softcap, log=log)

    def test_rows_that_outgrow_a_cluster(self, device):
        x = mostly_masked(fitted(device, (5, 1500001)), 1)
        softmax(device, x, DENSE, DENSE)

    def test_capped_ragged_lines_of_any_length(self, device):
        for shape in [(300, 13), fitted(device, (1, 1500001))]:
            softmax(device, mostly_masked(shape, 1), DENSE, DENSE, scale=4, softcap=5)

    @pytest.mark.parametrize("options", [{"softcap": 2}, {"scale": -1}, {"scale": 0}], ids=str)
    def test_a_mask_outlasts_cap_and_scale(self, device, options):
        assert softmax(device, np.array([0, -np.inf], np.float32), **options).tolist() == [1, 0]
        softmax(device, mostly_masked((3, 136), 1), **options)

    @pytest.mark.parametrize("log", [False, True])
    def test_masked_and_spoilt_rows_harm_no_other(self, device, log):
        x = normal((6, 136), "float32")
        x[1], x[2, 135], x[3, 0], x[4] = -np.inf, np.nan, np.inf, -np.inf
        x[4, 77] = np.nan
        result = softmax(device, x, log=log)
        assert (result[1] == (-np.inf if log else 0)).all()
        assert np.isnan(result[2:5]).all()
        assert np.isfinite(result[[0, 5]]).all()

    @pytest.mark.parametrize("dtype", ["float32", "float64"])
    def test_scores_of_any_size(self, device, dtype):
        x = np.zeros((4, 136), dtype)
        x[0], x[1], x[2, ::34] = np.finfo(dtype).min, 1e30, np.finfo(dtype).max
        x[3] = np.arange(136) * -7.0
        for scale in (1, 0.3, 1e6):
            assert (softmax(device, x, scale=scale)[2, ::34] == 0.25).all()

    @each_shape((5, 4099), (3, 100001), (2, 1500001))
    def test_repeats_give_the_same_bits(self, device, shape):
        x = place(normal(fitted(device, shape), "float32"), device, DENSE)
        first = xk.softmax(x).numpy()
        for _ in range(10 if has_own_memory(device) else 1):
            assert_same_bits(xk.softmax(x).numpy(), first)
