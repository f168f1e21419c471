"""xk.attention, xk.paged_attention and xk.mla_decode: three ways to state one problem."""

from __future__ import annotations

from typing import Any

from ..runtime.dispatch import run
from ..runtime.op import Op, Resolved
from .options import as_flag, require_integers
from .quantize import Quantized


def attention(
    q: Any,
    k: Any,
    v: Any,
    *,
    causal: bool = False,
    scale: float | None = None,
    softcap: float | None = None,
    window: tuple[int | None, int | None] | None = None,
    mask: Any = None,
    q_offsets: Any = None,
    kv_offsets: Any = None,
    return_lse: bool = False,
    out: Any = None,
) -> Any:
    """`softmax(q @ k.T * scale) @ v` for each head, without ever holding the scores.

    `q`, `k` and `v` are (batch, sequence, heads, dim), with any strides and a dim of up to 256.
    The heads of `q` are a multiple of the others', and the dim of `v` may differ. They are float16
    or bfloat16. `k` and `v`, or all three, may instead be FP8 as `xk.Quantized`, with one scale or
    one for each head and batch entry. The result has the type of `q`, or bfloat16 if that is FP8.

    With `q_offsets`, `q` is (tokens, heads, dim) and sequence b is its tokens from q_offsets[b] to
    q_offsets[b + 1]. `kv_offsets` does the same for `k` and `v`. Both are int32 or int64.

    Scores are scaled (by `dim ** -0.5` unless `scale` is given), capped to `softcap * tanh(s /
    softcap)`, and then masked. `causal` aligns the last query with the last key, unlike PyTorch's
    `is_causal`. `window=(left, right)` is inclusive and aligned the same way; None is no bound.
    `mask` is additive, or boolean with true for visible, and broadcasts to (batch, heads, queries,
    keys). A query that sees no key gives zeros.

    With `return_lse`, the result comes with the float32 natural log-sum-exp of each query's scores:
    (batch, heads, queries), or (heads, tokens) with `q_offsets`.
    """
    arrays = [q, k, v, mask, q_offsets, kv_offsets]
    return _run(PLAIN, arrays, 3, causal, scale, softcap, window, None, return_lse, out)


def paged_attention(
    q: Any,
    k_cache: Any,
    v_cache: Any,
    page_table: Any,
    lengths: Any,
    *,
    causal: bool = False,
    scale: float | None = None,
    softcap: float | None = None,
    window: tuple[int | None, int | None] | None = None,
    mask: Any = None,
    q_offsets: Any = None,
    return_lse: bool = False,
    out: Any = None,
) -> Any:
    """`xk.attention` over caches of (pages, page size, heads, dim). A page size is a power of two.

    Sequence b has the first lengths[b] slots of the pages page_table[b], its new tokens included.
    Both arrays are int32 or int64, and are never checked. Slots past a length may hold
    anything. A `mask` has a column for each slot of a row of `page_table`.
    """
    arrays = [q, k_cache, v_cache, mask, q_offsets, page_table, lengths]
    return _run(PAGED, arrays, 3, causal, scale, softcap, window, None, return_lse, out)


def mla_decode(
    q: Any,
    kv_cache: Any,
    page_table: Any,
    lengths: Any,
    *,
    scale: float,
    value_dim: int = 512,
    causal: bool = False,
    softcap: float | None = None,
    window: tuple[int | None, int | None] | None = None,
    mask: Any = None,
    q_offsets: Any = None,
    return_lse: bool = False,
    out: Any = None,
) -> Any:
    """`xk.paged_attention` over one latent cache of (pages, page size, dim) that all heads share.

    A slot is a key, of up to 576 columns, and its first `value_dim`, up to 512, are the value.
    """
    if type(value_dim) is not int:
        require_integers(value_dim, "value_dim")
    arrays = [q, kv_cache, mask, q_offsets, page_table, lengths]
    return _run(LATENT, arrays, 2, causal, scale, softcap, window, value_dim, return_lse, out)


def _run(
    ops: dict[tuple[bool, bool], Op],
    arrays: list[Any],
    operands: int,
    causal: Any,
    scale: Any,
    softcap: Any,
    window: Any,
    value_dim: Any,
    return_lse: Any,
    out: Any,
) -> Any:
    blocks = []
    if type(arrays[1]) is Quantized or Quantized in (type(arrays[0]), type(arrays[2])):
        for index, operand in enumerate(arrays[:operands]):
            if type(operand) is Quantized:
                arrays[index] = operand.data
                arrays.append(operand.scale)
                blocks.append(operand.block)
            else:
                arrays.append(None)
                blocks.append(None)
    if window is not None:
        window = tuple(window) if type(window) is list else window
        require_integers(window, "window")
    options = (causal, scale, softcap, window, value_dim, *blocks)
    if return_lse is False or not as_flag(return_lse, "return_lse"):
        arrays.append(out)
        run(ops[bool(blocks), False], arrays, options)
        return arrays[-1]
    arrays += (out, None)
    run(ops[bool(blocks), True], arrays, options)
    return arrays[-2], arrays[-1]


def _op(operands: tuple[str, ...], others: tuple[str, ...], scaled: bool, with_lse: bool) -> Op:
    inputs = (*operands, *others, *(f"{name}.scale" for name in operands if scaled))
    outputs = ("out", "lse") if with_lse else ("out",)

    def resolve(*arguments: Any) -> Resolved:
        from .attention_problem import resolve_attention  # Not at `import xkern`, which is timed.

        names = inputs + outputs
        layouts = dict(zip(names, arguments, strict=False))
        return resolve_attention(operands, layouts, *arguments[len(names) :])

    return Op("attention", inputs, outputs, resolve)


def _ops(operands: tuple[str, ...], *others: str) -> dict[tuple[bool, bool], Op]:
    """By whether there are scales, and a log-sum-exp. Each array of an op costs its calls time."""
    flags = (False, True)
    return {(scaled, lse): _op(operands, others, scaled, lse) for scaled in flags for lse in flags}


PLAIN = _ops(("q", "k", "v"), "mask", "q_offsets", "kv_offsets")
PAGED = _ops(("q", "k_cache", "v_cache"), "mask", "q_offsets", "page_table", "lengths")
LATENT = _ops(("q", "kv_cache"), "mask", "q_offsets", "page_table", "lengths")
