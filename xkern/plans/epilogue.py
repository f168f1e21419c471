"""What follows a main loop: the epilogue, and the launches that add partial sums."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from ..dtypes import DType, float32, float64, int32
from ..layout import SECTOR_BYTES, VECTOR_BYTES, Layout
from ..plugin import Target
from .arguments import (
    Field,
    Scalar,
    axes,
    ceil_div,
    divisor,
    i32,
    i64,
    number,
    record,
    round_up,
)
from .both import join_last_two
from .product import LAUNCH_SECONDS, Product, Scales, streaming_seconds
from .recipe import Operand, Recipe, instantiate

_SUM_THREADS = 256
_SUMS_IN_FLIGHT = 8
_MAX_TEAMS = 8
_READ_SECONDS = 0.4e-6
_ABSENT = i32(0)
_ACTIVATIONS = {
    None: "xk::Identity",
    "relu": "xk::Relu",
    "gelu": "xk::Gelu",
    "gelu_tanh": "xk::GeluTanh",
    "silu": "xk::Silu",
}


class Epilogue(NamedTuple):
    """An xk::Epilogue. `alpha` and `beta` are slots of the call's values, and 1 without."""

    a_scales: Scales | None = None
    b_scales: Scales | None = None
    bias: Operand | None = None
    c: Operand | None = None
    activation: str | None = None
    alpha: int | None = None
    beta: int | None = None

    @classmethod
    def of(cls, product: Product) -> Epilogue:
        slots = product.problem.slots
        alpha, beta = (slots.index(name) if name in slots else None for name in ("alpha", "beta"))
        return cls(
            _unless_along_k(product.a_scales),
            _unless_along_k(product.b_scales),
            product.bias,
            product.c,
            product.problem.activation,
            alpha,
            beta if product.c else None,
        )

    @property
    def is_plain(self) -> bool:
        return self == Epilogue()

    def cpp(self, value: DType) -> str:
        arguments = (
            value.cpp,
            f"xk::Scaling::{_scaling(self.a_scales)}",
            f"xk::Scaling::{_scaling(self.b_scales)}",
            f"xk::BiasBy::{_bias_by(self.bias)}",
            *(each.layout.dtype.cpp if each else "void" for each in (self.bias, self.c)),
            _ACTIVATIONS[self.activation],
        )
        return f"xk::Epilogue<{', '.join(arguments)}>"

    def field(self, value: DType) -> Field:
        return record(
            alpha=number(1, value) if self.alpha is None else Scalar(self.alpha, value),
            beta=number(1, value) if self.beta is None else Scalar(self.beta, value),
            a_scales=_scales_field(self.a_scales),
            b_scales=_scales_field(self.b_scales),
            bias=self.bias.field if self.bias else _ABSENT,
            c=self.c.field if self.c else _ABSENT,
        )


def _unless_along_k(scales: Scales | None) -> Scales | None:
    return scales if scales and not scales.vary_along_k else None


def _scaling(scales: Scales | None) -> str:
    if scales is None:
        return "None"
    blocks, stride = scales.array.layout.axes[-2]
    return "One" if blocks == 1 or not stride else "Each" if scales.block_rows == 1 else "Block"


def _scales_field(scales: Scales | None) -> Field:
    if scales is None:
        return _ABSENT
    block_rows = divisor(scales.block_rows, 64) if _scaling(scales) == "Block" else _ABSENT
    return record(array=scales.array.field, block_rows=block_rows)


def _bias_by(bias: Operand | None) -> str:
    if bias is None:
        return "None"
    by_row, by_column = bias.layout.strides[-2:]
    return "Column" if not by_row else "Element" if by_column else "Row"


class Results(NamedTuple):
    """Where a main loop stores: the result, or the partial sums of each split."""

    operand: Operand
    sum_type: DType
    epilogue: Epilogue = Epilogue()
    split_stride: int = 0

    @property
    def value_type(self) -> DType:
        """That of the epilogue's arithmetic."""
        out = self.operand.layout.dtype
        return float64 if float64 in (out, self.sum_type) else int32 if out == int32 else float32

    @property
    def cpp(self) -> str:
        epilogue = "" if self.epilogue.is_plain else f", {self.epilogue.cpp(self.value_type)}"
        return f"xk::Results<{self.operand.layout.dtype.cpp}{epilogue}>"

    @property
    def field(self) -> Field:
        place = record(array=self.operand.field, split_stride=i64(self.split_stride))
        if self.epilogue.is_plain:
            return place
        return record(epilogue=self.epilogue.field(self.value_type), place=place)


