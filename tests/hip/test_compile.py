"""Real compilers build every kernel family, and the code objects hold what they should."""

import functools
import math
import re

import pytest
from xkern.backends.hip.architectures import ARCHITECTURES
from xkern.backends.hip.compiler import Hiprtc, ZigClang

import xkern as xk
from tests.hip.toolchains import BUILDS, target_for
from tests.products import typed_kernels
from tests.sweeps import sweep
from xkern.commands.inspect import parse_array, plan_call
from xkern.dtypes import bfloat16, float16
from xkern.runtime.choice import choose_plan
from xkern.runtime.devices import find_target
from xkern.testing.coverage import chosen_kernels, instance, matmul_problems, representatives

SHARDS = 4  # So that several workers share an architecture.
EMPTY = 'extern "C" __global__ void empty() {}'
# How the name of each input type's matrix instruction ends. An FP8 one names b's type first.
MATRIX_INSTRUCTIONS = {
    "xk::half": r"(\d|_)f16",
    "xk::bfloat16": "bf16(_1k)?",
    "xk::i8": "iu?8",
    "xk::tfloat32": "xf32",
    "float": "x4_?f32",
    "double": "f64",
    **{f"xk::float8_e4m3{family}": "_fp8" for family in ("fn", "fnuz")},
    **{f"xk::float8_e5m2{family}": "_bf8" for family in ("", "fnuz")},
}
WIDE_LOADS = {"global_load_dwordx4", "global_load_b128"}
PUBLIC = [arch for arch, chip in ARCHITECTURES.items() if chip.family != "hygon"]


@functools.cache
def kernels(arch):
    return representatives(chosen_kernels(target_for(arch))) + typed_kernels(target_for(arch))


def faults(kernel, arch):
    report = kernel.inspect(target_for(arch))
    if report.scratch_bytes:
        yield f"{report.scratch_bytes} bytes of scratch"
    if report.shared_bytes:
        yield "shared memory that its plan does not count"
    if kernel.name != "xk_matmul":
        return
    inputs = re.findall(r"OperandAccess<[\w:]+, ([\w:]+)", instance(kernel))[0]
    expected = f"v_(mfma|wmma).*{MATRIX_INSTRUCTIONS[inputs]}"
    found = sum(count for name, count in report.main_loop.items() if re.fullmatch(expected, name))
    if ARCHITECTURES[arch].family != "cdna" and inputs in ("float", "double"):
        return
    if not 0 < found == report.matrix_instructions:
        yield f"not {expected} alone"
    loads = {name for name in report.main_loop if re.match("(global|flat|buffer)_load", name)}
    is_aligned = instance(kernel).count(", 16, xk::Scaled") == 2
    scales = {"global_load_dword", "global_load_b32"} if "BySteps" in instance(kernel) else set()
    if is_aligned and not (loads - scales and loads - scales <= WIDE_LOADS):
        yield f"the loads {loads}"


@pytest.mark.parametrize("shard", sweep(range(SHARDS), always=[0]))
@pytest.mark.parametrize("arch", BUILDS)
def test_kernels_have_their_instructions_and_no_scratch(arch, shard):
    share = kernels(arch)[shard::SHARDS]
    assert share
    found = [f"{instance(kernel)}: {fault}" for kernel in share for fault in faults(kernel, arch)]
    if found:
        pytest.fail("\n".join(found), pytrace=False)


@pytest.mark.parametrize("arch", BUILDS)
def test_the_plans_reach_every_family(arch):
    assert {kernel.name for kernel in kernels(arch)} >= {"xk_matmul", "xk_copy", "xk_sum_splits"}


@pytest.mark.parametrize("arch", [*BUILDS, "gfx928"])
def test_plans_keep_to_the_limits_of_a_block(arch):
    target = find_target(f"hip:{arch}")
    plans = (choose_plan("matmul", problem, target) for problem in matmul_problems())
    launches = [step.geometry for plan in plans for step in plan.steps]
    assert 0 < max(launch.shared_bytes for launch in launches) <= target.shared_bytes
    assert max(math.prod(launch.block) for launch in launches) <= 1024


