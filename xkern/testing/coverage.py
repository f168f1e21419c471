"""Finds the kernels that a target's planners choose, so that they can be built with no device."""

from __future__ import annotations

import itertools
import re
from collections.abc import Hashable, Iterator

import numpy as np

from ..dtypes import DType, bfloat16, float16, float32
from ..layout import VECTOR_BYTES, Layout
from ..ops import matmul
from ..plans import Recipe
from ..plans.arguments import round_up
from ..plugin import Target
from ..runtime.kernel import Kernel
from ..runtime.prepare import choose_plan

_EXTENTS = (1, 8, 16, 24, 40, 64, 96, 128, 200, 256, 512, 768, 1024, 1500, 2048, 4096, 7168, 50257)
_DEPTHS = (0, 16, 64, 768, 4096, 14336, 65536)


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
    return str(re.findall(r"using Instance = (.*);", kernel.source)[0])


def representatives(kernels: list[Kernel]) -> list[Kernel]:
    """A few kernels in which each tile class meets each value of each other template argument."""
    traits = {kernel: _traits(kernel) for kernel in kernels}
    missing = set().union(*traits.values())
    picked = []
    while missing:
        picked.append(max(kernels, key=lambda kernel: len(traits[kernel] & missing)))
        missing -= traits[picked[-1]]
    return picked


def _traits(kernel: Kernel) -> set[Hashable]:
    template, _, listed = instance(kernel)[:-1].partition("<")
    arguments = re.findall(r"[\w:]+(?:<[^>]*>)?", listed)
    tile_class = (template, *filter(str.isdigit, arguments))
    return {(tile_class, *argument) for argument in enumerate(arguments)}
