"""Gradients are right, or the call is refused."""

import functools

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from torch.autograd import forward_ad, gradcheck, gradgradcheck

import xkern as xk
from tests.frameworks.calls import CALLS, matrix


def leaf(*shape, dtype=torch.float64, device="cpu"):
    generator = torch.Generator().manual_seed(sum(shape) + len(shape))
    return torch.randn(shape, generator=generator).to(device, dtype).requires_grad_()


def check(function, *inputs):
    """Against finite differences, to the second derivative."""
    assert gradcheck(function, inputs, fast_mode=True)
    assert gradgradcheck(function, inputs, fast_mode=True)


def gradients(function, *inputs):
    result = function(*inputs)
    weights = torch.arange(result.numel(), device=result.device).cos().view(result.shape)
    return torch.autograd.grad(result, inputs, weights.bfloat16().to(result.dtype))


SHAPES = [
    ((3, 4), (4, 5)),
    ((2, 3, 4), (4, 5)),
    ((3, 4), (2, 4, 5)),
    ((2, 1, 3, 4), (6, 4, 5)),
    ((4,), (4, 5)),
    ((4,), (2, 4, 5)),
    ((2, 3, 4), (4,)),
    ((4,), (4,)),
]


@pytest.mark.parametrize(("a", "b"), SHAPES, ids=str)
def test_products_of_every_rank(a, b):
    a, b = leaf(*a), leaf(*b)
    bias = leaf(*(a @ b).shape[-1:])
    check(xk.matmul, a, b)
    check(lambda a, b, bias: xk.matmul(a, b, bias=bias, alpha=3), a, b, bias)
    for operand in "aB":
        check(functools.partial(xk.matmul_reduce_k, operand=operand, alpha=0.5), a, b)


@pytest.mark.parametrize("activation", [None, "ReLU", "gelu", "gelu_tanh", "silu"])
@pytest.mark.parametrize("beta", [1, 0, -0.5])
def test_the_epilogue(activation, beta):
    def call(a, b, bias, c):
        return xk.matmul(a, b.T, bias=bias, c=c, alpha=1.5, beta=beta, activation=activation)

    inputs = leaf(2, 3, 4), leaf(5, 4), leaf(5), leaf(3, 1)
    check(call, *inputs)
    for only in range(4):
        check(
            call, *(each if index == only else each.detach() for index, each in enumerate(inputs))
        )


@pytest.mark.parametrize("shape", [(0, 4, 5), (3, 0, 5), (3, 4, 0)], ids=str)
def test_empty_products(shape):
    m, k, n = shape
    inputs = leaf(m, k), leaf(n, k), leaf(n)
    ours = gradients(lambda x, w, bias: xk.matmul(x, w.T, bias=bias), *inputs)
    torch.testing.assert_close(ours, gradients(torch.nn.functional.linear, *inputs))


@pytest.mark.parametrize("out_dtype", [torch.bfloat16, torch.float32])
def test_16_bit_gradients_are_rounded_once(device, out_dtype):
    shapes = (3, 90, 72), (40, 72), (40,)
    inputs = [leaf(*shape, dtype=torch.bfloat16, device=device) for shape in shapes]
    ours = gradients(lambda x, w, b: xk.matmul(x, w.T, bias=b, out_dtype=out_dtype), *inputs)
    exact = gradients(torch.nn.functional.linear, *(each.double() for each in inputs))
    torch.testing.assert_close([each.double() for each in ours], exact, rtol=2**-8, atol=1e-4)
    assert ours[1].is_contiguous()


@pytest.mark.parametrize("shape", [(40, 256), (256,), (2, 40, 256)], ids=str)
def test_gradients_pass_a_quantized_operand(device, shape):
    x = leaf(5, 256, dtype=torch.bfloat16, device=device)
    weight = xk.quantize(leaf(*shape, dtype=torch.float32, device=device).detach(), block=(1,))
    values = xk.dequantize(weight).double()
    turned = lambda array: array.swapaxes(-1, -min(2, array.ndim))  # noqa: E731
    for call in (lambda f, x, w: f(x, turned(w)), lambda f, x, w: f(w, x.T)):
        (ours,) = gradients(lambda x, call=call: call(xk.matmul, x, weight), x)
        (exact,) = gradients(lambda x, call=call: call(torch.matmul, x, values), x.double())
        assert (ours - exact).norm() < 2**-7 * exact.norm()


