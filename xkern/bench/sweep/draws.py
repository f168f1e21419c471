"""Draws the sweep's cases. The mix is fixed, and a seed picks the shapes."""

from __future__ import annotations

import random
from collections.abc import Callable, Sequence
from functools import partial

from ...dtypes import (
    DTYPES,
    FP8_TYPES,
    DType,
    bfloat16,
    float8_e4m3fn,
    float8_e4m3fnuz,
    float8_e5m2,
    float8_e5m2fnuz,
    float16,
    float32,
    float64,
    int8,
    int32,
)
from ...ops.blocks import Block
from .. import attention, copies, products, reductions
from ..attention_kinds import Heads, Kind
from ..case import Case
from ..peers import COMPILED
from . import huge
from .models import Model
from .sizes import VIEWS, Draw

# Larger cases are drawn again. These keep a sweep to about a minute.
MOST_BYTES = 320e6
_MOST_FLOPS, _MOST_CAPPED_FLOPS, _MOST_WIDE_FLOPS = 4e11, 1e11, 5e10
_MOST_ON_THE_HOST = 2**17

_HALVES = [bfloat16, bfloat16, float16]
_FLOATS = [*_HALVES, float32]
_BYTES = [float8_e4m3fn] * 5 + [int8] * 2 + list(FP8_TYPES[1:])
_ONLY_COPIED = ["bool", "uint8", "int16", "uint16", "uint32", "uint64", "float8_e4m3fn"]
_OF_WEIGHTS = ["weight-column", "weight-block"]
_FOLDS = ["sum", "sum", "max", "min", "absmax"]
_BLOCKS: list[Block] = [(1, 128), (1, 128), (1, None), (1, None), None, (128, 128), (None, 1)]


def _model_layer(draw: Draw) -> Case:
    shape, layer = draw.linear()
    return products.layer(shape, draw.pick(_HALVES), layer.addend, layer.activation)


def _odd_product(draw: Draw, dtype: DType | None = None, fast: bool = False) -> Case:
    batch = [draw.size(2, 256)] if draw.chance(0.3) else []
    most = 1024 if batch else 16384
    shape = draw.fitted(*batch, *(draw.odd_or_round(8, most) for _ in "mnk"))
    view = draw.pick(VIEWS[1:]) if draw.chance(0.25) else ""
    layout, one_b = draw.pick(products.LAYOUTS), bool(batch) and draw.chance(0.3)
    return products.product(
        shape, layout, dtype or draw.pick(_HALVES), fast=fast, view=view, one_b=one_b
    )


def _wide_product(draw: Draw) -> Case | None:
    dtype, fast = draw.pick([(float32, False), (float32, False), (float32, True), (float64, False)])
    if draw.chance(0.5):
        case = _odd_product(draw, dtype, fast)
    else:
        case = products.product(draw.linear()[0], "nt", dtype, fast=fast)
    return case if case.flops < _MOST_WIDE_FLOPS else None


def _quantized_product(draw: Draw, kinds: Sequence[tuple[DType, str | None]]) -> Case | None:
    """Layers that PyTorch's 8-bit products take too."""
    (shape, layer), (dtype, scales) = draw.linear(), draw.pick(kinds)
    n, k = (128, 512) if "block" in (scales or "") else (16, 16)
    if layer.outputs % n or layer.inputs % k:
        return None
    # As gradients meet them in training.
    weights = {float8_e5m2: float8_e4m3fn, float8_e5m2fnuz: float8_e4m3fnuz}.get(dtype)
    return products.product(shape, "nt", dtype, scales, b_dtype=weights)


def _byte_product(draw: Draw) -> Case | None:
    in_fp8 = [(float8_e4m3fn, scales) for scales in ("one", "row", "block")]
    others = [(float8_e4m3fn, "block-column"), (float8_e5m2, "one"), (int8, None), (int8, "row")]
    return _quantized_product(draw, [*in_fp8, *in_fp8, *others])


def _weight_only_product(draw: Draw) -> Case | None:
    in_fp8 = [(float8_e4m3fn, scales) for scales in _OF_WEIGHTS]
    return _quantized_product(draw, [*in_fp8, (int8, "weight-column")])


