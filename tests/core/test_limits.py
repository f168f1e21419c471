"""Each limit in docs/limits.md: the last size that is planned, and the first that is refused."""

import numpy as np
import pytest
from xkern.backends import cuda, sim

import xkern as xk
from xkern.commands.inspect import plan_call
from xkern.dtypes import float16
from xkern.layout import Layout
from xkern.runtime.devices import find_target
from xkern.runtime.kernel import MAX_SOURCE


def huge(*shape, dtype="float16"):
    return np.broadcast_to(np.ones((), dtype), shape)


def apart(rank):
    """No two of its axes run together."""
    return np.ones((3,) * rank, np.float16)[(slice(2),) * rank]


def dot(k, dtype="float16"):
    return huge(1, k, dtype=dtype), huge(k, 1, dtype=dtype)


def heads(queries=1, keys=1, dim=64):
    return huge(1, queries, 1, dim), *[huge(1, keys, 1, dim)] * 2


def pages(count, *slot):
    cache = huge(1, 1, *slot)
    return (
        huge(1, 1, 1, slot[-1]),
        *[cache] * len(slot),
        huge(1, count, dtype="i4"),
        huge(1, dtype="i4"),
    )


LIMITS = {
    "copy rank": (xk.copy, lambda n: [apart(n)], 8),
    "reduce rank": (xk.reduce, lambda n: [apart(n)], 8),
    "allreduce rank": (xk.allreduce, lambda n: [apart(n)], 8),
    "softmax rank": (xk.softmax, lambda n: [apart(n)], 8),
    "quantize rank": (xk.quantize, lambda n: [apart(n)], 7),
    "batch rank": (xk.matmul, lambda n: [apart(n + 2)] * 2, 6),
    "k": (xk.matmul, dot, 2**33),
    "float64 k": (xk.matmul, lambda n: dot(n, "float64"), 2**33),
    "int8 k": (xk.matmul, lambda n: dot(n, "int8"), 131071),
    "keys": (xk.attention, lambda n: heads(keys=n), 2**29),
    "queries": (xk.attention, lambda n: heads(queries=n), 2**29),
    "paged keys": (xk.paged_attention, lambda n: pages(n, 1, 64), 2**29),
    "head size": (xk.attention, lambda n: heads(dim=n), 256),
}
each_target = pytest.mark.parametrize("target", ["cuda:sm_90a", "sim:gfx942"])


@pytest.fixture(autouse=True)
def backends(install):
    install(cuda=cuda, sim=sim)


@each_target
@pytest.mark.parametrize(("op", "arrays", "limit"), LIMITS.values(), ids=LIMITS)
def test_a_limit_is_where_it_is_said_to_be(op, arrays, limit, target):
    assert xk.explain(op, *arrays(limit), target=target).plan.steps
    with pytest.raises(ValueError, match=rf"\b{limit}\b"):
        xk.explain(op, *arrays(limit + 1), target=target)


@each_target
def test_the_limits_that_options_reach(target):
    def plan(dim=576, value_dim=512, split_k=1024):
        xk.explain(xk.mla_decode, *pages(1, dim), scale=1, value_dim=value_dim, target=target)
        return xk.explain(xk.matmul, *dot(2**20), split_k=split_k, target=target).plan

    assert "1024 splits" in plan().summary
    for name, limit in {"dim": 576, "value_dim": 512, "split_k": 1024}.items():
        with pytest.raises(ValueError, match=rf"\b{limit}\b"):
            plan(**{name: limit + 1})


@each_target
@pytest.mark.parametrize(
    "op", [xk.copy, xk.reduce, xk.allreduce, xk.softmax, xk.quantize, xk.quantize_with_transpose]
)
def test_a_call_of_too_many_blocks_is_refused(op, target):
    options = {"axis": -1} if op is xk.reduce else {}
    assert xk.explain(op, huge(2**24, 2**12), target=target, **options).plan.steps
    with pytest.raises(ValueError, match=f"the limit is {2**31 - 1}"):
        xk.explain(op, huge(2**44, 2**12), target=target, **options)


@each_target
@pytest.mark.parametrize("side", [3, 33, 2**12])
def test_a_transpose_of_too_many_blocks_is_refused(side, target):
    x = Layout.dense((side, 2**56 // side), float16).swapped
    with pytest.raises(ValueError, match=f"the limit is {2**31 - 1}"):
        plan_call("copy", [x], find_target(target))


def test_a_source_has_a_longest_length(tmp_path):
    assert xk.Kernel(";" * MAX_SOURCE, "kernel").name == "kernel"
    weights = tmp_path / "weights.bin"
    with weights.open("wb") as file:
        file.truncate(2**36)  # Sparse, and too large to read whole.
    for source in (" " * (MAX_SOURCE + 1), weights):
        with pytest.raises(ValueError, match=f"the limit is {2**24} characters"):
            xk.Kernel(source, "kernel")
