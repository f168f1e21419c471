"""The benchmark's copies, conversions and quantizations."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..dtypes import (
    LARGEST,
    DType,
    as_dtype,
    bfloat16,
    float8_e4m3fn,
    float8_e4m3fnuz,
    float8_e5m2,
    float8_e5m2fnuz,
    float16,
    float32,
    int8,
)
from ..layout import Shape
from ..ops import blocks
from ..ops.blocks import Block
from ..ops.convert import convert
from ..ops.copy import copy
from ..ops.quantize import Quantized, dequantize, quantize, quantize_with_transpose, unchecked
from .arenas import Arena
from .case import Case
from .copy_peers import torch_convert, torch_dequantize, torch_quantize, torch_to_fnuz
from .parts import in_parts, paired, within_blocks
from .peers import peers_of
from .views import View, named, random_view

Matrix = tuple[int, int]

_FP8 = float8_e4m3fn
_LARGEST = LARGEST[_FP8]
_LEAST_SCALE = 2.0**-126
# Half a step of each type: as a share of the value, and among the least values.
_HALF_STEPS = {
    float8_e4m3fn: (2**-4, 2**-10),
    float8_e4m3fnuz: (2**-4, 2**-11),
    float8_e5m2: (2**-3, 2**-17),
    float8_e5m2fnuz: (2**-3, 2**-18),
    int8: (0, 0.5),
    float16: (2**-11, 2**-25),
    bfloat16: (2**-8, 0),
    float32: (0, 0),
}
_BLOCKS: list[Block] = [(1, 128), (1, None), None, (128, 128), (None, 1)]


def standard_cases(large: bool) -> list[Case]:
    shape, odd = ((16384, 7168), (16383, 7167)) if large else ((1024, 1024), (1023, 1021))
    side = 8192 if large else 1024
    return [
        convert_case(shape),
        convert_case(shape, float32),
        *(quantize_case(shape, block) for block in _BLOCKS),
        quantize_case(odd, (1, None)),
        with_transpose_case(shape),
        dequantize_case(shape),
        pad_case((side - 1, side - 1), (side, side)),
        transpose_case(shape),
        masked_case(shape),
        *([_host_cost()] if large else []),
    ]


def demo_cases(large: bool) -> list[Case]:
    side = 4096 if large else 256
    shape = (side, side)
    return [
        pad_case((side - 1, side - 1), shape),
        masked_case(shape),
        transpose_case(shape),
        convert_case(shape),
        quantize_case(shape, (1, 128)),
    ]


def _case(
    op: str,
    shape: Sequence[int],
    ours: Callable[..., Any],
    peers: tuple[Callable[..., Any], Callable[..., Any]],
    is_right: Callable[[Arena, Sequence[Any], Any], bool],
    output_bytes: int,
    dtype: DType = bfloat16,
    view: View = "",
) -> Case:
    """Of one random array. `op` has {} for its type and shape; `peers` are PyTorch and NumPy."""
    return Case(
        name=named(op.format(named(dtype, shape)), view),
        inputs=lambda arena: (random_view(arena, shape, dtype, view),),
        ours=ours,
        peers=peers_of(*peers),
        is_right=is_right,
        input_bytes=math.prod(shape) * dtype.size,
        output_bytes=output_bytes,
    )


def pad_case(
    shape: Sequence[int], padded: Sequence[int], dtype: DType = bfloat16, view: View = ""
) -> Case:
    margins = [(0, after - before) for before, after in zip(shape, padded, strict=True)]
    last_first = [side for margin in reversed(margins) for side in margin]

    def with_torch(x: Any) -> Any:
        import torch

        return torch.nn.functional.pad(x, last_first)

    def is_right(arena: Arena, inputs: Sequence[Any], result: Any) -> bool:
        result = arena.wide(result)
        result[tuple(map(slice, shape))] -= arena.wide(inputs[0])
        return not result.any()

    return _case(
        f"pad {{}} to {named(padded)}",
        shape,
        lambda x: copy(x, shape=padded),
        (with_torch, lambda x: np.pad(x, margins)),
        is_right,
        math.prod(padded) * dtype.size,
        dtype,
        view,
    )


def transpose_case(shape: Sequence[int], dtype: DType = bfloat16, axes: Matrix = (0, 1)) -> Case:
    """A dense copy of a view that has `axes` exchanged."""
    case = packing_case(shape, dtype)
    return case._replace(
        name=named("transpose", dtype, shape, len(shape) > 2 and f"axes {axes[0]},{axes[1]}"),
        inputs=lambda arena: (arena.random(shape, dtype).swapaxes(*axes),),
    )


def packing_case(shape: Sequence[int], dtype: DType, view: View = "") -> Case:
    def with_torch(x: Any) -> Any:
        import torch

        return x.clone(memory_format=torch.contiguous_format)

    return _case(
        "copy {}",
        shape,
        copy,
        (with_torch, lambda x: x.copy()),
        lambda arena, inputs, result: bool((arena.wide(result) == arena.wide(inputs[0])).all()),
        math.prod(shape) * dtype.size,
        dtype,
        view,
    )


def where_case(shape: Sequence[int], mask: Sequence[int], dtype: DType, view: View = "") -> Case:
    """`mask` is the shape of `where`. The elements that it masks out count as read."""

    def inputs(arena: Arena) -> Sequence[Any]:
        return random_view(arena, shape, dtype, view), arena.half_true(mask)

    def is_right(arena: Arena, inputs: Sequence[Any], result: Any) -> bool:
        x, where = map(arena.wide, inputs)
        return bool((arena.wide(result) == x * where).all())

    nbytes = math.prod(shape) * dtype.size
    return _case(
        f"copy {{}} with mask {named(mask)}",
        shape,
        lambda x, where: copy(x, where=where),
        (lambda x, where: x.where(where, 0), lambda x, where: np.where(where, x, x.dtype.type(0))),
        is_right,
        nbytes,
        dtype,
        view,
    )._replace(inputs=inputs, input_bytes=nbytes + math.prod(mask))


def masked_case(shape: Matrix, dtype: DType = bfloat16, whole_rows: bool = True) -> Case:
    case = where_case(shape, (shape[0], 1) if whole_rows else shape, dtype)
    masked = "rows" if whole_rows else "elements"
    return case._replace(
        name=named("copy", dtype, shape, f"with half the {masked} masked"),
        input_bytes=case.output_bytes // 2 if whole_rows else case.input_bytes,
    )


def lengths_case(shape: Sequence[int], dtype: DType) -> Case:
    """Zeroes each sequence from its length on. PyTorch is handed the mask that says so."""

    def inputs(arena: Arena) -> Sequence[Any]:
        lengths = arena.generator.integers(shape[1] + 1, size=shape[0], dtype=np.int32)
        return arena.random(shape, dtype), arena.array(lengths)

    def with_mask(x: Any, lengths: Any) -> Sequence[Any]:
        import torch

        where = torch.arange(shape[1], device=x.device) < lengths[:, None]
        return x, where.reshape(*shape[:2], *[1] * (len(shape) - 2))

    masked = masked_case((shape[0], math.prod(shape[1:])), dtype)
    return masked._replace(
        name=named("copy", dtype, shape, "with lengths"),
        inputs=inputs,
        ours=lambda x, lengths: copy(x, lengths=lengths),
        is_right=lambda arena, inputs, result: masked.is_right(arena, with_mask(*inputs), result),
        for_peers=with_mask,
        framework="torch",
    )


def _is_rounded(data: Any, exact: Any, dtype: DType) -> bool:
    """Within half a step, and the errors of the float32 arithmetic before it."""
    relative, least = _HALF_STEPS[dtype]
    return bool((abs(data - exact) <= (relative + 2**-20) * abs(exact) + least).all())


def _numpy_fp8(x: Any) -> Any:
    return x.clip(-_LARGEST, _LARGEST).astype(_FP8.numpy)


def convert_case(
    shape: Sequence[int],
    dtype: DType = bfloat16,
    to: DType = _FP8,
    multiplier: float | None = None,
    view: View = "",
) -> Case:
    def is_right(arena: Arena, inputs: Sequence[Any], result: Any) -> bool:
        return _is_rounded(arena.wide(result), arena.wide(inputs[0]) * (multiplier or 1), to)

    case = _case(
        named("convert {} to", "fp8" if to == _FP8 else to, multiplier and "multiplied"),
        shape,
        lambda x: convert(x, to, multiplier=multiplier),
        (
            lambda x: torch_convert(x * multiplier if multiplier else x, to),
            lambda x: _numpy_fp8(x.astype(np.float32, copy=False)),
        ),
        is_right,
        math.prod(shape) * to.size,
        dtype,
        view,
    )
    if dtype not in LARGEST:
        return case
    return case._replace(inputs=lambda arena: (convert(arena.random(shape, float32), dtype),))


def _scales(arena: Arena, q: Quantized) -> Any:
    """Wide, and with an axis for each of the data's."""
    return arena.wide(q.scale).reshape(blocks.counts(q.block, q.shape))


