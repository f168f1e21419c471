"""A problem is planned once, and its plan serves no other."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import numpy as np
import pytest

import xkern as xk
from xkern.runtime import dispatch
from xkern.testing import check_matmul, integers


def matrix(rows=8, columns=8, dtype="float16", seed=0, device=None):
    return xk.asarray(integers((rows, columns), dtype, seed), device)


def test_new_arrays_of_one_layout_reuse_the_plan(toy):
    for seed in range(3):
        a, b = matrix(seed=seed), matrix(seed=seed + 10)
        check_matmul(xk.matmul(a, b), a.numpy(), b.numpy())
    assert len(toy.planned) == 1


def test_whatever_shapes_a_plan_is_in_its_key(toy):
    a, wide, brain, far = matrix(), matrix(8, 16), matrix(dtype="bfloat16"), matrix(device="toy:1")
    calls = [
        lambda: xk.matmul(a, a),
        lambda: xk.matmul(a, wide),
        lambda: xk.matmul(a, a.T),
        lambda: xk.matmul(a, wide[:, :8]),
        lambda: xk.matmul(a, wide[:, 1:9]),
        lambda: xk.matmul(brain, brain),
        lambda: xk.matmul(far, far),
        lambda: xk.matmul(a, a, out_dtype="float32"),
        lambda: xk.matmul(a, a, out=matrix().T),
    ]
    for call in calls * 2:
        call()
    assert len(toy.planned) == len(calls)
    assert [problem.b.alignment for problem in toy.planned[3:5]] == [16, 2]


def test_the_cache_is_bounded(toy, monkeypatch):
    monkeypatch.setattr(dispatch, "MAX_PLANS", 4)
    for rows in [*range(1, 10), 1]:
        assert xk.matmul(matrix(rows), matrix()).shape == (rows, 8)
    assert (len(dispatch._calls), len(toy.planned)) == (4, 10)


@pytest.mark.parametrize("device", ["cpu", "toy"])
@pytest.mark.parametrize("library", ["numpy", "xkern", "torch"])
def test_a_plan_keeps_no_array_alive(request, toy, device, library):
    wrap = {"numpy": np.array, "xkern": xk.asarray}.get(library)
    wrap = wrap or request.getfixturevalue("torch").tensor
    with xk.use(device):
        arrays = [wrap(np.ones((4, 4), np.float16)) for _ in range(3)]
        arrays += [xk.matmul(*arrays[:2]), xk.matmul(*arrays[:2], out=arrays[2])]
    references = [weakref.ref(array) for array in arrays]
    del arrays
    gc.collect()
    assert [reference() for reference in references] == [None] * 5


def test_threads_share_plans_while_they_are_evicted(toy, monkeypatch):
    monkeypatch.setattr(dispatch, "MAX_PLANS", 3)

    def work(seed):
        a, b = integers((1 + seed % 5, 64), "float16", seed), integers((64, 8), "float16", seed)
        check_matmul(xk.matmul(a, b), a, b)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(200)))
    assert len(dispatch._calls) <= 3


def test_a_batch_that_meets_one_matrix_is_planned_as_one_product(toy):
    xk.matmul(xk.asarray(integers((2, 3, 5, 8), "float16")), matrix())
    (problem,) = toy.planned
    assert (problem.batch, problem.m, problem.n, problem.k) == ((), 30, 8, 8)


ROWS, HEADS = np.ones((2, 16), np.float16), np.ones((1, 2, 1, 8), np.float16)
LATENT = (HEADS, HEADS[0], np.zeros((1, 1), np.int32), np.ones(1, np.int32))
WITH_AN_INTEGER = {
    "split_k": lambda one: xk.matmul(ROWS, ROWS.T, split_k=one),
    "tile": lambda one: xk.matmul_reduce_k(ROWS, ROWS.T, tile=[16, 16, 16 * one]),
    "axis": lambda one: xk.softmax(ROWS, axis=one),
    "axis alone": lambda one: xk.reduce(ROWS, axis=one),
    "axis of two": lambda one: xk.reduce(ROWS, axis=(0, one)),
    "width": lambda one: xk.allreduce(ROWS, width=one),
    "shape": lambda one: xk.copy(ROWS, shape=(one, 3)),
    "block": lambda one: xk.quantize(ROWS, block=(one, None)),
    "block transposed": lambda one: xk.quantize_with_transpose(ROWS, transposed_block=(one, 8)),
    "window": lambda one: xk.attention(HEADS, HEADS, HEADS, window=(one, None)),
    "value_dim": lambda one: xk.mla_decode(*LATENT, scale=1, value_dim=one),
}


@pytest.mark.parametrize("case", WITH_AN_INTEGER)
def test_a_plan_for_an_integer_serves_nothing_that_merely_equals_it(case):
    call, name = WITH_AN_INTEGER[case], case.split()[0]
    call(1), call(np.int8(1))
    bools = [] if name == "tile" else [True, np.True_]  # Their products are integers.
    for one in [1.0, np.float32(1), Fraction(1), *bools]:
        with pytest.raises(TypeError, match=f"^{name} is .*integer"):
            call(one)


@pytest.mark.parametrize("library", ["numpy", "xkern", "torch"])
def test_arrays_that_only_have_the_sizes_of_the_latest_call_get_their_own(request, toy, library):
    wrap = {"numpy": np.asarray, "xkern": xk.asarray}.get(library)
    wrap = wrap or request.getfixturevalue("torch").from_numpy
    values = integers((4, 4), "float32")
    x, wide, out = wrap(values), wrap(np.tile(values, 2)), wrap(np.zeros((4, 4), np.float32))
    alike = [x, x.T, wide[:, :4], wide[:, 1:5], x.reshape(2, 8), wrap(values.astype(np.int32))]
    with xk.use("toy"):
        for each in alike * 3:
            for _ in range(2):
                assert np.array_equal(xk.copy(each), each)
            assert xk.copy(x, out=out) is out
        with pytest.raises(ValueError, match="overlaps"):
            xk.copy(wide[:, :4], out=wide[:, 4:]), xk.copy(wide[:, :4], out=wide[:, 3:7])
        with pytest.raises(TypeError, match="out is a list"):
            xk.copy(x, out=[])
