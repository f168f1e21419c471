"""The rules of xk.matmul and xk.matmul_reduce_k: types, options, refusals and the references."""

import ml_dtypes
import numpy as np
import pytest

import xkern as xk
from xkern import reference
from xkern.testing import check_k_sums, check_matmul, integers, normal, with_scales

E4M3, E5M2 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2


def ones(*shape, dtype=np.float16):
    return np.ones(shape, dtype)


def quantized(*shape, dtype=E4M3, block=None):
    return with_scales(ones(*shape, dtype=dtype), block)


def with_scale(q, scale):
    q.scale = scale
    return q


def operand(kind, *shape):
    if kind.startswith("scaled "):
        return quantized(*shape, dtype=kind.removeprefix("scaled "))
    return ones(*shape, dtype=kind)


@pytest.mark.parametrize(
    ("a", "b", "result", "a_sums", "b_sums"),
    [
        ("float16", "float16", "float16", "float32", "float32"),
        ("float32", "float32", "float32", "float32", "float32"),
        ("float64", "float64", "float64", "float64", "float64"),
        ("int8", "int8", "int32", "int32", "int32"),
        ("float8_e4m3fn", "float8_e5m2", "bfloat16", "float32", "float32"),
        ("scaled int8", "scaled int8", "bfloat16", "float32", "float32"),
        ("scaled int8", "int8", "bfloat16", "float32", "int32"),
        ("scaled float8_e4m3fnuz", "scaled float8_e5m2fnuz", "bfloat16", "float32", "float32"),
        ("float16", "scaled int8", "float16", "float32", "float32"),
        ("scaled float8_e4m3fn", "float16", "float16", "float32", "float32"),
    ],
)
def test_default_types(a, b, result, a_sums, b_sums):
    a, b = operand(a, 3, 4), operand(b, 4, 2)
    assert xk.matmul(a, b).dtype == result
    for name, sums in (("a", a_sums), ("b", b_sums)):
        assert [each.dtype for each in xk.matmul_reduce_k(a, b, operand=name)] == [result, sums]


INT8 = {"a": ones(3, 4, dtype="int8"), "b": ones(4, 2, dtype="int8"), "out": ones(3, 2, dtype="i4")}
LONG = np.broadcast_to(np.int8(1), (3, 2**17))
BAD_CALLS = {
    "int8 by fp8": ({"a": quantized(3, 4, dtype="int8"), "b": quantized(4, 2)}, "one dtype"),
    "fp8 with no scale": ({"b": ones(4, 2, dtype=E4M3)}, "16-bit array and an xk.Quantized"),
    "float32 by fp8": ({"a": ones(3, 4, dtype="f4"), "b": quantized(4, 2)}, "a is float32"),
    "scale shape": (
        {"b": with_scale(quantized(4, 2, block=(None, 1)), ones(2, 1, dtype="f4"))},
        r"b\.scale has shape \(2, 1\).* need \(1, 2\)",
    ),
    "scale type": ({"b": with_scale(quantized(4, 2), ones())}, "b.scale is float16"),
    "bias shape": ({"bias": ones(3)}, r"bias has shape \(3,\); it must broadcast .* \(3, 2\)"),
    "bias enlarges": ({"bias": ones(2, 3, 2)}, "bias has shape"),
    "bias type": ({"bias": ones(2, dtype=bool)}, "dtype of bias is bool"),
    "bias is a number": ({"bias": 1.0}, "bias is a float"),
    "c shape": ({"c": ones(2, 3)}, "c has shape"),
    "unread c shape": ({"c": ones(2, 3), "beta": 0}, "c has shape"),
    "beta alone": ({"beta": 0.5}, "beta is 0.5, but there is no c"),
    "alpha is text": ({"alpha": "2"}, "alpha is '2'; it must be a number"),
    "alpha is an array": ({"alpha": ones(1)}, "alpha is .* must be a number"),
    "alpha is NaN": ({"alpha": np.nan}, "alpha is nan; it must be finite"),
    "alpha is huge": ({"alpha": 1e39}, "outside the range of float32"),
    "alpha is tiny": ({"alpha": 1e-50}, "outside the range of float32"),
    "activation": ({"activation": "tanh"}, "activation is 'tanh'; it must be 'relu' or"),
    "activation function": ({"activation": abs}, "activation is <built-in"),
    "precision": ({"precision": "high"}, "precision is 'high'; it must be 'full' or 'fast'"),
    "batch_invariant": ({"batch_invariant": "no"}, "batch_invariant is 'no'"),
    "tile of two": ({"tile": (64, 64)}, "three positive sizes"),
    "tile as text": ({"tile": "64x64x64"}, "three integers"),
    "tile of floats": ({"tile": (64.5, 64, 64)}, "must hold integers"),
    "tile not held": ({"tile": (7, 7, 7)}, "multiples of 16"),
    "no splits": ({"split_k": 0}, "split_k is 0; it must be from 1 to 1024"),
    "endless splits": ({"split_k": 10**9}, "from 1 to 1024"),
    "half a split": ({"split_k": 1.5}, "split_k is 1.5"),
    "int32 of scaled": ({**INT8, "b": quantized(4, 2, dtype="int8")}, "out is int32"),
    "int32 and alpha": ({**INT8, "alpha": 0.5}, "whole numbers, or else a floating out_dtype"),
    "int32 and bias": ({**INT8, "bias": ones(2)}, "bias is float16; an int32 result is exact"),
    "int32 and gelu": ({**INT8, "activation": "gelu"}, "relu or none"),
    "past int32": ({**INT8, "a": LONG, "b": LONG[:2].T}, "K = 131072.* limit is 131071"),
    "scaled past int32": ({"a": with_scales(LONG, None), "b": LONG[:2].T}, "could pass int32"),
}
BAD_SUMS = {
    "operand": ({"operand": "c"}, "operand is 'c'; it must be 'a' or 'b'"),
    "sums of the other": ({"operand": "b"}, r"add_sums_to has shape \(3,\).* b need \(2,\)"),
    "narrow sums": ({"add_sums_to": ones(3)}, "add_sums_to is float16; it must be float32"),
    "sums repeat": ({"add_sums_to": np.broadcast_to(np.float32(1), (3,))}, "read-only"),
    "empty and wrong": ({"b": ones(4, 0)}, "out has shape"),
}


