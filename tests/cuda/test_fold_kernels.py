"""The kernels of reduce, allreduce and softmax: their plans, and builds with no spill."""

import pytest
from xkern.backends.cuda.architectures import architecture, target_of

from tests.cuda.test_compile import ARCHITECTURES, complaints
from xkern.commands.inspect import parse_array, plan_call
from xkern.dtypes import bfloat16
from xkern.runtime.devices import find_target
from xkern.testing.coverage import instance, line_kernels


@pytest.fixture(params=["sm_80", "sm_90a"])
def target(request):
    return find_target(f"cuda:{request.param}")


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_kernels_keep_to_their_registers(arch):
    # The source is much the same for all, so each architecture builds a share of the classes.
    kernels = line_kernels(find_target(f"cuda:{arch}"))
    share = kernels[ARCHITECTURES.index(arch) :: len(ARCHITECTURES)]
    found = {instance(kernel): complaints(kernel, arch) for kernel in share}
    assert found
    assert not {name: lines for name, lines in found.items() if lines}


@pytest.mark.parametrize(("shape", "axis"), [("512x262144", 1), ("4096x32768", 0)])
def test_hopper_reads_lines_once_that_its_largest_clusters_hold(shape, axis):
    target = find_target("cuda:sm_90a")
    (step,) = plan_call("softmax", [parse_array(shape, bfloat16)], target, {"axis": axis}).steps
    assert step.geometry.shared_bytes <= target.shared_bytes


def test_longer_rows_are_reread_from_the_cache_with_little_scratch(target):
    plan = plan_call("softmax", [parse_array("100x1500000", bfloat16)], target)
    assert plan.steps[-1].kernel.name == "xk_softmax_relay"
    assert plan.scratch_bytes <= 2**18


@pytest.mark.parametrize(
    ("op", "options"), [("softmax", {"axis": 0}), ("quantize", {"block": (None, 1)})]
)
def test_long_columns_of_an_odd_width_are_read_once_with_little_scratch(op, options):
    x = parse_array("16383x7167", bfloat16)
    _, step = (plan := plan_call(op, [x], find_target("cuda:sm_90a"), options)).steps
    assert step.kernel.name == f"xk_{op}_strips"
    assert plan.scratch_bytes <= x.nbytes // 50


@pytest.mark.parametrize("array", ["274x11136x37", "500x2001x12:float32", "400x4001x56:float16"])
@pytest.mark.parametrize(
    ("op", "options"), [("softmax", {"axis": 1}), ("quantize", {"block": (None, 1)})]
)
def test_long_columns_of_narrow_matrices_go_by_slabs_with_no_spill(op, options, array):
    x = parse_array(array, bfloat16)
    (step,) = plan_call(op, [x], find_target("cuda:sm_90a"), options).steps
    assert step.kernel.name == f"xk_{op}_slabs"
    assert not complaints(step.kernel, "sm_90a")


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("shape", ["16384x4096.T", "70001x1001.T", "3000001x23.T", "21x3000001.T"])
def test_a_transposed_array_goes_by_boxes_with_little_scratch(target, shape, axis):
    x = parse_array(shape, bfloat16)
    plan = plan_call("softmax", [x], target, {"axis": axis})
    assert plan.steps[-1].kernel.name == "xk_softmax_boxes"
    assert plan.scratch_bytes <= x.nbytes // 20


@pytest.mark.parametrize("length", [2, 3, 9, 17, 40, 77])
@pytest.mark.parametrize(
    ("op", "options"), [("softmax", {"axis": 1}), ("quantize", {"block": (None, 1)})]
)
def test_short_columns_of_an_odd_width_leave_few_threads_idle(target, op, options, length):
    x = parse_array(f"{9000 // length}x{length}x12001", bfloat16)
    (step,) = plan_call(op, [x], target, options).steps
    assert step.geometry.grid[0] * step.geometry.block[0] <= x.size // 8


@pytest.mark.parametrize("op", ["allreduce", "softmax"])
@pytest.mark.parametrize("shape", ["4573401x16", "33253x3572:float32", "3066349x44:float32"])
def test_aligned_rows_never_pass_through_boxes(target, op, shape):
    assert "boxes" not in plan_call(op, [parse_array(shape, bfloat16)], target).summary


def test_a_small_array_takes_one_launch_however_its_axes_lie(target):
    plan = plan_call("reduce", [parse_array("8x64x8x18", bfloat16)], target, {"axis": (0, 3)})
    assert (len(plan.steps), plan.scratch_bytes) == (1, 0)


def test_a_hopper_with_few_units_gets_only_portable_clusters():
    assert target_of(90, architecture(90)._replace(units=78)).cluster == 8


@pytest.mark.parametrize("op", ["reduce", "allreduce", "softmax"])
class TestPlans:
    @pytest.mark.parametrize("shape", ["1x7", "1x4096", "64x1000", "8x16384", "4096x50257"])
    def test_rows_that_fit_on_the_chip_take_one_launch(self, op, target, shape):
        plan = plan_call(op, [parse_array(shape, bfloat16)], target)
        assert (len(plan.steps), plan.scratch_bytes) == (1, 0)

    def test_one_huge_row_fills_the_chip_with_little_scratch(self, op, target):
        plan = plan_call(op, [parse_array(f"1x{2**33}", bfloat16)], target)
        assert plan.steps[0].geometry.grid[0] >= target.units
        assert plan.scratch_bytes <= 2**20


@pytest.mark.parametrize(
    ("array", "options"),
    [
        ("20001x1001", {}),
        ("20001x1001:int32", {}),
        ("20001x1001:float16", {"out_dtype": "float64"}),
        ("6000300x1001:float16", {}),
        ("6000300x1001:float64", {}),
    ],
)
def test_bands_keep_to_their_registers(target, array, options):
    plan = plan_call("reduce", [parse_array(array, bfloat16)], target, {"axis": 0, **options})
    assert plan.steps[0].kernel.name == "xk_reduce_bands"
    assert not complaints(plan.steps[0].kernel, target.arch)


@pytest.mark.parametrize("shape", ["1x70x1000003", "1000x49x3736", "1x2000x40001"])
def test_capped_columns_take_little_scratch(target, shape):
    x = parse_array(shape, bfloat16)
    plan = plan_call("softmax", [x], target, {"axis": 1, "softcap": 30})
    assert plan.scratch_bytes <= x.nbytes // 12
