"""xk.matmul's epilogue, and the options that steer its plan."""

import re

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
    check_matmul,
    has_own_memory,
    integers,
    multiply,
    normal,
    place,
)

from .test_matmul_types import (
    ALONG_K,
    BLOCKS,
    E4M3,
    E4M3_FNUZ,
    E5M2,
    E5M2_FNUZ,
    SMALL,
    operands,
    scaled,
    sizes,
)

each_split = pytest.mark.parametrize("split_k", [1, 3])


class TestEpilogue:
    @each_split
    def test_ragged_everything_at_once(self, device, split_k):
        for m, n, k in sizes(device, (69, 75, 400)):
            a, b = scaled((m, n, k), BLOCKS["rows-columns"])
            terms = {"bias": integers((n,), "bfloat16", 3), "c": integers((m, n), "float32", 4)}
            options = {"alpha": -0.5, "beta": 3, "activation": "relu", "split_k": split_k}
            multiply(device, a, b, ALONG_K, TIGHT, "float32", **terms, **options)

    @pytest.mark.parametrize("shape", [(75,), (69, 1), (2, 69, 75), (2, 1, 75), ()], ids=str)
    def test_a_ragged_bias_broadcasts(self, device, shape):
        a, b = integers((2, 69, 24), "bfloat16", 1), integers((24, 75), "bfloat16", 2)
        for out in (ROWS, COLUMNS) if len(shape) in (1, 2) else (ROWS,):
            multiply(device, a, b, out=out, bias=integers(shape, "bfloat16", 3, limit=50))

    @pytest.mark.parametrize(("m", "n"), [((), (75,)), ((69,), ()), ((), ())], ids=str)
    def test_a_bias_with_vectors(self, device, m, n):
        a, b = integers((*m, 24), "bfloat16", 1), integers((24, *n), "bfloat16", 2)
        multiply(device, a, b, ALONG_K, bias=integers((*m, *n), "bfloat16", 3, limit=50))

    @pytest.mark.parametrize("activation", ["relu", "gelu", "gelu_tanh", "silu"])
    @pytest.mark.parametrize("dtype", ["bfloat16", "float64"])
    def test_activations_over_their_whole_range(self, device, activation, dtype):
        # An exact product leaves the whole bound to the activation. Splits let types share a loop.
        a, b = (np.zeros_like(each) for each in operands((69, 75, 400), dtype))
        out_dtype = "float32" if dtype == "bfloat16" else dtype
        values = np.linspace(-12, 12, 69 * 75, dtype=out_dtype).reshape(69, 75)
        values[0, :9] = 0, 1e-30, -1e-30, 1e30, -1e30, 100, -100, np.inf, np.nan
        multiply(device, a, b, ALONG_K, ROWS, out_dtype, c=values, activation=activation, split_k=2)

    def test_a_linear_layer(self, device):
        for size in sizes(device):
            a, b = operands(size, "bfloat16", make=normal)
            bias = normal(size[1:2], "bfloat16", 3)
            multiply(device, a, b, ALONG_K, bias=bias, activation="gelu", alpha=0.1)

    @each_split
    @pytest.mark.parametrize("view", [ROWS, Placement(steps=(-1, 2))], ids=["rows", "stepped"])
    def test_ragged_c_may_be_out(self, device, split_k, view):
        for size in sizes(device, (69, 75, 400)):
            a, b = operands(size, "bfloat16")
            c = integers(size[:2], "float32", 3, limit=1000)
            out = place(c, device, view)
            xk.matmul(place(a, device), place(b, device), c=out, out=out, beta=-2, split_k=split_k)
            check_matmul(out.numpy(), a, b, c=c, beta=-2)

    def test_numpy_c_may_be_out(self, device):
        (a, b), c = operands((69, 72, 400), "bfloat16"), integers((69, 72), "float32", 3)
        out = c.copy()
        check_matmul(xk.matmul(a, b, c=out, out=out), a, b, c=c)

    def test_with_beta_0_c_is_not_read(self, device):
        a, b = operands(SMALL, "bfloat16")
        output = Output(SMALL[:2], "bfloat16", device)
        xk.matmul(place(a, device), place(b, device), c=output.array, beta=0, out=output.array)
        check_matmul(output.read(), a, b)

    def test_one_plan_serves_every_alpha_and_beta(self, device):
        (a, b), c = operands((69, 75, 400), "bfloat16"), integers((69, 75), "float32", 3)
        for alpha, beta in [(0.25, 0.5), (0.3, -7.1), (2, 3), (0, 1), (1, 1), (1e30, 1e-30)]:
            multiply(device, a, b, out_dtype="float32", c=c, alpha=alpha, beta=beta, split_k=1)

    def test_an_empty_sum_leaves_the_bias(self, device):
        bias = integers((8,), "bfloat16", 3)
        assert (multiply(device, *operands((8, 8, 0), "bfloat16"), bias=bias) == bias).all()

    @each_split
    def test_alpha_comes_before_an_fp8_result_saturates(self, device, split_k):
        a, b = (np.ones_like(each) for each in operands((69, 75, 1024), E4M3))
        assert (multiply(device, a, b, ALONG_K, alpha=1 / 8, split_k=split_k) == 128).all()
        assert (multiply(device, a, b, ALONG_K, alpha=-1, split_k=split_k) == -448).all()

    @pytest.mark.parametrize(
        "out_dtype", [E4M3, E5M2, E4M3_FNUZ, E5M2_FNUZ, "int8", "float16", "float64"]
    )
    def test_each_result_type_rounds_and_saturates(self, device, out_dtype):
        a, b = operands((69, 75, 400), "bfloat16")
        a[:3, 0], a[3] = (1e6, np.inf, np.nan), 0
        multiply(device, a, b, ALONG_K, out_dtype=out_dtype, split_k=2)

    def test_float64_is_rounded_once(self, device):
        a, b = (np.zeros_like(each) for each in operands((69, 75, 400), "float64"))
        a[:3, 0], b[0] = 1 + 2**-8 + np.array([-(2**-40), 0, 2**-40]), 1
        result = multiply(device, a, b, ALONG_K, out_dtype="bfloat16", split_k=2)
        assert result[:3, 0].tolist() == [1, 1, 1 + 2**-7]

    @each_split
    def test_an_int32_result_is_exact(self, device, split_k):
        a, b = (each * 40 for each in operands((69, 75, 400), "int8"))
        bias, c = integers((75,), "int32", 3) + 2**29 + 1, integers((69, 75), "int8", 4)
        options = {"alpha": 301, "beta": -2, "activation": "relu", "split_k": split_k}
        result = multiply(device, a, b, ALONG_K, ROWS, "int32", bias=bias, c=c, **options)
        assert result.max() > 2**29

    def test_int8_with_a_floating_result(self, device):
        a, b = (each * 40 for each in operands(SMALL, "int8"))
        multiply(device, a, b, ALONG_K, ROWS, "float32", alpha=0.01, bias=normal((75,), "float16"))


