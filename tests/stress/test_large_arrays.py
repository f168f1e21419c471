"""Every op on more than 2^31 elements, in some 15 GB of the GPU.

The rows repeat. Their period divides no power of two, so an offset that wraps meets other values.
One period of a result is checked against the reference, and the others against that one.
"""

import numpy as np
import pytest

import xkern as xk
from xkern import reference
from xkern.testing import (
    assert_rounded,
    assert_same_bits,
    check_allreduce,
    check_attention,
    check_matmul,
    check_quantized,
    check_reduce,
    check_softmax,
    integers,
    normal,
)

pytestmark = pytest.mark.thorough

ROWS, COLUMNS = 9 * 128, 512
E4M3 = "float8_e4m3fn"


class Periodic:
    def __init__(self, torch, period, count):
        self.torch, self.period, self.count = torch, period, count
        self.x = self.tensor(period).repeat(count, 1)

    def tensor(self, values):
        return self.torch.from_dlpack(xk.asarray(values)).clone()

    def first(self, result, axis=0):
        """The first period along `axis`, once the rest are seen to have its bits."""
        periods = result.unflatten(axis, (self.count, -1)).movedim(axis, 0)
        bits = periods.view(getattr(self.torch, f"int{8 * result.itemsize}"))
        assert all((part == bits[0]).all() for part in bits.split(256))
        return xk.asarray(periods[0].contiguous()).numpy()

    def first_of(self, q, axis=0):
        return xk.Quantized(self.first(q.data, axis), self.first(q.scale, axis), q.block)


@pytest.fixture
def periodic(torch, in_full, tmp_path_factory):
    """The workers take turns, so that their arrays need not fit the GPU together."""
    fcntl = pytest.importorskip("fcntl")
    count = 2**31 // (ROWS * COLUMNS) + 2 if in_full else 2
    with (tmp_path_factory.getbasetemp().parent / "large.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield lambda period: Periodic(torch, period, count)
        torch.cuda.empty_cache()


def on_host(tensor):
    return xk.asarray(tensor).numpy()


def test_folds_and_copies(periodic):
    large = periodic(integers((ROWS, COLUMNS), "bfloat16"))
    x, period, first = large.x, large.period, large.first
    check_reduce(first(xk.reduce(x)), period)
    check_allreduce(first(xk.allreduce(x, width=100)), period, width=100)
    check_softmax(first(xk.softmax(x)), period)

    # These take the whole array, or each column of it, as one line.
    wide = period.astype(np.float64)
    for axis in (0, None):
        sums = xk.reduce(x, axis=axis, out_dtype="float32")
        assert_rounded(on_host(sums), large.count * wide.sum(axis))
    assert_rounded(first(xk.allreduce(x.view(-1), "min")), np.full(period.size, wide.min()))
    shares = reference.softmax(wide.ravel(), 0, 1.0, None) / large.count
    assert_rounded(first(xk.softmax(x.view(-1))), shares, shares * 2.0**-10)

    assert_same_bits(first(xk.copy(x)), period)
    assert_same_bits(first(xk.copy(x.T), 1), period.T)
    where = np.arange(COLUMNS + 1) % 3 > 0
    padded = xk.copy(x, shape=(len(x), COLUMNS + 1), where=large.tensor(where), fill=9)
    expected = np.where(where, np.pad(wide, [(0, 0), (0, 1)], constant_values=9), 9)
    assert_rounded(first(padded), expected)
    del padded
    assert_same_bits(first(xk.convert(x, E4M3)), reference.convert(period, E4M3))

    x[-1, -1] = -100
    assert xk.reduce(x, "absmax", axis=None) == 100


def test_quantization_and_products(periodic):
    large = periodic(normal((ROWS, COLUMNS), "bfloat16"))
    x, period, first = large.x, large.period, large.first
    q = xk.quantize(x)
    check_quantized(xk.Quantized(first(q.data), on_host(q.scale)), period)
    check_quantized(large.first_of(xk.quantize(x, block=(1, None))), period)
    q, qt = xk.quantize_with_transpose(x)
    small = large.first_of(q)
    check_quantized(small, period)
    check_quantized(large.first_of(qt, 1), period.T)
    del qt
    values = reference.dequantize(small.data, small.scale, small.block).astype(np.float32)
    assert_same_bits(first(xk.dequantize(q, "bfloat16")), values.astype(period.dtype))
    weights = normal((COLUMNS, 16), E4M3, seed=1)
    check_matmul(first(xk.matmul(q, large.tensor(weights))), small, weights)
    del q, x, first, large

    large = periodic(integers((ROWS, COLUMNS), "bfloat16", limit=1))
    x, period, first = large.x, large.period, large.first
    weights = integers((COLUMNS, COLUMNS), "bfloat16", seed=1)
    for tile in (None, (128, 128, 32)):  # On Hopper, the latter is the portable kernel's.
        check_matmul(first(xk.matmul(x, large.tensor(weights), tile=tile)), period, weights)
    product, sums = xk.matmul_reduce_k(x.T, x[:, :64], out_dtype="float32")
    wide = period.astype(np.float64)
    assert_rounded(on_host(product), large.count * wide.T @ wide[:, :64])
    assert_rounded(on_host(sums), large.count * wide.sum(0))


def test_attention(periodic):
    large = periodic(normal((ROWS, COLUMNS), "bfloat16"))
    x, period = (each.reshape(-1, 128, 4, 128) for each in (large.x, large.period))
    mask = np.arange(128) % 3 > 0
    # Hopper's kernel leaves the last to the portable one, as it is the same for every key.
    for options in ({"causal": True}, {"mask": mask}, {"mask": mask[:, None]}):
        placed = {name: large.tensor(x) if name == "mask" else x for name, x in options.items()}
        out = large.first(xk.attention(x, x, x, scale=0.02, **placed))
        check_attention(out, None, period, period, period, scale=0.02, **options)

    def check_last_pages(op, cache, q, **options):
        caches = [cache] * (cache.ndim - 2)
        table = large.tensor(np.arange(len(cache) - 4, len(cache), dtype=np.int32)[None])
        out = op(large.tensor(q), *caches, table, large.tensor(np.int32([64])), **options)
        keys = on_host(cache[-4:]).reshape(1, 64, -1, cache.shape[-1])
        check_attention(on_host(out), None, q, keys, keys[..., :512], **options)

    for tokens in (1, 64):  # The portable kernel, and Hopper's.
        q = normal((1, tokens, 4, 128), "bfloat16", seed=1)
        check_last_pages(xk.paged_attention, x.view(-1, 16, 4, 128), q)
    q = normal((1, 1, 16, 576), "bfloat16", seed=1)
    check_last_pages(xk.mla_decode, x.view(-1, 16, 576), q, scale=0.04)