def _is_quantized(arena: Arena, x: Any, q: Quantized) -> bool:
    dtype, axes = as_dtype(q.dtype, "dtype"), within_blocks(q.ndim)

    def is_right(values: Any, codes: Any, scale: Any) -> bool:
        largest_value, largest_code = (arena.math.amax(abs(each), axes) for each in (values, codes))
        uses_the_range = (largest_code == LARGEST[dtype]) | (largest_value == 0)
        return bool(uses_the_range.all()) and _is_rounded(codes, values / scale, dtype)

    parts = in_parts(q.block, x, arena.wide(q.data), _scales(arena, q))
    return all(is_right(*part) for part in parts)


def _quantizers(shape: Shape, block: Block) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """They need blocks that divide `shape`."""
    axes = within_blocks(len(shape))
    in_blocks = paired(blocks.counts(block, shape), blocks.sizes(block, shape))

    def with_torch(x: Any) -> Any:
        wide = x.float().reshape(in_blocks)
        scale = (wide.abs().amax(axes, keepdim=True) / _LARGEST).clamp(min=_LEAST_SCALE)
        # Converted before it is reshaped, or the compiler leaves that to a second kernel.
        return torch_convert(wide * (1 / scale), _FP8).reshape(shape).contiguous(), scale

    def with_numpy(x: Any) -> Any:
        wide = x.astype(np.float32, order="C").reshape(in_blocks)
        scale = np.maximum(abs(wide).max(axes, keepdims=True) / _LARGEST, _LEAST_SCALE)
        return _numpy_fp8(wide * (1 / scale)).reshape(shape), scale

    return with_torch, with_numpy


