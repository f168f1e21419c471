"""Where an attention kernel reads q, k and v: as they lie, or from copies that it can read."""

from __future__ import annotations

from typing import NamedTuple

from ..layout import VECTOR_BYTES, Layout
from ..problems import AttentionProblem
from .arguments import Address, round_up
from .copy import copy_into
from .copy_effects import Effects
from .recipe import Operand, Recipe

_WORD_BYTES = 4


class Operands(NamedTuple):
    """The arrays that a kernel reads: the call's own, or copies in scratch."""

    q: Operand
    k: Operand
    v: Operand

    @classmethod
    def of(cls, problem: AttentionProblem) -> Operands:
        return cls(
            *(Operand(Address(problem.slot(each)), getattr(problem, each)) for each in "qkv")
        )

    @classmethod
    def in_chunks(cls, recipe: Recipe, problem: AttentionProblem) -> Operands:
        q, k, v = cls.of(problem)
        q, k = in_chunks(recipe, q), in_chunks(recipe, k)
        return cls(q, k, k if problem.values_are_keys else in_chunks(recipe, v))

    @classmethod
    def with_caches_in_place(cls, recipe: Recipe, problem: AttentionProblem) -> Operands:
        q, k, v = cls.of(problem)
        return cls(in_chunks(recipe, q), k, v)


def caches_of(problem: AttentionProblem) -> tuple[Layout, ...]:
    return (problem.k,) if problem.values_are_keys else (problem.k, problem.v)


def has_caches_of_words(problem: AttentionProblem) -> bool:
    """Whether paged caches can be read where they lie only a word at a time.

    That is slower than by chunks, but a copy would be of every page, whoever it belongs to.
    """
    caches = caches_of(problem)
    return (
        problem.page_table is not None
        and all(has_rows_of_chunks(each, _WORD_BYTES) for each in caches)
        and not all(map(has_rows_of_chunks, caches))
    )


def has_rows_of_chunks(layout: Layout, chunk_bytes: int = VECTOR_BYTES) -> bool:
    *outer, (width, step) = layout.axes
    sizes = [count * layout.dtype.size for count in (width, *(stride for _, stride in outer))]
    return step == 1 and not any(size % chunk_bytes for size in (layout.alignment, *sizes))


def in_chunks(recipe: Recipe, operand: Operand) -> Operand:
    """Itself if its rows are whole and aligned chunks, or else a copy, padded by zeros."""
    layout = operand.layout
    if has_rows_of_chunks(layout) or not layout.size:
        return operand
    *outer, last = layout.stored.axes[:-1] + layout.axes[-1:]
    width = round_up(last[0], VECTOR_BYTES // layout.dtype.size)
    dense = Layout.dense([*(extent for extent, _ in outer), width], layout.dtype)
    copy = recipe.scratch_array(dense)
    copy_into(recipe, operand.view([*outer, last]), copy, Effects(fill=0))
    return copy._replace(layout=dense.broadcast_to((*layout.shape[:-1], width)))
