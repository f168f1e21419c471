"""The Hopper product of a few rows with large weights."""

import numpy as np
import pytest
from xkern.backends.cuda.sm90 import few_rows

import xkern as xk
from tests.cuda.test_compile import complaints
from tests.products import E4M3, E5M2, Call, Kind
from xkern.plans.product import Product
from xkern.runtime import dispatch
from xkern.runtime.devices import find_target
from xkern.testing import COLUMNS, ROWS, TIGHT, integers, normal
from xkern.testing.products import multiply, with_scales

TARGET = find_target("cuda:sm_90a")
WEIGHTS = [
    ("bfloat16", "bfloat16", None),
    ("float16", "float16", None),
    ("bfloat16", E4M3, (128, 128)),
    ("float16", E5M2, (128, 1)),
    ("bfloat16", "int8", (384, 5)),
    ("float16", "int8", (None, 1)),
]


@pytest.fixture
def check(hopper, monkeypatch):
    """Runs and checks a product, which must take this kernel."""
    plans, plan = [], few_rows.plan
    monkeypatch.setattr(few_rows, "plan", lambda *each: plans.append(plan(*each)) or plans[-1])

    def run(a, b, **options):
        monkeypatch.setattr(dispatch, "_calls", {})
        result = multiply(hopper, a, b, (ROWS, COLUMNS), **options)
        assert plans.pop()
        return result

    return run


@pytest.mark.parametrize(("activation", "weight", "block"), WEIGHTS, ids=str)
def test_ragged_bands_and_steps(check, activation, weight, block):
    # One band a unit or several; fewer steps than stages, than waves, or many.
    for m, n, k in [
        (1, 1031, 2432),
        (8, 9001, 512),
        (9, 4300, 1664),
        (16, 2200, 640),
        (16, 6000, 896),
    ]:
        a, b = integers((m, k), activation, seed=1), integers((k, n), weight, seed=2)
        check(a, with_scales(b, block) if block else b, out=TIGHT if m % 2 else ROWS)


def test_the_few_rows_may_be_columns_of_b(check):
    check(normal((3000, 1088), "bfloat16", seed=1), normal((1088, 5), "bfloat16", seed=2))


def test_the_epilogue_follows(check):
    m, n, k = 11, 5003, 1024
    a, b = integers((m, k), "bfloat16", seed=1), integers((k, n), E4M3, seed=2)
    bias, c = integers((n,), "bfloat16", seed=3), integers((m, n), "float32", seed=4)
    options = {"bias": bias, "c": c, "alpha": 0.5, "beta": -2, "activation": "relu"}
    check(a, with_scales(b, (128, 128)), out_dtype="float32", **options)


def test_what_is_not_finite_stays_in_its_row_and_column(check):
    a, b = integers((3, 1152), "bfloat16", seed=1), integers((1152, 4500), E4M3, seed=2)
    a[1, -1], b[-1, 77] = np.inf, np.nan
    result = check(a, with_scales(b, (128, 128))).astype(np.float32)
    assert np.isfinite(np.delete(result[::2], 77, axis=1)).all()


@pytest.mark.parametrize(
    "options", [{"batch_invariant": True}, {"split_k": 2}, {"tile": (64, 64, 64)}], ids=str
)
def test_options_that_fix_the_order_of_sums_take_the_main_kernel(options):
    a, b = np.ones((4, 2048), np.float16), np.ones((2048, 2048), np.float16).T
    assert "few rows" in str(xk.explain(xk.matmul, a, b, target="cuda:sm_90a"))
    assert "few rows" not in str(xk.explain(xk.matmul, a, b, target="cuda:sm_90a", **options))


@pytest.mark.parametrize(
    "kind", [Kind("float16", "float16"), Kind("bfloat16", E4M3, None, (128, 128))], ids=str
)
def test_it_keeps_to_its_registers(kind):
    pytest.importorskip("cuda.bindings.nvrtc")
    call = Call(kind, 16, 2048, 1024, (ROWS, COLUMNS))
    (step,) = few_rows.plan(Product.of(call.problem), TARGET).steps
    assert not complaints(step.kernel, TARGET.arch)
