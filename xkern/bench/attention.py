"""The benchmark's attention: prefill, paged decode and MLA decode."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..dtypes import DType, bfloat16, float8_e4m3fn, float16
from ..ops.attention import attention, mla_decode, paged_attention
from ..ops.quantize import dequantize, quantize
from . import attention_peers as peers
from .arenas import Arena
from .attention_kinds import Heads, Kind
from .case import Case
from .peers import COMPILED
from .product_peers import Peer
from .views import named

_PAGE = 64
_LATENT_DIM, _LATENT_VALUE_DIM = 576, 512
_ROUNDING = {float16: 2**-11, bfloat16: 2**-8, float8_e4m3fn: 2**-4}
_CHECKED_QUERIES = 12


def standard_cases(large: bool) -> list[Case]:
    if not large:
        return [prefill(2, 512, 4, 64), prefill(2, 512, 4, 64, causal=True)]
    small = prefill(1, 128, 4, 64, causal=True)
    return [
        prefill(2, 8192, 16, 128),
        prefill(2, 8192, 16, 128, causal=True),
        prefill(16, 1024, 16, 128, causal=True),
        prefill(2, 8192, 32, 64, causal=True),
        prefill(2, 8192, 8, 256, causal=True),
        prefill(2, 8192, 16, 128, causal=True, softcap=50.0),
        in_fp8(prefill(2, 8192, 16, 128)),
        decode(64, 4096, 32, 8, 128),
        decode(1, 32768, 32, 8, 128),
        latent_decode(64, 4096, 16),
        latent_decode(64, 4096, 128),
        latent_decode(1, 32768, 16),
        small._replace(
            name="host cost of attention",
            peers={"torch": {"PyTorch": peers.torch_sdpa(causal=True, by_cudnn=False)}},
            on_host=True,
        ),
    ]


def demo_cases(large: bool) -> list[Case]:
    if not large:
        return [prefill(1, 128, 2, 64, True), decode(2, 128, 4, 2, 64), latent_decode(1, 128, 4)]
    return [
        prefill(2, 4096, 16, 128, True),
        decode(8, 4096, 32, 8, 128),
        latent_decode(8, 4096, 16),
    ]


def _is_right(
    arena: Arena,
    kind: Kind,
    operands: Callable[[int, int, int], Sequence[Any]],
    rounding: float | None = None,
) -> bool:
    """Of some queries, heads and sequences. All would take as long as the timing.

    `operands` gives the result, q, k and v, and any mask to add, of a sequence, a head and its
    key head. `rounding` is that of the probabilities.
    """
    batch, heads = kind.batch, kind.heads
    for sequence, head in {(0, heads.q - 1), (batch // 2, heads.q // 2), (batch - 1, 0)}:
        out, q, k, v, *masks = map(arena.wide, operands(sequence, head, head * heads.kv // heads.q))
        queries = np.unique(np.linspace(0, len(q) - 1, _CHECKED_QUERIES, dtype=int))
        rows = arena.math.asarray(queries)
        scores = q[rows] @ k.T * heads.dim**-0.5
        if kind.softcap:
            scores = kind.softcap * arena.math.tanh(scores / kind.softcap)
        # Standard normal values cannot overflow it.
        weights = arena.math.exp(sum((mask[rows] for mask in masks), scores))
        weights *= arena.wide(arena.array(kind.visible(sequence, queries)))
        weights /= weights.sum(-1, keepdims=True)
        exact = weights @ v
        # The errors of random terms mostly cancel. The worst case's bound would pass anything.
        bound = 4 * (rounding or _ROUNDING[kind.dtype]) * (weights**2 @ v**2) ** 0.5
        if not (abs(out[rows] - exact) <= bound + _ROUNDING[kind.dtype] * abs(exact)).all():
            return False
    return True


def _case(op: str, kind: Kind, *words: object, **fields: Any) -> Case:
    heads, queries, keys = kind.heads, sum(kind.queries), sum(kind.keys)
    elements = queries * heads.q * heads.dim + keys * heads.kv * (heads.dim + heads.value_dim)
    return Case(
        name=named(op, kind.dtype, *words, kind.words),
        input_bytes=elements * kind.dtype.size,
        output_bytes=queries * heads.q * heads.value_dim * kind.dtype.size,
        flops=kind.flops,
        **fields,
    )


def _shapes(kind: Kind, q_axes: Sequence[int], kv_axes: Sequence[int]) -> list[tuple[int, ...]]:
    """Of q, k and v, whose heads come after these axes."""
    q, kv, dim, value_dim = kind.heads
    return [(*q_axes, q, dim), (*kv_axes, kv, dim), (*kv_axes, kv, value_dim)]


def dense(kind: Kind, mask: str | None = None, heads_first: bool = False) -> Case:
    """Sequences of one length. `mask` is "padding", a boolean for each key, or "bias", to add."""
    batch, queries, keys = kind.batch, kind.queries[0], kind.keys[0]

    def operand(arena: Arena, batch: int, tokens: int, heads: int, dim: int) -> Any:
        if heads_first:
            return arena.random((batch, heads, tokens, dim), kind.dtype).swapaxes(1, 2)
        return arena.random((batch, tokens, heads, dim), kind.dtype)

    def inputs(arena: Arena) -> list[Any]:
        arrays = [operand(arena, *each) for each in _shapes(kind, (batch, queries), (batch, keys))]
        if mask == "padding":
            lengths = arena.generator.integers(keys // 2, keys, (batch, 1, 1, 1))
            arrays.append(arena.array(np.arange(keys) <= lengths))
        elif mask:
            arrays.append(arena.random((1, kind.heads.q, queries, keys), kind.dtype))
        return arrays

    def is_right(arena: Arena, inputs: Sequence[Any], result: Any, **options: Any) -> bool:
        def operands(sequence: int, head: int, kv_head: int) -> list[Any]:
            heads = zip((result, *inputs[:3]), (head, head, kv_head, kv_head), strict=True)
            parts = [each[sequence, :, index] for each, index in heads]
            if mask == "padding":
                added = arena.math.log(arena.wide(inputs[3][sequence, 0]))
                return [*parts, arena.math.broadcast_to(added, (queries, keys))]
            return [*parts, *(each[0, head] for each in inputs[3:])]

        return _is_right(arena, kind, operands, **options)

    options = kind.options
    return _case(
        "attention",
        kind,
        f"{batch}x{queries} queries, {keys} keys, {kind.heads}",
        mask and f"{mask} mask",
        heads_first and "heads first",
        inputs=inputs,
        ours=lambda q, k, v, mask=None: attention(q, k, v, mask=mask, **options),
        peers={"eager": peers.eager_peers(kind, has_mask=bool(mask))},
        is_right=is_right,
    )


def prefill(
    batch: int,
    tokens: int,
    heads: int,
    dim: int,
    causal: bool = False,
    softcap: float | None = None,
) -> Case:
    lengths = (tokens,) * batch
    kind = Kind(lengths, lengths, Heads(heads, heads, dim, dim), causal=causal, softcap=softcap)
    others: dict[str, dict[str, Peer]] = {
        "torch": {"cuDNN": peers.torch_sdpa(causal)},
        "numpy": {"NumPy": functools.partial(peers.numpy_attention, causal=causal)},
    }
    if softcap:
        others = {"torch": {"FlexAttention": peers.torch_flex(causal, softcap)}}
    shape = (batch, tokens, heads, dim)
    name = named("attention", kind.dtype, shape, kind.words, softcap and COMPILED)
    return dense(kind)._replace(name=name, peers=others)


def in_fp8(case: Case, first: int = 0, dtype: DType = float8_e4m3fn) -> Case:
    """A case in bfloat16 with q, k and v quantized, from the `first` on.

    PyTorch has no attention in FP8, so the peers take the same values in bfloat16.
    """

    def each_of_them(function: Callable[[Any], Any], inputs: Sequence[Any]) -> list[Any]:
        return [*inputs[:first], *map(function, inputs[first:3]), *inputs[3:]]

    def is_right(arena: Arena, inputs: Sequence[Any], result: Any) -> bool:
        check: Any = case.is_right
        values = each_of_them(dequantize, inputs)
        return bool(check(arena, values, result, rounding=_ROUNDING[float8_e4m3fn]))

    return case._replace(
        name=case.name.replace(bfloat16.name, named(first and "cache", dtype)),
        inputs=lambda arena: each_of_them(lambda each: quantize(each, dtype), case.inputs(arena)),
        peers={
            framework: {f"{name} in bfloat16": peer for name, peer in case.peers[framework].items()}
            for framework in case.peers.keys() - {"numpy"}
        },
        is_right=is_right,
        input_bytes=case.input_bytes // 2,
        for_peers=lambda *inputs: case.for_peers(
            *each_of_them(lambda each: dequantize(each, bfloat16), inputs)
        ),
    )


def packed(kind: Kind) -> Case:
    """Sequences that attend to themselves, one after another along one axis."""
    offsets, options = np.cumsum([0, *kind.keys], dtype=np.int32), kind.options
    tokens = sum(kind.keys)

    def inputs(arena: Arena) -> list[Any]:
        shapes = _shapes(kind, [tokens], [tokens])
        return [*(arena.random(shape, kind.dtype) for shape in shapes), arena.array(offsets)]

    def is_right(arena: Arena, inputs: Sequence[Any], result: Any) -> bool:
        def operands(sequence: int, head: int, kv_head: int) -> list[Any]:
            heads = zip((result, *inputs[:3]), (head, head, kv_head, kv_head), strict=True)
            return [each[offsets[sequence] : offsets[sequence + 1], index] for each, index in heads]

        return _is_right(arena, kind, operands)

    return _case(
        "attention",
        kind,
        f"{tokens} tokens packed from {kind.batch}, {kind.heads}",
        inputs=inputs,
        ours=lambda q, k, v, at: attention(q, k, v, q_offsets=at, kv_offsets=at, **options),
        peers={"eager": peers.eager_peers(kind, packed=True)},
        is_right=is_right,
    )


class _Pages(NamedTuple):
    """Caches of shuffled pages, with room for the longest sequence in each row of the table."""

    kind: Kind
    size: int

    @property
    def axes(self) -> tuple[int, int]:
        return self.kind.batch * math.ceil(max(self.kind.keys) / self.size), self.size

    @property
    def words(self) -> str:
        batch, keys, queries = self.kind.batch, max(self.kind.keys), self.kind.queries[0]
        return named(
            f"{batch}x{keys} keys,",
            self.kind.is_ragged and "ragged,",
            queries > 1 and f"{queries} queries,",
            self.size != _PAGE and f"pages of {self.size},",
        )

    def table_and_lengths(self, arena: Arena) -> list[Any]:
        table = arena.generator.permutation(self.axes[0]).reshape(self.kind.batch, -1)
        return [arena.array(np.array(each, np.int32)) for each in (table, self.kind.keys)]

    def gathered(self, arena: Arena, cache: Any, table: Any, sequence: int) -> Any:
        """One sequence's slots of a cache of (pages, page size, dim)."""
        pages = [int(page) for page in arena.wide(table[sequence]).tolist()]
        return arena.wide(cache)[pages].reshape(-1, cache.shape[-1])[: self.kind.keys[sequence]]

    def in_order(self, cache: Any, table: Any) -> Any:
        """PyTorch has no pages, so it is handed each sequence's keys side by side."""
        return cache[table].flatten(1, 2)[:, : max(self.kind.keys)].contiguous()


