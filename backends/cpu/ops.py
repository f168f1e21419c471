"""Each op as its reference, on NumPy views of the call's pointers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from xkern import reference
from xkern.plugin import Device, MatmulProblem, Plan, Runner, Target


class HostPlan(NamedTuple):
    runner: Runner
    summary: str = "NumPy in float32"
    scratch_bytes: int = 0

    def load(self, device: Device) -> Runner:
        return self.runner


def plan_matmul(problem: MatmulProblem, target: Target) -> Plan:
    a, b, out = problem
    operand_type, result_type = a.dtype.numpy, out.dtype.numpy

    def run(stream: int, pointers: Sequence[int]) -> None:
        product = reference.matmul(
            a.view(pointers[0], operand_type), b.view(pointers[1], operand_type), np.float32
        )
        reference.round_into(out.view(pointers[2], result_type), product)

    return HostPlan(run)


PLANNERS: dict[str, Callable[[Any, Target], Plan]] = {"matmul": plan_matmul}
