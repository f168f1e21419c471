"""NumPy arrays and dtypes as users bring them."""

import ml_dtypes
import numpy as np
import pytest

import xkern as xk
from xkern.testing import assert_same_bits, check_matmul, integers

A, B = integers((5, 7), "float16", 1), integers((7, 3), "float16", 2)


def big_endian(values):
    return values.astype(">f2")


def between_bytes(values):
    array = np.empty(values.nbytes + 1, np.uint8)[1:].view(values.dtype).reshape(values.shape)
    array[...] = values
    return array


def in_records(values):
    records = np.zeros(values.shape, [("tag", "u1"), ("value", values.dtype)])
    records["value"] = values
    return records["value"]


def subclass(values):
    return values.copy().view(np.recarray)


@pytest.mark.parametrize("device", ["cpu", "toy"])
@pytest.mark.parametrize("store", [big_endian, between_bytes, in_records, subclass])
def test_unusual_storage_gives_the_plain_result(toy, device, store):
    with xk.use(device):
        check_matmul(xk.matmul(store(A), store(B)), A, B)
        out = store(np.zeros((5, 3), np.float16))
        assert xk.matmul(A, B, out=out) is out
        check_matmul(out, A, B)
        assert_same_bits(xk.asarray(store(A)).numpy(), A)


def test_a_read_only_file_is_an_operand(tmp_path):
    np.save(tmp_path / "a.npy", A)
    check_matmul(xk.matmul(np.load(tmp_path / "a.npy", mmap_mode="r"), B), A, B)


@pytest.mark.parametrize(
    ("spelling", "name"),
    [
        ("float32", "float32"),
        ("Float32", "float32"),
        ("torch.bfloat16", "bfloat16"),
        ("bf16", "bfloat16"),
        ("half", "float16"),
        (np.float32, "float32"),
        (np.dtype("f4"), "float32"),
        (ml_dtypes.bfloat16, "bfloat16"),
        (np.dtype(ml_dtypes.bfloat16), "bfloat16"),
    ],
)
def test_spellings_of_a_dtype(spelling, name):
    assert xk.matmul(A, B, out_dtype=spelling).dtype.name == name


def test_floating_point_settings_do_not_matter():
    a = np.array([[60000, 60000], [np.inf, -np.inf]], np.float16)
    with np.errstate(all="raise"):
        result = xk.matmul(a, np.ones(2, np.float16))
    np.testing.assert_array_equal(result, [np.inf, np.nan])


def test_an_unaligned_out_that_has_become_read_only_is_named():
    x, out = np.ones(8, np.float32), np.zeros(33, np.uint8)[1:].view(np.float32)
    xk.softmax(x, out=out)
    out.flags.writeable = False
    with pytest.raises(ValueError, match="out is read-only"):
        xk.softmax(x, out=out)
