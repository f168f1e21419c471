"""Each class of copy and quantization kernel builds for every architecture, with no spill."""

import pytest

from tests.cuda.test_compile import ARCHITECTURES, complaints
from tests.sweeps import sweep
from xkern.runtime.devices import find_target
from xkern.testing.copy_kernels import copy_steps
from xkern.testing.coverage import instance


@pytest.mark.parametrize("aligned", [True, False], ids=["aligned", "ragged"])
@pytest.mark.parametrize("arch", sweep(ARCHITECTURES, always=["sm_75", "sm_90a"]))
def test_kernels_keep_to_their_registers(arch, aligned):
    target = find_target(f"cuda:{arch}")
    steps = copy_steps(target, aligned)
    assert max(step.geometry.shared_bytes for step in steps) <= target.shared_bytes
    found = {instance(step.kernel): complaints(step.kernel, arch) for step in steps}
    assert not {name: lines for name, lines in found.items() if lines}
