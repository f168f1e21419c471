"""The parameters of sm90/attention_feed.h: how TMA reads attention's operands."""

from __future__ import annotations

import math

from xkern.plans import Field, Operand, Recipe, i32, record
from xkern.plans.attention_schedule import Schedule
from xkern.plugin import AttentionProblem, Declined

from .attention_tiles import PANEL_BYTES
from .tensor_map import TensorMap, can_read


def recipe_for(schedule: Schedule, remark: str = "") -> Recipe:
    rows, keys = schedule.tiling[:2]
    split = f", keys split in {schedule.parts}" * schedule.is_split
    recipe = Recipe(f"hopper {rows} rows{remark} by {keys} keys{split}")
    recipe.tile = (rows, keys)
    return recipe


def by_head(operand: Operand) -> Operand:
    """As (batch, heads, tokens, columns)."""
    batch, tokens, heads, columns = operand.layout.axes
    return operand.view([batch, heads, tokens, columns])


def token_map(operand: Operand, tokens: int, name: str) -> TensorMap:
    """Its boxes are a panel of some tokens of one head."""
    _require_readable(operand, name)
    return TensorMap(by_head(operand), PANEL_BYTES // operand.layout.dtype.size, tokens)


def query_map(q: Operand, schedule: Schedule) -> TensorMap:
    """Its boxes are a panel of a tile's rows."""
    _require_readable(q, "q")
    heads, tokens = schedule.packed, schedule.tiling.rows // schedule.packed
    return TensorMap(q, PANEL_BYTES // q.layout.dtype.size, heads, tokens)


def key_source(
    problem: AttentionProblem, operand: Operand, keys: int, is_streamed: bool, holds_values: bool
) -> Field:
    """An xk::sm90::KeySource."""
    box_lines = math.gcd(keys, operand.layout.shape[1]) if problem.page_table else keys
    return record(
        map=token_map(operand, box_lines, "v" if holds_values else "k"),
        box_lines=i32(box_lines),
        is_streamed=i32(is_streamed),
        clears_tails=i32(holds_values and bool(problem.page_table or problem.kv_offsets)),
    )


def _require_readable(operand: Operand, name: str) -> None:
    if not can_read(by_head(operand).layout):
        raise Declined(f"TMA takes no strides such as those of {name}")
