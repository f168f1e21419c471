"""Attention as its reference, a few queries at a time so that no score matrix is ever whole."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xkern import reference
from xkern.plugin import AttentionProblem, Runner

from . import operands

_MOST_SCORES = 2**21  # At a time, unless one query's alone are more.
_MOST_QUERIES = 256  # At a time. The fewer, the more of the hidden keys are skipped.

Arrays = dict[str, NDArray[Any]]


def runner(problem: AttentionProblem) -> Runner:
    names = {*problem.slots, "v", "v_scales"}
    layouts = {name: layout for name in names if (layout := getattr(problem, name))}

    def run(stream: int, pointers: Sequence[int]) -> None:
        arrays = {
            name: layout.view(pointers[problem.slot(name)], layout.dtype.numpy)
            for name, layout in layouts.items()
        }
        if problem.q_offsets:  # Some tokens may belong to no sequence.
            for name, nothing in (("out", 0), ("lse", -np.inf)):
                if layout := layouts.get(name):
                    tokens = layout.with_axes(layout.axes[1:])
                    tokens.view(pointers[problem.slot(name)], layout.dtype.numpy)[...] = nothing
        for batch in _batches(problem, arrays):
            _attend(problem, batch)

    return run


def _batches(problem: AttentionProblem, arrays: Arrays) -> Iterator[Arrays]:
    """The arrays of runs of sequences whose lengths are equal."""
    step = 1
    if not (problem.q_offsets or problem.kv_offsets or problem.page_table):
        size = problem.heads * (problem.queries + problem.dim) * (problem.keys + problem.dim)
        step = max(1, _MOST_SCORES // size)
    for index in range(0, problem.batch, step):
        batch = {name: array[index : index + step] for name, array in arrays.items()}
        for offsets, packed in (("q_offsets", ("q", "out", "lse")), ("kv_offsets", ("k", "v"))):
            if offsets in arrays:
                tokens = reference.sequence_range(
                    arrays[offsets], index, arrays[packed[0]].shape[1]
                )
                batch.update({name: batch[name][:, tokens] for name in packed if name in batch})
        if problem.page_table:
            pages, length = arrays["page_table"][index], int(arrays["lengths"][index])
            for name in "kv":
                batch[name] = reference.paged_sequence(arrays[name], pages, length)[None]
        yield batch


def _attend(problem: AttentionProblem, arrays: Arrays) -> None:
    def by_heads(array: NDArray[Any]) -> NDArray[Any]:
        """A view as (batch, key heads, heads of each, tokens, last axis)."""
        batch, tokens, heads, last = array.shape
        split = array.reshape(batch, tokens, problem.kv_heads, heads // problem.kv_heads, last)
        return split.transpose(0, 2, 3, 1, 4)

    def values(name: str) -> NDArray[Any]:
        wide = operands.row_major_values(by_heads(arrays[name]))
        if (scales := arrays.get(f"{name}_scales")) is not None:
            with np.errstate(all="ignore"):
                wide *= scales[:, :, : wide.shape[2], None, None]
        return wide

    q, k, v = map(values, "qkv")
    queries, keys, window = q.shape[3], k.shape[3], (problem.left, problem.right)
    step = min(max(1, _MOST_SCORES // (len(q) * problem.heads * max(keys, 1))), _MOST_QUERIES)
    for first in range(0, queries, step):
        rows, centre = slice(first, first + step), first + keys - queries
        seen = reference.key_range(centre, min(centre + step, keys) - 1, keys, window)
        mask = by_heads(arrays["mask"])[..., rows, seen] if problem.mask else None
        scores = reference.attention_scores(
            q[..., rows, :], k[..., seen, :], problem.scale, problem.softcap, window, mask,
            centre - seen.start,
        )  # fmt: skip
        results, lse = reference.attention(scores, v[..., seen, :])
        operands.round_into(by_heads(arrays["out"])[..., rows, :], results)
        if problem.lse:
            by_heads(arrays["lse"][..., None])[..., rows, 0] = lse