def _quantized_bytes(shape: Shape, block: Block) -> int:
    return math.prod(shape) + math.prod(blocks.counts(block, shape)) * float32.size


def _block_name(block: Block) -> str:
    names: dict[Block, str] = {None: "one scale", (1, None): "by row", (None, 1): "by column"}
    return names.get(block) or named(block)


def _with_eager_peer(case: Case, peer: Callable[..., Any]) -> Case:
    """The code that compiles best takes more passes than eager PyTorch needs."""
    return case._replace(peers={**case.peers, "eager": {"PyTorch": peer}})


def quantize_case(
    shape: Shape, block: Block, dtype: DType = bfloat16, to: DType = _FP8, view: View = ""
) -> Case:
    """The eager peer needs a matrix."""
    case = _case(
        named("quantize {}", to != _FP8 and f"to {to}", _block_name(block)),
        shape,
        lambda x: quantize(x, to, block=block),
        _quantizers(shape, block),
        lambda arena, inputs, result: _is_quantized(arena, arena.wide(inputs[0]), result),
        _quantized_bytes(shape, block),
        dtype,
        view,
    )
    return _with_eager_peer(case, lambda x: torch_quantize(x, to, block))


def with_transpose_case(
    shape: Matrix, block: Block = (1, 128), dtype: DType = bfloat16, view: View = ""
) -> Case:
    def both(straight: Callable[..., Any], transposed: Callable[..., Any]) -> Callable[..., Any]:
        return lambda x: (straight(x), transposed(x.T))

    def is_right(arena: Arena, inputs: Sequence[Any], result: Any) -> bool:
        x = arena.wide(inputs[0])
        return _is_quantized(arena, x, result[0]) and _is_quantized(arena, x.T, result[1])

    with_torch, with_numpy = map(both, _quantizers(shape, block), _quantizers(shape[::-1], block))
    case = _case(
        "quantize {} with transpose",
        shape,
        lambda x: quantize_with_transpose(x, block=block),
        (with_torch, with_numpy),
        is_right,
        _quantized_bytes(shape, block) + _quantized_bytes(shape[::-1], block),
        dtype,
        view,
    )
    eager = functools.partial(torch_quantize, dtype=_FP8, block=block)
    return _with_eager_peer(case, both(eager, lambda x: eager(x.contiguous())))


