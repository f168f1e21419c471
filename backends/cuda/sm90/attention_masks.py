"""What a `mask` adds to a plan of Hopper's attention: sm90/attention_masks.h."""

from __future__ import annotations

from typing import NamedTuple

from xkern.plans import Field, Operand, Recipe, i32, instantiate, record
from xkern.plans.arguments import Address, ceil_div, divisor, i64
from xkern.plans.attention_operands import in_chunks
from xkern.plans.attention_schedule import Schedule
from xkern.plans.attention_work import array
from xkern.plugin import VECTOR_BYTES, AttentionProblem, Layout, float16

from .attention_feed import by_head, token_map
from .attention_tiles import Tile, biases_of
from .tensor_map import can_read

_SURVEY_THREADS = 512


class Mask(NamedTuple):
    struct: str
    source: Field


def prepare_mask(
    recipe: Recipe, problem: AttentionProblem, tile: Tile, schedule: Schedule, counter: Field | None
) -> Mask:
    """Adds the launches that come before attention's own. One of them clears any `counter`."""
    mask = problem.mask and Operand(Address(problem.slot("mask")), problem.mask)
    queries = schedule.tiling.rows // schedule.packed
    if mask and not biases_of(problem):
        return _surveyed(recipe, mask, queries, tile.keys, counter)
    if counter:
        header = "backend/sm90/clear_counter.h"
        kernel = instantiate("xk_clear_counter", header, "xk::sm90::ClearCounter", "xk::u32")
        recipe.launch(kernel, counter, 1, 32)
    if mask:
        return _biases(recipe, mask, queries, tile)
    return Mask("xk::sm90::NoMask", i32(0))


def _surveyed(
    recipe: Recipe, mask: Operand, tile_queries: int, tile_keys: int, counter: Field | None
) -> Mask:
    batch, queries, heads, keys = mask.layout.stored.shape
    tiles, blocks = ceil_div(queries, tile_queries), ceil_div(keys, tile_keys)
    bits = Layout.dense((batch, heads, blocks, queries, VECTOR_BYTES), mask.layout.dtype)
    of_batch, of_heads, of_blocks, of_queries, _ = bits.broadcast_to(bits.shape).axes
    visibility = Layout.dense((batch, tiles, heads, blocks), mask.layout.dtype)
    surveyed = record(
        bits=array(
            recipe.scratch(bits.nbytes), bits.with_axes([of_batch, of_queries, of_heads, of_blocks])
        ),
        visibility=array(
            recipe.scratch(visibility.nbytes), visibility.broadcast_to(visibility.shape)
        ),
    )
    params = record(
        mask=array(*mask),
        surveyed=surveyed,
        counter=counter or i64(0),
        blocks=divisor(blocks),
        tiles=divisor(tiles),
        heads=divisor(heads),
        sizes=i32(tile_queries, queries, keys),
    )
    header = "backend/sm90/mask_survey.h"
    kernel = instantiate("xk_survey_mask", header, "xk::sm90::MaskSurvey", tile_keys)
    recipe.launch(kernel, params, visibility.size, _SURVEY_THREADS)
    return Mask(f"xk::sm90::BitMask<{tile_keys}>", surveyed)


def _biases(recipe: Recipe, mask: Operand, tile_queries: int, tile: Tile) -> Mask:
    layout = mask.layout
    if not can_read(by_head(mask.view(layout.stored.axes)).layout):
        mask = in_chunks(recipe, mask)
    *outer, (keys, _) = mask.layout.stored.axes
    halves = layout.dtype.size // float16.size
    axes = [*((extent, stride * halves) for extent, stride in outer), (keys * halves, 1)]
    in_halves = mask._replace(layout=mask.layout._replace(dtype=float16).with_axes(axes))
    box_lines = tile_queries if layout.strides[1] else 1
    source = record(
        map=token_map(in_halves, box_lines, "mask"),
        box_lines=i32(box_lines),
        is_streamed=i32(layout.stored.size == layout.size),
    )
    sizes = f"{tile.bias_lines(layout)}, {tile.keys}, {tile.bias_stages}"
    return Mask(f"xk::sm90::Biases<{layout.dtype.cpp}, {sizes}>", source)
