"""The benchmark's matrix products."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

from ..dtypes import (
    FP8_TYPES,
    LARGEST,
    DType,
    bfloat16,
    float8_e4m3fn,
    float16,
    float32,
    float64,
    int8,
    int32,
    require_dtype,
)
from ..ops.blocks import Block
from ..ops.convert import convert
from ..ops.copy import copy
from ..ops.matmul import matmul, matmul_reduce_k
from ..ops.matmul_problem import OPERAND_TYPES
from ..ops.quantize import Quantized, dequantize, quantize
from . import product_peers as peers
from .arenas import Arena
from .case import Case
from .peers import COMPILED
from .views import named, random_view

LAYOUTS = ("nn", "nt", "tn", "tt")


class Scales(NamedTuple):
    a: Block
    b: Block
    weight_only: bool = False  # Then a is bfloat16, with no scales.


SCALES = {
    "one": Scales(None, None),
    "row": Scales((1, None), (None, 1)),
    "block": Scales((1, 128), (128, 128)),
    "block-column": Scales((1, 128), (128, 1)),
    "weight-column": Scales(None, (None, 1), weight_only=True),
    "weight-block": Scales(None, (128, 128), weight_only=True),
}

_CUBE, _DEEP = (4096, 4096, 4096), (4096, 7168, 16384)
_LARGE = [_CUBE, (8192, 8192, 8192), (4096, 14336, 4096)]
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
_SCALED = {
    "one": [_DEEP],
    "row": [_DEEP],
    "block": [_CUBE, _DEEP, (16, 4096, 4096), (64, 4096, 7168)],
    "block-column": [_CUBE],
    "weight-column": [(16, 4096, 4096)],
    "weight-block": [(16, 4096, 4096)],
}
_INVARIANT_ROWS = (1, 16, 128, 512, 2048, 8192)
_GRADIENTS = [(4096, 4096, 8192), (1024, 1024, 32768), (768, 768, 16384), (4096, 128, 16384)]
_FOR_THE_HOST = [(64, 64, 64), (512, 512, 512), (1, 2048, 2048), (255, 257, 259)]
_SMALL = (128, 128, 128)
_ROUNDING = {float16: 2**-11, bfloat16: 2**-8, float32: 2**-24, float64: 2**-53, int32: 0}

# An activation is its argument times a gate.
_GATES: dict[str, Callable[[Any, Any], Any]] = {
    "relu": lambda functions, x: x > 0,
    "silu": lambda functions, x: (1 + functions.tanh(x / 2)) / 2,
    "gelu": lambda functions, x: (1 + functions.erf(x / math.sqrt(2))) / 2,
    "gelu_tanh": lambda functions, x: (
        (1 + functions.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2
    ),
}
_STEEPEST, _ACTIVATION_ERROR = 1.13, 2**-20


def standard_cases(large: bool) -> list[Case]:
    if not large:
        medium = (512, 512, 512)
        return [
            *(
                product(shape, "nn", dtype)
                for shape in _FOR_THE_HOST
                for dtype in (bfloat16, float16)
            ),
            *(product(medium, "nn", dtype) for dtype in (float32, float64, int8)),
            product(medium, "nt", float8_e4m3fn, "block"),
            gradients(medium)._replace(name="matmul_reduce_k bfloat16 512x512x512 tn"),
        ]
    return [
        *(product(shape, layout) for shape in _LARGE for layout in LAYOUTS),
        *(product(shape, layout) for shape in _OTHERS for layout in ("nn", "nt")),
        *(
            product(_CUBE, layout, dtype, fast=fast)
            for dtype, fast in ((float32, False), (float32, True), (float64, False), (int8, False))
            for layout in ("nn", "nt")
        ),
        *(
            product(shape, "nt", float8_e4m3fn, scales)
            for scales, shapes in _SCALED.items()
            for shape in shapes
        ),
        *(product((m, 4096, 4096), "nt", invariant=True) for m in _INVARIANT_ROWS),
        layer(_CUBE),
        *map(gradients, _GRADIENTS),
        *_host_costs("matmul", product(_SMALL, "nn")),
        *_host_costs("scaled matmul", product(_SMALL, "nt", float8_e4m3fn, "one")),
    ]


def demo_cases(large: bool) -> list[Case]:
    size = 4096 if large else 256
    quarter = size // 4
    return [
        product((size, size, size), "nn"),
        product((16, size, size), "nt"),
        product((3, quarter - 1, quarter + 1, quarter + 3), "tn", float16),
        product((quarter, size, size), "nt", float8_e4m3fn, "block"),
        product((16, size, size), "nt", float8_e4m3fn, "weight-column"),
        product((quarter, size, size), "nt", int8),
        product((quarter, size, size), "nn", float32),
        layer((quarter, size, size)),
        gradients((quarter, quarter, 4 * size)),
    ]


class _Kind(NamedTuple):
    """The types of a product."""

    dtype: DType = bfloat16
    scales: Scales | None = None
    fast: bool = False
    b_dtype: DType | None = None  # If it is another FP8 format than a's.

    @property
    def weight_only(self) -> bool:
        return bool(self.scales and self.scales.weight_only)

    @property
    def result(self) -> DType:
        if self.dtype == int8 and not self.scales:
            return int32
        return bfloat16 if self.dtype in LARGEST else self.dtype

    def operand(
        self, arena: Arena, name: str, shape: Sequence[int], order: str, view: str = ""
    ) -> Any:
        if order == "t":
            shape = (*shape[:-2], shape[-1], shape[-2])
        values = random_view(arena, shape, bfloat16 if self.dtype in LARGEST else self.dtype, view)
        if self.scales and not (self.weight_only and name == "a"):
            block = getattr(self.scales, name)
            dtype = self.b_dtype if name == "b" and self.b_dtype else self.dtype
            values = quantize(values, dtype, block=block and block[:: -1 if order == "t" else 1])
        elif self.dtype in LARGEST and not self.scales:
            values = convert(values, self.dtype, multiplier=32)
        return values.swapaxes(-1, -2) if order == "t" else values

    def summing_error(self, k: int) -> float:
        """As a share of the sum of the terms' sizes.

        The errors of a sum of random terms grow with the root of k. A bound for the worst case
        would pass anything at the longest k here.
        """
        if self.result in (int32, float64):
            return 4 * math.sqrt(k) * _ROUNDING[self.result]
        is_short = self.fast or (self.dtype in FP8_TYPES and not self.weight_only)
        return math.sqrt(k) * 2**-22 + is_short * 2**-6 / math.sqrt(k)

    def is_right(
        self, arena: Arena, inputs: Sequence[Any], result: Any, activation: str | None = None
    ) -> bool:
        """A third input is added to the product."""
        a, b = (_wide(arena, each) for each in inputs[:2])
        exact = sum((arena.wide(each) for each in inputs[2:]), a @ b)
        bound = self.summing_error(a.shape[-1]) * (abs(a) @ abs(b))
        if activation:
            bound = _STEEPEST * bound + _ACTIVATION_ERROR * abs(exact)
            exact = exact * _GATES[activation](arena.math, exact)
        bound += _ROUNDING[self.result] * (abs(exact) + 2**-13)
        return bool((abs(arena.wide(result) - exact) <= bound).all())

    def torch_peers(self) -> dict[str, peers.Peer]:
        if self.scales and self.dtype in FP8_TYPES:
            return self._fp8_peers(compiled=True)
        if self.dtype in LARGEST:
            return {"torch._int_mm": peers.torch_int_mm} if self.result == int32 else {}
        return {"torch.matmul": peers.torch_matmul}

    def eager_peers(self) -> dict[str, peers.Peer]:
        if self.dtype not in LARGEST:
            return self.torch_peers()
        widening = {"widen, torch.matmul": peers.torch_widen_then_matmul}
        if not self.scales:
            return self.torch_peers() or widening
        if self.dtype == int8:
            if self.weight_only:
                return {"torch._weight_int8pack_mm": peers.torch_int8_weights, **widening}
            return {"torch._int_mm, scale": peers.torch_int_mm_then_scale, **widening}
        in_fp8 = self._fp8_peers(compiled=False)
        if self.dtype.name.endswith("fnuz"):
            in_fp8 |= {f"cast, {name}": peers.after_cast_from_fnuz(p) for name, p in in_fp8.items()}
        return in_fp8 | widening

    def _fp8_peers(self, compiled: bool) -> dict[str, peers.Peer]:
        if not self.weight_only:
            return {"torch._scaled_mm": peers.torch_scaled_mm}
        in_blocks = self.scales == SCALES["weight-block"]
        quantizing = peers.torch_quantize_then_scaled_mm(in_blocks, compiled)
        return {"quantize, torch._scaled_mm": quantizing}

    def rows_for_peers(self, m: int) -> int:
        """PyTorch's products of int8, and of FP8 in blocks, refuse some numbers of rows."""
        if self.dtype == int8 and not self.weight_only:
            return max(m, 17)
        return m + -m % 4 if self.scales and self.scales.b in ((128, 128), (128, 1)) else m


