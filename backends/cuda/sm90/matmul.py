"""Chooses how Hopper computes a matrix product: with which kernel, and which way round."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from xkern.plans import Recipe
from xkern.plans.product import Product, with_host_seconds
from xkern.plugin import Declined, MatmulProblem, Target

from . import few_rows
from .config import GROUP_ROWS, THIN_ROWS, Config, Shape
from .launch import build
from .operands import copy_seconds
from .search import Search, quickest
from .tensor_map import BATCH_RANK

TILES = (
    *((64, n) for n in (32, 48, 64, 80, 96, 112, 128, 144, 160, 192, 256)),
    *((128, n) for n in range(64, 257, 16)),
    *((192, n) for n in (64, 96, 128, 160, 176, 192)),
)
# Weights by rows of activations.
WIDENING_TILES = (
    *((64, n) for n in (16, 32, 64, 128)),
    *((128, n) for n in (16, 32, 64, 96, 128, 160)),
)

_ONE_STEP = 64
_NARROWEST = TILES[0]
_MAX_EXTENT = 2**31 - 2**12  # Coordinates are 32-bit, and tiles reach past the end.


class Choice(NamedTuple):
    microseconds: float  # With those of the copies.
    config: Config
    shape: Shape
    copies: bool


def plan(problem: MatmulProblem, target: Target) -> Recipe:
    if not problem.k or max(problem.m, problem.n, problem.k) > _MAX_EXTENT:
        raise Declined(f"TMA takes extents from 1 to {_MAX_EXTENT}")
    product = Product.of(problem)
    if recipe := few_rows.plan(product, target):
        return recipe
    best = min(choices(product, target), key=lambda choice: choice[0], default=None)
    if best is None:
        return _with_portable_tile(product, target)
    estimate, config, shape, copies = best
    if len(problem.batch) > BATCH_RANK - shape.method.splits_floats:
        raise Declined("TMA has too few axes for the batch")

    seconds = with_host_seconds(estimate / 1e6, copies + (config.splits > 1))
    if _is_portable_quicker(product, seconds, copies, target):
        cause = "needs no copy for TMA" if copies else "leaves less of its tiles empty"
        raise Declined(f"the portable kernel {cause}, and is quicker")
    return build(product, config, target)


def _is_portable_quicker(product: Product, seconds: float, copies: bool, target: Target) -> bool:
    problem = product.problem
    if problem.tile or problem.batch_invariant:  # The latter's choice may not depend on m.
        return False
    is_small_batch = product.sizes[0] > 1 and max(problem.m, problem.n) <= GROUP_ROWS
    if not (copies or is_small_batch) and min(problem.m, problem.n, problem.k) > THIN_ROWS:
        return False
    from xkern.plans import matmul, matmul_untiled

    # Past a step or so, no loop over tiles beats one that TMA feeds from the operands themselves.
    is_short = problem.k <= _ONE_STEP
    kernels = (
        (matmul, matmul_untiled) if copies or is_short or is_small_batch else (matmul_untiled,)
    )
    return any(
        each < seconds for kernel in kernels for each, _ in kernel.estimates(product, target)
    )


def _with_portable_tile(product: Product, target: Target) -> Recipe:
    """For a `tile` or `split_k` that this kernel cannot take, and the portable one may."""
    from xkern.plans import matmul as portable

    try:
        return portable.plan(product.problem, target)
    except ValueError as error:
        held = [
            tile
            for m, n in sorted({*TILES, *(each[::-1] for each in TILES)})
            for tile in ((m, n, k) for k in (32, 64, 128))
            if any(choices(product._replace(problem=product.problem._replace(tile=tile)), target))
        ]
        raise ValueError(f"{error}; with wgmma it holds {', '.join(map(str, held))}") from None


def choices(product: Product, target: Target) -> Iterator[Choice]:
    """The quickest configuration of each search."""
    for transposed, search, copies in searches(product, target):
        if found := quickest(search, target):
            estimate, config = found
            config = config._replace(transposed=transposed)
            yield Choice(estimate + copies, config, search.shape, copies > 0)


def searches(product: Product, target: Target) -> Iterator[tuple[bool, Search, float]]:
    """Whether the operands are exchanged, the search, and the microseconds of their copies."""
    problem = product.problem
    splits = problem.split_k or (1 if problem.batch_invariant else None)
    for transposed, search in _ways_round(product):
        oriented = product.transposed if transposed else product
        copies = 1e6 * copy_seconds(oriented, search.shape, target)
        # Copies are in the cache already, and half-unit blocks that follow them spread unevenly.
        yield (
            transposed,
            search._replace(splits=splits or search.splits, may_overlap=not copies),
            copies,
        )


def _ways_round(product: Product) -> Iterator[tuple[bool, Search]]:
    problem = product.problem
    shapes = Shape.of(product), Shape.of(product.transposed)
    thinner = min(problem.m, problem.n)
    is_free = not (product.sums or problem.batch_invariant or problem.tile)
    widening = [index for index, shape in enumerate(shapes) if shape.method.widens]
    if widening and not problem.tile:
        shape = shapes[widening[0]]
        tiles = tuple((m, n) for m, n in WIDENING_TILES if n == 16 or shape.n > n // 2)
        yield bool(widening[0]), Search(shape, tiles, in_one_launch=not problem.split_k)
        if problem.batch_invariant:
            return
    if widening:  # Under many rows, it pays to widen the weights once, in a copy.
        transposed, is_free = not widening[0], False
    elif not is_free:  # Only a's rows can be summed.
        transposed = product.sums is not None and not product.sums_of_a
    elif shapes[0].method.transposes_a != shapes[1].method.transposes_a:  # That spares a copy.
        transposed = shapes[1].method.transposes_a
    elif thinner <= THIN_ROWS:  # Only m can be thin.
        transposed = problem.n < problem.m
    else:
        transposed = shapes[1].out_has_rows > shapes[0].out_has_rows
    shape, other = shapes[transposed], shapes[not transposed]
    tiles = _tiles_for(shape)
    if problem.tile:
        m, n = problem.tile[1::-1] if transposed else problem.tile[:2]
        tiles = ((m, n),) if (m, n) in TILES and problem.tile[2] == shape.method.step_k else ()
    yield transposed, Search(shape, tiles)

    half_fills = THIN_ROWS // 2 <= problem.n <= THIN_ROWS < problem.m
    if is_free and transposed and half_fills and other.out_has_rows:
        yield False, Search(other, (_NARROWEST,))

    # Either operand can pass through registers, and the other is copied. That may be the smaller.
    is_copy_smaller = other.method.transposes_a and shape.method.transposes_a and other.n < shape.n
    if is_free and is_copy_smaller and (other.out_has_rows or other.out_has_columns):
        yield not transposed, Search(other, _tiles_for(other))

    # The other way round, tiles may fill the chip better, but their stores hide behind nothing.
    stores_well = other.out_has_columns and other.out_size == 2 and not product.c
    stores_well &= not (other.has_epilogue and other.method.promotes)
    if is_free and not problem.split_k and thinner > THIN_ROWS and stores_well and other.b_k_major:
        yield not transposed, Search(other, _tiles_for(other), splits=1, in_one_wave=True)


def _tiles_for(shape: Shape) -> tuple[tuple[int, int], ...]:
    """Those that are not mostly empty."""
    return tuple(
        (m, n) for m, n in TILES if shape.m > m - GROUP_ROWS and (n <= 64 or shape.n > n // 2)
    )
