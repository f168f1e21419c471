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
from .views import bits_at, values_at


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
    x_at, out_at = values_at(x), values_at(out)
    is_scratch = out.dtype == accumulator and _is_dense_like(out, x)

    def run(stream: int, values: Sequence[Any]) -> None:
        result = out_at(values[1])
        computed = compute(x_at(values[0]), result if is_scratch else None, *values[2:])
        if not is_scratch:
            reference.round_into(result, computed)
        elif computed is not result:
            result[...] = computed

    return HostPlan(run)


def plan_reduce(problem: ReduceProblem, target: Target) -> Plan:
    x, out, op, accumulator = problem
    axes, wide = tuple(range(out.ndim, x.ndim)), accumulator.numpy
    return _of_one_array(
        x, out, accumulator, lambda x, out: reference.reduce(x, op, axes, wide, out)
    )


def plan_allreduce(problem: AllreduceProblem, target: Target) -> Plan:
    x, out, op, accumulator, width = problem
    x_at, out_at = values_at(x), bits_at(out)  # NumPy repeats its own types faster than bfloat16.
    wide, narrow = accumulator.numpy, out.dtype.numpy

    def run(stream: int, pointers: Sequence[int]) -> None:
        rounded = totals = reference.reduce_runs(x_at(pointers[0]), op, width, wide)
        if narrow != wide:  # Once for each run, and not for each element.
            rounded = np.empty(totals.shape, narrow)
            reference.round_into(rounded, totals)
        bits = out_at(pointers[1])
        reference.fill_runs(bits, rounded.view(bits.dtype), width)

    return HostPlan(run)


def plan_softmax(problem: SoftmaxProblem, target: Target) -> Plan:
    wide = problem.accumulator.numpy

    def compute(
        x: NDArray[Any], out: NDArray[Any] | None, scale: float, softcap: float
    ) -> NDArray[Any]:
        cap = softcap if problem.capped else None
        return reference.softmax(x, -1, scale, cap, problem.log, wide, out)

    return _of_one_array(problem.x, problem.out, problem.accumulator, compute)


def plan_copy(problem: CopyProblem, target: Target) -> Plan:
    return HostPlan(copy.runner(problem))


def _quantizer(
    x: Layout, data: Layout, scales: Layout, block: Sequence[int]
) -> Callable[..., None]:
    """A function of the pointers of these three."""
    # NumPy is quickest if every pass goes in the order of the result's memory.
    order = memory_order(data, range(data.ndim))
    x_at, data_at, scales_at = (values_at(each.permuted(order)) for each in (x, data, scales))
    sizes = [block[axis] for axis in order]

    def quantize(x: int, data: int, scales: int) -> None:
        scales_at(scales)[...] = reference.quantize_into(data_at(data), x_at(x), sizes)

    return quantize


def plan_quantize(problem: QuantizeProblem, target: Target) -> Plan:
    quantizers = [_quantizer(problem.x, *result) for result in problem.results]

    def run(stream: int, pointers: Sequence[int]) -> None:
        for number, quantize in enumerate(quantizers):
            quantize(pointers[0], pointers[1 + 2 * number], pointers[2 + 2 * number])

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
