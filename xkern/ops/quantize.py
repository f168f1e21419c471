"""xk.Quantized, and the ops that make and undo one."""

from __future__ import annotations

from typing import Any

from ..arrays import is_traced, library_of
from ..dtypes import (
    LARGEST,
    as_dtype,
    float8_e4m3fn,
    float8_e4m3fnuz,
    float8_e5m2,
    float8_e5m2fnuz,
    float32,
    require_dtype,
)
from ..layout import Layout, Shape
from ..problems import CopyProblem, Quantization, QuantizeProblem
from ..runtime.dispatch import run
from ..runtime.op import Op, Resolved
from ..runtime.prepare import require_together
from . import blocks
from .blocks import Block, as_block
from .convert import WIDE_TYPES, convert_in_order
from .copy import copy
from .options import as_float, is_number
from .results import result_layout

_FNUZ_TWINS = {float8_e4m3fn: float8_e4m3fnuz, float8_e5m2: float8_e5m2fnuz}
_LEAST_SCALE, _GREATEST_SCALE = 2.0**-126, 2.0**126


class Quantized:
    """`data * scale`, where `data` is FP8 or int8 and each block of it has one float32 scale.

    `block=None` means one scale, which may be a number. Otherwise `block` has a size for each of
    the last axes, or None for a whole axis, and `scale` has the number of blocks along each axis
    of `data`. Both arrays may have any strides, and neither is copied.
    """

    __slots__ = ("block", "data", "scale")

    def __init__(self, data: Any, scale: Any, block: Any = None) -> None:
        self.data = data
        self.scale = _as_array(scale, data, "data")
        self.block = as_block(block)
        if is_traced():  # The op that takes it makes the same checks.
            return
        library = require_together({"data": data, "scale": self.scale})
        layout = library.layout(data, "data")
        require_dtype(layout.dtype, LARGEST, "the dtype of data")
        blocks.checked_scales(
            library.layout(self.scale, "scale"), self.block, layout.shape, "scale"
        )

    @property
    def shape(self) -> Shape:
        return tuple(self.data.shape)

    @property
    def ndim(self) -> int:
        return len(self.data.shape)

    @property
    def dtype(self) -> Any:
        return self.data.dtype

    @property
    def T(self) -> Quantized:
        """A view with the axes reversed."""
        result = self
        for axis in range(self.ndim // 2):
            result = result.swapaxes(axis, -1 - axis)
        return result

    @property
    def mT(self) -> Quantized:
        """A view with the last two axes exchanged."""
        return self.swapaxes(-1, -2)

    def swapaxes(self, first: int, second: int) -> Quantized:
        data = self.data.swapaxes(first, second)
        if self.block is None:
            return unchecked(data, self.scale, None)
        block = [*(1,) * (self.ndim - len(self.block)), *self.block]
        block[first], block[second] = block[second], block[first]
        return unchecked(data, self.scale.swapaxes(first, second), tuple(block))

    def astype(self, dtype: Any) -> Quantized:
        """In another format, with the same blocks.

        From an OCP format to its FNUZ twin, every finite value stays as it is. Any other change
        quantizes the values anew.
        """
        own, wanted = as_dtype(self.dtype, "the dtype of data"), as_dtype(dtype, "dtype")
        require_dtype(wanted, LARGEST, "dtype")
        if wanted == own:
            return self
        if wanted != _FNUZ_TWINS.get(own):
            return quantize(dequantize(self), wanted, block=self.block)
        data = convert_in_order(self.data, wanted, 0.5)
        return unchecked(data, convert_in_order(self.scale, float32, 2.0), self.block)

    def __repr__(self) -> str:
        dtype = as_dtype(self.dtype, "the dtype of data")
        return f"xk.Quantized(shape={self.shape}, dtype={dtype}, block={self.block})"


def unchecked(data: Any, scale: Any, block: Block) -> Quantized:
    """A Quantized at a fraction of the cost. The op that takes it checks it anyway."""
    result = Quantized.__new__(Quantized)
    result.data, result.scale, result.block = data, scale, block
    return result


def _as_array(scale: Any, beside: Any, name: str) -> Any:
    if not is_number(scale):
        return scale
    if not _LEAST_SCALE <= as_float(scale, "scale") <= _GREATEST_SCALE:
        raise ValueError(f"scale is {scale}; it must be from 2**-126 to 2**126")
    return library_of(beside, name).scalar(as_float(scale, "scale"), beside)


def quantize(
    x: Any,
    dtype: Any = None,
    *,
    block: Any = None,
    scale: Any = None,
    out: Quantized | None = None,
) -> Quantized:
    """`x`, which is float16, bfloat16 or float32, as FP8 or int8 with a scale for each block.

    In float32, `scale = max(absmax / largest, 2**-126)` unless one is given, and the data is
    `convert(x * (1 / scale))`, but an infinity is NaN in FP8. `xk.Quantized` says what `block` and
    `scale` may be.

    `dtype` and `block` default to those of `out`, or else to float8_e4m3fn and one scale.
    """
    if block is not None:
        block = as_block(block)
    if out is not None:
        return _quantize_into(out, x, dtype, block, scale)
    if scale is None:
        arrays = [x, None, None]
        run(QUANTIZE, arrays, (dtype, block))
        return unchecked(arrays[1], arrays[2], block)
    arrays = [x, None, None, _as_array(scale, x, "x"), None]
    run(QUANTIZE_BY_SCALE, arrays, (dtype, block))
    return unchecked(arrays[4], arrays[3], block)


def _quantize_into(out: Quantized, x: Any, dtype: Any, block: Block, scale: Any) -> Quantized:
    _require_quantized(out, "out")
    if block not in (None, out.block):
        given, own = (blocks.sizes(each, out.shape) for each in (block, out.block))
        if given != own:
            raise ValueError(
                f"block is {block}, but out has blocks of {out.block}; they must agree"
            )
    if scale is None:
        run(QUANTIZE, [x, out.data, out.scale], (dtype, out.block))
        return out
    scale = _as_array(scale, x, "x")
    if scale is out.scale:
        run(QUANTIZE_BY_SCALE, [x, None, None, scale, out.data], (dtype, out.block))
        return out
    run(QUANTIZE_BY_NEW_SCALE, [x, None, None, scale, out.data, out.scale], (dtype, out.block))
    same_shape = scale.shape == out.scale.shape
    copy(scale if same_shape else scale.reshape(out.scale.shape), out=out.scale)
    return out


def quantize_with_transpose(
    x: Any, dtype: Any = "float8_e4m3fn", *, block: Any = (1, 128), transposed_block: Any = ...
) -> tuple[Quantized, Quantized]:
    """What `xk.quantize` makes of `x` and of `x.T`, both with row-major data.

    The latter has blocks of `transposed_block`, if that is given, and else of `block` too. `x` is
    read once if the sides of the blocks are powers of two up to 128, unless it is so narrow that
    two reads are quicker.
    """
    block = as_block(block)
    other = block if transposed_block is ... else as_block(transposed_block)
    arrays = [x, None, None, None, None]
    run(QUANTIZE_WITH_TRANSPOSE, arrays, (dtype, block, other))
    return unchecked(arrays[1], arrays[2], block), unchecked(arrays[3], arrays[4], other)


def dequantize(q: Quantized, dtype: Any = None, *, out: Any = None) -> Any:
    """`q.data * q.scale` in float32, rounded once to float16, bfloat16 or float32.

    `dtype` defaults to that of `out`, or else to float32.
    """
    _require_quantized(q, "q")
    arrays = [q.data, None, None, q.scale, out]
    run(DEQUANTIZE, arrays, (dtype, q.block))
    return arrays[4]


def _require_quantized(value: Any, name: str) -> None:
    if not isinstance(value, Quantized):
        raise TypeError(f"{name} is a {type(value).__name__}; it must be an xk.Quantized")


def _data_layout(x: Layout, out: Layout | None, dtype: Any) -> Layout:
    require_dtype(x.dtype, WIDE_TYPES, "the dtype of x")
    return result_layout(x.shape, out, dtype, float8_e4m3fn, LARGEST, "dtype")


def _quantization(
    x: Layout, data: Layout | None, scale: Layout | None, dtype: Any, block: Block
) -> tuple[Quantization, tuple[Layout, Layout]]:
    """One result as a plan sees it, and its two arrays as the caller does."""
    data = _data_layout(x, data, dtype)
    scale = scale or blocks.new_scales(block, x.shape)
    scales = blocks.checked_scales(scale, block, x.shape, "out.scale")
    return Quantization(data, scales, blocks.sizes(block, x.shape)), (data, scale)


def resolve(
    x: Layout, data: Layout | None, scale: Layout | None, dtype: Any, block: Block
) -> Resolved:
    result, outputs = _quantization(x, data, scale, dtype, block)
    return Resolved(QuantizeProblem(x, (result,)), outputs)


def resolve_with_transpose(x: Layout, *arguments: Any) -> Resolved:
    *_, dtype, block, other = arguments  # The outputs are always new.
    straight, outputs = _quantization(x, None, None, dtype, block)
    (data, scales, sizes), more_outputs = _quantization(x.reversed, None, None, dtype, other)
    transposed = Quantization(data.reversed, scales.reversed, sizes[::-1])
    return Resolved(QuantizeProblem(x, (straight, transposed)), outputs + more_outputs)


def _scaled_copy(
    src: Layout, scale: Layout, name: str, result: Layout, block: Block, reciprocal: bool
) -> Resolved:
    scales = blocks.checked_scales(scale, block, src.shape, name)
    sizes = blocks.sizes(block, src.shape)
    problem = CopyProblem(src, result, scales=scales, block=sizes, reciprocal=reciprocal)
    return Resolved(problem, (result,))


def resolve_by_scale(
    x: Layout,
    where: None,
    lengths: None,
    scale: Layout,
    data: Layout | None,
    dtype: Any,
    block: Block,
) -> Resolved:
    return _scaled_copy(x, scale, "scale", _data_layout(x, data, dtype), block, reciprocal=True)


def resolve_by_new_scale(*arguments: Any) -> Resolved:
    """A copy fills `out.scale` afterwards. It is an output here so that it is checked first."""
    x, where, lengths, scale, data, out_scale, dtype, block = arguments
    problem, outputs, _ = resolve_by_scale(x, where, lengths, scale, data, dtype, block)
    blocks.checked_scales(out_scale, block, x.shape, "out.scale")
    return Resolved(problem, (*outputs, out_scale), reads_outputs=True)


def resolve_dequantize(
    data: Layout,
    where: None,
    lengths: None,
    scale: Layout,
    out: Layout | None,
    dtype: Any,
    block: Block,
) -> Resolved:
    require_dtype(data.dtype, LARGEST, "the dtype of q.data")
    result = result_layout(data.shape, out, dtype, float32, WIDE_TYPES, "dtype")
    return _scaled_copy(data, scale, "q.scale", result, block, reciprocal=False)


QUANTIZE = Op("quantize", ("x",), ("out.data", "out.scale"), resolve)
QUANTIZE_WITH_TRANSPOSE = Op(
    "quantize", ("x",), ("q.data", "q.scale", "qt.data", "qt.scale"), resolve_with_transpose
)
QUANTIZE_BY_SCALE = Op("copy", ("x", "where", "lengths", "scale"), ("out.data",), resolve_by_scale)
QUANTIZE_BY_NEW_SCALE = Op(
    "copy",
    ("x", "where", "lengths", "scale"),
    ("out.data", "out.scale"),
    resolve_by_new_scale,
    in_place=("scale",),
)
DEQUANTIZE = Op("copy", ("q.data", "where", "lengths", "q.scale"), ("out",), resolve_dequantize)
