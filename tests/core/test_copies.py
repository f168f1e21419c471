"""Copies and quantization: bad calls, the references against known values, and the core's part."""

import ml_dtypes
import numpy as np
import pytest

import xkern as xk
from xkern import reference
from xkern.commands.inspect import parse_array, plan_call
from xkern.dtypes import bfloat16
from xkern.runtime.devices import find_target
from xkern.testing import assert_same_bits, assert_same_values, check_quantized, normal

E4M3 = ml_dtypes.float8_e4m3fn


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


BAD_COPIES = {
    "rank": ({"shape": (3,)}, ValueError, r"shape is \(3,\).* each axis of src"),
    "negative": ({"shape": (3, -1)}, ValueError, "shape is .* 0 or more"),
    "vast": ({"shape": (2**40, 2**40)}, ValueError, "shape is .* the limit is"),
    "fraction": ({"shape": (3, 4.5)}, TypeError, "shape is .* integers"),
    "shape and out": ({"shape": (3, 5)}, ValueError, r"out has shape \(3, 4\)"),
    "rank of out": ({"out": ones(12)}, ValueError, "shape of out is"),
    "where shape": ({"where": ones(3, dtype=bool)}, ValueError, r"where has shape \(3,\)"),
    "where rank": ({"where": ones(1, 3, 4, dtype=bool)}, ValueError, "where has shape"),
    "where type": ({"where": ones(3, 4)}, TypeError, "dtype of where is float32"),
    "where list": ({"where": [True]}, TypeError, "where is a list"),
    "lengths shape": ({"lengths": ones(4, dtype=int)}, ValueError, r"lengths has shape \(4,\)"),
    "lengths rank": ({"lengths": ones(3, 4, dtype=int)}, ValueError, "lengths has shape"),
    "lengths type": ({"lengths": ones(3)}, TypeError, "dtype of lengths is float32"),
    "fill text": ({"fill": "0"}, TypeError, "fill is a str"),
    "fill array": ({"fill": ones(1)}, TypeError, "fill is a ndarray"),
    "fill range": ({"fill": 1e39}, ValueError, "fill is 1e.39, which float32 cannot hold"),
    "out type": ({"out": ones(3, 4, dtype=int)}, TypeError, "dtype of out is int64"),
    "no conversion": ({"src": ones(3, 4, dtype=int)}, TypeError, "out is float32; .* int64"),
    "out_dtype": ({"out_dtype": "fp9"}, TypeError, "out_dtype is 'fp9'"),
}


@pytest.mark.parametrize(("changes", "error", "message"), BAD_COPIES.values(), ids=BAD_COPIES)
def test_a_bad_copy_names_its_cause_and_writes_nothing(changes, error, message):
    arguments = {"src": ones(3, 4) * 2, "out": ones(3, 4), **changes}
    with pytest.raises(error, match=message):
        xk.copy(**arguments)
    assert (arguments["out"] == 1).all()


@pytest.mark.parametrize(
    ("dtype", "refused", "held"),
    [
        ("int8", [128, -129, 0.5, np.nan, np.inf], [127, -128, 3.0, True]),
        ("uint64", [-1, 2**64], [2**64 - 1]),
        ("int64", [2**63, 1e30], [-(2**63), 2**53 + 1]),
        ("bool", [2, -1], [True, 0]),
        ("float16", [1e5, -1e9, 10**400], [65504, -np.inf, np.nan, -0.0, 0.0, np.float32(0.1)]),
        ("float8_e4m3fn", [np.inf, 500], [448, np.nan, ml_dtypes.bfloat16(1.5)]),
    ],
)
def test_a_fill_must_fit(dtype, refused, held):
    src = np.zeros(0, xk.dtypes.DTYPES[dtype].numpy)
    for fill in refused:
        with pytest.raises(ValueError, match=f"fill is .* {dtype} cannot hold"):
            xk.copy(src, shape=(2,), fill=fill)
    for fill in held:
        assert_same_bits(xk.copy(src, shape=(2,), fill=fill), np.array([fill] * 2, src.dtype))


def test_a_copy_may_not_overlap_its_source_in_part():
    x = np.arange(9, dtype=np.float32)
    for src, out in [(x[1:], x[:-1]), (x.reshape(3, 3).T, x.reshape(3, 3))]:
        with pytest.raises(ValueError, match="out overlaps src"):
            xk.copy(src, out=out)
    assert x.tolist() == list(range(9))


def test_masks_may_have_the_shape_of_the_source():
    where, lengths = np.array([[True, False], [True, True]]), np.array([2, 1])
    result = xk.copy(ones(2, 2), shape=(3, 3), where=where, lengths=lengths, fill=5)
    assert result.tolist() == [[1, 5, 5], [1, 5, 5], [5, 5, 5]]