def _padded(a: Any, rows: int) -> Any:
    shape = (*a.shape[:-2], rows, a.shape[-1])
    if shape == tuple(a.shape):
        return a
    if isinstance(a, Quantized):
        return quantize(copy(dequantize(a), shape=shape), a.dtype, block=a.block)
    return copy(a, shape=shape)


def _wide(arena: Arena, operand: Any) -> Any:
    return arena.wide(dequantize(operand) if isinstance(operand, Quantized) else operand)


def _error(arena: Arena, inputs: Sequence[Any], result: Any) -> float:
    exact = arena.wide(inputs[0]) @ arena.wide(inputs[1])
    return math.sqrt(((arena.wide(result) - exact) ** 2).sum() / (exact**2).sum())


def product(
    shape: Sequence[int],
    layout: str,
    dtype: DType = bfloat16,
    scales: str | None = None,
    fast: bool = False,
    invariant: bool = False,
    view: str = "",
    one_b: bool = False,
    b_dtype: DType | None = None,
) -> Case:
    """`shape` is any batch sizes, then M, N and K. `scales` is a key of SCALES; `fast` is TF32.

    `view` says how a lies. With `one_b`, the whole batch shares b.
    """
    if len(shape) < 3:
        raise ValueError(f"a product's shape is {'x'.join(map(str, shape))}; it must be MxNxK")
    require_dtype(dtype, LARGEST if scales else OPERAND_TYPES, "the dtype")
    kind = _Kind(dtype, SCALES[scales] if scales else None, fast, b_dtype)
    *batch, m, n, k = shape
    matrices = math.prod(batch)
    b_batch = () if one_b else batch
    name = named(
        "matmul",
        "tf32" if fast else dtype,
        b_dtype and f"by {b_dtype}",
        shape,
        layout,
        scales and f"scales {scales}",
    )
    compiles = kind.weight_only and dtype in FP8_TYPES
    options: dict[str, Any] = {
        "precision": "fast" if fast else "full",
        "batch_invariant": invariant,
    }
    return Case(
        name=named(name, view, one_b and "one b", invariant and "invariant", compiles and COMPILED),
        inputs=lambda arena: (
            kind.operand(arena, "a", (*batch, m, k), layout[0], view),
            kind.operand(arena, "b", (*b_batch, k, n), layout[1]),
        ),
        ours=functools.partial(matmul, **options) if fast or invariant else matmul,
        peers={
            "torch": kind.torch_peers(),
            "eager": kind.eager_peers(),
            "numpy": {"NumPy": functools.partial(peers.numpy_matmul, result=kind.result)},
        },
        is_right=kind.is_right,
        input_bytes=matrices * m * k * (2 if kind.weight_only else dtype.size)
        + math.prod(b_batch) * k * n * dtype.size,
        output_bytes=matrices * m * n * kind.result.size,
        flops=2 * matrices * m * n * k,
        error=_error if dtype == float32 else None,
        for_peers=lambda a, *others: (_padded(a, kind.rows_for_peers(m)), *others),
        torch_settings=peers.torch_in_tf32 if fast else nullcontext,
    )


