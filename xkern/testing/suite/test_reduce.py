"""xk.reduce and xk.allreduce. Each operator and type costs compiles, so most cases use one."""

import itertools

import numpy as np
import pytest
from hypothesis import strategies as st

import xkern as xk
from xkern.layout import Layout
from xkern.testing import (
    COLUMNS,
    ROWS,
    TIGHT,
    Output,
    Placement,
    assert_same_bits,
    check_allreduce,
    check_reduce,
    has_own_memory,
    integers,
    normal,
    place,
)
from xkern.testing.strategies import extents, for_all, placements

DENSE = Placement(pitch="dense")
VIEWS = {
    "rows": ROWS,
    "dense": DENSE,
    "offset": DENSE._replace(offset=1),
    "odd-pitch": Placement(pitch="odd"),
    "columns": COLUMNS,
    "stepped": Placement(steps=(2, 3)),
    "backwards": Placement(steps=(-1, -1)),
}
each_view = pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
each_op = pytest.mark.parametrize("op", ["sum", "max", "min", "absmax"])


def each_shape(*shapes):
    return pytest.mark.parametrize("shape", shapes, ids=lambda shape: "x".join(map(str, shape)))


def fitted(device, shape):
    """`shape` on an accelerator. Elsewhere its long axes shrink, and stay odd or even."""
    return (
        shape
        if has_own_memory(device)
        else [n // 256 * 8 + n % 8 if n > 2000 else n for n in shape]
    )


def reduce(device, x, op="sum", axis=-1, view=ROWS, out=ROWS, out_dtype=None):
    """The checked reduction of an array that lies amid NaN, stored amid guards."""
    output = Output(np.zeros(x.shape, bool).any(axis).shape, out_dtype or x.dtype, device, out)
    assert xk.reduce(place(x, device, view), op, axis=axis, out=output.array) is output.array
    result = output.read()
    check_reduce(result, x, op, axis)
    return result


def allreduce(device, x, op="sum", width=None, view=ROWS, out=ROWS, out_dtype=None):
    output = Output(x.shape, out_dtype or x.dtype, device, out)
    assert xk.allreduce(place(x, device, view), op, width=width, out=output.array) is output.array
    result = output.read()
    check_allreduce(result, x, op, width)
    return result


def rows_far_apart(device, values):
    """`values` with 2^30 elements from row to row. Only the rows' own pages are ever touched."""
    rows, columns = values.shape
    dtype = place(values, device).layout.dtype
    whole = xk.Array.empty(((rows - 1) * 2**30 + columns,), dtype, device)
    for row, line in enumerate(np.ascontiguousarray(values)):
        device.upload(whole.pointer + row * 2**30 * dtype.size, line.ctypes.data, line.nbytes)
    return xk.Array(whole.pointer, Layout(values.shape, (2**30, 1), dtype), device, whole)


class TestLanes:
    """What goes wrong with another number of lanes."""

    @pytest.mark.parametrize(
        ("n", "total"), [(31, 496), (33, 561), (48, 1176), (64, 2080), (65, 2145)]
    )
    def test_the_sum_of_one_to_n(self, device, n, total):
        assert reduce(device, np.arange(1, n + 1, dtype=np.float32)) == total

    @pytest.mark.parametrize("width", [2, 4, 8, 16, 32, 64, 512, 4096])
    def test_every_place_gets_the_whole_sum(self, device, width):
        ones = np.ones((2, 4096), np.float32)
        assert (allreduce(device, ones, width=width, view=DENSE, out=DENSE) == width).all()

    @pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
    @pytest.mark.parametrize("largest", [100, -100])
    def test_absmax_drops_no_operand(self, device, dtype, largest):
        orders = np.array(list(itertools.permutations([1, 2, largest])), normal((), dtype).dtype)
        assert (reduce(device, orders, "absmax") == 100).all()


class TestReduce:
    @each_shape((1, 1), (3, 7), (70, 8), (300, 13), (9, 64), (5, 257), (3, 4099), (2, 40001))
    @pytest.mark.parametrize("axis", [0, 1])
    def test_ragged_arrays_that_fill_their_allocations(self, device, shape, axis):
        reduce(device, integers(shape, "float32"), "sum", axis, TIGHT, TIGHT)

    @each_view
    @pytest.mark.parametrize("axis", [0, 1, 2, (0, 2), None])
    def test_ragged_views(self, device, view, axis):
        reduce(device, integers((3, 37, 72), "float32"), "sum", axis, view, view)

    @each_shape((2, 3000001), (1200003, 3), (300001, 16), (4099, 2056), (2051, 2053))
    @pytest.mark.parametrize("axis", [0, 1, None])
    def test_large_ragged_arrays(self, device, shape, axis):
        reduce(device, integers(fitted(device, shape), "float32"), "sum", axis, DENSE)

    def test_any_ragged_views(self, device):
        @for_all(
            device,
            shape=st.tuples(st.integers(1, 3), extents, extents),
            axis=st.sampled_from([0, 1, -1, (1, 2), (0, -1), None]),
            view=placements,
            out=placements,
        )
        def the_sum_is_exact(shape, axis, view, out):
            reduce(device, integers(shape, "float32"), "sum", axis, view, out)

    @pytest.mark.parametrize(("shape", "axis"), [((40, 30, 5), 2), ((50, 4, 3), 0)], ids=str)
    def test_ragged_results_whose_axes_do_not_run_together(self, device, shape, axis):
        reduce(device, integers(shape, "float32"), "sum", axis, DENSE, ROWS)

    def test_shapes_of_results(self, device):
        x = integers((3, 4, 8), "float32")
        for axis, keepdims in itertools.product([0, -2, (2, 0), (), None], [False, True]):
            result = xk.reduce(x, "SUM", axis=axis, keepdims=keepdims)
            assert type(result) is np.ndarray
            assert_same_bits(result, x.sum(axis, keepdims=keepdims))
        assert xk.reduce(x[0, 0, 1, ...], axis=None) == x[0, 0, 1]

    def test_a_broadcast_array(self, device):
        x = np.broadcast_to(integers((40,), "float32"), (50, 40))
        for axis in (0, 1, None):
            reduce(device, x, "sum", axis)

    @each_shape((4, 0), (0, 4), (0, 0), (3, 0, 2))
    def test_an_empty_sum_is_zero(self, device, shape):
        for axis in (0, 1, None):
            assert not reduce(device, integers(shape, "float32"), "sum", axis).any()

    def test_offsets_past_32_bits(self, device):
        x = integers((3, 128), "float16")
        far = rows_far_apart(device, x)
        for axis in (0, 1):
            check_reduce(xk.reduce(far, axis=axis).numpy(), x, "sum", axis)
        check_allreduce(xk.allreduce(far, out=far)[2].numpy(), x[2])

    @pytest.mark.parametrize(
        ("dtype", "out_dtype"),
        [
            ("bfloat16", "bfloat16"),
            ("float16", "float32"),
            ("float32", "float64"),
            ("float64", "float64"),
            ("float64", "float32"),
        ],
    )
    def test_each_type_is_within_the_bound(self, device, dtype, out_dtype):
        x = (normal((24, 136), "float64") / 3).astype(normal((), dtype).dtype)
        for axis in (0, 1):
            reduce(device, x, "sum", axis, out_dtype=out_dtype)

    @pytest.mark.parametrize("length", [3, 300000])
    def test_partial_sums_are_wider_than_the_result(self, device, length):
        x = np.zeros(length, np.float16)
        x[[0, length // 2, -1]] = 40000, 40000, -40000
        assert reduce(device, x) == 40000

    @each_op
    def test_nan_and_infinity_reach_their_own_lines(self, device, op):
        x = (
            -1 - abs(normal((8, 136), "float32"))
            if op == "max"
            else 1 + abs(normal((8, 136), "float32"))
        )
        x[1, 0], x[2, -1], x[3, 70], x[4, 5], x[5, 6] = np.nan, np.nan, np.nan, np.inf, -np.inf
        assert np.isnan(reduce(device, x, op)).tolist() == [0, 1, 1, 1, 0, 0, 0, 0]
        assert np.flatnonzero(np.isnan(reduce(device, x, op, 0))).tolist() == [0, 70, 135]

    @pytest.mark.parametrize("op", ["max", "min"])
    def test_extremes_of_float64_are_exact(self, device, op):
        x = 1 + integers((3, 70), "float64") * 2.0**-50
        x[1, 33], x[2] = np.nan, 5e-324
        reduce(device, x, op)

    @each_op
    def test_int32_to_its_limits(self, device, op):
        x = integers((4, 44), "int32")
        x[1], x[2], x[3, 9] = 2**31 - 1, -(2**31), -(2**31)
        result = xk.reduce(x, op)
        assert result.dtype == (np.int64 if op == "sum" else np.int32)
        check_reduce(result, x, op)
        limits = {"sum": -44 * 2**31, "absmax": 2**31 - 1}
        assert result[2] == limits.get(op, -(2**31))

    @each_shape((5, 4099), (3, 900001), (90001, 16))
    def test_repeats_give_the_same_bits(self, device, shape):
        x = normal(fitted(device, shape), "float32")
        first = reduce(device, x, axis=x.shape.index(max(x.shape)))
        for _ in range(10 if has_own_memory(device) else 1):
            assert_same_bits(reduce(device, x, axis=x.shape.index(max(x.shape))), first)


class TestAllreduce:
    @pytest.mark.parametrize("width", [1, 3, 7, 8, 20, 64, 100, 299, 300, 1000, None])
    @each_shape((37, 300), (11, 301))
    def test_ragged_runs_that_fill_their_allocations(self, device, shape, width):
        allreduce(device, normal(shape, "float32"), "sum", width, TIGHT, TIGHT)

    @each_view
    @pytest.mark.parametrize("width", [5, 48, None])
    def test_ragged_views(self, device, view, width):
        x = integers((2, 24, 136), "float32")
        allreduce(device, x, "sum", width, view, view)
        allreduce(device, x, "sum", width, view, DENSE)

    @pytest.mark.parametrize("runs", [1, 2.5])
    def test_huge_ragged_runs(self, device, runs):
        x = integers(fitted(device, (2, 3000001)), "float32")
        allreduce(device, x, "sum", int(x.shape[1] / runs), DENSE, DENSE)

    def test_any_ragged_views(self, device):
        @for_all(
            device,
            shape=st.tuples(st.integers(1, 3), extents, extents),
            width=st.none() | st.integers(1, 70),
            view=placements,
            out=placements,
        )
        def each_run_is_exact(shape, width, view, out):
            allreduce(device, integers(shape, "float32"), "sum", width, view, out)

    @pytest.mark.parametrize("width", [7, 64, None])
    @pytest.mark.parametrize("view", [DENSE, VIEWS["offset"]], ids=["dense", "offset"])
    def test_in_place(self, device, view, width):
        x = integers((21, 1001), "float32")
        array = place(x, device, view)
        assert xk.allreduce(array, width=width, out=array) is array
        check_allreduce(array.numpy(), x, "sum", width)

    @pytest.mark.parametrize(("op", "width"), [("max", 5), ("max", 64), ("min", 64), ("absmax", 5)])
    def test_nan_and_zeros_have_the_same_bits_in_every_place(self, device, op, width):
        x = -abs(integers((9, 320), "bfloat16"))
        x[:, ::7], x[1, 3], x[1, 60], x[2, -1] = 0.0, np.nan, -np.nan, np.nan
        result = allreduce(device, x, op, width, DENSE, DENSE)
        assert np.isnan(result[2].astype(np.float32)).sum() == width

    @pytest.mark.parametrize("width", [5, 64])
    def test_int32_sums_are_int64(self, device, width):
        x = integers((9, 320), "int32") * (2**31 // 3)
        allreduce(device, x, "sum", width, DENSE, DENSE, "int64")
        assert xk.allreduce(x, width=width).dtype == np.int64
