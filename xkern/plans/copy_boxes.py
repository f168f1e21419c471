"""The launch of kernels/copy_boxes.h, which copies arrays whose axes lie in different orders."""

from __future__ import annotations

from collections.abc import Sequence

from ..layout import Layout
from .arguments import Constant, Record, ceil_div, i32, record
from .box import Job
from .box_params import boxed_array, boxes_params, part_offsets, parts_params
from .box_parts import Parts
from .copy_effects import OUT, SCALES, SOURCE, WHERE, block_along
from .copy_work import Copy
from .recipe import Recipe, instantiate
from .slices import launch_in_slices
from .walk import Axis

_INSTRUCTIONS = {False: 2, True: 5}  # For each element, by whether it is converted.


def copy_job(copy: Copy, walk: Sequence[Axis]) -> Job | None:
    """None if boxes cannot do it."""
    where, lengths, _, scales, *_ = copy.effects
    if lengths or copy.keeps or not copy.source.layout.size:
        return None
    shape, bounds = [axis.extent for axis in walk], [copy.bound(axis) for axis in walk]

    def along(array: Layout, extents: Sequence[int], index: int) -> Layout:
        return array.with_axes([*zip(extents, (axis.strides[index] for axis in walk), strict=True)])

    block, added = shape, where and along(where.layout, bounds, WHERE)
    if scales:
        block = [min(axis.extent, block_along(axis, scales)) for axis in walk]
        added = along(scales.operand.layout, list(map(ceil_div, bounds, block)), SCALES)
    return Job(
        along(copy.source.layout, bounds, SOURCE),
        along(copy.out.layout, shape, OUT),
        tuple(block),
        _INSTRUCTIONS[copy.converts],
        added=added,
        is_masked=bool(where),
    )


def by_boxes(copy: Copy, recipe: Recipe, parts: Parts) -> str:
    job, _, x, out, added, *_ = boxes = parts.boxes
    where, _, fill, scales, *_ = copy.effects
    assert out
    *rooms, shared_bytes = parts.rooms
    in_added = parts.by_place if where else parts.by_block
    # With nothing added, the source stands in for what the kernel then does not look at.
    params = record(
        fill=Constant("Q", fill or 0),
        offsets=Record([part_offsets(parts, side) for side in (x, out, added or x)]),
        common_bytes=i32(boxes.common_bytes),
        reciprocal=i32(bool(scales and scales.reciprocal)),
        conversion=copy.conversion,
        parts=parts_params(
            parts,
            parts.by_place(x.shared_strides),
            parts.by_place(out.shared_strides),
            in_added((added or x).shared_strides),
        ),
        boxes=boxes_params(boxes),
        source=boxed_array(parts, x, copy.source, rooms[0]),
        out=boxed_array(parts, out, copy.out, rooms[1]),
        added=boxed_array(
            parts, added or x, where or (scales.operand if scales else copy.source), rooms[2]
        ),
    )
    kernel = instantiate(
        "xk_copy_boxes",
        "kernels/copy_boxes.h",
        "xk::CopyBoxes",
        parts.threads,
        parts.round,
        *copy.types,
        "xk::u8" if where else "float" if scales else "xk::Nothing",
        job.x.shape != job.shape,
        parts.mask_varies,
    )
    launch_in_slices(recipe, kernel, params, boxes.total, parts.threads, shared_bytes)
    return parts.summary
