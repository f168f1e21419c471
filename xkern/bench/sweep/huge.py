"""The sweep's cases of 1 to 4 GB."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ...ops.quantize import Quantized, unchecked
from .. import attention, copies, products, reductions
from ..arenas import Arena
from ..case import Case
from .models import MODELS
from .sizes import Draw

_LEAST_BYTES, _MOST_BYTES = 1_100_000_000, 3_900_000_000
_PARTS = 16
_MODEL = MODELS["Llama 3 8B"]


def _rows(draw: Draw, make: Callable[[int], Case]) -> int:
    """How many make the case huge."""
    if not draw.large:
        return 2
    one, two = (make(rows).bytes for rows in (1, 2))
    return (draw.size(_LEAST_BYTES, _MOST_BYTES) - one) // (two - one)


def _of_rows(draw: Draw, make: Callable[[int], Case]) -> Case:
    """A case whose rows are independent. It is checked in parts, since float64 would not fit."""
    rows = _rows(draw, lambda rows: make(_PARTS * rows))
    part = make(rows)

    def cut(value: Any, first: int) -> Any:
        if isinstance(value, Quantized):
            return unchecked(cut(value.data, first), cut(value.scale, first), value.block)
        return value[first : first + rows]

    def is_right(arena: Arena, inputs: Sequence[Any], result: Any) -> bool:
        return all(
            part.is_right(arena, [cut(inputs[0], first), *inputs[1:]], cut(result, first))
            for first in range(0, _PARTS * rows, rows)
        )

    return _huge(make(_PARTS * rows)._replace(is_right=is_right))


def _huge(case: Case) -> Case:
    return case._replace(name=f"{case.name} (huge)")


def _layer(draw: Draw) -> Case:
    sides = draw.fitted(_MODEL.hidden, _MODEL.width)
    return _of_rows(draw, lambda tokens: products.product((tokens, *sides), "nt"))


def _decode(draw: Draw) -> Case:
    keys, dim = draw.fitted(draw.odd_or_round(2048, 16384), _MODEL.heads.dim)

    def make(batch: int) -> Case:
        return attention.decode(batch, keys, _MODEL.heads.q, _MODEL.heads.kv, dim)

    return _huge(make(_rows(draw, make)))


def _softmax(draw: Draw) -> Case:
    (vocabulary,) = draw.fitted(draw.model().vocabulary)
    return _of_rows(draw, lambda tokens: reductions.softmax_case((tokens, vocabulary), 1))


def _reduce(draw: Draw) -> Case:
    (columns,) = draw.fitted(draw.odd_or_round(256, 65536))
    return _of_rows(draw, lambda rows: reductions.reduce_case((rows, columns), 1))


def _transpose(draw: Draw) -> Case:
    (columns,) = draw.fitted(draw.odd_or_round(256, 65536))
    return _of_rows(draw, lambda rows: copies.transpose_case((columns, rows)))


def _quantize(draw: Draw) -> Case:
    (hidden,) = draw.fitted(draw.model().hidden)
    return _of_rows(draw, lambda tokens: copies.quantize_case((tokens, hidden), (1, 128)))


# By the group that each counts in.
CASES: dict[str, Callable[[Draw], Case]] = {
    "matmul, 16-bit": _layer,
    "paged_attention": _decode,
    "softmax": _softmax,
    "reduce": _reduce,
    "copy": _transpose,
    "quantize": _quantize,
}