def test_the_reference_copy():
    out, src = np.full((2, 4), 9), np.array([[1, 2, 3], [4, 5, 6], [7, 8, 9]])
    reference.copy_into(out, src, lengths=np.array([1, 7]))
    assert out.tolist() == [[1, 9, 9, 9], [4, 5, 6, 9]]
    reference.copy_into(out, src, where=np.array([True, False, True]), fill=0)
    assert out.tolist() == [[1, 0, 3, 0], [4, 0, 6, 0]]


def quantized(shape=(4, 6), block=(1, 4), scales=(4, 2)):
    return xk.Quantized(ones(*shape, dtype=E4M3), ones(*scales), block)


X = ones(4, 6)
BAD_CALLS = {
    "convert from": (lambda: xk.convert(ones(2, dtype=float), "int8"), TypeError, "x is float64"),
    "convert to": (lambda: xk.convert(X, "int32"), TypeError, "dtype is int32"),
    "convert to None": (lambda: xk.convert(X, None), TypeError, "dtype is None"),
    "convert out": (lambda: xk.convert(X, "int8", out=ones(4, 6)), TypeError, "but dtype is int8"),
    "saturate": (lambda: xk.convert(X, "int8", saturate="no"), TypeError, "saturate is 'no'"),
    "multiplier": (lambda: xk.convert(X, "int8", multiplier="2"), TypeError, "multiplier is a str"),
    "flags": (lambda: xk.convert(X, "int8", saturate=X > 0), TypeError, "saturate is array"),
    "large": (lambda: xk.convert(X, "int8", multiplier=1e39), ValueError, "multiplier is 1e.39"),
    "vast": (lambda: xk.convert(X, "int8", multiplier=10**400), ValueError, "multiplier is too"),
    "vast scale": (lambda: xk.quantize(X, scale=10**400), ValueError, "scale is too large"),
    "multipliers": (
        lambda: xk.convert(X, "int8", multiplier=ones(4)),
        ValueError,
        "multiplier has",
    ),
    "quantize from": (lambda: xk.quantize(ones(2, dtype="int8")), TypeError, "x is int8"),
    "quantize to": (lambda: xk.quantize(X, "float16"), TypeError, "dtype is float16"),
    "block of zero": (lambda: xk.quantize(X, block=(1, 0)), ValueError, r"block is \(1, 0\)"),
    "negative block": (lambda: xk.quantize(X, block=(-1,)), ValueError, "block is"),
    "long block": (lambda: xk.quantize(X, block=(1, 1, 2)), ValueError, "block .* more entries"),
    "word as block": (lambda: xk.quantize(X, block="row"), TypeError, "block is"),
    "nested block": (lambda: xk.quantize(X, block=[[1, 2]]), TypeError, "block is"),
    "scale of zero": (lambda: xk.quantize(X, scale=0), ValueError, "scale is 0"),
    "scale of NaN": (lambda: xk.quantize(X, scale=np.nan), ValueError, "scale is nan"),
    "scales": (lambda: xk.quantize(X, scale=ones(4)), ValueError, r"scale has .* one scale"),
    "one scale": (lambda: xk.quantize(X, block=(4,), scale=2), ValueError, r"need \(4, 2\)"),
    "out array": (lambda: xk.quantize(X, out=X), TypeError, "out is a ndarray"),
    "out block": (lambda: xk.quantize(X, block=(3,), out=quantized()), ValueError, "out has bl"),
    "out type": (lambda: xk.quantize(X, "int8", out=quantized()), TypeError, "but dtype is int8"),
    "out shape": (lambda: xk.quantize(X.T, out=quantized()), ValueError, "out has shape"),
    "transposed": (lambda: xk.quantize_with_transpose(X, block=(0,)), ValueError, "block is"),
    "scale shape": (lambda: quantized(scales=(4, 1)), ValueError, r"\(4, 1\).* need \(4, 2\)"),
    "scale rank": (lambda: quantized(block=(None,), scales=(4,)), ValueError, r"need \(4, 1\)"),
    "scale type": (lambda: xk.Quantized(quantized().data, ones(dtype=float)), TypeError, "scale"),
    "data type": (lambda: xk.Quantized(X, 1.0), TypeError, "dtype of data is float32"),
    "libraries": (lambda: xk.Quantized(xk.asarray(X), ones()), TypeError, "one library"),
    "dequantize": (lambda: xk.dequantize(X), TypeError, "q is a ndarray"),
    "dequantize to": (lambda: xk.dequantize(quantized(), "int8"), TypeError, "dtype is int8"),
    "astype": (lambda: quantized().astype("float16"), TypeError, "dtype is float16"),
}


@pytest.mark.parametrize(("call", "error", "message"), BAD_CALLS.values(), ids=BAD_CALLS)
def test_a_bad_call_names_its_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_nothing_is_written_if_the_scales_are_read_only():
    out = quantized()
    out.scale.flags.writeable = False
    for scale in (None, ones(4, 2)):
        with pytest.raises(ValueError, match=r"out\.scale is read-only"):
            xk.quantize(X * 7, scale=scale, out=out)
    assert (out.data == 1).all()


