"""Finds the kernels that a target's planners choose, so that they can be built with no device."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from ..dtypes import DType, bfloat16, float16, float32, int32
from ..layout import VECTOR_BYTES, Layout
from ..ops import allreduce, lines, matmul, reduce, softmax
from ..plans import Recipe
from ..plans.arguments import round_up
from ..plans.recipe import Instance
from ..plugin import Target
from ..runtime.choice import choose_plan
from ..runtime.kernel import Kernel

_EXTENTS = (1, 8, 16, 24, 40, 64, 96, 128, 200, 256, 512, 768, 1024, 1500, 2048, 4096, 7168, 50257)
_DEPTHS = (0, 16, 64, 768, 4096, 14336, 65536)
_LINE_EXTENTS = (1, 8, 21, 64, 520, 1001, 4096, 50257, 2**22)


def matmul_problems() -> Iterator[Hashable]:
    """A grid of sizes, each with a seeded choice of types, layouts and batch."""
    random = np.random.default_rng(0)

    def matrix(rows: int, columns: int, dtype: DType, batch: tuple[int, ...]) -> Layout:
        by_columns, aligned = random.random(2) < (0.4, 0.75)
        lines, length = (columns, rows) if by_columns else (rows, columns)
        pitch = round_up(length, VECTOR_BYTES) if aligned else length | 1
        layout = Layout.dense((*batch, lines, pitch), dtype)._replace(shape=(*batch, lines, length))
        return layout.swapped if by_columns else layout

    for m, n, k in itertools.product(_EXTENTS, _EXTENTS, _DEPTHS):
        dtype = (float16, bfloat16)[random.integers(2)]
        result = (float16, bfloat16, float32)[random.integers(3)]
        batch = (32,) if random.random() < 0.1 else ()
        a, b = matrix(m, k, dtype, batch), matrix(k, n, dtype, batch)
        yield matmul.resolve(a, b, matrix(m, n, result, batch), None).problem


def line_problems() -> Iterator[tuple[str, Hashable]]:
    """Of reduce, allreduce and softmax: a grid of sizes, each with a seeded choice of the rest."""
    random = np.random.default_rng(0)

    def one_of(choices: Sequence[Any]) -> Any:
        return choices[int(random.integers(len(choices)))]

    for rows, columns, axis in itertools.product(_LINE_EXTENTS, _LINE_EXTENTS, (0, 1)):
        if rows * columns > 2**32:
            continue
        pitch = columns + one_of([0, 0, 0, 1])
        x = Layout((rows, columns), (pitch, 1), one_of(lines.FLOAT_TYPES))
        x = x.swapped if one_of([False, False, False, True]) else x
        flags = [bool(flag) for flag in random.random(3) < (0.9, 0.3, 0.3)]
        yield "softmax", softmax.resolve(x, None, axis, *flags).problem
        x, op = x._replace(dtype=one_of([*lines.FLOAT_TYPES, int32])), one_of(lines.OPERATORS)
        yield "reduce", reduce.resolve(x, None, op, axis, False, None).problem
        yield "allreduce", allreduce.resolve(x, None, op, one_of([None, None, 20, 64])).problem


def line_kernels(target: Target) -> list[Kernel]:
    """Of the kernels chosen for those problems, some that hold each class and each fold."""
    plans = (choose_plan(op, problem, target) for op, problem in line_problems())
    steps = (step for plan in plans if isinstance(plan, Recipe) for step in plan.steps)
    return representatives(
        list({step.kernel.source: step.kernel for step in steps}.values()), _fold_traits
    )


def chosen_kernels(target: Target) -> list[Kernel]:
    """Every distinct kernel in the plans of a wide range of problems."""
    kernels = {}
    for problem in matmul_problems():
        plan = choose_plan("matmul", problem, target)
        if isinstance(plan, Recipe):
            kernels.update({step.kernel.source: step.kernel for step in plan.steps})
    return list(kernels.values())


def instance(kernel: Kernel) -> str:
    """The template and arguments that a planner's kernel is made of."""
    assert isinstance(kernel, Instance)
    return kernel.type


def representatives(
    kernels: list[Kernel], traits_of: Callable[[Kernel], set[Hashable]] | None = None
) -> list[Kernel]:
    """A few kernels in which each tile class meets each value of each other template argument."""
    traits = {kernel: (traits_of or _traits)(kernel) for kernel in kernels}
    missing = set().union(*traits.values())
    picked = []
    while missing:
        picked.append(max(kernels, key=lambda kernel: len(traits[kernel] & missing)))
        missing -= traits[picked[-1]]
    return picked


def _traits(kernel: Kernel) -> set[Hashable]:
    template, _, listed = instance(kernel)[:-1].partition("<")
    arguments = re.findall(r"[\w:]+(?:<[^>]*>)?", listed)
    if template == "xk::UntiledMatmul":  # It has no classes, so it takes each way to read once.
        return {(template, *way) for way in enumerate(re.findall(r"Runs::\w+", listed))}
    tile_class = (template, *filter(str.isdigit, arguments))
    return {(tile_class, *argument) for argument in enumerate(arguments)}


def _fold_traits(kernel: Kernel) -> set[Hashable]:
    """Its class, which for softmax is told apart by what costs registers, and its fold's parts."""
    fold, _, kernel_class = instance(kernel).partition(">")
    costly = "softmax" in kernel.name and ("Capped" in fold or "double" in fold)
    kernel_class = re.sub(r"(true|false), [248],", r"\1, chunks,", kernel_class)
    return {("softmax" in kernel.name, costly, kernel_class), *fold.split(", ")}