def _gradients(draw: Draw, dtype: DType | None = None) -> Case:
    (_, outputs, inputs), _ = draw.linear()
    (tokens,) = draw.fitted(draw.odd_or_round(256, 32768))
    return products.gradients((outputs, inputs, tokens), dtype or draw.pick(_HALVES))


def _wide_gradients(draw: Draw, dtype: DType) -> Case | None:
    case = _gradients(draw, dtype)
    return case if case.flops < _MOST_WIDE_FLOPS else None


def _product_with_row_sums(draw: Draw) -> Case | None:
    """As int8 weights with a zero point need. The sizes are those that PyTorch takes."""
    shape, layer = draw.linear()
    return (
        products.gradients(shape, int8, "nt") if shape[0] > 16 and not layer.outputs % 8 else None
    )


def _kind(draw: Draw, model: Model, queries: Sequence[int], keys: Sequence[int]) -> Kind:
    q, kv, dim, value_dim = model.heads
    heads = model.heads if draw.large else Heads(2 * min(q // kv, 2), 2, dim // 8, value_dim // 8)
    window = model.window and draw.fitted(model.window)[0] // (1 if draw.large else 4)
    return Kind(
        draw.fitted(*queries),
        draw.fitted(*keys),
        heads,
        draw.pick(_HALVES),
        model.causal,
        window,
        model.softcap,
    )


def _model_attention(draw: Draw) -> Case | None:
    """Of whole prompts, or one time in four of the next part of one. An encoder's are padded."""
    model, batch = draw.model(), draw.size(1, 32)
    keys = min(draw.pick([2 ** draw.pick(range(7, 14)), draw.size(32, 8192)]), model.longest)
    queries = draw.size(1, keys) if model.causal and draw.chance(0.25) else keys
    kind = _kind(draw, model, [queries] * batch, [keys] * batch)
    if kind.queries > kind.keys or (kind.softcap and kind.flops > _MOST_CAPPED_FLOPS):
        return None
    case = attention.dense(kind, None if model.causal else "padding", draw.chance(0.4))
    return attention.in_fp8(case) if kind.dtype == bfloat16 and draw.chance(0.1) else case


def _odd_attention(draw: Draw) -> Case:
    """As in vision models and across sequences: any head size, and a mask or none."""
    dim, heads = draw.pick([32, 40, 64, 72, 80, 96, 128, 160]), draw.size(2, 32)
    model = Model(0, 0, Heads(heads, heads, dim, dim), 0, causal=False)
    batch, queries = draw.size(1, 64), draw.odd_or_round(16, 4096)
    keys = draw.pick([queries, draw.odd_or_round(16, 4096)])
    kind = _kind(draw, model, [queries] * batch, [keys] * batch)
    mask = draw.pick([None, "padding", "bias"]) if heads * queries * keys < 2**26 else None
    return attention.dense(kind, mask, draw.chance(0.4))


def _packed_attention(draw: Draw) -> Case | None:
    model = draw.model()
    if model.window or model.heads.dim != model.heads.value_dim:
        return None  # PyTorch has no kernel for these, when they are packed.
    lengths = draw.lengths(draw.size(2, 32), min(draw.size(64, 4096), model.longest))
    return attention.packed(_kind(draw, model, lengths, lengths))


def _paged_attention(draw: Draw) -> Case | None:
    model, batch, queries = draw.model(), draw.size(1, 128), draw.pick([1, 1, 1, 4])
    if not model.causal or model.heads.dim != model.heads.value_dim:
        return None
    longest = min(draw.size(128, 32768), model.longest)
    keys = draw.lengths(batch, longest, queries) if draw.chance(0.5) else [longest] * batch
    kind = _kind(draw, model, [queries] * batch, keys)
    case = attention.paged(kind, draw.pick([16, 64, 256]))
    return attention.in_fp8(case, 1) if kind.dtype == bfloat16 and draw.chance(0.2) else case


def _fp8_cache(draw: Draw, dtype: DType) -> Case | None:
    case = _paged_attention(draw)
    return attention.in_fp8(case, 1, dtype) if case and bfloat16.name in case.name else None


def _latent_decode(draw: Draw) -> Case:
    sizes = draw.size(1, 128), draw.odd_or_round(256, 32768), draw.pick([16, 32, 64, 128])
    batch, keys, heads = draw.fitted(*sizes)
    return attention.latent_decode(batch, keys, heads, draw.pick(_HALVES))


def _vocabulary_softmax(draw: Draw) -> Case:
    model = draw.model()
    shape, softcap = draw.fitted(draw.tokens(), model.vocabulary), model.softcap and 30
    scale, log = draw.pick([(1, False), (1, True), (1 / 0.7, False)])
    return reductions.softmax_case(shape, 1, draw.pick([*_FLOATS, float32]), softcap, scale, log)


def _softmax(draw: Draw) -> Case:
    shape, dtype = draw.array(), draw.pick([*_FLOATS, float32, float64])
    axis = len(shape) - 1 if draw.chance(0.7) else draw.pick(range(len(shape) - 1))
    return reductions.softmax_case(shape, axis, dtype, log=draw.chance(0.25), view=draw.view())


def _reduce(draw: Draw) -> Case:
    shape, dtype = draw.array(), draw.pick([*_FLOATS, float32, float64, int32])
    last = len(shape) - 1
    axes: list[int | tuple[int, ...] | None] = [last, last, 0, draw.pick(range(last)), None]
    axis = draw.pick([*axes, (0, last)] if last > 1 else axes)
    return reductions.reduce_case(shape, axis, dtype, draw.pick(_FOLDS), draw.view())


def _allreduce(draw: Draw, dtypes: Sequence[DType] = (*_FLOATS, int32)) -> Case:
    rows, columns = draw.matrix()
    width = draw.pick([columns, 2 ** draw.pick(range(2, 8)), draw.size(3, 200)])
    shape, dtype = (rows, columns + -columns % width), draw.pick(dtypes)
    return reductions.allreduce_case(shape, width, dtype, draw.pick(_FOLDS))


def _any_dtype(draw: Draw) -> DType:
    return draw.pick([*_FLOATS, *_FLOATS, float64, int8, int32, DTYPES["int64"]])


def _pad(draw: Draw) -> Case:
    (rows, columns), to = draw.matrix(), draw.pick([8, 64, 128])
    padded = (rows + to - rows % to, columns + -columns % to)
    return copies.pad_case((rows, columns), padded, _any_dtype(draw))


def _transpose(draw: Draw) -> Case:
    shape = draw.array()
    first, second = sorted(draw.random.sample(range(len(shape)), 2))
    return copies.transpose_case(shape, _any_dtype(draw), (first, second))


def _packing(draw: Draw) -> Case:
    return copies.packing_case(draw.array(), _any_dtype(draw), draw.pick(["", *VIEWS[1:]]))


def _rare_copy(draw: Draw, dtype: DType) -> Case:
    return copies.packing_case(draw.array(), dtype, draw.pick(["", *VIEWS]))


def _masked(draw: Draw) -> Case:
    if draw.chance(0.4):
        return copies.lengths_case(draw.array(), _any_dtype(draw))
    return copies.masked_case(draw.matrix(), _any_dtype(draw), whole_rows=draw.chance(0.5))


def _convert(draw: Draw) -> Case | None:
    dtype, to = draw.pick(_FLOATS), draw.pick([*_BYTES, *_FLOATS, *_FLOATS])
    if to in _BYTES and draw.chance(0.25):
        return copies.convert_case(draw.array(), to, dtype)
    multiplier = 16.0 if to in _BYTES and draw.chance(0.5) else None
    view = draw.pick(VIEWS[1:]) if draw.chance(0.2) else ""
    return copies.convert_case(draw.array(), dtype, to, multiplier, view) if dtype != to else None


def _in_whole_blocks(shape: tuple[int, int], block: Block) -> tuple[int, int]:
    rows, columns = (
        size + -size % (side or 1) for size, side in zip(shape, block or (1, 1), strict=True)
    )
    return rows, columns


def _quantize(draw: Draw) -> Case:
    block, shape = draw.pick(_BLOCKS), draw.matrix()
    shape = _in_whole_blocks(shape, block)[0], shape[1]
    return copies.quantize_case(shape, block, draw.pick(_FLOATS), draw.pick(_BYTES), draw.view())


def _dequantize(draw: Draw) -> Case:
    block = draw.pick(_BLOCKS)
    shape = _in_whole_blocks(draw.matrix(), block)
    return copies.dequantize_case(shape, block, draw.pick(_BYTES), draw.pick(_FLOATS))


def _checkpoint_to_fnuz(draw: Draw) -> Case:
    (_, outputs, inputs), _ = draw.linear()
    return copies.to_fnuz_case(_in_whole_blocks((outputs, inputs), (128, 128)), (128, 128))


# The group that each kind of case counts in, and how many of it there are.
Mix = list[tuple[str, int, Callable[[Draw], Case | None]]]
MIX: Mix = [
    ("matmul, 16-bit", 50, _model_layer),
    ("matmul, 16-bit", 30, _odd_product),
    ("matmul, 32- and 64-bit", 14, _wide_product),
    ("matmul, 8-bit", 24, _byte_product),
    ("matmul, weight-only", 12, _weight_only_product),
    ("matmul_reduce_k", 10, _gradients),
    ("attention", 22, _model_attention),
    ("attention", 8, _odd_attention),
    ("attention", 6, _packed_attention),
    ("paged_attention", 14, _paged_attention),
    ("mla_decode", 6, _latent_decode),
    ("softmax", 12, _vocabulary_softmax),
    ("softmax", 16, _softmax),
    ("reduce", 26, _reduce),
    ("allreduce", 8, _allreduce),
    ("copy", 4, _pad),
    ("copy", 7, _transpose),
    ("copy", 5, _packing),
    ("copy", 8, _masked),
    ("convert", 12, _convert),
    ("quantize", 17, _quantize),
    ("quantize", 3, lambda draw: copies.with_transpose_case(draw.matrix())),
    ("dequantize", 6, _dequantize),
]


# The types that the mix leaves out. These come after it, and so do the huge cases.
_RARE: Mix = [
    *(
        ("matmul, 8-bit", 1, partial(_quantized_product, kinds=[(float8_e4m3fnuz, scales)]))
        for scales in ("one", "row", "block")
    ),
    ("matmul, 8-bit", 1, partial(_quantized_product, kinds=[(float8_e5m2fnuz, "one")])),
    (
        "matmul, weight-only",
        2,
        partial(_quantized_product, kinds=[(float8_e4m3fnuz, each) for each in _OF_WEIGHTS]),
    ),
    *(("matmul_reduce_k", 1, partial(_wide_gradients, dtype=each)) for each in (float32, float64)),
    ("matmul_reduce_k", 1, _product_with_row_sums),
    *(("paged_attention", 1, partial(_fp8_cache, dtype=each)) for each in FP8_TYPES[1:]),
    ("allreduce", 1, partial(_allreduce, dtypes=[float64])),
    *(("copy", 1, partial(_rare_copy, dtype=DTYPES[name])) for name in _ONLY_COPIED),
    ("convert", 1, _checkpoint_to_fnuz),
]


def is_huge(case: Case, most_bytes: float = MOST_BYTES) -> bool:
    return case.bytes > most_bytes


def drawn_cases(seed: int, large: bool) -> list[tuple[str, Case]]:
    """Each case with its group."""
    return [
        *shuffled(MIX, seed, large, MOST_BYTES),
        *_drawn(_RARE, f"{seed} rare", large, MOST_BYTES),
        *((group, make(Draw(f"{seed} huge {group}", large))) for group, make in huge.CASES.items()),
    ]


def shuffled(mix: Mix, seed: int, large: bool, most_bytes: float) -> list[tuple[str, Case]]:
    """The cases of `mix` with their groups, in an order that makes any part a fair sample."""
    cases = _drawn(mix, str(seed), large, most_bytes)
    return random.Random(seed).sample(cases, len(cases))


def _drawn(mix: Mix, seed: str, large: bool, most_bytes: float) -> list[tuple[str, Case]]:
    most_bytes = most_bytes if large else _MOST_ON_THE_HOST
    cases: dict[str, tuple[str, Case]] = {}
    for row, (group, count, make) in enumerate(mix):
        draw, wanted = Draw(f"{seed} {row}", large), len(cases) + count
        while len(cases) < wanted:
            case = make(draw)
            if case and case.bytes <= most_bytes and case.flops <= _MOST_FLOPS:
                name = case.name.replace(f" {COMPILED}", "")
                cases[name] = group, case._replace(name=name)
    return list(cases.values())