def test_nothing_is_written_if_the_scales_overlap_an_input():
    out = quantized(block=(1, 1), scales=(4, 6))
    for name, x, scale in [("scale", X * 7, out.scale[::-1]), ("x", out.scale, X / 7)]:
        with pytest.raises(ValueError, match=rf"out\.scale overlaps {name}"):
            xk.quantize(x, scale=scale, out=out)
    assert (out.data == 1).all()


def test_a_given_scale_may_be_a_view_of_the_one_that_is_filled(toy):
    out = quantized()
    out.scale[...] = 2
    xk.quantize(X * 6, scale=out.scale[...], out=out)
    assert (out.data == 3).all()
    assert (out.scale == 2).all()


def test_the_reference_quantization():
    x = np.float32([[127, -63.5, 0.75, 254, 1], [0, 0, 0, -1270, 25]])
    data, scales = reference.quantize(x, np.int8, (1, 3))
    assert data.tolist() == [[127, -64, 1, 127, 0], [0, 0, 0, -127, 2]]
    assert scales.tolist() == [[1, 2], [2.0**-126, 10]]


def test_quantization_is_what_pytorch_computes(torch):
    x = torch.from_numpy(normal((64, 256), "float32")).bfloat16()
    q = xk.quantize(x, torch.float8_e4m3fn, block=[1, 128])
    blocks = x.float().view(64, 2, 128)
    scale = blocks.abs().amax(2) / 448
    data = (blocks * (1 / scale[..., None])).clamp(-448, 448).to(torch.float8_e4m3fn)
    assert torch.equal(q.scale, scale)
    assert q.scale.stride() == (1, 64)
    assert torch.equal(q.data.view(torch.uint8), data.view(torch.uint8).view(64, 256))
    assert torch.equal(xk.dequantize(q.T), (data.float() * scale[..., None]).view(64, 256).T)
    assert xk.quantize(x, scale=2).scale == 2


def test_fp8_goes_through_dlpack(torch):
    x = torch.arange(256, dtype=torch.uint8).view(torch.float8_e5m2fnuz)
    assert_same_values(xk.convert(xk.asarray(x), "float32"), x.float().numpy())


def test_numpy_outputs_that_are_kept_go_to_the_device_and_back(toy):
    out = np.full((3, 4), 5, np.float32)
    xk.copy(ones(2, 2), where=np.array([True, False]), out=out[:, ::2])
    assert out.tolist() == [[1, 5, 5, 5], [1, 5, 5, 5], [5, 5, 5, 5]]
    assert xk.copy(ones(1), shape=(3,)).tolist() == [1, 0, 0]
    assert xk.devices()[0].runs == 2


def test_several_new_outputs_come_back_from_the_device(toy):
    x = normal((5, 300), "float16")
    q, qt = xk.quantize_with_transpose(x)
    check_quantized(q, x)
    check_quantized(qt, x.T)
    assert q.scale.strides == (4, 32)
    assert xk.devices()[0].runs == 1


@pytest.mark.parametrize(
    ("op", "array", "options"),
    [
        ("copy", "33x65.T", {"where": "33:bool", "shape": (70, 33), "out_dtype": "int8"}),
        ("convert", "16x4096", {}),
        *(("quantize", "16x4096", {"block": each}) for each in [None, (128,), (None,), (128, 128)]),
        ("quantize_with_transpose", "16x4096", {}),
    ],
    ids=str,
)
def test_a_small_call_is_one_launch_with_no_scratch(install, op, array, options):
    from xkern.backends import cuda

    install(cuda=cuda)
    recipe = plan_call(op, [parse_array(array, bfloat16)], find_target("cuda:sm_90a"), options)
    assert (len(recipe.steps), recipe.scratch_bytes) == (1, 0)


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x.transpose(0, 2, 1),
        lambda x: x[0].T[::-1, ::2],
        lambda x: np.broadcast_to(x[0].T, (3, 601, 515)),
        lambda x: x[:, ::-1],
    ],
    ids=["batched", "reversed and stepped", "broadcast", "rows"],
)
@pytest.mark.parametrize("order", ["C", "F"])
def test_a_large_transposing_copy_on_the_cpu_reaches_its_last_columns(view, order):
    src = view(normal((2, 515, 601), "bfloat16"))
    out = np.full(src.shape, np.nan, src.dtype, order)
    with xk.use("cpu"):
        xk.copy(src, out=out)
    assert_same_bits(out, src)


@pytest.mark.parametrize("fill", [0, -0.0, 3])
def test_a_mask_on_the_cpu_keeps_bits_and_takes_any_set_byte_as_true(fill):
    src = np.array([np.nan, -0.0, np.inf, np.nan, 5], np.float32)
    where = np.array([255, 2, 0, 0, 1], np.uint8)
    with xk.use("cpu"):
        copied = xk.copy(src, where=where.view(bool), fill=fill)
    assert_same_bits(copied, np.where(where != 0, src, np.float32(fill)))
