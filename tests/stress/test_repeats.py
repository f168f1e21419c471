"""Each case gives the same bits 1,000 times alone, and 1,000 times beside another stream's work."""

import contextlib
from unittest import mock

import numpy as np
import pytest

import xkern as xk
from tests.cuda.architectures import built_for
from tests.stress.cases import (
    BLOCKS,
    CASES,
    FP8,
    IN_STRIPS,
    WEIGHTS,
    Case,
    attended,
    latent,
    names_for,
    over_pages,
    product,
    softened,
    summed,
)
from xkern.arrays import reserve
from xkern.commands.inspect import plan_call
from xkern.dtypes import DTYPES, float32, uint8
from xkern.layout import Layout
from xkern.plugin import Allocation, HostPlan
from xkern.runtime.choice import choose_plan
from xkern.runtime.devices import find_device

pytestmark = pytest.mark.thorough

# These fill the chip, with the plans that users get.
LARGE = {
    "large: few rows": Case(product(16, 2048, 4096)),
    "large: few tiles": Case(product(128, 128, 32768, operand="a")),
    "large: block scales": Case(product(1024, 2048, 512, blocks=BLOCKS, **FP8)),
    "large: weights": Case(product(4, 2048, 4096, **WEIGHTS)),
    "large: one sum": Case(summed((1, 2**22))),
    "large: sums of columns": Case(summed((8192, 256), 0)),
    "large: long softmax": Case(softened((16, 2**17))),
    "large: relayed softmax": Case(softened((3, 2500001))),
    "large: softmax of odd columns": Case(softened((4096, 1001), axis=0), IN_STRIPS),
    "large: causal attention": Case(attended(5, 512, 512, (8, 2), causal=True)),
    "large: decoding": Case(over_pages([9000, 1, 3000, 500], 1, (8, 2))),
    "large: latent decoding": Case(latent([4000, 70, 1500], 64)),
}
SIMULATOR = "sim:gfx942"
ON_THE_SIMULATOR = ["fold: sums of rows over two launches"]

SOURCE = """
#include <xk/xk.h>

// Counts the words of the first `compared` that differ from `after`, and puts back `before`.
__global__ void judge(xk::u32* memory, const xk::u32* before, const xk::u32* after, int compared,
                      int words, float* differences) {
  const int index = xk::block_index() * 256 + xk::thread_index();
  if (index >= words) return;
  if (index < compared && memory[index] != after[index]) xk::atomic_add(differences, 1.0f);
  memory[index] = before[index];
}
"""
JUDGE = xk.Kernel(SOURCE, "judge")
_ALIGNMENT = 256


class Arena:
    """Gives out one array's bytes, all ones, so that one kernel can check a call's every array."""

    def __init__(self, device, nbytes):
        self.bytes = xk.Array.empty((nbytes,), uint8, device)
        xk.copy(self.bytes[:0], fill=255, out=self.bytes)
        self.used = 0

    def allocate(self, nbytes):
        first = self.used
        self.used += nbytes + -nbytes % _ALIGNMENT
        assert self.used <= self.bytes.size
        return Allocation(self.bytes.pointer + first, self.bytes)

    def words(self):
        layout = Layout.dense((self.used // 4,), DTYPES["uint32"])
        return xk.Array(self.bytes.pointer, layout, self.bytes.device, self.bytes)


def repeating(plan, device, arena, disturbances, counts):
    """Runs `plan` again after each disturbance, with results and scratch as the first run found."""
    run = plan.load(device)

    def repeat(stream, values):
        memory = arena.words()
        compared = (values[-1] - memory.pointer) // 4 if plan.scratch_bytes else memory.size
        assert 0 < compared <= memory.size
        before = xk.copy(memory)
        run(stream, values)
        after, count = xk.copy(memory), xk.asarray(np.zeros(1, np.float32))
        arguments, blocks = (
            (memory, before, after, compared, memory.size, count),
            memory.size // 256,
        )
        for disturb in [*disturbances, nothing]:
            JUDGE(*arguments, grid=blocks + 1, block=256)
            disturb()
            run(stream, values)
        counts.append(count.item())

    return HostPlan(repeat, plan.summary, plan.scratch_bytes)


def nothing():
    pass


@contextlib.contextmanager
def other_stream(device):
    """A function that queues some 30 us of work there, which wants every unit and much memory."""
    from xkern.backends.cuda.driver import call, cu

    x = xk.Array.empty((2**11, 2**12), float32, device)
    run = plan_call("softmax", [x.layout], device.target).load(device)
    device.synchronize()
    with device.current():
        stream = call(cu.cuStreamCreate, cu.CUstream_flags.CU_STREAM_NON_BLOCKING)
        try:
            yield lambda: run(int(stream), [x.pointer, x.pointer, 1.0, 0.0])
        finally:
            device.synchronize()
            call(cu.cuStreamDestroy, stream)


def differences(case, device, disturbances, nbytes=2**20):
    """The last run is also checked against the reference."""
    arena, counts = Arena(device, nbytes), []
    with mock.patch.object(reserve, "allocator", lambda _, size: lambda: arena.allocate(size)):
        case.run(device, lambda plan: repeating(plan, device, arena, disturbances, counts))
    return counts


def pytest_generate_tests(metafunc):
    if "name" in metafunc.fixturenames:
        in_full = metafunc.config.getoption("stress")
        names = [*LARGE, *names_for(find_device("cuda:0"))] if in_full else ON_THE_SIMULATOR
        metafunc.parametrize("name", names)


def test_the_bits_are_the_same_every_time(in_full, name):
    case = {**CASES, **LARGE}[name]
    device = built_for(case.arch) if in_full else find_device(SIMULATOR)
    with xk.use(device):
        if not in_full:
            assert differences(case, device, [nothing]) == [0]
            return
        with other_stream(device) as busy:
            assert differences(case, device, [nothing] * 1000 + [busy] * 1000, 2**27) == [0]


def test_a_run_that_writes_nothing_is_seen(in_full):
    def planner(*problem):
        run, turns = choose_plan(*problem).load(device), iter([True, False, True])
        return HostPlan(lambda *given: next(turns) and run(*given))

    with xk.use("cuda:0" if in_full else SIMULATOR) as device:
        assert differences(Case(summed((3, 9008)), planner), device, [nothing]) == [3]
