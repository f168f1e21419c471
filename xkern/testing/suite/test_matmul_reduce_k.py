"""xk.matmul_reduce_k."""

import numpy as np
import pytest

import xkern as xk
from xkern.testing import (
    COLUMNS,
    ROWS,
    TIGHT,
    Output,
    Placement,
    assert_same_bits,
    check_k_sums,
    check_matmul,
    has_own_memory,
    integers,
    multiply,
    normal,
    place,
    with_scales,
)

from .test_matmul_types import ALONG_K, BLOCKS, E4M3, SMALL, layouts, operands, scaled, sizes

each_operand = pytest.mark.parametrize("operand", ["a", "b"])
GRADIENT = (COLUMNS, ROWS)


class TestMatmulReduceK:
    @each_operand
    def test_ragged_sizes_in_each_layout(self, device, operand):
        for size in sizes(device, (140, 150, 100)):
            for layout in layouts(device):
                a, b = operands(size, "bfloat16")
                _, sums = multiply(device, a, b, layout, ROWS, "float32", operand)
                assert sums.dtype == np.float32

    @pytest.mark.parametrize(
        ("dtype", "sum_type", "precision"),
        [
            ("float16", "float32", "full"),
            (E4M3, "float32", "full"),
            ("int8", "int32", "full"),
            ("float32", "float32", "full"),
            ("float32", "float32", "fast"),
            ("float64", "float64", "full"),
        ],
    )
    def test_each_type(self, device, dtype, sum_type, precision):
        for size in sizes(device):
            a, b = operands(size, dtype, make=integers if dtype == "int8" else normal)
            for layout, operand in zip(layouts(device), "abab", strict=False):
                _, sums = multiply(
                    device, a, b, layout, ROWS, sum_type, operand, precision=precision
                )
                assert sums.dtype == sum_type

    @each_operand
    @pytest.mark.parametrize("size", [(7, 50, 9001), (70, 3, 4099), (1, 1, 1)], ids=str)
    def test_long_ragged_k(self, device, size, operand):
        multiply(device, *operands(size, "bfloat16"), (TIGHT, TIGHT), TIGHT, "float32", operand)

    def test_the_epilogue_leaves_the_sums_alone(self, device):
        a, b = operands((69, 75, 400), "bfloat16")
        options = {"alpha": -2, "bias": integers((75,), "float32"), "activation": "relu"}
        multiply(device, a, b, GRADIENT, COLUMNS, "float32", "a", split_k=3, **options)

    @each_operand
    @pytest.mark.parametrize("blocks", ["blocks-of-rows", "1x128-128x128"])
    def test_quantized_operands_sum_their_values(self, device, blocks, operand):
        for size in sizes(device, (69, 140, 300)):
            multiply(device, *scaled(size, BLOCKS[blocks]), ALONG_K, ROWS, "float32", operand)

    @each_operand
    def test_one_scaled_operand(self, device, operand):
        a, b = operands((13, 140, 300), "bfloat16", "int8")
        b = with_scales(b, (None, 1))
        multiply(device, a, b, ALONG_K, ROWS, "float32", operand)
        a = integers(a.shape, "int8", 1)
        _, sums = multiply(device, a, b, ALONG_K, ROWS, "float32", operand)
        assert sums.dtype == ("int32" if operand == "a" else "float32")

    @each_operand
    @pytest.mark.parametrize(
        ("a_shape", "b_shape"),
        [
            ((3, 69, 40), (3, 40, 75)),
            ((3, 69, 40), (40, 75)),
            ((2, 1, 69, 40), (3, 40, 75)),
            ((40,), (3, 40, 75)),
            ((3, 69, 40), (40,)),
            ((40,), (40,)),
            ((8, 0), (0, 8)),
            ((8, 40), (40, 0)),
            ((0, 40), (40, 8)),
            ((40,), (40, 0)),
            ((8, 40), (0, 40, 8)),
            ((8, 0), (0, 0)),
        ],
        ids=str,
    )
    def test_ragged_sums_have_the_operands_shape(self, device, a_shape, b_shape, operand):
        a, b = integers(a_shape, "bfloat16", 1), integers(b_shape, "bfloat16", 2)
        _, sums = multiply(device, a, b, GRADIENT, ROWS, "float32", operand)

        # Once more on top of those: an operand that a batch shares is still added once.
        total = place(sums, device, Placement(steps=(-2,)))
        placed = place(a, device, COLUMNS), place(b, device)
        options = {"operand": operand, "out_dtype": "float32"}
        assert xk.matmul_reduce_k(*placed, add_sums_to=total, **options)[1] is total
        assert_same_bits(total.numpy(), sums + sums)

    def test_nothing_is_written_beside_the_sums(self, device):
        a, b = operands(SMALL, "bfloat16")
        total = Output((69,), "float32", device, Placement(offset=1))
        xk.copy(xk.asarray(np.ones(69, np.float32)), out=total.array)
        placed = place(a, device, COLUMNS), place(b, device)
        xk.matmul_reduce_k(*placed, add_sums_to=total.array, out_dtype="float32")
        check_k_sums(total.read(), a, added_to=np.ones(69))

    def test_partial_sums_are_wider_than_the_operand(self, device):
        a, b = np.zeros((69, 768), np.float16), np.ones((768, 75), np.float16)
        a[:, [0, 384, 767]] = 40000, 40000, -40000
        _, sums = multiply(device, a, b, ALONG_K, ROWS, "float32", "a", split_k=3)
        assert (sums == 40000).all()

    @pytest.mark.parametrize("wrap", [np.asarray, xk.asarray], ids=["numpy", "xk"])
    def test_gradients_accumulate(self, device, wrap):
        g, x = (wrap(np.ones_like(integers((257, width), "bfloat16"))) for width in (72, 80))
        weight, bias = wrap(np.zeros((72, 80), np.float32)), wrap(np.zeros(72, np.float32))
        for _ in range(2):
            xk.matmul_reduce_k(g.T, x, c=weight, out=weight, add_sums_to=bias)
        assert (np.asarray(weight) == 514).all() and (np.asarray(bias) == 514).all()

    def test_nan_and_infinity_reach_their_own_sums(self, device):
        a, b = operands(SMALL, "bfloat16")
        a[1, -1], a[2, 0], b[7] = np.nan, np.inf, np.nan
        _, sums = multiply(device, a, b, GRADIENT, ROWS, "float32", "a")
        assert np.isnan(sums[1]) and sums[2] == np.inf and np.isfinite(sums[3:]).all()

    def test_repeats_give_the_same_bits(self, device):
        size = (768, 768, 16384) if has_own_memory(device) else (70, 66, 4099)
        a, b = operands(size, "bfloat16", make=normal)
        placed = place(a, device, COLUMNS), place(b, device)
        first, *others = (xk.matmul_reduce_k(*placed, out_dtype="float32") for _ in range(3))
        check_matmul(first[0].numpy(), a, b)
        check_k_sums(first[1].numpy(), a)
        for other in others:
            for again, once in zip(other, first, strict=True):
                assert_same_bits(again.numpy(), once.numpy())

    def test_a_rows_sum_does_not_depend_on_the_batch(self, device):
        options = {"out_dtype": "float32", "operand": "a", "batch_invariant": True}
        # With many columns, few rows and many get different numbers of tiles across.
        for size in sizes(device, (300, 40, 1100), (4096, 1024, 1104)):
            a, b = operands(size, "bfloat16", make=normal)
            _, whole = multiply(device, a, b, ALONG_K, **options)
            for rows in (slice(201, 202), slice(201, 233)):
                assert_same_bits(multiply(device, a[rows], b, ALONG_K, **options)[1], whole[rows])
