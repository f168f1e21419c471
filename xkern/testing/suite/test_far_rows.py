"""Offsets past 32 bits in products, conversions and caches. The other ops have their own."""

import numpy as np

import xkern as xk

from .. import assert_same_bits, check_attention, check_k_sums, check_matmul, integers, normal
from .test_reduce import rows_far_apart


class TestFarRows:
    def test_either_operand_of_a_product(self, device):
        x, square = integers((3, 128), "float16", 1), integers((128, 128), "float16", 2)
        far, near = rows_far_apart(device, x), xk.asarray(square)
        check_matmul(xk.matmul(far, near).numpy(), x, square)
        check_matmul(xk.matmul(near, far.T).numpy(), square, x.T)
        product, sums = xk.matmul_reduce_k(far.T, far)
        check_matmul(product.numpy(), x.T, x)
        check_k_sums(sums.numpy(), x.T, "a")

    def test_a_result_that_is_added_into(self, device):
        a, b, c = (
            integers(shape, "float16", seed)
            for seed, shape in enumerate([(3, 16), (16, 128), (3, 128)])
        )
        far = rows_far_apart(device, c)
        xk.matmul(xk.asarray(a), xk.asarray(b), c=far, out=far)
        assert (far[2].numpy() == a[2].astype(np.float32) @ b + c[2]).all()

    def test_conversion_and_dequantization(self, device):
        x = integers((3, 128), "float16")
        assert_same_bits(xk.convert(rows_far_apart(device, x), "float32"), x.astype(np.float32))
        scales = np.array([[1], [2], [4]], np.float32)
        q = xk.Quantized(rows_far_apart(device, x.astype(np.int8)), xk.asarray(scales), (1, None))
        assert (xk.dequantize(q).numpy() == x * scales).all()

    def test_the_pages_of_a_cache(self, device):
        x, q = normal((3, 16 * 128), "float16", 1), normal((1, 1, 2, 128), "float16", 2)
        far = rows_far_apart(device, x)
        layout = far.layout.with_axes([(3, 2**30), (16, 128), (128, 1)])
        cache, keys = xk.Array(far.pointer, layout, device, far), x[::-1].reshape(1, 48, 1, 128)
        pages = xk.asarray(np.int32([[2, 1, 0]])), xk.asarray(np.int32([48]))
        out = xk.paged_attention(xk.asarray(q), cache[:, :, None], cache[:, :, None], *pages)
        check_attention(out.numpy(), None, q, keys, keys)
        out = xk.mla_decode(xk.asarray(q), cache, *pages, scale=0.1, value_dim=128)
        check_attention(out.numpy(), None, q, keys, keys, scale=0.1)
