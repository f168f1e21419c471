"""Conversion and quantization in the fewest passes that eager PyTorch allows."""

from __future__ import annotations

import math
from typing import Any

from ..dtypes import LARGEST, DType, int8
from ..ops import blocks
from ..ops.blocks import Block
from ..ops.quantize import Quantized


def torch_convert(x: Any, dtype: DType) -> Any:
    """It is spared the pass that would saturate."""
    import torch

    return (x.round() if dtype == int8 else x).to(getattr(torch, dtype.name))


def _in_blocks(x: Any, block: Block) -> Any:
    """A matrix as (blocks down, rows, blocks across, columns), padded to whole blocks."""
    import torch

    rows, columns = blocks.sizes(block, x.shape)
    below, right = -x.shape[0] % rows, -x.shape[1] % columns
    if below or right:
        x = torch.nn.functional.pad(x, (0, right, 0, below))
    return x.view(x.shape[0] // rows, rows, -1, columns)


def _as_matrix(in_blocks: Any, shape: Any) -> Any:
    matrix = in_blocks.reshape(in_blocks.shape[0] * in_blocks.shape[1], -1)
    return matrix if matrix.shape == shape else matrix[: shape[0], : shape[1]]


def torch_quantize(x: Any, dtype: DType, block: Block) -> tuple[Any, Any]:
    import torch

    in_blocks = _in_blocks(x, block)
    scale = torch.linalg.vector_norm(in_blocks, math.inf, (1, 3), True, dtype=torch.float32)
    scale = scale.div_(LARGEST[dtype]).clamp_(min=2.0**-126)
    data = torch_convert(in_blocks / scale, dtype)
    return _as_matrix(data, x.shape), scale.view(scale.shape[0], -1)


def torch_dequantize(q: Quantized, dtype: DType) -> Any:
    import torch

    data = q.data.to(getattr(torch, dtype.name))
    if q.block in (None, (1, None), (None, 1)):
        return data.mul_(q.scale)
    return _as_matrix(_in_blocks(data, q.block).mul_(q.scale[:, None, :, None]), q.shape)


def torch_to_fnuz(q: Quantized) -> tuple[Any, Any]:
    """The bits of e4m3 mean half as much in FNUZ, but those of -0 mean NaN."""
    import torch

    bits = q.data.view(torch.int8)
    return bits.masked_fill(bits == -128, 0).view(torch.float8_e4m3fnuz), q.scale * 2