def sum_seconds(product: Product, splits: int, target: Target) -> float:
    """The time that writing and adding the partial sums of `splits` takes."""
    if splits == 1:
        return 0.0
    nbytes = splits * product.out.layout.size * product.sum_type.size
    waits = splits / (_MAX_TEAMS * _SUMS_IN_FLIGHT) * _READ_SECONDS
    return LAUNCH_SECONDS + waits + streaming_seconds(nbytes, target)


@contextmanager
def results(recipe: Recipe, product: Product, splits: int) -> Iterator[Results]:
    """Where the main loop that the block adds must store. Partial sums are added up after it."""
    final = Results(product.out, product.sum_type, Epilogue.of(product))
    if splits == 1:
        yield final
        return
    partials = _partials(recipe, product.out.layout, product.sum_type, splits)
    yield partials
    _add_up(recipe, partials, splits, final)


@contextmanager
def k_sums(recipe: Recipe, product: Product, parts: int) -> Iterator[Field]:
    """As `results`, an xk::KSums. The main loop must store each part of each row of each matrix."""
    assert product.sums is not None
    *batch, rows = product.sums.layout.axes
    as_row = product.sums.layout.with_axes([*batch, (1, 0), rows])
    # Matrices that share the operand have the same sums, and the first of them gives them.
    out = Operand(product.sums.address, as_row.stored)
    scales = _unless_along_k(product.a_scales if product.sums_of_a else product.b_scales)
    epilogue = Epilogue(b_scales=scales, c=out if product.problem.adds_sums else None)

    dense = Layout.dense(as_row.shape, product.sum_type).broadcast_to(as_row.shape)
    if parts == 1 and epilogue.is_plain and dense[:3] == as_row[:3]:  # Nothing is left to do.
        yield record(data=out.address, strides=i64(0, as_row.shape[-1]))
        return
    partials = _partials(recipe, as_row, product.sum_type, parts)
    address, layout = partials.operand
    yield record(data=address, strides=i64(partials.split_stride, layout.strides[-2]))
    _add_up(recipe, partials, parts, Results(out, product.sum_type, epilogue))


def _partials(recipe: Recipe, like: Layout, sum_type: DType, splits: int) -> Results:
    """Scratch for each split's sums, with rows of whole sectors."""
    *outer, columns = like.shape
    padded = Layout.dense((*outer, round_up(columns, SECTOR_BYTES // sum_type.size)), sum_type)
    operand = Operand(recipe.scratch(splits * padded.nbytes), padded._replace(shape=like.shape))
    return Results(operand, sum_type, split_stride=padded.size)


def _add_up(recipe: Recipe, partials: Results, splits: int, out: Results) -> None:
    """Add a launch for it, or share the one that was just added for the other partial sums."""
    *outer, columns = out.operand.layout.shape
    shape = (*outer, ceil_div(columns * out.sum_type.size, VECTOR_BYTES))
    runs = math.prod(shape)
    teams = min(_MAX_TEAMS, 1 << (ceil_div(splits, _SUMS_IN_FLIGHT) - 1).bit_length())
    arguments = (out.sum_type, out.cpp, _SUM_THREADS, _SUMS_IN_FLIGHT)
    params = record(
        partials=partials.field,
        out=out.field,
        axes=axes(shape),
        runs=i64(runs),
        columns=i64(columns),
        splits=i32(splits),
        splits_per_team=i32(ceil_div(splits, teams)),
        team_size=divisor(_SUM_THREADS // teams),
    )
    recipe.launch(
        instantiate("xk_sum_splits", "kernels/sum_splits.h", "xk::SumSplits", *arguments),
        record(first_block=i32(0), rest=params),
        ceil_div(runs, _SUM_THREADS // teams),
        _SUM_THREADS,
        _SUM_THREADS * VECTOR_BYTES,
    )
    join_last_two(recipe)
