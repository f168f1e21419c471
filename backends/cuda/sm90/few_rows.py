"""Plans the product of a few rows of 16-bit activations with a large matrix of weights."""

from __future__ import annotations

from xkern.plans import Field, Operand, Recipe, i32, instantiate, record
from xkern.plans.arguments import ceil_div, divisor, i64, round_up
from xkern.plans.epilogue import results
from xkern.plans.product import Product, Scales, in_main_loop
from xkern.plugin import Target, bfloat16, float16

from .config import BARRIER_BYTES, STREAMED_BYTES, WAVE_ROWS, half_unit_bytes
from .method import LINE_BYTES
from .tensor_map import TensorMap, can_read
from .wgmma import PTX_TYPES

_ATOM_COLUMNS, _MAX_COLUMNS = 8, 16
_MATH_WAVES = 8
_SWIZZLE_BYTES = 1024
# Every unit reads all of the activations. With fewer rows of weights, it pays to split k instead.
_LEAST_UNIT_ROWS = 7
_LEAST_K = 512
# By the size of a weight. A narrower band reads longer stretches of each row, but reads the
# activations more often. The kernel takes no more than 64.
_MOST_BAND_ROWS = {1: 64, 2: 32}
_PREFETCH_BYTES = 4_000_000


def plan(product: Product, target: Target) -> Recipe | None:
    """None if the main kernel suits the product better."""
    problem = product.problem
    # This kernel adds in an order of its own, so a row's bits would depend on how many there are.
    if problem.batch_invariant or problem.tile or problem.split_k or product.sums:
        return None
    if problem.m < problem.n:
        product = product.transposed
    return _build(product, target) if _suits(product, target) else None


def _suits(product: Product, target: Target) -> bool:
    """From here on a is the weights, and b the activations."""
    matrices, rows, columns, k = product.sizes
    weight, activation = product.a.layout.dtype, product.b.layout.dtype
    scales, line_k = in_main_loop(product.a_scales), LINE_BYTES // weight.size
    return (
        matrices == 1
        and columns <= _MAX_COLUMNS
        and rows >= _LEAST_UNIT_ROWS * target.units
        and k >= _LEAST_K
        and k % line_k == 0
        and activation in (bfloat16, float16)
        and (weight == activation or (weight.size == 1 and weight.name in PTX_TYPES))
        and all(can_read(each.layout) for each in product[:2])
        and not in_main_loop(product.b_scales)
        and (not scales or _are_by_line(scales, line_k))
    )


def _are_by_line(scales: Scales, line_k: int) -> bool:
    """Whether each covers whole lines, and lies at a 32-bit offset."""
    reach = sum(extent * abs(stride) for extent, stride in scales.array.layout.axes)
    return scales.block_k % line_k == 0 and reach < 2**31


def _build(product: Product, target: Target) -> Recipe:
    _, rows, columns, k = product.sizes
    weight, activation = product.a.layout.dtype, product.b.layout.dtype
    scales, line_k = in_main_loop(product.a_scales), LINE_BYTES // weight.size
    lines, growth = k // line_k, activation.size // weight.size
    # With a block on every unit, the next kernel's blocks find room on every unit too.
    unit_bands = ceil_div(rows, _MOST_BAND_ROWS[weight.size] * target.units)
    bands = unit_bands * target.units
    box_rows, box_columns = round_up(ceil_div(rows, bands), 2), round_up(columns, _ATOM_COLUMNS)
    teams = _MATH_WAVES // ceil_div(box_rows, WAVE_ROWS)
    steps = ceil_div(lines, teams)

    copied_bytes = teams * (box_rows + growth * box_columns) * LINE_BYTES
    # The last team reads whole tiles, past the rows that were copied.
    stage_bytes = round_up(copied_bytes + -box_rows % WAVE_ROWS * LINE_BYTES, _SWIZZLE_BYTES)
    sum_bytes = 4 * _MATH_WAVES * box_columns * (WAVE_ROWS + 4)
    stages = (half_unit_bytes(target) - sum_bytes) // (stage_bytes + BARRIER_BYTES)
    step_bytes = target.units * teams * box_rows * LINE_BYTES

    recipe = Recipe(f"hopper few rows, {bands} bands, {teams} teams")
    with results(recipe, product, 1) as out:
        params = record(
            weights=TensorMap(_in_lines(product.a), line_k, box_rows, teams),
            activations=TensorMap(
                _in_lines(product.b), line_k // growth, box_columns, teams * growth
            ),
            sizes=i32(columns, lines, steps),
            bands=i32(bands, *divmod(rows, bands)),
            box_rows=i32(box_rows),
            teams=divisor(teams),
            ring=i32(stages, stage_bytes, copied_bytes),
            prefetched_steps=i32(min(steps, round(_PREFETCH_BYTES / step_bytes))),
            signal_step=i32(_signal_step(unit_bands * steps)),
            is_streamed=i32(product.a.layout.nbytes > STREAMED_BYTES),
            out=out.field,
            scales=_line_scales(scales, line_k),
        )
        kernel = instantiate(
            "xk_matmul_few_rows",
            "backend/sm90/few_rows.h",
            "xk::sm90::FewRows",
            *(weight, activation, box_columns, scales is not None, out.cpp, _MATH_WAVES),
        )
        shared_bytes = stages * (stage_bytes + BARRIER_BYTES) + sum_bytes
        recipe.launch(kernel, params, target.units, (_MATH_WAVES + 1) * target.lanes, shared_bytes)
    return recipe


def _signal_step(steps: int) -> int:
    """When the next kernel is let in: before the quickest unit ends, or that unit would get two of
    its blocks. Units drift apart as they go. Any sooner, and its prefetch slows this one's loads.
    """
    return steps - max(1, steps // 5 - 1)


def _in_lines(operand: Operand) -> Operand:
    """As (lines along k, rows, one line), so that one box can hold several lines of each row."""
    *_, rows, (k, _) = operand.layout.axes
    length = LINE_BYTES // operand.layout.dtype.size
    return operand.view([(k // length, length), rows, (length, 1)])


def _line_scales(scales: Scales | None, line_k: int) -> Field:
    """An xk::sm90::LineScales, which is unread where there are none."""
    return record(
        data=scales.array.address if scales else i64(0),
        strides=i32(*scales.array.layout.strides[-2:]) if scales else i32(0, 0),
        block_rows=divisor(scales.block_rows if scales else 1),
        block_lines=divisor(scales.block_k // line_k if scales else 1),
    )
