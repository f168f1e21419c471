"""The plan of each op: its reference on whole arrays, or on large ones a piece at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

from xkern.plugin import (
    AllreduceProblem,
    AttentionProblem,
    CopyProblem,
    HostPlan,
    Layout,
    MatmulProblem,
    Plan,
    QuantizeProblem,
    ReduceProblem,
    SoftmaxProblem,
    Target,
    bfloat16,
    in_memory_order,
)

from . import attention, copy, folds, matmul, whole
from .pieces import SHORT, count_regions

# Pieces cost some microseconds of Python. They pay for that above these sizes: soonest where NumPy
# would convert elements one at a time, and last where it would only move them.
LARGEST_WHOLE = {"converted": 1 << 13, "computed": 1 << 15, "moved": 1 << 17}
_LONG_ROW = 1024


def plan_matmul(problem: MatmulProblem, target: Target) -> Plan:
    return HostPlan(matmul.runner(problem))


def plan_attention(problem: AttentionProblem, target: Target) -> Plan:
    return HostPlan(attention.runner(problem))


def _is_large(x: Layout, out: Layout, block: Sequence[int] = ()) -> bool:
    """Each region of `block` costs that Python again. bfloat16 has the quickest of the casts."""
    casts_slowly = any(each.size < 4 and each != bfloat16 for each in (x.dtype, out.dtype))
    regions = count_regions(x.shape, block) if block else 1
    return x.size > regions * LARGEST_WHOLE["converted" if casts_slowly else "computed"]


def _gains_from_pieces(problem: CopyProblem) -> bool:
    src = problem.src
    if problem.converts:
        return _is_large(src, problem.out, problem.block)
    if src.size <= LARGEST_WHOLE["moved"]:
        return False
    # NumPy needs no temporary for the rest, and is quick if it can go along rows of every array.
    arrays = [problem.out._replace(shape=src.shape), src, problem.where or src]
    _, rows, mask = in_memory_order(arrays, range(src.ndim))
    is_transposed = rows.fastest_axis != rows.ndim - 1 and rows.strides[-1]
    repeats_flags = problem.where and not mask.strides[-1]
    return bool(problem.lengths or is_transposed or repeats_flags or rows.shape[-1] < SHORT)


def _folding(problem: ReduceProblem | AllreduceProblem | SoftmaxProblem) -> ModuleType:
    return folds if _is_large(problem.x, problem.out) else whole


def plan_reduce(problem: ReduceProblem, target: Target) -> Plan:
    x, _, op, accumulator = problem
    # NumPy reduces long rows of the right type as they lie.
    is_direct = x.dtype == accumulator and op != "absmax" and x.shape[x.fastest_axis] >= _LONG_ROW
    return HostPlan((whole if is_direct else _folding(problem)).reduce(problem))


def plan_allreduce(problem: AllreduceProblem, target: Target) -> Plan:
    return HostPlan(_folding(problem).allreduce(problem))


def plan_softmax(problem: SoftmaxProblem, target: Target) -> Plan:
    return HostPlan(_folding(problem).softmax(problem))


def plan_copy(problem: CopyProblem, target: Target) -> Plan:
    return HostPlan((copy.runner if _gains_from_pieces(problem) else whole.copy)(problem))


def plan_quantize(problem: QuantizeProblem, target: Target) -> Plan:
    x = problem.x
    quantizers = [
        (folds if _is_large(x, data, block) else whole).quantize(x, data, scales, block)
        for data, scales, block in problem.results
    ]

    def run(stream: int, pointers: Sequence[int]) -> None:
        for number, quantize in enumerate(quantizers):
            quantize(stream, (pointers[0], pointers[1 + 2 * number], pointers[2 + 2 * number]))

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