def assert_refused(op, arguments, message):
    for _ in range(2):
        with pytest.raises((TypeError, ValueError), match=message):
            op(**arguments)
        assert all(np.all(arguments.get(name, 1) == 1) for name in ("out", "add_sums_to"))


@pytest.mark.parametrize(("changes", "message"), BAD_CALLS.values(), ids=BAD_CALLS)
@pytest.mark.parametrize("op", [xk.matmul, xk.matmul_reduce_k])
def test_a_bad_call_is_refused(op, changes, message):
    assert_refused(op, {"a": ones(3, 4), "b": ones(4, 2), "out": ones(3, 2), **changes}, message)


@pytest.mark.parametrize(("changes", "message"), BAD_SUMS.values(), ids=BAD_SUMS)
def test_bad_sums_are_refused(changes, message):
    good = {"a": ones(3, 4), "b": ones(4, 2), "out": ones(3, 2), "add_sums_to": ones(3, dtype="f4")}
    assert_refused(xk.matmul_reduce_k, {**good, **changes}, message)


def test_only_c_may_be_out_and_only_element_for_element():
    square = {"a": ones(4, 4, dtype="f4"), "b": ones(4, 4, dtype="f4")}
    out = ones(4, 4, dtype="f4")
    assert_refused(xk.matmul, {**square, "out": out, "c": out.T}, "out overlaps c")
    assert_refused(xk.matmul, {**square, "out": out, "bias": out[0]}, "out overlaps bias")
    for others, name in (({"out": out}, "out"), ({"c": out}, "c")):
        arguments = {**square, **others, "add_sums_to": out[0]}
        assert_refused(xk.matmul_reduce_k, arguments, f"add_sums_to overlaps {name}")


def test_options_as_users_bring_them():
    a, b = normal((5, 40), "float32", 1), normal((40, 3), "float32", 2)
    loose = {"activation": "GELU_Tanh", "precision": "Fast", "alpha": np.float32(2), "beta": 1}
    plan = {"tile": np.array([16, 16, 16]), "split_k": np.int64(2), "batch_invariant": np.True_}
    result, sums = xk.matmul_reduce_k(a, b, operand="B", out_dtype="Float16", **loose, **plan)
    check_matmul(result, a, b, activation="gelu_tanh", alpha=2)
    check_k_sums(sums, b, "b")


