"""The cost model of the Hopper matrix product."""

from __future__ import annotations

from xkern.plans import Recipe
from xkern.plans.product import Product
from xkern.plugin import Declined, MatmulProblem, Target

from .launch import Config, build
from .tensor_map import BATCH_RANK


def plan(problem: MatmulProblem, target: Target) -> Recipe:
    if not problem.k or len(problem.batch) > BATCH_RANK:
        raise Declined("TMA cannot describe the operands")
    return build(Product.of(problem), Config(128, 256), target)
