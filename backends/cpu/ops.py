"""Each op as its reference, on NumPy views of the call's pointers."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xkern import reference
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
)

from . import attention, matmul

# A transposing copy goes in strips of this many columns, or of more to have this many elements.
_STRIP_COLUMNS, _STRIP_ELEMENTS = 64, 1 << 15
# Fewer rows gain nothing, and the lines that fewer columns read stay in the cache anyway.
_LEAST_ROWS, _LEAST_COLUMNS = 16, 512


def plan_matmul(problem: MatmulProblem, target: Target) -> Plan:
    return HostPlan(matmul.runner(problem))


def plan_attention(problem: AttentionProblem, target: Target) -> Plan:
    return HostPlan(attention.runner(problem))


def _of_one_array(x: Layout, out: Layout, compute: Callable[..., NDArray[Any]]) -> Plan:
    """`compute` takes the input and then the call's scalars."""
    x_at, out_at = x.viewer(x.dtype.numpy), out.viewer(out.dtype.numpy)

    def run(stream: int, values: Sequence[Any]) -> None:
        result = compute(x_at(values[0]), *values[2:])
        reference.round_into(out_at(values[1]), result)

    return HostPlan(run)


def plan_reduce(problem: ReduceProblem, target: Target) -> Plan:
    x, out, op, accumulator = problem
    axes = tuple(range(out.ndim, x.ndim))
    return _of_one_array(x, out, lambda x: reference.reduce(x, op, axes, accumulator.numpy))


def plan_allreduce(problem: AllreduceProblem, target: Target) -> Plan:
    x, out, op, accumulator, width = problem

    def compute(x: NDArray[Any]) -> NDArray[Any]:
        totals = reference.reduce_runs(x, op, width, accumulator.numpy)
        rounded = np.empty(totals.shape, out.dtype.numpy)
        reference.round_into(rounded, totals)  # Once for each run, and not for each element.
        return np.repeat(rounded, width, -1)[..., : x.shape[-1]]

    return _of_one_array(x, out, compute)


def plan_softmax(problem: SoftmaxProblem, target: Target) -> Plan:
    def compute(x: NDArray[Any], scale: float, softcap: float) -> NDArray[Any]:
        cap = softcap if problem.capped else None
        return reference.softmax(x, -1, scale, cap, problem.log, problem.accumulator.numpy)

    return _of_one_array(problem.x, problem.out, compute)


def _view(layout: Layout, pointer: int) -> NDArray[Any]:
    return layout.view(pointer, layout.dtype.numpy)


def _plan_transpose(src: Layout, out: Layout) -> Plan | None:
    """NumPy fills a whole row of `out` at a time, and so drops src's lines from the cache."""

    def fastest(layout: Layout) -> int:
        return min(range(layout.ndim), key=lambda axis: abs(layout.stride_along(axis)) or math.inf)

    if out.size < 2 * _STRIP_ELEMENTS or (axis := fastest(out)) == fastest(src):
        return None
    rows, columns = out.shape[fastest(src)], out.shape[axis]
    width = max(_STRIP_COLUMNS, _STRIP_ELEMENTS // rows)
    if rows < _LEAST_ROWS or columns < max(_LEAST_COLUMNS, 2 * width) or not src.stride_along(axis):
        return None
    src_at, out_at = src.viewer(), out.viewer()

    def run(stream: int, values: Sequence[Any]) -> None:
        source, result = src_at(values[0]).swapaxes(0, axis), out_at(values[4]).swapaxes(0, axis)
        for first in range(0, columns, width):
            result[first : first + width] = source[first : first + width]

    return HostPlan(run)


def plan_copy(problem: CopyProblem, target: Target) -> Plan:
    src, out = problem.src, problem.out
    converts = src.dtype != out.dtype or problem.multiplies or problem.scales
    is_plain = not (converts or problem.where or problem.lengths) and src.shape == out.shape
    if is_plain and (transpose := _plan_transpose(src, out)):
        return transpose

    def run(stream: int, values: Sequence[Any]) -> None:
        where, lengths, scales = (
            layout and _view(layout, pointer)
            for layout, pointer in zip(
                (problem.where, problem.lengths, problem.scales), values[1:4], strict=True
            )
        )
        source = _view(src, values[0])
        if converts:
            factor = values[5] if problem.multiplies else None
            if scales is not None:
                factor = reference.multipliers(scales, problem.block, src.shape, problem.reciprocal)
            if src.shape == out.shape and where is None and lengths is None:
                return reference.convert_into(
                    _view(out, values[4]), source, factor, problem.saturate, problem.reciprocal
                )
            source = reference.convert(source, out.dtype.numpy, factor, problem.saturate)
        bits = out.view(values[4])
        return reference.copy_into(bits, source.view(bits.dtype), where, lengths, problem.fill)

    return HostPlan(run)


def plan_quantize(problem: QuantizeProblem, target: Target) -> Plan:
    def run(stream: int, pointers: Sequence[int]) -> None:
        x = _view(problem.x, pointers[0])
        for number, (data, scales, block) in enumerate(problem.results):
            # NumPy is quickest if every pass goes in the order of the result's memory.
            order = np.argsort([-abs(stride) for stride in data.strides]).tolist()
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
