"""What PyTorch and NumPy offer for each kind of product. PyTorch is imported by the first call."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from .. import reference
from ..dtypes import DType, as_dtype, bfloat16
from ..ops import blocks
from ..ops.quantize import Quantized, unchecked
from .copy_peers import torch_dequantize, torch_quantize
from .peers import eager_and_compiled

Peer = Callable[..., Any]


def torch_matmul(a: Any, b: Any) -> Any:
    return a.matmul(b)


@contextmanager
def torch_in_tf32() -> Iterator[None]:
    import torch

    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("high")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(before)


def torch_int_mm(a: Any, b: Any) -> Any:
    import torch

    return torch._int_mm(a, b)


def torch_scaled_mm(a: Quantized, b: Quantized) -> Any:
    """It takes a in rows and b in columns, with scales that lie as xk.quantize leaves them."""
    import torch

    return torch._scaled_mm(a.data, b.data, a.scale, b.scale, out_dtype=torch.bfloat16)


def after_cast_from_fnuz(peer: Peer) -> Peer:
    """Most GPUs multiply only the OCP formats. PyTorch is forgiven the last bit of a subnormal."""

    def cast(operand: Any) -> Any:
        import torch

        if not isinstance(operand, Quantized):
            return operand
        twin = torch.float8_e4m3fn if operand.dtype == torch.float8_e4m3fnuz else torch.float8_e5m2
        return unchecked(operand.data.to(twin), operand.scale, operand.block)

    return lambda a, b: peer(cast(a), cast(b))


def torch_int_mm_then_scale(a: Quantized, b: Quantized) -> Any:
    return (torch_int_mm(a.data, b.data) * a.scale).mul_(b.scale).bfloat16()


def torch_int8_weights(a: Any, b: Quantized) -> Any:
    import torch

    return torch._weight_int8pack_mm(a, b.data.T, b.scale[0].to(a.dtype))


def torch_widen_then_matmul(a: Any, b: Any) -> Any:
    """For what PyTorch cannot multiply as it is. A column's scale is cheapest after the product."""
    if isinstance(b, Quantized) and b.block == (None, 1):
        return (_widened(a) @ b.data.bfloat16()).mul_(b.scale)
    return _widened(a) @ _widened(b.T).T


def _widened(operand: Any) -> Any:
    return (
        torch_dequantize(operand, bfloat16)
        if isinstance(operand, Quantized)
        else operand.bfloat16()
    )


def torch_quantize_then_scaled_mm(in_blocks: bool, compiled: bool = True) -> Peer:
    """PyTorch has no weight-only product of FP8, so `a` is quantized by row, or by 128 of a row."""

    def quantize(a: Any, dtype: Any, largest: float) -> tuple[Any, Any]:
        groups = a.float().unflatten(-1, (-1, 128 if in_blocks else a.shape[-1]))
        scale = (groups.abs().amax(-1) / largest).clamp(min=2.0**-126)
        data = (groups / scale[..., None]).clamp(-largest, largest).to(dtype).flatten(-2)
        return data, scale.T.contiguous().T if in_blocks else scale

    def eagerly(a: Any, dtype: Any, largest: float) -> tuple[Any, Any]:
        data, scale = torch_quantize(a, as_dtype(dtype, "dtype"), (1, 128 if in_blocks else None))
        return data, scale.T.contiguous().T if in_blocks else scale

    quantizer = eager_and_compiled(quantize)["torch.compile"] if compiled else eagerly

    def peer(a: Any, b: Quantized) -> Any:
        import torch

        data, scale = quantizer(a, b.dtype, torch.finfo(b.dtype).max)
        return torch._scaled_mm(data, b.data, scale, b.scale, out_dtype=a.dtype)

    return peer


def torch_layer(addend: str | None, activation: str | None) -> dict[str, Peer]:
    """PyTorch fuses a bias with relu or with the tanh form of gelu, and no other activation."""

    def fused(a: Any, b: Any, bias: Any) -> Any:
        import torch

        return torch._addmm_activation(bias, a, b, use_gelu=activation != "relu")

    def in_turn(a: Any, b: Any, added: Any = None) -> Any:
        y = a @ b if added is None else added.addmm(a, b)
        if not activation:
            return y
        from torch.nn import functional

        if activation == "gelu_tanh":
            return functional.gelu(y, approximate="tanh")
        return getattr(functional, activation)(y)

    if addend == "bias" and activation in ("relu", "gelu_tanh"):
        return {"torch._addmm_activation": fused}
    return {
        ", ".join(filter(None, ["torch.addmm" if addend else "torch.matmul", activation])): in_turn
    }


def torch_gradients() -> Peer:
    """Of a weight and of its bias."""
    compiled = eager_and_compiled(lambda g, x: (g.T @ x, g.sum(0)))["torch.compile"]
    return lambda a, b: compiled(a.T, b)


def numpy_matmul(a: Any, b: Any, result: DType) -> Any:
    wide = np.float64 if result.name in ("int32", "float64") else np.float32
    return (_values(a, wide) @ _values(b, wide)).astype(result.numpy, copy=False)


def _values(operand: Any, dtype: Any) -> Any:
    if not isinstance(operand, Quantized):
        return operand.astype(dtype, copy=False)
    scales = operand.scale.reshape(blocks.counts(operand.block, operand.shape))
    return reference.dequantize(
        operand.data, scales, blocks.sizes(operand.block, operand.shape), dtype
    )
