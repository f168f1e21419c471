"""What PyTorch and NumPy offer for attention. PyTorch is imported by the first call."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from .attention_kinds import Kind
from .peers import eager_and_compiled
from .product_peers import Peer


def torch_sdpa(causal: bool, by_cudnn: bool = True) -> Peer:
    """Takes (batch, sequence, heads, dim). Without cuDNN, PyTorch chooses the kernel."""

    def peer(q: Any, k: Any, v: Any, mask: Any = None) -> Any:
        from torch.nn.functional import scaled_dot_product_attention

        operands = q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2)
        return scaled_dot_product_attention(
            *operands, mask, is_causal=causal, enable_gqa=q.shape[2] != k.shape[2]
        ).transpose(1, 2)

    def with_cudnn(*inputs: Any) -> Any:
        from torch.nn.attention import SDPBackend, sdpa_kernel

        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            return peer(*inputs)

    return with_cudnn if by_cudnn else peer


def eager_peers(kind: Kind, has_mask: bool = False, packed: bool = False) -> dict[str, Peer]:
    """They take q, k, v and any mask, padded to the longest sequence unless they are packed."""
    queries, keys = max(kind.queries), max(kind.keys)
    if packed:
        return {"FlashAttention": _torch_flash(kind, packed), "SDPA, padded": _torch_padded(kind)}
    if kind.softcap:
        return {"bmm, tanh and softmax": _with_mask(kind, functools.partial(_torch_capped, kind))}
    hides_more = (
        kind.is_ragged or keys > (kind.window or keys) + 1 or (kind.causal and 1 < queries < keys)
    )
    causal = kind.causal and queries > 1 and not hides_more
    sdpa = torch_sdpa(causal, by_cudnn=False)
    peers = {"SDPA": _with_mask(kind, sdpa) if hides_more else sdpa}
    if not has_mask and kind.heads.dim == kind.heads.value_dim:
        peers["FlashAttention"] = _torch_flash(kind, packed)
    return peers


def _once_on_device(values: Any) -> Callable[[Any], Any]:
    """Gives these integers as a tensor on a device, and copies them there the first time alone."""

    @functools.cache
    def on(device: Any) -> Any:
        import torch

        return torch.tensor(values, dtype=torch.int32, device=device)

    return on


def _with_mask(kind: Kind, peer: Peer) -> Peer:
    """Hands `peer` a mask to add, which is made once, as a model does for all of its layers."""

    @functools.cache
    def mask(device: Any, dtype: Any) -> Any:
        import torch

        lengths = kind.keys if kind.is_ragged else kind.keys[:1]
        ends = torch.tensor(lengths, device=device)[:, None, None, None]
        queries, keys = max(kind.queries), torch.arange(max(kind.keys), device=device)
        own = ends - queries + torch.arange(queries, device=device)[:, None]
        hidden = ~kind.sees(own - keys) | (keys >= ends)
        # Kernels that take a mask want its rows aligned.
        room = torch.zeros(
            *hidden.shape[:-1], len(keys) + -len(keys) % 16, dtype=dtype, device=device
        )
        return room[..., : len(keys)].masked_fill_(hidden, -torch.inf)

    return lambda q, k, v: peer(q, k, v, mask(q.device, q.dtype))


def _torch_capped(kind: Kind, q: Any, k: Any, v: Any, mask: Any) -> Any:
    """No fused kernel of eager PyTorch has a cap."""
    assert kind.softcap
    batch, queries, heads, dim = q.shape
    grouped = q.transpose(1, 2).reshape(batch, kind.heads.kv, -1, dim)
    scores = (grouped @ k.permute(0, 2, 3, 1)).mul_(dim**-0.5 / kind.softcap).tanh_()
    scores = mask.add(scores.view(batch, heads, queries, -1), alpha=kind.softcap)
    out = scores.softmax(-1).view(batch, kind.heads.kv, -1, k.shape[1]) @ v.transpose(1, 2)
    return out.view(batch, heads, queries, -1).transpose(1, 2)


def _torch_flash(kind: Kind, packed: bool) -> Peer:
    """The FlashAttention inside PyTorch. It has windows and lengths, which SDPA does not offer."""
    queries, keys = max(kind.queries), max(kind.keys)
    left, right = (kind.window, 0) if kind.window else (None, None)
    q_starts, k_starts = (
        _once_on_device(np.cumsum([0, *lengths]).tolist())
        for lengths in (kind.queries, kind.keys if packed else [keys] * kind.batch)
    )
    lengths = _once_on_device(kind.keys)

    def peer(q: Any, k: Any, v: Any, *_: Any) -> Any:
        import torch

        starts, used = (None, None), None
        if packed or kind.is_ragged:
            starts = q_starts(q.device), k_starts(q.device)
        if kind.is_ragged and not packed:
            q, k, v, used = q.flatten(0, 1), k.flatten(0, 1), v.flatten(0, 1), lengths(q.device)
        return torch.ops.aten._flash_attention_forward.default(
            *(q, k, v, *starts, queries, keys, 0.0, kind.causal, False),
            window_size_left=left,
            window_size_right=right,
            seqused_k=used,
        )[0]

    return peer


def _torch_padded(kind: Kind) -> Peer:
    """For packed sequences where FlashAttention is missing: pad them, attend, and pack again."""
    longest, starts = max(kind.keys), np.cumsum([0, *kind.keys[:-1]])
    is_token = np.arange(longest) < np.array(kind.keys)[:, None]
    sources = _once_on_device(((starts[:, None] + np.arange(longest)) * is_token).tolist())
    places = _once_on_device(np.flatnonzero(is_token).tolist())
    sdpa = torch_sdpa(kind.causal, by_cudnn=False)
    attend = sdpa if kind.causal else _with_mask(kind, sdpa)

    def peer(q: Any, k: Any, v: Any, *_: Any) -> Any:
        out = attend(*(each[sources(q.device)] for each in (q, k, v)))
        return out.flatten(0, 1)[places(q.device)]

    return peer


def torch_flex(causal: bool, softcap: float) -> Peer:
    """FlexAttention, for inputs of one shape. Its mask of blocks is made once."""
    masks: list[Any] = []

    def capped(score: Any, *_: Any) -> Any:
        return softcap * (score / softcap).tanh()

    def attend(q: Any, k: Any, v: Any, mask: Any) -> Any:
        from torch.nn.attention.flex_attention import flex_attention

        operands = q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2)
        return flex_attention(*operands, score_mod=capped, block_mask=mask, enable_gqa=True)

    compiled = eager_and_compiled(attend)["torch.compile"]

    def peer(q: Any, k: Any, v: Any) -> Any:
        from torch.nn.attention.flex_attention import create_block_mask

        if causal and not masks:
            sizes = q.shape[1], k.shape[1]
            masks.append(create_block_mask(lambda b, h, i, j: i >= j, None, None, *sizes, q.device))
        return compiled(q, k, v, masks[0] if causal else None)

    return peer


def torch_latent(q: Any, keys: Any, scale: float, value_dim: int) -> Any:
    """`q` is (batch, heads, dim), and `keys` (batch, sequence, dim)."""
    return (q.bmm(keys.mT) * scale).softmax(-1).bmm(keys[..., :value_dim])


def numpy_attention(q: Any, k: Any, v: Any, causal: bool = False) -> Any:
    """With as many heads of keys as of queries."""
    queries, keys, values = (each.astype(np.float32).swapaxes(1, 2) for each in (q, k, v))
    scores = queries @ keys.swapaxes(2, 3) * np.float32(q.shape[-1] ** -0.5)
    if causal:
        scores = np.where(np.tri(q.shape[1], k.shape[1]) > 0, scores, np.float32(-np.inf))
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return (weights @ values / weights.sum(-1, keepdims=True)).swapaxes(1, 2).astype(q.dtype)