def layer(
    shape: Sequence[int],
    dtype: DType = bfloat16,
    addend: str | None = "bias",
    activation: str | None = "relu",
) -> Case:
    """A linear layer. `addend` is "bias", "residual" or None."""
    case = product(shape, "nt", dtype)
    shapes = {"bias": [shape[1:2]], "residual": [shape[:2]], None: []}[addend]

    def ours(a: Any, b: Any, added: Any = None) -> Any:
        if addend == "residual":
            return matmul(a, b, c=added, activation=activation)
        return matmul(a, b, bias=added, activation=activation)

    peer = peers.torch_layer(addend, activation)
    return case._replace(
        name=named(case.name, addend, activation),
        inputs=lambda arena: (*case.inputs(arena), *(arena.random(s, dtype) for s in shapes)),
        ours=ours,
        peers={"torch": peer, "eager": peer},
        is_right=functools.partial(_Kind(dtype).is_right, activation=activation),
        input_bytes=case.input_bytes + sum(map(math.prod, shapes)) * dtype.size,
    )


def gradients(shape: Sequence[int], dtype: DType = bfloat16, layout: str = "tn") -> Case:
    """Those of a layer's weight and bias: `g.T @ x` and `g.sum(0)`."""
    case = product(shape, layout, dtype)
    (multiply,) = case.peers["eager"].values()

    def is_right(arena: Arena, inputs: Sequence[Any], result: Any) -> bool:
        a = arena.wide(inputs[0])
        bound = _Kind(dtype).summing_error(shape[-1]) * abs(a).sum(-1)
        sums_are_right = bool((abs(arena.wide(result[1]) - a.sum(-1)) <= bound).all())
        return sums_are_right and case.is_right(arena, inputs, result[0])

    def with_numpy(a: Any, b: Any) -> Any:
        a = a.astype(float32.numpy)
        return peers.numpy_matmul(a, b, dtype), a.sum(-1)

    return case._replace(
        name=f"{case.name.replace('matmul', 'matmul_reduce_k')} {COMPILED}",
        ours=matmul_reduce_k,
        peers={
            "torch": {"torch.compile": peers.torch_gradients()},
            "eager": {"PyTorch": lambda a, b: (multiply(a, b), a.sum(-1))},
            "numpy": {"NumPy": with_numpy},
        },
        is_right=is_right,
    )


def _host_costs(name: str, case: Case) -> list[Case]:
    allocating = case._replace(name=f"host cost of {name}", on_host=True)
    ((peer_name, peer),) = case.peers["torch"].items()
    with_out = allocating._replace(
        name=f"host cost of {name} with out",
        inputs=lambda arena: (*case.inputs(arena), arena.random(_SMALL[:2], bfloat16)),
        ours=lambda a, b, out: matmul(a, b, out=out),
        # The peer is the same call as without `out`, so that the two ratios compare.
        peers={"torch": {peer_name: lambda a, b, out: peer(a, b)}},
        is_right=lambda arena, inputs, result: case.is_right(arena, inputs[:2], result),
    )
    return [allocating, with_out]