def paged(kind: Kind, page_size: int = _PAGE) -> Case:
    pages = _Pages(kind, page_size)

    def inputs(arena: Arena) -> list[Any]:
        shapes = _shapes(kind, (kind.batch, kind.queries[0]), pages.axes)
        return [*(arena.random(s, kind.dtype) for s in shapes), *pages.table_and_lengths(arena)]

    def is_right(arena: Arena, inputs: Sequence[Any], result: Any, **options: Any) -> bool:
        q, *caches, table, _ = inputs

        def operands(sequence: int, head: int, kv_head: int) -> list[Any]:
            return [
                *(each[sequence, :, head] for each in (result, q)),
                *(pages.gathered(arena, each[:, :, kv_head], table, sequence) for each in caches),
            ]

        return _is_right(arena, kind, operands, **options)

    return _case(
        "paged_attention",
        kind,
        pages.words,
        str(kind.heads),
        inputs=inputs,
        ours=functools.partial(paged_attention, **kind.options),
        peers={
            "torch": {"cuDNN, not paged": peers.torch_sdpa(causal=False)},
            "eager": peers.eager_peers(kind),
        },
        is_right=is_right,
        for_peers=lambda q, k, v, table, _: (q, pages.in_order(k, table), pages.in_order(v, table)),
    )