@pytest.mark.parametrize("arch", sorted(set(PUBLIC) - set(BUILDS)))
def test_the_relatives_build_too(arch):
    target = target_for(arch, ZigClang)
    (step,) = plan_call("matmul", [parse_array("4096x4096", bfloat16)] * 2, target).steps
    report = step.kernel.inspect(target)
    assert report.main_loop["v_wmma_f32_16x16x16_bf16"] > 0
    assert report.scratch_bytes == 0


# The most other instructions for each matrix instruction: before gfx950, and on it, where they are
# twice as deep. An operand whose contiguous axis is not k costs a transposition.
OTHER_INSTRUCTIONS = {
    ("", ".T"): (0.45, 0.9),
    ("", ""): (0.6, 1.0),
    (".T", ".T"): (0.6, 1.1),
    (".T", ""): (0.67, 1.25),
}


@pytest.mark.parametrize("layouts", OTHER_INSTRUCTIONS, ids="a{0[0]}@b{0[1]}".format)
@pytest.mark.parametrize("arch", ["gfx90a", "gfx942", "gfx950"])
def test_the_main_loop_is_lean(arch, layouts):
    target = target_for(arch)
    arrays = [parse_array(f"16384x16384{layout}", float16) for layout in layouts]
    recipe = plan_call("matmul", arrays, target)
    assert "256x256x64" in recipe.summary
    report = recipe.steps[0].kernel.inspect(target)
    assert report.matrix_instructions == (64 if arch == "gfx950" else 128)
    assert report.main_loop["global_load_dwordx4"] == 8
    others = sum(report.main_loop.values()) - report.matrix_instructions
    assert others / report.matrix_instructions <= OTHER_INSTRUCTIONS[layouts][arch == "gfx950"]
    assert report.scratch_bytes == 0
    if arch == "gfx950":
        assert ("ds_read_b64_tr_b16" in report.main_loop) == (layouts != ("", ".T"))


@pytest.mark.parametrize("compiler", [Hiprtc, ZigClang])
class TestFailures:
    def test_scratch_is_noticed(self, compiler):
        source = """extern "C" __global__ void indexed(int* data) {
            int local[512];
            for (int i = 0; i < 512; ++i) local[data[i] & 511] = i;
            data[0] = local[data[512] & 511];
        }"""
        report = xk.Kernel(source, "indexed").inspect(target_for("gfx942", compiler))
        assert report.scratch_bytes >= 2048

    def test_a_compile_error_carries_the_log(self, compiler):
        kernel = xk.Kernel(EMPTY.replace("{}", "{ no_such_thing(); }"), "empty")
        with pytest.raises(xk.CompileError, match="no_such_thing") as caught:
            kernel.compile(target_for("gfx942", compiler))
        assert ":1:" in caught.value.log

    def test_a_compiler_that_dies_takes_nothing_with_it(self, compiler):
        kernel = xk.Kernel(f"#pragma clang __debug llvm_fatal_error\n{EMPTY}", "empty")
        with pytest.raises(xk.CompileError, match="llvm_fatal_error"):
            kernel.compile(target_for("gfx942", compiler))

    def test_an_architecture_that_the_compiler_lacks(self, compiler):
        with pytest.raises(xk.BackendUnavailable, match="gfx936; install Hygon's DTK"):
            xk.Kernel(EMPTY, "empty").compile(target_for("gfx936", compiler))

    def test_a_kernel_that_the_source_lacks(self, compiler):
        with pytest.raises(ValueError, match="no kernel 'other'; it has empty"):
            xk.Kernel(EMPTY, "other", checked=False).inspect(target_for("gfx942", compiler))


@pytest.mark.parametrize("name", ["gfx942", " GFX942 ", "gfx942:sramecc+:xnack-"])
def test_spellings_of_an_architecture(name):
    assert find_target(f"hip:{name}").arch == "gfx942"


@pytest.mark.parametrize("name", ["gfx906", "mi300", "", "gfx942 -save-temps"])
def test_other_architectures_are_refused(name):
    with pytest.raises(xk.BackendUnavailable, match=r"no kernels for .* gfx90a, gfx942"):
        find_target(f"hip:{name}")


def test_an_unknown_compiler_is_refused(monkeypatch):
    monkeypatch.setenv("XKERN_HIP_COMPILER", "gcc")
    with pytest.raises(xk.BackendUnavailable, match="must be hiprtc or ziglang"):
        find_target("hip:gfx942")
