"""The benchmark's matrix products."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..dtypes import DType, bfloat16, float16, require_dtype
from ..ops.matmul import matmul
from .arenas import Arena
from .case import Case

LAYOUTS = ("nn", "nt", "tn", "tt")

_LARGE = [(4096, 4096, 4096), (8192, 8192, 8192), (4096, 14336, 4096)]
_OTHERS = [
    (1024, 1024, 1024),
    (2048, 2048, 2048),
    (1, 4096, 4096),
    (16, 4096, 4096),
    (64, 4096, 14336),
    (128, 7168, 2048),
    (256, 256, 65536),
    (4096, 50257, 768),
    (4095, 4097, 4099),
]
_FOR_THE_HOST = [(64, 64, 64), (512, 512, 512), (1, 2048, 2048), (255, 257, 259)]
_SMALL = (128, 128, 128)
_ROUNDING = {float16: 2**-11, bfloat16: 2**-8}


def standard_cases(large: bool) -> list[Case]:
    if not large:
        return [
            product(shape, "nn", dtype) for shape in _FOR_THE_HOST for dtype in (bfloat16, float16)
        ]
    return [
        *(product(shape, layout) for shape in _LARGE for layout in LAYOUTS),
        *(product(shape, layout) for shape in _OTHERS for layout in ("nn", "nt")),
        _host_cost(with_out=False),
        _host_cost(with_out=True),
    ]


def demo_cases(large: bool) -> list[Case]:
    size = 4096 if large else 256
    return [
        product((size, size, size), "nn"),
        product((16, size, size), "nt"),
        product((3, size // 4 - 1, size // 4 + 1, size // 4 + 3), "tn", float16),
    ]


def product(shape: Sequence[int], layout: str, dtype: DType = bfloat16) -> Case:
    """`shape` is any batch sizes, then M, N and K."""
    if len(shape) < 3:
        raise ValueError(f"a product's shape is {'x'.join(map(str, shape))}; it must be MxNxK")
    require_dtype(dtype, _ROUNDING, "the dtype")
    *batch, m, n, k = shape
    matrices = math.prod(batch)

    def operand(arena: Arena, rows: int, columns: int, order: str) -> Any:
        if order == "n":
            return arena.random((*batch, rows, columns), dtype)
        return arena.random((*batch, columns, rows), dtype).swapaxes(-1, -2)

    def is_right(arena: Arena, inputs: Sequence[Any], result: Any) -> bool:
        a, b = map(arena.wide, inputs[:2])
        exact = a @ b
        # The errors of a sum of random terms grow with the root of k. A bound for the worst case
        # would pass anything at the longest k here.
        summing = math.sqrt(k) * 2**-22 * (abs(a) @ abs(b))
        bound = summing + _ROUNDING[dtype] * abs(exact) + 2**-24
        return bool((abs(arena.wide(result) - exact) <= bound).all())

    return Case(
        name=f"matmul {dtype} {'x'.join(map(str, shape))} {layout}",
        inputs=lambda arena: (operand(arena, m, k, layout[0]), operand(arena, k, n, layout[1])),
        ours=matmul,
        peers={"torch": {"torch.matmul": _torch_matmul}, "numpy": {"NumPy": _numpy_matmul}},
        is_right=is_right,
        input_bytes=matrices * (m + n) * k * dtype.size,
        output_bytes=matrices * m * n * dtype.size,
        flops=2 * matrices * m * n * k,
    )


def _host_cost(with_out: bool) -> Case:
    case = product(_SMALL, "nn")._replace(name="host cost of matmul", on_host=True)
    if not with_out:
        return case
    return case._replace(
        name="host cost of matmul with out",
        inputs=lambda arena: (*case.inputs(arena), arena.random(_SMALL[:2], bfloat16)),
        ours=lambda a, b, out: matmul(a, b, out=out),
        # The peer is the same call as without `out`, so that the two ratios compare.
        peers={"torch": {"torch.matmul": lambda a, b, out: a.matmul(b)}},
    )


def _torch_matmul(a: Any, b: Any) -> Any:
    return a.matmul(b)


def _numpy_matmul(a: Any, b: Any) -> Any:
    return (a.astype(np.float32) @ b.astype(np.float32)).astype(a.dtype)
