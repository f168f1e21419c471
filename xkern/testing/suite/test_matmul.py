"""xk.matmul. Most cases are bfloat16 alone: each pair of types costs a device more compiles."""

import numpy as np
import pytest
from hypothesis import strategies as st

import xkern as xk
from xkern.testing import (
    COLUMNS,
    ROWS,
    TIGHT,
    Placement,
    assert_rounded,
    assert_same_bits,
    check_matmul,
    has_own_memory,
    integers,
    multiply,
    normal,
    place,
)
from xkern.testing.strategies import extents, for_all, placements

each_layout = pytest.mark.parametrize(
    "layout",
    [(ROWS, ROWS), (ROWS, COLUMNS), (COLUMNS, ROWS), (COLUMNS, COLUMNS)],
    ids=["rows-rows", "rows-columns", "columns-rows", "columns-columns"],
)
each_type = pytest.mark.parametrize("dtype", ["float16", "bfloat16"])

VIEWS = {
    "offset": Placement(offset=1),
    "half-aligned": Placement(offset=4),
    "odd-pitch": Placement(pitch="odd"),
    "odd-columns": COLUMNS._replace(pitch="odd", offset=3),
    "stepped": Placement(steps=(2, 3)),
    "rows-backwards": Placement(steps=(-1, 1)),
    "all-backwards": Placement(steps=(-1, -1)),
}
each_view = pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)


def each_size(*sizes):
    return pytest.mark.parametrize("size", sizes, ids=lambda size: str(size).replace(" ", ""))


def operands(m, n, k, dtype="bfloat16", make=integers):
    return make((m, k), dtype, seed=1), make((k, n), dtype, seed=2)