@pytest.mark.parametrize("log", [False, True])
@pytest.mark.parametrize(
    "options", [{}, {"axis": np.int64(0), "scale": -0.7}, {"scale": 2, "softcap": 1.5}], ids=str
)
def test_softmax(options, log):
    check(functools.partial(xk.softmax, log=log, **options), leaf(3, 5))


@pytest.mark.parametrize("options", [{}, {"softcap": 2}, {"softcap": 2, "scale": 0}], ids=str)
def test_masked_scores_have_no_gradient(options):
    x = torch.tensor([[0, 1, -torch.inf], [-torch.inf] * 3], requires_grad=True)
    (grad,) = gradients(functools.partial(xk.softmax, **options), x)
    assert grad.isfinite().all()
    assert not grad[x.isinf()].any()


@pytest.mark.parametrize("op", ["sum", "MAX", "min", "absmax"])
def test_reductions(op):
    x = leaf(2, 3, 7)
    for options in [{}, {"axis": (0, -1)}, {"axis": None, "keepdims": True}, {"axis": ()}]:
        check(functools.partial(xk.reduce, op=op, **options), x)
    for width in (None, 3):
        check(functools.partial(xk.allreduce, op=op, width=width), x)


def test_ties_share_a_gradient_even_if_the_result_is_rounded():
    x = torch.tensor([-1.001, 0.5, 1.001, 1], requires_grad=True)
    xk.reduce(x, "absmax", out_dtype="bfloat16").backward()
    assert x.grad.tolist() == [-0.5, 0, 0.5, 0]


def test_copies():
    x, where = leaf(3, 5), torch.tensor([True, False, True, True, False])
    check(lambda x: xk.copy(x, shape=(4, 4), lengths=torch.tensor([1, 9, 0]), fill=2), x)
    check(lambda x: xk.copy(x.T, where=where[:, None]), x)
    check(lambda x: xk.copy(x, shape=(2, 7), where=where), x)


def test_conversions():
    x, multiplier = leaf(3, 5, dtype=torch.float32), leaf(5, dtype=torch.float32)
    ours = gradients(lambda x, m: xk.convert(x, torch.bfloat16, multiplier=m), x, multiplier)
    torch.testing.assert_close(ours, gradients(lambda x, m: (x * m).bfloat16(), x, multiplier))
    (ours,) = gradients(lambda x: xk.copy(x, out_dtype=np.float16), x)
    torch.testing.assert_close(ours, *gradients(torch.Tensor.half, x))


@pytest.mark.parametrize(("operands", "grad"), [(2.0**10, 2.0**-30), (2.0**-10, 2.0**20)])
def test_a_wide_results_gradient_need_not_fit_in_float16(device, operands, grad):
    a, b = (torch.full((4, 4), operands, device=device).half().requires_grad_() for _ in "ab")
    for other, inputs in [(b, [a, b]), (xk.quantize(b.detach()), [a])]:
        result = xk.matmul(a, other, out_dtype=torch.float32)
        for each in torch.autograd.grad(result.sum() * grad, inputs):
            assert (each == 4 * operands * grad).all()


def test_a_product_keeps_only_what_its_backward_pass_reads():
    x, weight, kept = leaf(3, 4), leaf(4, 5).detach(), []
    with torch.autograd.graph.saved_tensors_hooks(kept.append, lambda _: None):
        xk.matmul(x, weight, bias=leaf(5))
    assert [each.shape for each in kept] == [weight.shape]


