"""The benchmark's reductions and softmax."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..dtypes import DType, bfloat16, float16, float32, float64, int32
from ..ops.allreduce import allreduce
from ..ops.reduce import reduce
from ..ops.softmax import softmax
from .arenas import Arena
from .case import Case
from .parts import in_parts
from .peers import peers_of
from .views import View, listed, named, random_view

_MATRIX = (16384, 7168)
_ROUNDING = {float16: 2**-11, bfloat16: 2**-8, float32: 2**-24, float64: 2**-53, int32: 0}
_SOFTMAX_ERROR = 2**-15
_SUBNORMAL_ROUNDING = {float16: 2**-25}


def standard_cases(large: bool) -> list[Case]:
    if not large:
        return [
            *(make((1024, 1024), axis) for make in (softmax_case, reduce_case) for axis in (1, 0)),
            softmax_case((1024, 1024), 1, float32),
            softmax_case((32768, 32), 1),
            softmax_case((32, 32768), 1, float16),
            allreduce_case((1024, 1024), 64),
        ]
    rows = [(16384, 4096), (1024, 131072), (4096, 50257), (8, 131072), (2097152, 32), (6000000, 10)]
    return [
        *(softmax_case(shape, 1) for shape in rows),
        softmax_case((8192, 8200), 1, float32),
        softmax_case((64, 1024, 1024), 1),
        reduce_case(_MATRIX, 1),
        reduce_case(_MATRIX, 0),
        reduce_case((8, 8388608), 1, float32),
        allreduce_case(_MATRIX, 64),
    ]


def demo_cases(large: bool) -> list[Case]:
    shape = (4096, 4096) if large else (256, 256)
    return [softmax_case(shape, 1), reduce_case(shape, 0), allreduce_case(shape, 64)]


def softmax_case(
    shape: Sequence[int],
    axis: int,
    dtype: DType = bfloat16,
    softcap: float | None = None,
    scale: float = 1.0,
    log: bool = False,
    view: View = "",
) -> Case:
    def is_right(arena: Arena, inputs: Sequence[Any], result: Any) -> bool:
        scores = scale * arena.wide(inputs[0])
        if softcap:
            scores = softcap * arena.math.tanh(scores / softcap)
        exact = arena.math.exp(scores)  # Standard normal values cannot overflow it.
        exact /= exact.sum(axis, keepdims=True)
        if log:
            exact = arena.math.log(exact)
        bound = _rounding(exact, dtype) + _SOFTMAX_ERROR * (1 if log else exact)
        return bool((abs(arena.wide(result) - exact) <= bound).all())

    def with_torch(x: Any, axis: int = axis) -> Any:
        if softcap:
            x = (x * (scale / softcap)).tanh_().mul_(softcap)
        elif scale != 1:
            x = x * scale
        return x.log_softmax(axis) if log else x.softmax(axis)

    def with_numpy(x: Any) -> Any:
        wide = x.astype(np.float32, copy=False)
        weights = np.exp(wide - wide.max(axis, keepdims=True))
        return (weights / weights.sum(axis, keepdims=True)).astype(x.dtype, copy=False)

    peers = peers_of(with_torch, with_numpy)
    if axis < len(shape) - 1:  # Along other axes than the last, its kernel can be very slow.
        peers["eager"]["PyTorch, transposed"] = lambda x: with_torch(
            x.swapaxes(axis, -1), -1
        ).swapaxes(axis, -1)
    is_plain = scale == 1 and not softcap and not log
    op = named(softcap and "capped", scale != 1 and "scaled", log and "log", "softmax")
    nbytes = math.prod(shape) * dtype.size
    return Case(
        name=named(op, dtype, shape, f"axis {axis}", view),
        inputs=lambda arena: (random_view(arena, shape, dtype, view),),
        ours=lambda x: softmax(x, axis=axis, scale=scale, softcap=softcap, log=log),
        peers=peers if is_plain else {"eager": peers["eager"]},
        is_right=is_right,
        input_bytes=nbytes,
        output_bytes=nbytes,
    )


def _rounding(exact: Any, dtype: DType) -> Any:
    return _ROUNDING[dtype] * abs(exact) + _SUBNORMAL_ROUNDING.get(dtype, 0)


def _fold(functions: Any, op: str, x: Any, axis: Any, **options: Any) -> Any:
    """In NumPy or PyTorch, whichever `functions` is."""
    if op == "absmax":
        return functions.amax(abs(x), axis, **options)
    return getattr(functions, "sum" if op == "sum" else f"a{op}")(x, axis, **options)


def _torch_fold(op: str, x: Any, axis: Any, keepdim: bool = False) -> Any:
    import torch

    if op == "absmax" and x.is_floating_point():
        return torch.linalg.vector_norm(x, math.inf, axis, keepdim)
    return _fold(torch, op, x, axis, keepdim=keepdim)


def _is_folded(arena: Arena, op: str, x: Any, axis: Any, result: Any, dtype: DType) -> bool:
    """`x` and `result` are wide, and `result` has the rank of `x`."""
    exact = _fold(arena.math, op, x, axis, keepdims=True)
    if op != "sum" or dtype == int32:
        return bool((result == exact).all())
    # The errors of random terms mostly cancel. The worst case's bound would pass anything.
    bound = 2**-21 * abs(x).sum(axis, keepdims=True) + _rounding(exact, dtype)
    return bool((abs(result - exact) <= bound).all())


def reduce_case(
    shape: Sequence[int],
    axis: int | tuple[int, ...] | None,
    dtype: DType = bfloat16,
    op: str = "sum",
    view: View = "",
) -> Case:
    axes = tuple(range(len(shape))) if axis is None else tuple(np.atleast_1d(axis).tolist())
    kept = [1 if index in axes else size for index, size in enumerate(shape)]

    def is_right(arena: Arena, inputs: Sequence[Any], result: Any) -> bool:
        folded = arena.wide(result).reshape(kept)
        return _is_folded(arena, op, arena.wide(inputs[0]), axes, folded, dtype)

    return Case(
        name=named("reduce", op, dtype, shape, f"axis {listed(axes)}", view),
        inputs=lambda arena: (random_view(arena, shape, dtype, view),),
        ours=lambda x: reduce(x, op, axis=axis),
        peers=peers_of(
            (lambda x: x.sum(axes)) if op == "sum" else lambda x: _torch_fold(op, x, axes),
            lambda x: _fold(np, op, x.astype(np.float32), axes).astype(x.dtype),
        ),
        is_right=is_right,
        input_bytes=math.prod(shape) * dtype.size,
        output_bytes=math.prod(kept) * dtype.size,
    )


def allreduce_case(
    shape: Sequence[int], width: int, dtype: DType = bfloat16, op: str = "max", view: View = ""
) -> Case:
    """The peers need a dense array, whose last axis `width` divides."""

    def is_right(arena: Arena, inputs: Sequence[Any], result: Any) -> bool:
        return all(
            _is_folded(arena, op, x, -1, folded, dtype) and (folded == folded[..., :1]).all()
            for x, folded in in_parts((width,), arena.wide(inputs[0]), arena.wide(result))
        )

    def with_torch(x: Any) -> Any:
        folded = _torch_fold(op, x.view(-1, width), 1, keepdim=True)
        return folded.expand(-1, width).contiguous().view(x.shape)

    def with_numpy(x: Any) -> Any:
        folded = _fold(np, op, x.astype(np.float32).reshape(-1, width), 1).astype(x.dtype)
        return np.repeat(folded, width).reshape(x.shape)

    nbytes = math.prod(shape) * dtype.size
    return Case(
        name=named("allreduce", op, dtype, shape, f"width {width}", view),
        inputs=lambda arena: (random_view(arena, shape, dtype, view),),
        ours=lambda x: allreduce(x, op, width=width),
        peers=peers_of(with_torch, with_numpy),
        is_right=is_right,
        input_bytes=nbytes,
        output_bytes=nbytes,
    )
