"""The matrix product on the host: its reference, with NumPy's BLAS."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xkern import reference
from xkern.plugin import Layout, MatmulProblem, Runner

from . import operands
from .views import Viewer, values_at

_TILE_MULTIPLE = 16  # Smaller tiles would spend all their time in Python.


def runner(problem: MatmulProblem) -> Runner:
    if problem.tile and any(side % _TILE_MULTIPLE for side in problem.tile):
        raise ValueError(
            f"tile is {problem.tile}; cpu holds those of multiples of {_TILE_MULTIPLE},"
            " such as (32, 64, 48)"
        )
    a_type, b_type, out_type = (each.dtype.numpy for each in (problem.a, problem.b, problem.out))
    is_integer = a_type == b_type == np.int8 and not (problem.a_scales or problem.b_scales)
    # BLAS has no integers, but float64 holds their sums exactly.
    accumulator = np.float64 if is_integer or a_type == np.float64 else np.float32
    value_type = (
        np.int32 if out_type == np.int32 else np.float64 if out_type == np.float64 else accumulator
    )
    is_whole = not (problem.tile or problem.split_k or problem.batch_invariant)
    multiply = reference.matmul if is_whole else functools.partial(_in_parts, problem)

    # What is broadcast is read or written once.
    layouts = {"a": problem.a, "b": problem.b, "out": problem.out}
    layouts |= {
        name: each.stored for name in ("bias", "c", "sums") if (each := getattr(problem, name))
    }
    blocks = {}
    for name, scales in (("a", problem.a_scales), ("b", problem.b_scales)):
        if scales:
            layouts[name], layouts[f"{name}_scales"] = _distinct(layouts[name], scales.layout)
            blocks[name] = (*[1] * len(problem.batch), *scales.block)
        else:
            (layouts[name],) = _distinct(layouts[name])
    places = [
        (name, problem.slots.index(name), values_at(layout)) for name, layout in layouts.items()
    ]
    factors = [problem.slots.index(name) for name in ("alpha", "beta") if name in problem.slots]
    is_plain = not (factors or problem.bias or problem.c or problem.activation)
    # BLAS can then write the result itself.
    is_last_step = is_plain and is_whole and _suits_blas(problem.out)
    is_direct = is_last_step and out_type == accumulator
    is_bare = is_last_step and not (problem.batch or problem.sums or blocks)
    is_bare &= all(
        _suits_blas(each) or _suits_blas(each.swapped) for each in (problem.a, problem.b)
    )
    in_pieces = [
        name
        for name in ("a", "b", "out")
        if operands.gains_from_pieces(layouts[name].dtype, layouts[name].size)
        and accumulator == np.float32
    ]
    if is_bare and accumulator == np.float32 and out_type.itemsize > 1 and not in_pieces:
        return _plain(places)

    def run(stream: int, values: Sequence[Any]) -> None:
        arrays = {name: view(values[slot]) for name, slot, view in places}
        for name in "ab":
            scales, block = arrays.get(f"{name}_scales"), blocks.get(name, ())
            if name in in_pieces:
                arrays[name] = operands.widen_in_pieces(arrays[name], scales, block)
            elif scales is not None:
                arrays[name] = reference.dequantize(arrays[name], scales, block, accumulator)
        if problem.sums:
            arrays[problem.sums_of] = reference.widen(arrays[problem.sums_of], accumulator)
            _store_sums(arrays["sums"], arrays[problem.sums_of], problem)
        if is_direct:
            reference.matmul(arrays["a"], arrays["b"], accumulator, arrays["out"])
            return
        result = multiply(arrays["a"], arrays["b"], accumulator)
        if not is_plain:
            result = reference.epilogue(
                result.astype(value_type, copy=False),
                arrays.get("bias"),
                problem.activation,
                arrays.get("c"),
                *(values[slot] for slot in factors),
            )
        operands.round_into(arrays["out"], result)

    return run


def _distinct(*batches: Layout) -> list[Layout]:
    """An operand and any scales, with one matrix along the axes where all of them repeat theirs."""
    shape = [
        extent if any(each.strides[axis] for each in batches) else 1
        for axis, extent in enumerate(batches[0].shape[:-2])
    ]
    return [each._replace(shape=(*shape, *each.shape[-2:])) for each in batches]


def _suits_blas(matrix: Layout) -> bool:
    """With any other, NumPy 1 multiplies by a loop of its own, which is slow and sums badly."""
    (rows, pitch), (columns, step) = matrix.axes[-2:]
    return (step == 1 or columns == 1) and (pitch >= columns or rows == 1)


def _plain(places: Sequence[tuple[str, int, Viewer]]) -> Runner:
    """Two matrices, in one call of NumPy that also widens them and rounds the result."""
    (_, a_slot, a), (_, b_slot, b), (_, out_slot, out) = places

    def run(stream: int, pointers: Sequence[int]) -> None:
        matrices = a(pointers[a_slot]), b(pointers[b_slot]), out(pointers[out_slot])
        with np.errstate(all="ignore"):
            np.matmul(*matrices, dtype=np.float32, casting="unsafe")

    return run


def _store_sums(out: NDArray[Any], operand: NDArray[Any], problem: MatmulProblem) -> None:
    rows = operand if problem.sums_of == "a" else operand.swapaxes(-1, -2)
    rows = rows[tuple(map(slice, out.shape))]  # Matrices that share the operand share its sums.
    if problem.batch_invariant:
        rows = np.ascontiguousarray(rows)
    with np.errstate(all="ignore"):
        sums = reference.reduce(rows, "sum", -1, rows.dtype).astype(out.dtype)
        out[...] = out + sums if problem.adds_sums else sums


def _dense_as(widened: NDArray[Any], given: Layout) -> NDArray[Any]:
    """Dense matrices, by rows or by columns as the given ones are.

    BLAS orders its sums by the strides, and those that widening leaves depend on the batch.
    """
    down, across = map(abs, given.strides[-2:])
    if down < across:
        return np.ascontiguousarray(widened.swapaxes(-1, -2)).swapaxes(-1, -2)
    return np.ascontiguousarray(widened)


def _in_parts(
    problem: MatmulProblem, a: NDArray[Any], b: NDArray[Any], accumulator: Any
) -> NDArray[Any]:
    """`a @ b`, one tile and one split at a time."""
    a, b = reference.widen(a, accumulator), reference.widen(b, accumulator)
    if problem.batch_invariant:
        b = _dense_as(b, problem.b)
    m, n, k = problem.m, problem.n, problem.k
    rows, columns, depth = problem.tile or (m, n, max(k, 1))
    splits = np.linspace(0, k, (problem.split_k or 1) + 1).astype(int).tolist()
    steps = sorted({*splits, *range(0, k, depth)})
    result = np.zeros(problem.out.shape, accumulator)
    for row, column, (start, end) in itertools.product(
        range(0, m, rows), range(0, n, columns), itertools.pairwise(steps)
    ):
        down, across = slice(row, row + rows), slice(column, column + columns)
        left, right = a[..., down, start:end], b[..., start:end, across]
        if problem.batch_invariant:
            # BLAS orders its sums by the sizes and strides, so each row gets a call of its own.
            left, right = np.ascontiguousarray(left)[..., None, :], right[..., None, :, :]
            part = reference.matmul(left, right, accumulator)[..., 0, :]
        else:
            part = reference.matmul(left, right, accumulator)
        with np.errstate(all="ignore"):
            result[..., down, across] += part
    return result
