"""NVRTC builds every tile class for every architecture, with no GPU and no spill."""

import functools
import re

import pytest
from xkern.backends.cuda.compiler import Nvrtc, capabilities

import xkern as xk
from tests.products import WORDS, calls_in_words, typed_kernels
from tests.sweeps import sweep
from xkern.plans import matmul
from xkern.plans.product import Product
from xkern.runtime.devices import find_target
from xkern.testing.coverage import chosen_kernels, instance, representatives

pytest.importorskip("cuda.bindings.nvrtc")

ARCHITECTURES = ["sm_75", "sm_80", "sm_89", "sm_90a", "sm_100", "sm_120"]
SHARDS = 4  # So that several workers share an architecture.
EMPTY = 'extern "C" __global__ void empty() {}'


class Reporter(Nvrtc):
    """Gives the log in place of the binary."""

    def identity(self):
        return f"the log of {super().identity()}"

    def compile(self, source, headers):
        return self.compile_with_log(source, headers)[1].encode()


def complaints(kernel, arch):
    """What ptxas reports that would make a kernel slow."""
    log = kernel.compile(find_target(f"cuda:{arch}")._replace(compiler=Reporter(arch))).decode()
    assert "bytes spill stores" in log
    slow = r"\b[1-9]\d* bytes (stack frame|spill)|Performance Loss|serialized|warning"
    return [line.strip() for line in log.splitlines() if re.search(slow, line)]


@functools.cache
def kernels(arch):
    target = find_target(f"cuda:{arch}")
    return representatives(chosen_kernels(target)) + typed_kernels(target)


@pytest.mark.parametrize("shard", sweep(range(SHARDS), always=[0]))
@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_kernels_keep_to_their_registers(arch, shard):
    found = {instance(kernel): complaints(kernel, arch) for kernel in kernels(arch)[shard::SHARDS]}
    assert found
    slow = [f"{name}: {lines}" for name, lines in found.items() if lines]
    if slow:
        pytest.fail("\n".join(slow), pytrace=False)


@pytest.mark.thorough
@pytest.mark.parametrize(("name", "read_bytes"), WORDS)
def test_kernels_that_copy_words_keep_to_their_registers(name, read_bytes):
    target = find_target("cuda:sm_90a")
    for call, config in calls_in_words(name, read_bytes, target):
        kernel = matmul.build(Product.of(call.problem), config, target).steps[0].kernel
        assert f", {read_bytes}, xk::Scaled" in instance(kernel)
        assert complaints(kernel, "sm_90a") == [], instance(kernel)


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_the_plans_reach_every_family(arch):
    families = {"xk_matmul", "xk_copy", "xk_matmul_sm90" if arch == "sm_90a" else "xk_sum_splits"}
    assert {kernel.name for kernel in kernels(arch)} >= families


def test_a_stack_frame_is_noticed():
    source = """extern "C" __global__ void indexed(int* data) {
        int local[64];
        for (int i = 0; i < 64; ++i) local[data[i] & 63] = i;
        data[0] = local[data[64] & 63];
    }"""
    assert "256 bytes stack frame" in complaints(xk.Kernel(source, "indexed"), "sm_80")[0]


def test_a_binary_is_a_cubin_or_ptx():
    target, kernel = find_target("cuda:sm_80"), xk.Kernel(EMPTY, "empty")
    assert kernel.compile(target).startswith(b"\x7fELF")
    assert b".target sm_80" in kernel.compile(target._replace(compiler=Nvrtc("sm_80", as_ptx=True)))


def test_a_compile_error_carries_the_log():
    kernel = xk.Kernel(EMPTY.replace("{}", "{ no_such_thing(); }"), "empty")
    with pytest.raises(xk.CompileError, match="no_such_thing") as caught:
        kernel.compile(find_target("cuda:sm_80"))
    assert "source(1)" in caught.value.log


def test_an_architecture_that_nvrtc_lacks_is_an_exception():
    with pytest.raises(xk.XkernError, match="gpu-architecture"):
        xk.Kernel(EMPTY, "empty").compile(find_target(f"cuda:sm_{max(capabilities()) + 100}"))


@pytest.mark.parametrize("name", ["sm_90a", "SM_90", "sm90", "90", " compute_90 "])
def test_spellings_of_an_architecture(name):
    assert find_target(f"cuda:{name}").arch == "sm_90a"


@pytest.mark.parametrize(
    ("name", "message"),
    [("sm_70", "too old"), ("hopper", "no NVIDIA architecture"), ("sm_80 -G", "no NVIDIA")],
)
def test_bad_architectures_are_refused(name, message):
    with pytest.raises(xk.BackendUnavailable, match=message):
        find_target(f"cuda:{name}")
