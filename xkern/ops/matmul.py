"""xk.matmul and xk.matmul_reduce_k: their signatures, and the shortest path for each call."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

from ..arrays import is_traced
from ..layout import Layout
from ..runtime.dispatch import run
from ..runtime.op import Op, Resolved
from .blocks import Block, groups_matrices
from .copy import copy
from .matmul_options import Options, factors
from .matmul_problem import Arrays, NothingButSums, SharedScales, resolve_product
from .options import is_sequence, require_integers
from .quantize import Quantized, dequantize

_Function = TypeVar("_Function", bound=Callable[..., Any])


def _with_short_paths(general: _Function) -> _Function:
    """Serve the commonest calls without the time that it takes to fill in and test each option."""

    @functools.wraps(general)
    def quick(a: Any, b: Any, *, out: Any = None, out_dtype: Any = None, **options: Any) -> Any:
        if not options:
            if type(b) is not Quantized:
                if type(a) is not Quantized:
                    arrays = [a, b, out]
                    run(MATMUL, arrays, (out_dtype,))
                    return arrays[2]
            elif type(a) is Quantized and not is_traced():  # A tracer cannot catch what follows.
                arrays = [a.data, b.data, a.scale, b.scale, out]
                try:
                    run(SCALED_MATMUL, arrays, (out_dtype, a.block, b.block))
                    return arrays[4]
                except SharedScales:
                    pass  # The general path repeats them.
        return general(a, b, out=out, out_dtype=out_dtype, **options)

    return cast(_Function, quick)


@_with_short_paths
def matmul(
    a: Any,
    b: Any,
    *,
    bias: Any = None,
    activation: str | None = None,
    c: Any = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    out: Any = None,
    out_dtype: Any = None,
    precision: str = "full",
    batch_invariant: bool = False,
    tile: Sequence[int] | None = None,
    split_k: int | None = None,
) -> Any:
    """`activation(alpha * a @ b + beta * c + bias)`, summed in 32 bits or more and rounded once.

    The last two axes are the matrix and the others broadcast; a vector is a row on the left and a
    column on the right. Any size, strides and alignment will do. `bias` and `c` broadcast to the
    result. `c` may be `out`, and with `beta=0` it is not read. `activation` is "relu", "gelu",
    "gelu_tanh" or "silu".

    The operands are both float16, bfloat16, float32, float64, int8 or FP8, and those of 8 bits may
    be `xk.Quantized`. A 16-bit operand may also meet a `Quantized` one, and is not quantized.

    `out_dtype` defaults to the type of `out`, or else to that of an operand of 16 bits or more, to
    int32 for plain int8, and to bfloat16 for the rest. FP8 and int8 results saturate.

    `precision="fast"` allows TF32, and FP8 sums that stay in the matrix unit's short accumulator.
    With `batch_invariant`, a row's bits do not depend on the other rows or their number.
    `tile=(m, n, k)` and `split_k` overrule the cost model.
    """
    arrays, options, scalars = _arguments(
        a, b, bias, activation, c, alpha, beta, out,
        out_dtype, precision, batch_invariant, tile, split_k,
    )  # fmt: skip
    run(FUSED_MATMUL, arrays, options, scalars)
    return arrays[-1]


def matmul_reduce_k(
    a: Any,
    b: Any,
    *,
    operand: str = "a",
    add_sums_to: Any = None,
    bias: Any = None,
    activation: str | None = None,
    c: Any = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    out: Any = None,
    out_dtype: Any = None,
    precision: str = "full",
    batch_invariant: bool = False,
    tile: Sequence[int] | None = None,
    split_k: int | None = None,
) -> tuple[Any, Any]:
    """What `xk.matmul` gives, and from the same pass the sums over K of `operand`, "a" or "b".

    The sums have the operand's shape without K, and `alpha` does not touch them. They are float32,
    but int32 for plain int8 and float64 for float64. Those of a `Quantized` are of its dequantized
    values. An array that is passed as `add_sums_to` is added into and returned.
    """
    arrays, options, scalars = _arguments(
        a, b, bias, activation, c, alpha, beta, out,
        out_dtype, precision, batch_invariant, tile, split_k,
    )  # fmt: skip
    both = [*arrays, add_sums_to]
    try:
        run(MATMUL_REDUCE_K, both, (*options, operand), scalars)
    except NothingButSums as empty:
        run(FUSED_MATMUL, arrays, options, scalars)
        return arrays[-1], _sums_alone(a if empty.of_a else b, empty.of_a, add_sums_to)
    return both[-2], both[-1]


def _sums_alone(operand: Any, is_a: bool, add_sums_to: Any) -> Any:
    """Sums come with a product, so where that is empty the operand meets one of its own lines."""
    line = operand.data if isinstance(operand, Quantized) else operand
    if line.ndim > 1:
        line = (line[..., :1, :] if is_a else line[..., :1]).swapaxes(-1, -2)
    a, b = (operand, line) if is_a else (line, operand)
    return matmul_reduce_k(a, b, operand="a" if is_a else "b", add_sums_to=add_sums_to)[1]


def _arguments(
    a: Any,
    b: Any,
    bias: Any,
    activation: Any,
    c: Any,
    alpha: Any,
    beta: Any,
    out: Any,
    out_dtype: Any,
    precision: Any,
    batch_invariant: Any,
    tile: Any,
    split_k: Any,
) -> tuple[list[Any], tuple[Any, ...], tuple[float, ...]]:
    """The arrays, options and scalars of FUSED_MATMUL."""
    a_scale = b_scale = a_block = b_block = None
    if isinstance(a, Quantized):
        if a.block and len(a.block) > 2:
            a = _with_scales_for_each_matrix(a)
        a, a_scale, a_block = a.data, a.scale, a.block
    if isinstance(b, Quantized):
        if b.block and len(b.block) > 2:
            b = _with_scales_for_each_matrix(b)
        b, b_scale, b_block = b.data, b.scale, b.block
    if tile is not None and is_sequence(tile):
        tile = tuple(tile)
        require_integers(tile, "tile")
    if split_k is not None:
        require_integers(split_k, "split_k")
    scalars, kind, reads_c = factors(alpha, beta, c is not None)
    options = (out_dtype, a_block, b_block, activation, precision, batch_invariant, tile, split_k)
    return [a, b, a_scale, b_scale, bias, c, out], (*options, kind, reads_c), scalars


def _with_scales_for_each_matrix(operand: Quantized) -> Quantized:
    """Scales that some of a batch's matrices share, but not all, are repeated for each of them."""
    data, scale, block = operand.data, operand.scale, operand.block
    if block is None or not groups_matrices(block, data.shape):
        return operand
    # The arrays' libraries have no repeat in common, but dequantizing ones is just that.
    ones = copy(data[..., :0], shape=(*data.shape[:-2], *scale.shape[-2:]), fill=1)
    return Quantized(data, dequantize(Quantized(ones, scale, (*block[:-2], 1, 1))), block[-2:])