def decode(batch: int, keys: int, heads: int, kv_heads: int, dim: int) -> Case:
    """One new token a sequence."""
    return paged(Kind((1,) * batch, (keys,) * batch, Heads(heads, kv_heads, dim, dim)))


def latent_decode(batch: int, keys: int, heads: int, dtype: DType = bfloat16) -> Case:
    """As `decode`, over the latent cache of MLA."""
    all_heads = Heads(heads, 1, _LATENT_DIM, _LATENT_VALUE_DIM)
    kind = Kind((1,) * batch, (keys,) * batch, all_heads, dtype)
    pages, scale = _Pages(kind, _PAGE), _LATENT_DIM**-0.5

    def inputs(arena: Arena) -> list[Any]:
        shapes = (batch, 1, heads, _LATENT_DIM), (*pages.axes, _LATENT_DIM)
        return [*(arena.random(shape, dtype) for shape in shapes), *pages.table_and_lengths(arena)]

    def is_right(arena: Arena, inputs: Sequence[Any], result: Any) -> bool:
        q, cache, table, _ = inputs

        def operands(sequence: int, head: int, _: int) -> list[Any]:
            k = pages.gathered(arena, cache, table, sequence)
            return [result[sequence, :, head], q[sequence, :, head], k, k[:, :_LATENT_VALUE_DIM]]

        return _is_right(arena, kind, operands)

    peer = {
        "bmm and softmax": lambda q, keys: peers.torch_latent(q, keys, scale, _LATENT_VALUE_DIM)
    }
    return _case(
        "mla_decode",
        kind,
        pages.words,
        f"{heads} heads",
        inputs=inputs,
        ours=functools.partial(mla_decode, scale=scale),
        peers={"torch": peer, "eager": peer},
        is_right=is_right,
        for_peers=lambda q, cache, table, _: (q[:, 0], pages.in_order(cache, table)),
    )._replace(input_bytes=batch * keys * _LATENT_DIM * dtype.size)
