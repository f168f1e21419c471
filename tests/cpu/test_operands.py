"""Conversions around BLAS give the references' bits, however they are made."""

import tracemalloc

import numpy as np
import pytest
from xkern.backends.cpu import operands

import xkern as xk
from xkern import reference
from xkern.testing import assert_same_bits, normal

each_type = pytest.mark.parametrize(
    "dtype", [dtype.numpy for dtype in operands.LARGEST_WHOLE], ids=str
)
VIEWS = {
    "dense": lambda x: x,
    "transposed": lambda x: x.swapaxes(1, 2),
    "reversed, with gaps": lambda x: x[::-1, ::-2, 1::3],
    "with the batch fastest": lambda x: x.T,
    "shared by the batch": lambda x: np.broadcast_to(x[0], x.shape),
    "of equal columns": lambda x: np.broadcast_to(x[..., :1], x.shape),
}


@pytest.mark.usefixtures("small_pieces")
@each_type
@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
@pytest.mark.parametrize("block", [None, (1, 1, 2), (1, 16, 32)])
def test_widening(dtype, view, block):
    x = view(reference.convert(9 * normal((3, 70, 91), "float32"), dtype))
    scales, expected = None, x.astype(np.float32)
    if block:
        scales = normal([-(-n // size) for n, size in zip(x.shape, block, strict=True)], "float32")
        expected = reference.dequantize(x, scales, block, np.float32)
    values = operands.widen_in_pieces(x, scales, block or ())
    assert_same_bits(values, expected)
    assert min(values.strides[1:]) == values.itemsize


@pytest.mark.usefixtures("small_pieces")
@each_type
def test_rounding_beyond_the_range(dtype):
    values = normal((70, 91), "float32") * np.logspace(-12, 12, 91, dtype=np.float32)
    values[0, :2] = np.inf, -np.inf
    out, expected = np.empty((2, 91, 70), dtype).swapaxes(1, 2)
    operands.round_into(out, values)
    reference.round_into(expected, values)
    assert_same_bits(out, expected)


@pytest.mark.parametrize("side", [128, 512], ids=["whole", "in pieces"])
@pytest.mark.parametrize("batch_invariant", [False, True])
def test_scaled_weights_that_a_batch_shares_are_widened_once(side, batch_invariant):
    a = normal((64, 1, 2, side), "float16")[::-1]  # Its rows do not merge into one matrix.
    with xk.use("cpu"):
        b = xk.quantize(normal((side, side), "float16"), block=(64, 64))
        xk.matmul(a, b, batch_invariant=batch_invariant)
        tracemalloc.start()
        try:
            xk.matmul(a, b, batch_invariant=batch_invariant)
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert peak < 8 * 4 * b.data.size  # Once for each matrix of a would be 64 times.


@pytest.mark.usefixtures("small_pieces")
@pytest.mark.parametrize("out_dtype", ["float16", "float32"])
@pytest.mark.parametrize("options", [{}, {"split_k": 2}, {"activation": "relu"}], ids=str)
def test_a_batch_that_repeats_both_operands_fills_every_result(out_dtype, options):
    a, b = normal((2, 40, 40), "float16")
    with xk.use("cpu"):
        one = xk.matmul(a, b, out_dtype=out_dtype, **options)
        batch = (np.broadcast_to(each, (3, 40, 40)) for each in (a, b))
        results = xk.matmul(*batch, out_dtype=out_dtype, **options)
    assert_same_bits(results, np.stack([one] * 3))


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
@pytest.mark.parametrize("scaled", [False, True])
def test_the_batch_does_not_choose_the_order_of_invariant_sums(view, scaled):
    """NumPy lays out a widened batch by all of its strides, and BLAS sums by that layout."""
    weights = view((9 * normal((40, 90, 50), "float32")).astype(np.int8 if scaled else np.float16))
    a = normal((len(weights), 4, weights.shape[1]), "float16")[:, :3]
    scales = normal([len(weights), *(-(-n // 32) for n in weights.shape[1:])], "float32")

    def first_row(matrices):
        b = weights[:matrices]
        if scaled:
            b = xk.Quantized(b, scales[:matrices], (32, 32))
        with xk.use("cpu"):
            return xk.matmul(a[:matrices], b, batch_invariant=True, out_dtype="float32")[0, 0]

    assert_same_bits(first_row(1), first_row(len(weights)))


def test_shared_scaled_weights_give_an_invariant_row_in_any_batch():
    a = normal((4, 8, 512), "float16")[:, :3]  # Its rows do not merge into one matrix.
    with xk.use("cpu"):
        b = xk.quantize(normal((512, 512), "float32"), block=(128, 128)).T
        alone, batched = (
            xk.matmul(rows, b, batch_invariant=True, out_dtype="float32")[0] for rows in (a[:1], a)
        )
    assert_same_bits(alone, batched)
