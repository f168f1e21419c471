"""Long sums in any layout. The documented bound is a worst case, and allows almost anything."""

import numpy as np
import pytest

import xkern as xk

TERMS = 1023 * 1025
TERM = np.float32(0.1)  # A running float32 total of these ends 1% off.


@pytest.fixture(autouse=True)
def on_the_cpu():
    with xk.use("cpu"):
        yield


@pytest.mark.parametrize(
    "total",
    [
        lambda x: xk.reduce(x, axis=0),
        lambda x: xk.reduce(x[::-1], axis=0),
        lambda x: xk.reduce(np.broadcast_to(x[0], x.shape), axis=0),
        lambda x: xk.reduce(x.reshape(1023, 1025, 2), axis=(0, 1)),
        lambda x: xk.reduce(x.reshape(1023, 1025, 2).swapaxes(0, 1)[::-1], axis=(0, 1)),
        lambda x: xk.allreduce(x.T),
        lambda x: xk.matmul_reduce_k(x.T, x)[1],
    ],
    ids=["columns", "reversed", "broadcast", "merged axes", "two axes", "allreduce", "reduce_k"],
)
def test_a_sum_along_strided_axes_does_not_drift(total):
    np.testing.assert_allclose(total(np.full((TERMS, 2), TERM)), TERMS * float(TERM), 1e-4)


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("out_order", ["C", "F"])
def test_a_long_softmax_sums_to_one(order, out_order):
    x = np.full((TERMS, 2), np.log(TERM), order=order)
    x[0] = 0
    shares = xk.softmax(x, axis=0, out=np.empty_like(x, order=out_order))
    np.testing.assert_allclose(shares.sum(0, np.float64), 1, 1e-4)


@pytest.mark.parametrize("shape", [(4096, 2), (4097, 2), (8192, 3), (65, 67, 2), (2, 9001, 2)])
def test_each_term_counts_once(shape):
    x = np.random.default_rng(0).integers(-99, 100, shape, np.int32)
    axes = tuple(range(x.ndim - 1))
    assert xk.reduce(x, axis=axes).tolist() == x.sum(axes).tolist()
