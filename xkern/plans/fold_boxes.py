"""The launch of kernels/fold_boxes.h, for lines that cannot be read and written in chunks."""

from __future__ import annotations

import math

from ..layout import Layout, Shape, memory_order
from ..plugin import Target
from . import box_costs, box_search
from .arguments import i32, record, strided
from .box import Job
from .box_params import boxed_array, boxes_params, part_offsets, parts_params, wrapped
from .box_parts import Parts
from .box_sizes import LEAST_FOLDED_PLACES
from .fold_walk import Fold, Lines
from .recipe import Recipe, instantiate
from .slices import launch_in_slices

_LAYER_WORTH = 2**18  # As FoldBoxes::LineBits.
_MERGE_SECONDS = 3.8e-6  # What two more launches add.


def box_passes(
    fold: Fold, lines: Lines, block: Shape, seconds: float, target: Target
) -> list[Parts]:
    """One that has whole lines, or that of their states and that of their elements.

    There are none if they take more than `seconds`.
    """
    x, out, results = (each and each.layout for each in lines[:3])
    assert x
    job = Job(
        x, out, block, fold.instructions, fold.state_bytes, results, value_bytes=fold.value_bytes
    )
    whole = box_search.fastest(job, seconds, target)
    *others, length = block
    is_long = length == x.shape[-1] >= LEAST_FOLDED_PLACES and math.prod(others) == 1
    seconds = (whole.seconds if whole else seconds) - _MERGE_SECONDS
    if is_long and out:
        finish = job._replace(state_bytes=0, added=states_layout(fold, x, 1))
        spare = seconds - box_costs.least_seconds(x, out, target)
        first = box_search.fastest(job._replace(out=None, results=None), spare, target)
        if first and (last := box_search.fastest(finish, seconds - first.seconds, target)):
            return [first.parts, last.parts]
    return [whole.parts] if whole else []


def states_layout(fold: Fold, x: Layout, runs: int) -> Layout:
    """For each of so many runs of the last axis."""
    last = x.ndim - 1
    return Layout.in_order((*x.shape[:-1], runs), fold.state, [last, *memory_order(x, range(last))])


def launch_boxes(recipe: Recipe, fold: Fold, lines: Lines, parts: Parts, stage: str) -> None:
    """`lines` has the axes of the job. `stage` names an xk::Pass."""
    job, cuts, x, out, states, *_ = boxes = parts.boxes
    results = lines.states if stage == "Fold" else lines.results
    strides = results.layout.strides if results else (0,) * len(cuts)
    between = [cuts[axis].of_blocks(job.block[axis]).step * strides[axis] for axis in boxes.order]
    slots = parts.slots(_LAYER_WORTH)
    if states:
        pairs = zip(slots, parts.by_block(states.shared_strides), strict=True)
        slots = [slot // _LAYER_WORTH * _LAYER_WORTH + byte for slot, byte in pairs]
    worths, _ = parts.fields
    common_places = sum(
        (cut.size - cut.step) * worth
        for cut, worth in zip(cuts, worths, strict=True)
        if cut.sharing > 1
    )
    *rooms, shared_bytes = parts.rooms
    # x stands in for any array that this pass does not have, and so does not look at.
    params = record(
        results=strided((results or lines.x).address, between[::-1]),
        last_block=i32(boxes.total - 1),
        x_offsets=part_offsets(parts, x),
        element_offsets=part_offsets(parts, out or x),
        team=i32(parts.lane_bits, parts.lines, parts.layers, boxes.cluster),
        common=wrapped(common_places, boxes.common_bytes),
        fold=fold.params,
        parts=parts_params(
            parts,
            parts.by_place(x.shared_strides),
            parts.by_place((out or x).shared_strides),
            slots,
            parts.by_block(strides),
        ),
        boxes=boxes_params(boxes),
        x=boxed_array(parts, x, lines.x, rooms[0]),
        elements=boxed_array(parts, out or x, lines.elements or lines.x, rooms[1]),
        states=boxed_array(parts, states or x, lines.states or lines.x, rooms[2]),
    )
    kernel = instantiate(
        f"{fold.name}_boxes",
        "kernels/fold_boxes.h",
        "xk::FoldBoxes",
        fold.type,
        f"xk::Pass::{stage}",
        parts.threads,
        f"xk::Team::{parts.team}",
        parts.held,
        prelude=f"#include <{fold.header}>",
    )
    recipe.add_to_summary(parts.summary)
    launch_in_slices(
        recipe, kernel, params, boxes.total, parts.threads, shared_bytes, boxes.cluster
    )
