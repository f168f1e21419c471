"""Random large calls of the ops that memory limits, each beside a copy of as many bytes."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from ...dtypes import DType, bfloat16, float16, float32
from ...layout import Shape
from ...ops.blocks import Block
from .. import copies, reductions
from ..case import Case, Result
from ..report import markdown
from ..shares import beside_a_copy
from ..views import Permuted, View, listed, named
from .draws import Mix, shuffled
from .sizes import Draw
from .summary import left_out, speedups

# Only padding can exceed this, and is then drawn again. Sixteen such cases fit in 40 GB at once.
MOST_BYTES = 1.5e9
GOAL = 0.85
LAYOUTS = ("row-major", "permuted")

_LEAST_ELEMENTS, _MOST_ELEMENTS = 40_000_000, 160_000_000
_SMALLER_ON_THE_HOST = 10_000
_RANKS = [2, 2, 2, 3, 3, 4]
_DTYPES = [bfloat16, bfloat16, bfloat16, float16, float32, float32]
_BLOCKS: list[Block] = [(1, 128), (1, 32), (128, 128), (1, None), (None, 1), (128, 1)]
_ROUND, _PADDED_TO, _CAP = 64, 8, 30


class _Input(NamedTuple):
    shape: Shape
    dtype: DType
    view: View


def _shape(draw: Draw) -> Shape:
    """The axes share the elements at random, so that any of them may be tiny or vast."""
    scale = 1 if draw.large else _SMALLER_ON_THE_HOST
    least, most = _LEAST_ELEMENTS // scale, _MOST_ELEMENTS // scale
    rank = draw.pick(_RANKS)
    while True:
        weights = [draw.random.random() for _ in range(rank)]
        elements = draw.random.uniform(least, most)
        sizes = [max(2, round(elements ** (weight / sum(weights)))) for weight in weights]
        shape = tuple(
            round(size / _ROUND) * _ROUND if size > _ROUND and draw.chance(0.3) else size
            for size in sizes
        )
        if least <= math.prod(shape) <= most:
            return shape


def _permutation(draw: Draw, rank: int) -> Permuted:
    axes = list(range(rank))
    while axes == sorted(axes):
        draw.random.shuffle(axes)
    return Permuted(tuple(axes))


def _softmax(draw: Draw, x: _Input) -> Case:
    axis = draw.pick(range(len(x.shape)))
    return reductions.softmax_case(x.shape, axis, x.dtype, log=draw.chance(0.2), view=x.view)


def _capped_softmax(draw: Draw, x: _Input) -> Case:
    axis = draw.pick(range(len(x.shape)))
    case = reductions.softmax_case(x.shape, axis, x.dtype, _CAP, view=x.view)
    return case._replace(name=f"{case.name} cap {_CAP}")


def _reduce(draw: Draw, x: _Input) -> Case:
    return reductions.reduce_case(x.shape, draw.pick(range(len(x.shape))), x.dtype, "sum", x.view)


def _allreduce(draw: Draw, x: _Input) -> Case:
    width = min(draw.pick([x.shape[-1], 7, 32, 64, 100]), x.shape[-1])
    return reductions.allreduce_case(x.shape, width, x.dtype, "sum", x.view)


def _convert(draw: Draw, x: _Input) -> Case:
    return copies.convert_case(x.shape, x.dtype, view=x.view)


def _pad(draw: Draw, x: _Input) -> Case:
    *rows, columns = x.shape
    padded = (*rows, columns + _PADDED_TO - columns % _PADDED_TO)
    return copies.pad_case(x.shape, padded, x.dtype, x.view)


def _transpose(draw: Draw, x: _Input) -> Case:
    """To permute is all its work, so it counts with the row-major calls, and is named as one."""
    view = _permutation(draw, len(x.shape))
    name = named("transpose", x.dtype, view.stored(x.shape), f"to axes {listed(view.axes)}")
    return copies.packing_case(x.shape, x.dtype, view)._replace(name=name)


def _masked(draw: Draw, x: _Input) -> Case | None:
    mask = [draw.pick([1, size]) for size in x.shape]
    # One boolean would make it a plain copy, or a fill.
    return copies.where_case(x.shape, mask, x.dtype, x.view) if math.prod(mask) > 1 else None


def _quantize(draw: Draw, x: _Input) -> Case:
    return copies.quantize_case(x.shape, draw.pick(_BLOCKS), x.dtype, view=x.view)


def _with_transpose(draw: Draw, x: _Input) -> Case:
    matrix = math.prod(x.shape[:-1]), x.shape[-1]
    return copies.with_transpose_case(matrix, dtype=x.dtype, view=x.view and Permuted((1, 0)))


def _dequantize(draw: Draw, x: _Input) -> Case:
    return copies.dequantize_case(x.shape, draw.pick(_BLOCKS), to=x.dtype, view=x.view)


_Maker = Callable[[Draw, _Input], Case | None]
# The row of the summary that each kind of case counts in, and how many there are in each layout.
_KINDS: list[tuple[str, tuple[int, int], _Maker]] = [
    ("reduce", (33, 20), _reduce),
    ("allreduce", (16, 10), _allreduce),
    ("softmax", (41, 25), _softmax),
    ("softmax with a cap", (8, 5), _capped_softmax),
    ("convert", (16, 10), _convert),
    ("copy, padding or transposing", (16, 10), _pad),
    ("copy, padding or transposing", (16, 0), _transpose),
    ("copy with a mask", (16, 10), _masked),
    ("quantize", (49, 30), _quantize),
    ("quantize_with_transpose", (16, 10), _with_transpose),
    ("dequantize", (33, 10), _dequantize),
]


def _group(op: str, layout: str) -> str:
    return f"{op} ({layout})"


def _case(make: _Maker, layout: str, draw: Draw) -> Case | None:
    shape = _shape(draw)
    view = _permutation(draw, len(shape)) if layout == "permuted" else ""
    case = make(draw, _Input(shape, draw.pick(_DTYPES), view))
    # With the usual ending of such names, the filter "copy" would pick them all.
    return beside_a_copy(case)._replace(name=case.name) if case else None


def drawn_cases(seed: int, large: bool) -> list[tuple[str, Case]]:
    """Each case with its group, which holds its op and its layout."""
    mix: Mix = [
        (_group(op, layout), count, partial(_case, make, layout))
        for op, counts, make in _KINDS
        for layout, count in zip(LAYOUTS, counts, strict=True)
    ]
    return shuffled(mix, seed, large, MOST_BYTES)


def summary(results: Sequence[Result]) -> str:
    """How many calls of each op fall short of the goal, in each layout."""

    def figures(*ops: str) -> list[str]:
        cells = []
        for layout in LAYOUTS:
            shares = [share for op in ops for share in speedups(results, op=_group(op, layout))]
            cells.append(f"{sum(share < GOAL for share in shares)} of {len(shares)}")
            cells += [f"{of(shares):.0%}" if shares else "" for of in (statistics.median, min)]
        return cells

    heading = ["Call"]
    for layout in LAYOUTS:
        heading += [f"{layout.capitalize()}: short of {GOAL:.0%}, of all", "Median", "Least"]
    ops = dict.fromkeys(op for op, *_ in _KINDS)
    rows = [heading, *([op, *figures(op)] for op in ops), ["All", *figures(*ops)]]
    return "\n".join([markdown(rows), *left_out(results)])
