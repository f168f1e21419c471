"""The kernels of reduce, allreduce and softmax, as real compilers build them for every family."""

import math
import re

import pytest

from tests.hip.test_compile import WIDE_LOADS
from tests.hip.toolchains import BUILDS, target_for
from xkern.commands.inspect import parse_array, plan_call
from xkern.dtypes import bfloat16, float64
from xkern.runtime.choice import choose_plan
from xkern.runtime.devices import find_target
from xkern.testing.coverage import instance, line_kernels, line_problems

BY_ELEMENT = re.compile(r"(true|false), 1, \d+, \d+>$|FoldShort")


@pytest.mark.parametrize("arch", BUILDS)
def test_kernels_load_chunks_and_have_no_scratch(arch):
    # The source is much the same for all, so each architecture builds a share of the classes.
    target = target_for(arch)
    share = line_kernels(target)[list(BUILDS).index(arch) :: len(BUILDS)]
    assert share
    for kernel in share:
        report, name = kernel.inspect(target), instance(kernel)
        assert (report.scratch_bytes, report.shared_bytes) == (0, 0), name
        reads_x = "Finish" not in name or "Softmax" in name
        if reads_x and not BY_ELEMENT.search(name):
            assert WIDE_LOADS & report.instructions.keys(), name


@pytest.mark.parametrize("arch", ["gfx90a", "gfx942"])
@pytest.mark.parametrize("options", [{}, {"log": True}, {"softcap": 3.0}], ids=str)
def test_boxes_of_doubles_have_no_scratch(arch, options):
    """They are the nearest to running out of scalar registers."""
    target, x = target_for(arch), parse_array("100000x23.T", float64)
    (step,) = plan_call("softmax", [x], target, {"axis": 0, **options}).steps
    assert "FoldBoxes" in instance(step.kernel)
    assert not step.kernel.inspect(target).scratch_bytes


@pytest.mark.parametrize("arch", ["gfx90a", "gfx950", "gfx1100"])
@pytest.mark.parametrize(
    ("op", "options"), [("softmax", {"axis": 1}), ("quantize", {"block": (None, 1)})]
)
def test_slabs_load_chunks_and_have_no_scratch(arch, op, options):
    target, x = target_for(arch), parse_array("4000x2001x13", bfloat16)
    (step,) = plan_call(op, [x], target, options).steps
    assert "FoldSlabs" in instance(step.kernel)
    report = step.kernel.inspect(target)
    assert not report.scratch_bytes
    assert WIDE_LOADS & report.instructions.keys()
    assert step.geometry.shared_bytes <= target.shared_bytes


@pytest.mark.parametrize("arch", ["gfx942", "gfx1100", "gfx928"])
def test_plans_keep_to_the_limits_of_a_block(arch):
    target = find_target(f"hip:{arch}")
    plans = (choose_plan(op, problem, target) for op, problem in line_problems())
    launches = [step.geometry for plan in plans for step in plan.steps]
    assert 0 < max(launch.shared_bytes for launch in launches) <= target.shared_bytes
    assert max(math.prod(launch.block) for launch in launches) <= 1024
    assert {launch.cluster for launch in launches} == {1}