def dequantize_case(
    shape: Shape,
    block: Block = (1, 128),
    dtype: DType = _FP8,
    to: DType = bfloat16,
    view: View = "",
) -> Case:
    """`view` says how the data lies. The peers need a matrix that the blocks divide."""
    counts = blocks.counts(block, shape)
    in_blocks, by_block = (
        paired(counts, blocks.sizes(block, shape)),
        paired(counts, [1] * len(shape)),
    )

    def inputs(arena: Arena) -> Sequence[Any]:
        q = quantize(arena.random(shape, bfloat16), dtype, block=block)
        return (unchecked(random_view(arena, shape, dtype, view), q.scale, block) if view else q,)

    def scaled(data: Any, scale: Any) -> Any:
        return (data.reshape(in_blocks) * scale.reshape(by_block)).reshape(shape)

    def is_right(arena: Arena, inputs: Sequence[Any], result: Any) -> bool:
        (q,) = inputs
        parts = in_parts(block, arena.wide(result), arena.wide(q.data), _scales(arena, q))
        return all(_is_rounded(values, codes * scale, to) for values, codes, scale in parts)

    case = _case(
        named("dequantize {}", _block_name(block), to != bfloat16 and f"to {to}"),
        shape,
        lambda q: dequantize(q, to),
        (
            lambda q: torch_convert(scaled(q.data.float(), q.scale), to),
            lambda q: scaled(q.data.astype(np.float32), q.scale).astype(to.numpy),
        ),
        is_right,
        math.prod(shape) * to.size,
        dtype,
        view,
    )._replace(inputs=inputs, input_bytes=_quantized_bytes(shape, block))
    return _with_eager_peer(case, lambda q: torch_dequantize(q, to))


def to_fnuz_case(shape: Matrix, block: Block) -> Case:
    """Of a checkpoint's weights, for a GPU that multiplies FNUZ."""

    def is_right(arena: Arena, inputs: Sequence[Any], result: Any) -> bool:
        (q,), wide = inputs, arena.wide
        is_halved = (2 * wide(result.data) == wide(q.data)).all()
        return bool(is_halved and (wide(result.scale) == 2 * wide(q.scale)).all())

    return dequantize_case(shape, block)._replace(
        name=named("astype", _FP8, shape, _block_name(block), "to", float8_e4m3fnuz),
        ours=lambda q: q.astype(float8_e4m3fnuz),
        peers={"eager": {"PyTorch": torch_to_fnuz}},
        is_right=is_right,
        output_bytes=_quantized_bytes(shape, block),
    )


def _host_cost() -> Case:
    return quantize_case((16, 512), (1, 128))._replace(name="host cost of quantize", on_host=True)
