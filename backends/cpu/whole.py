"""Reductions, copies and quantization of whole arrays, by their references and little Python."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xkern import reference
from xkern.plugin import (
    AllreduceProblem,
    CopyProblem,
    DType,
    Layout,
    ReduceProblem,
    Runner,
    SoftmaxProblem,
    memory_order,
)

from . import casts
from .copy import LENGTHS, OUT, SCALES, SRC, WHERE, multiplier
from .moves import select
from .views import bits_at, values_at


def _is_dense_like(out: Layout, x: Layout) -> bool:
    """Whether `out` has no gaps, and its axes lie in the order of the first axes of `x`.

    NumPy works up to fifty times slower in any other.
    """
    axes = [axis for axis, extent in enumerate(out.shape) if extent > 1]
    return out.span == (0, out.nbytes) and memory_order(out, axes) == memory_order(x, axes)


def _of_one_array(
    x: Layout, out: Layout, accumulator: DType, compute: Callable[..., NDArray[Any]]
) -> Runner:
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

    return run


def reduce(problem: ReduceProblem) -> Runner:
    x, out, op, accumulator = problem
    axes, wide = tuple(range(out.ndim, x.ndim)), accumulator.numpy
    return _of_one_array(
        x, out, accumulator, lambda x, out: reference.reduce(x, op, axes, wide, out)
    )


def allreduce(problem: AllreduceProblem) -> Runner:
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

    return run


def softmax(problem: SoftmaxProblem) -> Runner:
    wide = problem.accumulator.numpy

    def compute(
        x: NDArray[Any], out: NDArray[Any] | None, scale: float, softcap: float
    ) -> NDArray[Any]:
        cap = softcap if problem.capped else None
        return reference.softmax(x, -1, scale, cap, problem.log, wide, out)

    return _of_one_array(problem.x, problem.out, problem.accumulator, compute)


def quantize(x: Layout, data: Layout, scales: Layout, block: Sequence[int]) -> Runner:
    """It takes the pointers of these three."""
    # NumPy is quickest if every pass goes in the order of the result's memory.
    order = memory_order(data, range(data.ndim))
    x_at, data_at, scales_at = (values_at(each.permuted(order)) for each in (x, data, scales))
    sizes = [block[axis] for axis in order]

    def run(stream: int, pointers: Sequence[int]) -> None:
        x, data, scales = pointers
        scales_at(scales)[...] = reference.quantize_into(data_at(data), x_at(x), sizes)

    return run


def copy(problem: CopyProblem) -> Runner:
    src, out, fill, converts = problem.src, problem.out, problem.fill, problem.converts
    types = src.dtype.numpy, out.dtype.numpy
    suits_table = casts.suits_table(*types)
    inside: tuple[Any, ...] = (*map(slice, src.shape), ...)
    order = memory_order(out, range(out.ndim))
    src_at, out_at = values_at(src), values_at(out)
    src_bits_at, out_bits_at = bits_at(src), bits_at(out)
    where_at, lengths_at, scales_at = (
        values_at(layout) if layout else lambda pointer: None
        for layout in (problem.where, problem.lengths, problem.scales)
    )

    def factor(values: Sequence[Any]) -> Any:
        if (scales := scales_at(values[SCALES])) is not None:
            return reference.multipliers(scales, problem.block, src.shape, problem.reciprocal)
        return multiplier(problem, values)

    def move(stream: int, values: Sequence[Any]) -> None:
        out_bits_at(values[OUT])[...] = src_bits_at(values[SRC])

    def convert(stream: int, values: Sequence[Any]) -> None:
        if (by := factor(values)) is None and suits_table:
            table = casts.table(*types, problem.saturate)
            out_bits_at(values[OUT])[...] = table.take(src_bits_at(values[SRC]))
        else:
            source, result = src_at(values[SRC]), out_at(values[OUT])
            reference.convert_into(result, source, by, problem.saturate, problem.reciprocal)

    def mask_and_pad(stream: int, values: Sequence[Any]) -> None:
        source, bits = src_at(values[SRC]), out_bits_at(values[OUT])
        if converts:
            source = reference.convert(source, out.dtype.numpy, factor(values), problem.saturate)
        source = source.view(bits.dtype)
        mask = reference.mask_of(src.shape, where_at(values[WHERE]), lengths_at(values[LENGTHS]))
        if mask is None or fill is None:
            return reference.copy_into(bits, source, mask, fill=fill)
        # Given layouts that disagree, NumPy would go through the axes as they come.
        mask = np.array(mask, copy=False, ndmin=out.ndim).transpose(order)
        select(bits[inside].transpose(order), source.transpose(order), mask, fill)
        return reference.fill_beyond(bits, src.shape, fill)

    if problem.where or problem.lengths or src.shape != out.shape:
        return mask_and_pad
    return convert if converts else move