class TestMatmul:
    @each_layout
    @each_size((1, 1, 1), (3, 7, 17), (17, 33, 65), (63, 65, 127), (129, 127, 72), (257, 9, 40))
    def test_ragged_sizes(self, device, size, layout):
        multiply(device, *operands(*size), layout)

    @each_size((1, 15, 32), (2, 16, 1368), (33, 72, 24), (65, 47, 33), (136, 264, 72))
    @pytest.mark.parametrize("order", [(), COLUMNS.order], ids=["rows", "columns"])
    def test_ragged_arrays_that_fill_their_allocations(self, device, size, order):
        tight = TIGHT._replace(order=order)
        multiply(device, *operands(*size), (tight, tight), TIGHT)

    @each_size((16, 128, 64), (64, 64, 64), (128, 128, 128), (128, 256, 320))
    def test_whole_tiles(self, device, size):
        multiply(device, *operands(*size))

    @each_layout
    @each_size((1031, 2057, 203), (2300, 2180, 330), (5, 4099, 1030), (4099, 45, 1030))
    def test_many_ragged_tiles(self, device, size, layout):
        shrink = 1 if has_own_memory(device) else 8
        multiply(device, *operands(*(-(-extent // shrink) for extent in size)), layout)

    @each_size((1023, 1025, 1027), (1024, 3001, 256), (3, 2049, 2051))
    def test_large_ragged_pitches(self, device, size):
        shrink = 1 if has_own_memory(device) else 8
        a, b = operands(*(-(-extent // shrink) for extent in size))
        multiply(device, a, b, (TIGHT, TIGHT), TIGHT)

    @each_size((1, 1, 20001), (7, 50, 9001), (70, 66, 4099))
    @pytest.mark.parametrize("out", [ROWS, VIEWS["odd-columns"]], ids=["rows", "odd-columns"])
    def test_long_ragged_k(self, device, size, out):
        multiply(device, *operands(*size), (ROWS, COLUMNS), out, "float32")

    @each_size((0, 8, 8), (8, 0, 8), (0, 0, 0))
    def test_an_empty_result(self, device, size):
        a, b = operands(*size)
        assert xk.matmul(xk.asarray(a), xk.asarray(b)).shape == size[:2]
        multiply(device, a, b)

    def test_an_empty_sum_is_zero(self, device):
        result = multiply(device, *operands(8, 8, 0))
        assert_same_bits(result, np.zeros_like(result))

    @pytest.mark.parametrize(
        ("a_shape", "b_shape"),
        [
            ((40,), (40,)),
            ((40,), (40, 9)),
            ((9, 40), (40,)),
            ((40,), (3, 40, 9)),
            ((3, 9, 40), (40,)),
            ((3, 9, 40), (3, 40, 35)),
            ((3, 9, 40), (40, 35)),
            ((9, 40), (3, 40, 35)),
            ((2, 1, 9, 40), (3, 40, 35)),
            ((2, 1, 2, 1, 9, 40), (3, 1, 2, 40, 35)),
            ((2, 1, 2, 1, 2, 1, 3, 8), (2, 1, 2, 1, 2, 8, 5)),
            ((0, 9, 40), (40, 35)),
            ((2, 9, 0), (2, 0, 35)),
            ((2, 5, 4099), (2, 4099, 35)),
        ],
        ids=str,
    )
    def test_ragged_vectors_and_batches(self, device, a_shape, b_shape):
        multiply(device, integers(a_shape, "bfloat16", 1), integers(b_shape, "bfloat16", 2))

    def test_a_batch_past_the_grid_limits(self, device):
        batch = 65537 if has_own_memory(device) else 67
        multiply(
            device, integers((batch, 2, 8), "bfloat16", 1), integers((batch, 8, 3), "bfloat16")
        )

    def test_a_new_result_is_row_major_on_the_device(self, device):
        a, b = operands(17, 33, 65)
        result = xk.matmul(place(a, device), place(b, device))
        assert (result.device, result.dtype, result.layout.strides) == (device, a.dtype, (33, 1))
        check_matmul(result.numpy(), a, b)

    def test_one_plan_serves_other_arrays(self, device):
        pairs = [[integers((40, 40), "bfloat16", seed + i) for i in (0, 9)] for seed in range(3)]
        placed = [[place(each, device) for each in pair] for pair in pairs]
        results = [xk.matmul(*pair) for pair in placed]
        for result, pair in zip(results, pairs, strict=True):
            check_matmul(result.numpy(), *pair)

    def test_a_product_reads_the_one_before(self, device):
        values = integers((72, 264), "bfloat16")
        rotate = xk.asarray(np.roll(np.eye(264), 1, axis=1).astype(values.dtype))
        first, second = xk.asarray(values), xk.asarray(values)
        for _ in range(3):
            xk.matmul(xk.matmul(first, rotate, out=second), rotate, out=first)
        assert_rounded(first.numpy(), np.roll(values, 6, axis=1))


class TestMatmulViews:
    @each_view
    def test_ragged_views_of_a(self, device, view):
        multiply(device, *operands(37, 45, 51), (view, ROWS))

    @each_view
    def test_ragged_views_of_b(self, device, view):
        multiply(device, *operands(37, 45, 51), (ROWS, view))

    @pytest.mark.parametrize("view", [COLUMNS, *VIEWS.values()], ids=["columns", *VIEWS])
    @pytest.mark.parametrize("out_dtype", ["bfloat16", "float32"])
    def test_ragged_views_of_out(self, device, view, out_dtype):
        multiply(device, *operands(69, 75, 24), out=view, out_dtype=out_dtype)

    def test_a_batch_axis_between_the_others(self, device):
        heads = Placement(order=(-2, -3, -1))
        a, b = integers((3, 20, 24), "bfloat16", 1), integers((3, 24, 40), "bfloat16", 2)
        multiply(device, a, b, (heads, heads._replace(steps=(-1, 1, 1))), heads)

    @pytest.mark.parametrize("stored", [(1, 40, 40), (3, 1, 40), (3, 40, 1), (1, 1, 1)], ids=str)
    def test_broadcast_operands(self, device, stored):
        repeated = np.broadcast_to(integers(stored, "bfloat16", 3), (3, 40, 40))
        other = integers((3, 40, 40), "bfloat16")
        multiply(device, repeated, other)
        multiply(device, other, repeated)

    def test_one_array_as_both_operands(self, device):
        values = integers((37, 51), "bfloat16")
        array = place(values, device)
        check_matmul(xk.matmul(array, array.T).numpy(), values, values.T)

    def test_out_between_the_rows_of_an_operand(self, device):
        values = integers((40, 80), "bfloat16")
        both, b = xk.asarray(values), integers((40, 40), "bfloat16", 1)
        xk.matmul(both[:, :40], place(b, device), out=both[:, 40:])
        assert_same_bits(both[:, :40].numpy(), values[:, :40])
        check_matmul(both[:, 40:].numpy(), values[:, :40], b)

    def test_numpy_arrays(self, device):
        a, b = operands(40, 48, 56)
        result = xk.matmul(a, b)
        assert type(result) is np.ndarray
        assert result.dtype == a.dtype
        check_matmul(result, a, b)

    def test_numpy_views(self, device):
        a, b = operands(80, 48, 56)
        a, b = a[::-2], np.broadcast_to(b, (2, 56, 48))
        whole = np.full((2, 40, 97), 7, a.dtype)
        out = whole[..., 1::2]
        assert xk.matmul(a, b, out=out) is out
        check_matmul(out, a, b)
        assert (whole[..., ::2] == 7).all()

    def test_any_ragged_views(self, device):
        @for_all(
            device,
            batch=st.sampled_from([((), ()), ((2,), (2,)), ((3,), ()), ((), (3,))]),
            size=st.tuples(extents, extents, extents),
            layout=st.tuples(placements, placements),
            out=placements,
        )
        def the_product_is_exact(batch, size, layout, out):
            m, n, k = size
            a = integers((*batch[0], m, k), "bfloat16", 1)
            multiply(device, a, integers((*batch[1], k, n), "bfloat16", 2), layout, out)


class TestMatmulNumbers:
    @each_type
    @pytest.mark.parametrize("out_dtype", ["float16", "bfloat16", "float32"])
    def test_each_result_type_is_within_the_bound(self, device, dtype, out_dtype):
        a, b = operands(69, 75, 100, dtype, normal)
        result = xk.matmul(place(a, device), place(b, device), out_dtype=out_dtype).numpy()
        assert result.dtype.name == out_dtype
        check_matmul(result, a, b)

    def test_float16_in_columns(self, device):
        multiply(device, *operands(69, 75, 100, "float16", normal), (COLUMNS, COLUMNS))

    @each_size((1, 15, 32), (3, 7, 17), (2, 16, 1368))
    def test_ones_sum_to_k(self, device, size):
        a, b = (np.ones_like(each) for each in operands(*size))
        assert (multiply(device, a, b, out_dtype="float32") == size[2]).all()

    @pytest.mark.parametrize(("dtype", "base"), [("float16", 2048), ("bfloat16", 256)])
    def test_ties_round_to_even(self, device, dtype, base):
        # From `base` on, the type holds only even numbers.
        a, b = (np.ones_like(each) for each in operands(69, 75, 2, dtype))
        a[:, 0], a[:, 1] = base, np.arange(69) % 4
        result = multiply(device, a, b)
        assert result[:4, 0].astype(int).tolist() == [base, base, base + 2, base + 4]

    @pytest.mark.parametrize("k", [3, 20000])
    def test_partial_sums_are_wider_than_the_result(self, device, k):
        a, b = np.zeros((2, k), np.float16), np.ones((k, 8), np.float16)
        a[:, [0, k // 2, -1]] = [40000, 40000, -40000], [2048, 1, -2048]
        result = multiply(device, a, b)
        assert (result == [[40000], [1]]).all()

    def test_overflow_is_infinite(self, device):
        a, b = np.ones((69, 2), np.float16), np.ones((2, 75), np.float16)
        a[:4] = [65504, 15], [65504, 16], [-65504, -16], [65504, 65504]
        assert multiply(device, a, b)[:4, 0].tolist() == [65504, np.inf, -np.inf, np.inf]

    def test_bfloat16_keeps_its_range(self, device):
        a, b = operands(69, 75, 100, make=normal)
        multiply(device, (a * 2.0**100).astype(a.dtype), (b * 2.0**-60).astype(b.dtype))

    @each_type
    @each_size((69, 75, 100), (5, 50, 9001))
    def test_nan_and_infinity_reach_their_own_rows_and_columns(self, device, dtype, size):
        a, b = operands(*size, dtype)
        a[1, -1], a[2, 0], a[3, [0, -1]], b[7, 4] = np.nan, np.inf, (np.inf, -np.inf), np.nan
        result = multiply(device, a, b).astype(np.float32)
        assert np.isnan(result[1]).all()
        assert np.isnan(result[:, 4]).all()
        assert np.isfinite(result[[0, 4], 5:]).all()

    @each_size((69, 75, 100), (7, 50, 9001), (70, 66, 4099))
    def test_repeats_give_the_same_bits(self, device, size):
        a, b = operands(*size, make=normal)
        layout = (ROWS, ROWS if size[2] < 1000 else COLUMNS)
        first = multiply(device, a, b, layout, out_dtype="float32")
        for _ in range(10 if has_own_memory(device) else 1):
            assert_same_bits(multiply(device, a, b, layout, out_dtype="float32"), first)