def named_tiles(device, a, b):
    """Those that the refusal of an impossible tile offers."""
    output = Output((len(a), b.shape[1]), "float32", device)
    with pytest.raises(ValueError, match="tile") as refusal:
        xk.matmul(place(a, device), place(b, device), out=output.array, tile=(7, 7, 7))
    assert np.isnan(output.read()).all()
    found = re.findall(r"(\d+)(?:x|, )(\d+)(?:x|, )(\d+)", str(refusal.value))
    return [tuple(map(int, tile)) for tile in found if tile != ("7",) * 3]


class TestMatmulPlans:
    def test_ragged_tiles_that_a_refusal_names(self, device):
        a, b = operands((140, 150, 200), "bfloat16")
        tiles = named_tiles(device, a, b)
        for tile in {tiles[0], tiles[-1]}:
            multiply(device, a, b, out_dtype="float32", tile=tile)
            multiply(device, a, b, out_dtype="float32", tile=list(tile), split_k=2)

    @pytest.mark.parametrize("split_k", [1, 2, 5, 9, 100, 1024])
    def test_ragged_splits(self, device, split_k):
        multiply(device, *operands((69, 75, 400), "bfloat16"), out_dtype="float32", split_k=split_k)

    def test_splits_of_nothing(self, device):
        assert not multiply(device, *operands((8, 8, 0), "bfloat16"), split_k=3).any()

    @pytest.mark.parametrize("kind", ["bfloat16", "float32", "blocks", "weight-only"])
    def test_a_row_does_not_depend_on_the_batch(self, device, kind):
        n, k = (1100, 4200) if has_own_memory(device) else (40, 1100)
        x, b = operands((512, n, k), "float32" if kind == "float32" else "bfloat16", make=normal)
        if kind in ("blocks", "weight-only"):
            b = xk.quantize(b, block=(128, 128))
        bias = normal((n,), "float32", 3)

        def product(rows):
            a = xk.quantize(rows, block=(1, 128)) if kind == "blocks" else rows
            options = {"bias": bias, "activation": "silu", "alpha": 0.3, "batch_invariant": True}
            return multiply(device, a, b, ALONG_K, out_dtype="float32", **options)

        whole = product(x)
        for rows in (np.s_[:1], np.s_[301:302], np.s_[5:22], np.s_[400:]):
            assert_same_bits(product(x[rows]), whole[rows])

    def test_a_row_wider_than_its_operands_does_not_depend_on_the_batch(self, device):
        a, b = operands((5, 41, 100), "float32", make=normal)
        options = {"out": TIGHT, "out_dtype": "float64", "batch_invariant": True}
        whole = multiply(device, a, b, **options)
        assert_same_bits(multiply(device, a[:1], b, **options), whole[:1])

    def test_a_matrix_does_not_depend_on_the_batch(self, device):
        a, b = normal((9, 5, 1100), "bfloat16", 1), normal((9, 1100, 40), "bfloat16", 2)
        options = {"layout": ALONG_K, "out_dtype": "float32", "batch_invariant": True}
        whole = multiply(device, a, b, **options)
        assert_same_bits(multiply(device, a[4], b[4], **options), whole[4])
        assert_same_bits(multiply(device, a[4, 2], b[4], **options), whole[4, 2])