def test_int8_past_the_limit_is_fine_between_scales():
    a, b = with_scales(LONG, (1, 2**16)), LONG[:2].T
    check_matmul(xk.matmul(a, b, out_dtype="float32"), a, b)


def test_float64_takes_any_finite_alpha():
    assert xk.matmul(ones(1, dtype="f8"), ones(1, dtype="f8"), alpha=1e-300) == 1e-300


def test_an_int32_epilogue_wraps_as_numpy_does():
    a, c = np.int8([2]), np.array(2**31 - 1, np.int32)
    assert xk.matmul(a, a, c=c) == -(2**31) + 3


def test_host_arrays_accumulate_through_a_device(toy):
    a, b = integers((5, 9), "float16", 1), integers((9, 3), "float16", 2)
    out, sums = ones(5, 3, dtype="f4"), ones(5, dtype="f4")
    with xk.use("toy"):
        xk.matmul_reduce_k(a, b, c=out, out=out, add_sums_to=sums, alpha=0.5)
    check_matmul(out, a, b, c=ones(5, 3), alpha=0.5)
    check_k_sums(sums, a, added_to=ones(5))


def test_a_layer_of_tensors_agrees_with_pytorch(torch):
    torch.manual_seed(0)
    x, weight, bias = torch.randn(2, 7, 200), torch.randn(30, 200), torch.randn(30)
    a, b = xk.quantize(x, block=(1, 128)), xk.quantize(weight, block=(128, 128))
    wide = [each.double() for each in (xk.dequantize(a), xk.dequantize(b), bias)]
    expected = torch.nn.functional.silu(torch.nn.functional.linear(*wide))
    result, sums = xk.matmul_reduce_k(a, b.T, bias=bias, activation="silu", out_dtype=torch.float32)
    torch.testing.assert_close(result, expected.float(), rtol=0, atol=1e-4)
    torch.testing.assert_close(sums, wide[0].sum(-1).float(), rtol=0, atol=1e-4)
    assert torch.equal(xk.matmul_reduce_k(a, weight[:0].T.bfloat16())[1], sums)


@pytest.mark.parametrize("name", ["relu", "gelu", "gelu_tanh", "silu"])
def test_the_activations_agree_with_pytorch(torch, name):
    x = np.append(np.linspace(-30, 30, 6001), np.nan)
    options = {"approximate": "tanh"} if name == "gelu_tanh" else {}
    expected = getattr(torch.nn.functional, name[:4])(torch.tensor(x), **options).numpy()
    np.testing.assert_allclose(reference.epilogue(x, activation=name), expected, 1e-14, 1e-14)


def test_a_known_epilogue():
    sums, c, bias = np.float64([[1, -4]]), np.float16([[10, 1]]), np.int8([1, 2])
    assert reference.epilogue(sums, bias, "relu", c, alpha=2, beta=0.5).tolist() == [[8, 0]]


@pytest.mark.parametrize(
    ("wrong", "options"),
    [(1.0, {}), (1e-3, {"alpha": 0.3}), (1e-3, {"activation": "gelu"}), (np.nan, {"alpha": 2})],
)
def test_the_check_notices_one_wrong_element(wrong, options):
    a = with_scales(integers((9, 200), E4M3, 1), (1, 128))
    b = with_scales(integers((200, 7), E5M2, 2), None)
    result = xk.matmul(a, b, out_dtype="float32", **options)
    check_matmul(result, a, b, **options)
    result[8, 6] += wrong
    with pytest.raises(AssertionError, match="1 of 63 elements"):
        check_matmul(result, a, b, **options)


@pytest.mark.parametrize("view", [np.s_[:, ::2], np.s_[::-1, : 2**20]], ids=["stepped", "reversed"])
def test_long_sums_of_views_are_as_good_as_those_of_their_copies(view):
    """NumPy 1 would add such terms one by one."""
    a, b = np.full((2, 2**21), 0.1, np.float32)[view], np.ones((2**20, 2), np.float32)
    out = np.empty((2, 4), np.float32)[:, ::2]
    np.testing.assert_array_equal(xk.matmul(a, b, out=out), xk.matmul(a.copy(), b))
