"""A bad call names its cause and writes nothing, whether or not a good one came before it."""

import ml_dtypes
import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import xkern as xk


def ones(*shape, dtype=np.float16):
    return np.ones(shape, dtype)


def read_only(array):
    array.flags.writeable = False
    return array


BAD_CALLS = {
    "inner sizes": ({"b": ones(5, 2)}, ValueError, r"b has shape \(5, 2\).* needs 4"),
    "vector size": ({"b": ones(5)}, ValueError, r"b has shape \(5,\).* needs 4"),
    "batches": ({"a": ones(2, 3, 4), "b": ones(3, 4, 2)}, ValueError, "must broadcast"),
    "scalar": ({"a": ones()}, ValueError, "a is a scalar"),
    "out shape": ({"out": ones(2, 3)}, ValueError, r"out has shape \(2, 3\).* needs \(3, 2\)"),
    "out with a batch": ({"out": ones(1, 3, 2)}, ValueError, "out has shape"),
    "operand type": ({"a": ones(3, 4, dtype="int16")}, TypeError, "a is int16.* float16 or bf"),
    "unknown type": ({"b": ones(4, 2, dtype=complex)}, TypeError, "dtype of b is .*complex128"),
    "objects": ({"a": ones(3, 4, dtype=object)}, TypeError, "dtype of a"),
    "two types": ({"b": ones(4, 2, dtype=ml_dtypes.bfloat16)}, TypeError, "b is bfloat16, but a"),
    "out type": ({"out": ones(3, 2, dtype="int32")}, TypeError, "dtype of out is int32"),
    "out_dtype": ({"out_dtype": "int32"}, TypeError, "out_dtype is int32; it must be"),
    "out_dtype name": ({"out_dtype": "float17"}, TypeError, "out_dtype is 'float17'"),
    "out_dtype list": ({"out_dtype": ["float16"]}, TypeError, "out_dtype is"),
    "out_dtype abstract": ({"out_dtype": np.floating}, TypeError, "out_dtype is"),
    "out_dtype array": ({"out_dtype": ones(1)}, TypeError, "out_dtype is"),
    "out_dtype and out": ({"out_dtype": "float32"}, TypeError, "out is float16, but out_dtype"),
    "a is None": ({"a": None}, TypeError, "a is a NoneType"),
    "b is None": ({"b": None}, TypeError, "b is None"),
    "list": ({"b": [[1.0] * 2] * 4}, TypeError, "b is a list"),
    "NumPy scalar": ({"b": np.float16(2)}, TypeError, "b is a NumPy scalar"),
    "out is a list": ({"out": []}, TypeError, "out is a list"),
    "masked": ({"a": np.ma.array(ones(3, 4))}, TypeError, "a is a masked array"),
    "read-only": ({"out": read_only(ones(3, 2))}, ValueError, "out is read-only"),
    "out repeats": ({"out": as_strided(ones(2), (3, 2), (0, 2))}, ValueError, "share memory"),
    "out slides": ({"out": as_strided(ones(4), (3, 2), (2, 2))}, ValueError, "share memory"),
    "big-endian out slides": (
        {"out": as_strided(ones(4, dtype=">f2"), (3, 2), (2, 2))},
        ValueError,
        "share memory",
    ),
    "unknown option": ({"alpah": 2}, TypeError, "alpah"),
}


@pytest.mark.parametrize("device", ["cpu", "toy"])
@pytest.mark.parametrize(("changes", "error", "message"), BAD_CALLS.values(), ids=BAD_CALLS)
def test_a_bad_call_is_refused(toy, device, changes, error, message):
    bad = {"a": ones(3, 4), "b": ones(4, 2), "out": ones(3, 2), **changes}
    with xk.use(device):
        for _ in range(2):
            with pytest.raises(error, match=message):
                xk.matmul(**bad)
            assert np.all(np.asarray(bad["out"]) == 1)
            assert (xk.matmul(ones(3, 4), ones(4, 2), out=ones(3, 2)) == 4).all()


def test_a_refusal_shows_no_inner_exception():
    with pytest.raises(TypeError) as caught:
        xk.matmul([1.0], [1.0])
    assert caught.value.__suppress_context__


@pytest.mark.parametrize("wrap", [np.asarray, xk.asarray])
@pytest.mark.parametrize("start", [0, 1, 15])
@pytest.mark.parametrize("operand", ["a", "b"])
def test_overlap_is_checked_on_every_call(wrap, start, operand):
    memory, other = wrap(ones(64)), wrap(ones(4, 4))
    operands = {"a": other, "b": other, operand: memory[:16].reshape(4, 4)}
    xk.matmul(**operands, out=memory[32 + start : 48 + start].reshape(4, 4))
    with pytest.raises(ValueError, match=f"out overlaps {operand}"):
        xk.matmul(**operands, out=memory[start : 16 + start].reshape(4, 4))
    assert (np.asarray(memory[:32]) == 1).all()


def test_overlap_through_a_backward_view_is_found():
    memory = ones(8, 4)
    with pytest.raises(ValueError, match="out overlaps a"):
        xk.matmul(memory[:4], ones(4, 4), out=memory[6:2:-1])


@pytest.mark.parametrize("cut", [np.s_[:4], np.s_[::2]], ids=["adjacent", "interleaved"])
def test_neighbours_do_not_overlap(cut):
    memory = ones(8, 4)
    xk.matmul(memory[cut], ones(4, 4), out=memory[::-1][cut])
    assert (memory[cut] == 1).all()
    assert (memory[::-1][cut] == 4).all()


def test_arrays_of_two_libraries_are_refused():
    with pytest.raises(TypeError, match=r"b is an xk\.Array, but a is a NumPy array"):
        xk.matmul(ones(2, 2), xk.asarray(ones(2, 2)))


def test_too_many_batch_axes_are_refused():
    with pytest.raises(ValueError, match=r"8 batch axes .* limit is 6"):
        xk.matmul(ones(*[2, 1] * 4, 2, 2), ones(*[1, 2] * 4, 2, 2))


def test_batch_axes_that_run_together_do_not_count():
    assert (xk.matmul(ones(*[2] * 10, 1, 3), ones(*[2] * 10, 3, 1)) == 3).all()
