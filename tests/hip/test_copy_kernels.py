"""Each class of copy and quantization kernel, as real compilers build it for every family."""

import re

import pytest

from tests.hip.test_compile import WIDE_LOADS
from tests.hip.toolchains import BUILDS, target_for
from tests.sweeps import sweep
from xkern.commands.inspect import parse_array, plan_call
from xkern.dtypes import float32
from xkern.testing.copy_kernels import copy_steps
from xkern.testing.coverage import instance


@pytest.mark.parametrize("aligned", [True, False], ids=["aligned", "ragged"])
@pytest.mark.parametrize("arch", sweep(BUILDS, always=["gfx950", "gfx1100"]))
def test_kernels_load_chunks_and_have_no_scratch(arch, aligned):
    target = target_for(arch)
    for kernel, geometry, _ in copy_steps(target, aligned):
        report, name = kernel.inspect(target), instance(kernel)
        assert report.scratch_bytes == 0, name
        assert report.shared_bytes + geometry.shared_bytes <= target.shared_bytes, name
        assert not aligned or WIDE_LOADS & report.instructions.keys(), name


def instructions(arch, source, dtype):
    target = target_for(arch)
    (step,) = plan_call("convert", [parse_array(source, float32)], target, {"dtype": dtype}).steps
    return " ".join(step.kernel.inspect(target).instructions)


@pytest.mark.parametrize("arch", BUILDS)
def test_the_hardware_converts_its_own_fp8_formats_alone(arch):
    for family, dtype in (("ocp", "float8_e4m3fn"), ("fnuz", "float8_e4m3fnuz")):
        native = "v_cvt_pk_fp8_f32" in instructions(arch, "4096", dtype)
        assert native == (target_for(arch).fp8 == family)


@pytest.mark.parametrize("arch", BUILDS)
def test_a_product_is_rounded_before_it_is_narrowed(arch):
    """A mixed-precision multiplication would go to float16 in one step."""
    assert not re.search(r"v_(fma|mad)_mix(lo|hi)", instructions(arch, "4096", "float16"))