FP8 = torch.float8_e4m3fn
REFUSED = {
    "quantize": (xk.quantize, "x requires gradients"),
    "with transpose": (xk.quantize_with_transpose, "x requires gradients"),
    "dequantize": (lambda x: xk.dequantize(xk.Quantized(x.to(FP8), 1)), "q.data requires"),
    "a scale": (
        lambda x: xk.matmul(x.detach().half(), xk.Quantized(x.detach().to(FP8), x[0, 0]).T),
        "b.scale requires gradients",
    ),
    "an FP8 operand": (lambda x: xk.matmul(x.to(FP8), x.detach().to(FP8).T), "a is torch.float8"),
    "an FP8 result": (lambda x: xk.matmul(x, x.T, out_dtype=FP8), "the result is torch.float8"),
    "convert to FP8": (lambda x: xk.convert(x, FP8), "the result is torch.float8"),
    "copy to FP8": (lambda x: xk.copy(x, out_dtype=FP8), "the result is torch.float8"),
    "convert from FP8": (lambda x: xk.convert(x.to(FP8), x.dtype), "x is torch.float8"),
    "copy of FP8": (lambda x: xk.copy(x.to(FP8)), "src is torch.float8"),
    "a multiplier of FP8": (lambda x: xk.convert(x.detach(), FP8, multiplier=x), "the result is"),
    "an integer result": (lambda x: xk.convert(x, "int8"), "torch.int8 cannot carry"),
    "out": (lambda x: xk.softmax(x, out=torch.empty_like(x)), "writes to an array"),
    "sums": (lambda x: xk.matmul_reduce_k(x, x.T, add_sums_to=torch.ones(5)), "writes to an array"),
    "asarray": (xk.asarray, "x requires gradients"),
}


@pytest.mark.parametrize(("call", "message"), REFUSED.values(), ids=REFUSED)
def test_a_gradient_that_cannot_be_given_is_refused(call, message):
    x = matrix(5, "cpu").requires_grad_()
    with torch.no_grad():
        call(x)
    with pytest.raises(ValueError, match=message):
        call(x)


@pytest.mark.parametrize("name", [*CALLS, "asarray"])
def test_a_tangent_is_refused(name):
    call, x = CALLS.get(name, xk.asarray), matrix(5, "cpu")
    with forward_ad.dual_level(), torch.no_grad():
        call(x)
        with pytest.raises(ValueError, match="has a forward-mode tangent"):
            call(forward_ad.make_dual(x, x))


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_a_tangent_is_refused_by_a_kernel_that_has_run_before(device):
    kernel, x = xk.Kernel("__global__ void read(const float*) {}", "read"), matrix(5, device)
    for _ in range(3):
        kernel(x, grid=1, block=1)
    with forward_ad.dual_level(), pytest.raises(ValueError, match="has a forward-mode tangent"):
        kernel(forward_ad.make_dual(x, x), grid=1, block=1)


def test_a_tangent_is_refused_by_the_operator_too():
    x = matrix(5, "cpu")
    with forward_ad.dual_level(), pytest.raises(ValueError, match="a has a forward-mode tangent"):
        torch.ops.xkern.matmul(forward_ad.make_dual(x, x), x.T, "((None,),())", [], [])


def test_the_transforms_of_torch_func_are_refused():
    x = matrix(5, "cpu")
    for call in (
        lambda: torch.func.grad(lambda x: xk.softmax(x).sum())(x),
        lambda: torch.func.jvp(xk.softmax, (x,), (x,)),
    ):
        with pytest.raises(TypeError, match=r"transforms of torch\.func"):
            call()


def test_a_bad_call_that_needs_gradients_gets_the_usual_error():
    x = leaf(3, 3)
    for b, options, error, message in [
        (x.to("meta"), {}, TypeError, "b is a meta tensor"),
        (x.to_sparse(), {}, TypeError, "b is a torch.sparse_coo tensor"),
        (np.ones((3, 3)), {}, TypeError, "b is a NumPy array"),
        (x[:2], {}, ValueError, "with 2 rows"),
        (x, {"activation": ["relu"]}, TypeError, r"activation is \['relu'\]"),
    ]:
        with pytest.raises(error, match=message):
            xk.matmul(x, b, **options)


def test_every_array_that_is_written_gets_a_new_version():
    x = matrix(5, "cpu")
    quantized, out, sums = xk.quantize(x), torch.zeros(5, 5), torch.zeros(5)
    written = [quantized.data, quantized.scale, out, sums]
    for _ in range(2):
        before = [each._version for each in written]
        xk.quantize(x, out=quantized)
        xk.matmul_reduce_k(x, x.T, out=out, add_sums_to=sums)
        assert all(each._version > old for each, old in zip(written, before, strict=True))
