"""Work that has more threads than HIP takes in one launch."""

import math

import pytest
from xkern.backends.hip.architectures import MAX_THREADS_PER_AXIS

import xkern as xk
from xkern.commands.inspect import parse_array, plan_call
from xkern.dtypes import bfloat16
from xkern.runtime import dispatch
from xkern.runtime.devices import find_target
from xkern.testing import COLUMNS, TIGHT, check_quantized, normal, place
from xkern.testing.suite import device_fixture
from xkern.testing.suite.test_copy import ODD, copy, counted
from xkern.testing.suite.test_quantize import quantize, varied
from xkern.testing.suite.test_softmax import softmax

device = device_fixture("sim:gfx942")


@pytest.mark.parametrize(
    ("op", "shape", "options"),
    [
        ("copy", f"{2**36}", {}),
        ("copy", f"{2**18}x{2**20}.T", {}),
        ("convert", f"{2**36}", {"dtype": "int8"}),
        ("quantize", f"{2**30}x256", {"block": (1, 128)}),
        ("quantize_with_transpose", f"{2**19}x{2**19}", {}),
        ("softmax", f"{2**33}x32", {}),
        ("softmax", f"{2**36}x3", {}),
        ("reduce", f"{2**34}x8", {}),
        ("allreduce", f"{2**34}x8", {}),
    ],
)
def test_no_launch_has_too_many_threads(op, shape, options):
    plan = plan_call(op, [parse_array(shape, bfloat16)], find_target("hip:gfx942"), options)
    threads = [math.prod(step.geometry.grid + step.geometry.block) for step in plan.steps]
    assert max(threads) <= MAX_THREADS_PER_AXIS < sum(threads)


class TestWithALowLimit:
    @pytest.fixture(autouse=True)
    def low_limit(self, monkeypatch):
        monkeypatch.setattr("xkern.plans.slices.MAX_THREADS", 1024)
        monkeypatch.setattr(dispatch, "_calls", {})

    @pytest.mark.parametrize("view", [ODD, COLUMNS], ids=["lines", "tiles"])
    def test_copy(self, device, view):
        copy(device, counted((300, 270)), None, view)

    @pytest.mark.parametrize("shape", [(9000, 10), (100, 1024), (1, 400_000)], ids=str)
    def test_softmax(self, device, shape):
        softmax(device, normal(shape, "bfloat16"), TIGHT, TIGHT)

    def test_quantize(self, device):
        x = varied((300, 270))
        quantize(device, x, (3, 5))
        q, qt = xk.quantize_with_transpose(place(x, device))
        check_quantized(q, x)
        check_quantized(qt, x.T)
