"""The reductions' references against known values and PyTorch, and bad calls."""

from contextlib import suppress

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import xkern as xk
from xkern import reference
from xkern.testing import check_allreduce, check_reduce, check_softmax, normal


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


def scattered(rank):
    """A view in which no two axes run together."""
    return ones(*[3] * rank)[(slice(2),) * rank]


# The op, what differs from a good call on a 3x4 array, the error, and its message.
BAD_CALLS = [
    ("reduce", {"op": "mean"}, ValueError, "op is 'mean'; it must be 'sum' or"),
    ("reduce", {"op": np.add}, TypeError, "op is <ufunc"),
    ("reduce", {"op": ["sum"]}, TypeError, "op is"),
    ("reduce", {"axis": 2}, ValueError, r"axis is 2, but x has shape \(3, 4\)"),
    ("reduce", {"axis": 0.5}, TypeError, "axis is 0.5"),
    ("reduce", {"axis": [1]}, TypeError, "a tuple"),
    ("reduce", {"axis": (1, -1)}, ValueError, "each axis once"),
    ("reduce", {"keepdims": "no"}, TypeError, "keepdims is 'no'"),
    ("reduce", {"keepdims": True}, ValueError, r"out has shape \(3,\).* needs \(3, 1\)"),
    ("reduce", {"x": ones(3, 0), "op": "max"}, ValueError, "axis is -1.* empty; max needs"),
    ("reduce", {"x": ones(3, 0), "op": "absmax"}, ValueError, "empty"),
    ("reduce", {"x": ones()}, ValueError, "no such axis"),
    ("reduce", {"x": ones(3, 4, dtype="int16")}, TypeError, "dtype of x is int16"),
    ("reduce", {"x": ones(3, 4, dtype="int32")}, TypeError, "out is float32; it must be int64"),
    ("reduce", {"x": [1.0]}, TypeError, "x is a list"),
    ("reduce", {"x": scattered(9), "axis": None, "out": ones()}, ValueError, "the limit is 8"),
    ("reduce", {"out_dtype": "int32"}, TypeError, "out_dtype is int32"),
    ("allreduce", {"op": "prod"}, ValueError, "op is 'prod'"),
    ("allreduce", {"width": 0}, ValueError, "width is 0; it must be 1 or more"),
    ("allreduce", {"width": -4}, ValueError, "width is -4"),
    ("allreduce", {"width": 2.5}, TypeError, "width is 2.5"),
    ("allreduce", {"x": ones()}, ValueError, "x is a scalar"),
    ("allreduce", {"x": ones(4, 3)}, ValueError, "out has shape"),
    ("allreduce", {"out": as_strided(ones(4), (3, 4), (0, 4))}, ValueError, "share memory"),
    ("softmax", {"axis": None}, TypeError, "axis is None; it must be an integer"),
    ("softmax", {"axis": -3}, ValueError, "axis is -3"),
    ("softmax", {"scale": float("nan")}, ValueError, "scale is nan"),
    ("softmax", {"scale": float("inf")}, ValueError, "scale is inf"),
    ("softmax", {"scale": 10**400}, ValueError, "scale is too large"),
    ("softmax", {"scale": "2"}, TypeError, "scale is '2'; it must be a number"),
    ("softmax", {"scale": ones(4)}, TypeError, "scale is"),
    ("softmax", {"softcap": 0}, ValueError, "softcap is 0.0; it must be None, or from"),
    ("softmax", {"softcap": -30}, ValueError, "softcap is -30"),
    ("softmax", {"log": "yes"}, TypeError, "log is 'yes'"),
    ("softmax", {"x": ones(3, 4, dtype="int32")}, TypeError, "dtype of x is int32"),
    (
        "softmax",
        {"x": ones(3, 4, dtype="float16")},
        TypeError,
        "out is float32; it must be float16",
    ),
    ("softmax", {"x": scattered(9), "out": ones(*[2] * 9)}, ValueError, "the limit is 8"),
]


@pytest.mark.parametrize(("op", "changes", "error", "message"), BAD_CALLS)
def test_a_bad_call_names_its_cause_and_writes_nothing(op, changes, error, message):
    good = {"x": ones(3, 4), "out": ones(3) if op == "reduce" else ones(3, 4)}
    getattr(xk, op)(**good)
    arguments = {**good, **changes}
    before = arguments["out"].copy()
    with pytest.raises(error, match=message):
        getattr(xk, op)(**arguments)
    assert (arguments["out"] == before).all()


