"""The portable attention kernel: its plans, and builds with no spill."""

import pytest

from tests.attention import TYPES, kernels, problem, problems
from tests.cuda.test_compile import ARCHITECTURES, complaints
from tests.sweeps import sweep
from xkern.dtypes import float8_e4m3fnuz, float32
from xkern.plans import attention
from xkern.runtime.choice import choose_plan
from xkern.runtime.devices import find_target
from xkern.testing.coverage import instance


@pytest.mark.parametrize("arch", sweep(ARCHITECTURES, always=["sm_90a"]))
def test_kernels_keep_to_their_registers(arch):
    share = kernels(find_target(f"cuda:{arch}"), ARCHITECTURES.index(arch), len(ARCHITECTURES))
    found = {instance(kernel): complaints(kernel, arch) for kernel in share}
    assert found
    assert not {name: lines for name, lines in found.items() if lines}


@pytest.mark.thorough
def test_a_mask_beside_keys_that_are_decoded_in_software_keeps_to_the_registers():
    masked = problem(1, 16, 8192, (4, 1), (128, 128), (float8_e4m3fnuz,) * 2, mask=float32)
    kernel = attention.plan(masked, find_target("cuda:sm_90a")).steps[0].kernel
    assert not complaints(kernel, "sm_90a")


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_plans_keep_to_the_limits_of_a_block(arch):
    target = find_target(f"cuda:{arch}")
    for each in problems():
        assert attention.choose_tile(each, target).shared_bytes(each.k.dtype) <= target.shared_bytes


@pytest.mark.parametrize("arch", ["sm_80", "sm_90a"])
class TestPlans:
    def plan(self, arch, *sizes, **options):
        return choose_plan("attention", problem(*sizes, **options), find_target(f"cuda:{arch}"))

    def test_a_long_prefill_needs_next_to_no_scratch(self, arch):
        plan = self.plan(arch, 1, 2**17, 2**17, (16, 16), (128, 128), causal=True)
        assert plan.scratch_bytes <= 256

    @pytest.mark.parametrize("page", [None, 16])
    def test_one_long_sequence_fills_the_chip_with_little_scratch(self, arch, page):
        plan = self.plan(arch, 1, 1, 2**20, (32, 8), (128, 128), page=page)
        assert plan.steps[0].geometry.grid[0] >= 100
        assert plan.scratch_bytes <= 2**22

    @pytest.mark.parametrize(("dim", "types"), [(72, TYPES[2]), (120, TYPES[3]), (100, TYPES[1])])
    def test_a_cache_whose_rows_are_not_whole_chunks_is_not_copied(self, arch, dim, types):
        assert self.plan(arch, 1, 1, 2**20, (32, 8), (dim, dim), types, 16).scratch_bytes <= 2**22

    def test_a_growing_cache_compiles_a_handful_of_kernels(self, arch):
        plans = (self.plan(arch, 2, 1, keys, (32, 8), (128, 128)) for keys in range(1, 9000, 97))
        assert len({step.kernel.source for plan in plans for step in plan.steps}) <= 3
