"""Plans of xk.softmax."""

from __future__ import annotations

from ..plugin import Target
from ..problems import SoftmaxProblem
from .arguments import Address, Scalar, record
from .fold import fold_lines
from .fold_walk import Fold, Lines
from .recipe import Operand, Recipe

# For each element, in float32 and in float64.
_INSTRUCTIONS = {"Plain": (12, 42), "Signed": (12, 46), "Capped": (25, 170)}


def plan(problem: SoftmaxProblem, target: Target) -> Recipe:
    x, out, accumulator, positive_scale, capped, log = problem
    scores = "Capped" if capped else "Plain" if positive_scale else "Signed"
    fold = Fold(
        "xk_softmax",
        "kernels/softmax.h",
        f"xk::Softmax<{x.dtype.cpp}, {accumulator.cpp}, xk::Scores::{scores}, {int(log)}>",
        state_bytes=2 * accumulator.size,
        rereads=True,
        value_bytes=accumulator.size,
        instructions=_INSTRUCTIONS[scores][accumulator.size > 4],
        keeps_values=capped or accumulator.size == 8,
        params=record(scale=Scalar(2, accumulator), softcap=Scalar(3, accumulator)),
    )
    recipe = Recipe()
    fold_lines(recipe, fold, Lines(Operand(Address(0), x), Operand(Address(1), out)), target)
    return recipe