@pytest.mark.parametrize("op", [xk.softmax, xk.allreduce])
def test_out_may_be_x_but_no_other_view_of_it(op):
    whole = normal((5, 4), "float32")
    x, before = whole[:4], whole.copy()
    for other in (whole[1:], x.T, x[::-1]):
        with pytest.raises(ValueError, match=r"out overlaps x; .* or to be x itself"):
            op(x, out=other)
    assert (whole == before).all()
    assert (op(x, out=whole[:4]) == op(before[:4])).all()


def test_a_reduction_cannot_be_in_place():
    x = ones(4, 1)
    with pytest.raises(ValueError, match="out overlaps x"):
        xk.reduce(x, keepdims=True, out=x)


def test_numbers_of_numpy_are_options_too():
    x = normal((3, 4), "float32")
    check_softmax(
        xk.softmax(x, axis=np.int64(0), scale=np.float32(2), log=np.True_), x, 0, 2, log=True
    )
    check_allreduce(xk.allreduce(x, "Max", width=np.int32(3)), x, "max", 3)


@pytest.mark.parametrize(("op", "extreme"), [("max", 9), ("min", -9)])
def test_the_extreme_of_a_reversed_view_may_be_its_last_element(op, extreme):
    assert xk.reduce(np.array([extreme, 3, 1], np.float32)[::-1], op) == extreme


def test_the_references_give_known_values():
    x = np.array([1.0, -5, 2, 4, 3])
    assert [reference.reduce(x, op) for op in ("sum", "max", "min", "absmax")] == [5, 4, -5, 5]
    assert reference.allreduce(x, "sum", 2).tolist() == [-4, -4, 6, 6, 3]
    assert reference.softmax(np.log([1.0, 3])) == pytest.approx([0.25, 0.75])
    assert reference.softmax(np.log([1.0, 3]), scale=-2) == pytest.approx([0.9, 0.1])


@pytest.mark.parametrize("scale", [1, -0.7, 0])
@pytest.mark.parametrize("softcap", [None, 1.5])
def test_the_reference_softmax_is_pytorchs(scale, softcap):
    torch = pytest.importorskip("torch")
    x = normal((5, 7), "float64")
    scores = torch.from_numpy(x) * scale
    scores = softcap * (scores / softcap).tanh() if softcap else scores
    for log, expected in [(False, scores.softmax(0)), (True, scores.log_softmax(0))]:
        assert reference.softmax(x, 0, scale, softcap, log) == pytest.approx(
            expected.numpy(), 1e-13
        )


def test_the_checks_notice_a_small_fault():
    x = normal((3, 40), "float32")
    off = np.float32(1.001)
    with pytest.raises(AssertionError):
        check_softmax(xk.softmax(x) * off, x)
    with pytest.raises(AssertionError):
        check_reduce(xk.reduce(x) * off, x)
    result = xk.allreduce(x)
    result[1, 7] = np.nextafter(result[1, 7], np.float32(np.inf))
    with pytest.raises(AssertionError):
        check_allreduce(result, x)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_check_of_softmax_allows_at_underflow_what_the_manual_does(dtype):
    tiny, step = np.finfo(dtype).tiny, np.finfo(dtype).smallest_subnormal

    def passes(logarithm, actual):
        with suppress(AssertionError):
            check_softmax(dtype([1, actual]), dtype([0, logarithm]))
            return True
        return False

    normal_one, subnormal, lost = np.log(4 * tiny), np.log(8 * step), np.log(step) - 1
    assert passes(subnormal, 0) and passes(subnormal, 9 * step) and passes(lost, step)
    assert passes(normal_one, 4 * tiny)
    assert not passes(subnormal, 10 * step) and not passes(-np.inf, step)
    assert not passes(normal_one, 0) and not passes(normal_one, 3.5 * tiny)


def test_a_scale_and_a_cap_may_be_any_librarys_scalars():
    x, two = np.float32([0, 1]), normal((), "bfloat16").dtype.type(2)
    expected = xk.softmax(x, scale=2.0, softcap=2.0)
    assert (xk.softmax(x, scale=two, softcap=two) == expected).all()