def resolve(a: Layout, b: Layout | None, out: Layout | None, out_dtype: Any) -> Resolved:
    return resolve_product(Arrays(a, b, out=out), Options(out_dtype), ("a", "b", "out"))


def resolve_scaled(
    a: Layout,
    b: Layout,
    a_scales: Layout,
    b_scales: Layout,
    out: Layout | None,
    out_dtype: Any,
    a_block: Block,
    b_block: Block,
) -> Resolved:
    arrays = Arrays(a, b, a_scales, b_scales, out=out)
    slots = ("a", "b", "a_scales", "b_scales", "out")
    return resolve_product(arrays, Options(out_dtype, a_block, b_block), slots)


def resolve_fused(*arguments: Any) -> Resolved:
    count = len(FUSED_MATMUL.arrays)
    arrays, options = Arrays(*arguments[:count]), Options(*arguments[count:])
    return resolve_product(arrays, options, Arrays._fields[:count])


def resolve_with_sums(*arguments: Any) -> Resolved:
    count = len(MATMUL_REDUCE_K.arrays)
    return resolve_product(Arrays(*arguments[:count]), Options(*arguments[count:]), Arrays._fields)


# Each array that a call could have costs it time, so the commonest calls have ops of their own.
_INPUTS = ("a", "b", "a.scale", "b.scale", "bias", "c")
MATMUL = Op("matmul", _INPUTS[:2], ("out",), resolve)
SCALED_MATMUL = Op("matmul", _INPUTS[:4], ("out",), resolve_scaled)
FUSED_MATMUL = Op("matmul", _INPUTS, ("out",), resolve_fused, in_place=("c",))
MATMUL_REDUCE_K = Op("matmul", _INPUTS, ("out", "add_sums_to"), resolve_with_sums, in_place=("c",))
