"""Each op as its reference, on NumPy views of the call's pointers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xkern import reference
from xkern.plugin import (
    AllreduceProblem,
    AttentionProblem,
    CopyProblem,
    DType,
    HostPlan,
    Layout,
    MatmulProblem,
    Plan,
    QuantizeProblem,
    ReduceProblem,
    SoftmaxProblem,
    Target,
    memory_order,
)

from . import attention, copy, matmul


def plan_matmul(problem: MatmulProblem, target: Target) -> Plan:
    return HostPlan(matmul.runner(problem))


def plan_attention(problem: AttentionProblem, target: Target) -> Plan:
    return HostPlan(attention.runner(problem))


def _is_dense_like(out: Layout, x: Layout) -> bool:
    """Whether `out` has no gaps, and its axes lie in the order of the first axes of `x`.

    NumPy works up to fifty times slower in any other.
    """
    axes = [axis for axis, extent in enumerate(out.shape) if extent > 1]
    return out.span == (0, out.nbytes) and memory_order(out, axes) == memory_order(x, axes)


def _of_one_array(
    x: Layout, out: Layout, accumulator: DType, compute: Callable[..., NDArray[Any]]
) -> Plan:
    """`compute` takes the input, `out` if it can work there, and then the call's scalars."""
    x_at, out_at = x.viewer(x.dtype.numpy), out.viewer(out.dtype.numpy)
    is_scratch = out.dtype == accumulator and _is_dense_like(out, x)

    def run(stream: int, values: Sequence[Any]) -> None:
        result = out_at(values[1])
        computed = compute(x_at(values[0]), result if is_scratch else None, *values[2:])
        if computed is not result:
            reference.round_into(result, computed)

    return HostPlan(run)


def plan_reduce(problem: ReduceProblem, target: Target) -> Plan:
    x, out, op, accumulator = problem
    axes = tuple(range(out.ndim, x.ndim))
    return _of_one_array(
        x, out, accumulator, lambda x, out: reference.reduce(x, op, axes, accumulator.numpy, out)
    )


def plan_allreduce(problem: AllreduceProblem, target: Target) -> Plan:
    x, out, op, accumulator, width = problem
    x_at, bits_at = x.viewer(x.dtype.numpy), out.viewer()

    def run(stream: int, pointers: Sequence[int]) -> None:
        totals = reference.reduce_runs(x_at(pointers[0]), op, width, accumulator.numpy)
        rounded = np.empty(totals.shape, out.dtype.numpy)
        reference.round_into(rounded, totals)  # Once for each run, and not for each element.
        bits = bits_at(pointers[1])  # NumPy repeats its own types faster than bfloat16.
        reference.fill_runs(bits, rounded.view(bits.dtype), width)

    return HostPlan(run)


def plan_softmax(problem: SoftmaxProblem, target: Target) -> Plan:
    def compute(
        x: NDArray[Any], out: NDArray[Any] | None, scale: float, softcap: float
    ) -> NDArray[Any]:
        cap = softcap if problem.capped else None
        return reference.softmax(x, -1, scale, cap, problem.log, problem.accumulator.numpy, out)

    return _of_one_array(problem.x, problem.out, problem.accumulator, compute)


def _view(layout: Layout, pointer: int) -> NDArray[Any]:
    return layout.view(pointer, layout.dtype.numpy)


def plan_copy(problem: CopyProblem, target: Target) -> Plan:
    return HostPlan(copy.runner(problem))


def plan_quantize(problem: QuantizeProblem, target: Target) -> Plan:
    # NumPy is quickest if every pass goes in the order of the result's memory.
    orders = [memory_order(each.data, range(each.data.ndim)) for each in problem.results]

    def run(stream: int, pointers: Sequence[int]) -> None:
        x = _view(problem.x, pointers[0])
        for number, (data, scales, block) in enumerate(problem.results):
            order = orders[number]
            wide = reference.convert(x.transpose(order), np.float32)
            values = reference.quantize(wide, data.dtype.numpy, [block[axis] for axis in order])
            _view(data, pointers[1 + 2 * number]).transpose(order)[...] = values[0]
            _view(scales, pointers[2 + 2 * number]).transpose(order)[...] = values[1]

    return HostPlan(run)


PLANNERS: dict[str, Callable[[Any, Target], Plan]] = {
    "matmul": plan_matmul,
    "attention": plan_attention,
    "reduce": plan_reduce,
    "allreduce": plan_allreduce,
    "softmax": plan_softmax,
    "copy": plan_copy,
    "quantize": plan_quantize,
}
