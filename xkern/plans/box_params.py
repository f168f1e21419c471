"""The parameters of kernels/box.h and kernels/box_parts.h."""

from __future__ import annotations

from collections.abc import Sequence

from ..layout import MAX_RANK, VECTOR_BYTES
from .arguments import Constant, Field, Record, ceil_div, divisor, i32, i64, record
from .box import MOST_NESTING, Boxes, Side
from .box_parts import MOST_DIGITS, ROUND, Parts
from .recipe import Operand
from .slices import tile_axes

_SOON_BYTES = 2**23  # The cache keeps what was read so far back.


def wrapped(*values: int) -> Field:
    """Unsigned words, in which negative numbers wrap around."""
    return Constant("I", *(value % 2**32 for value in values))


def boxes_params(boxes: Boxes) -> Field:
    """An xk::Boxes."""
    cuts, order, overlap_axis = boxes.cuts, boxes.order, boxes.overlap_axis
    return record(
        counts=tile_axes([cuts[axis].boxes for axis in reversed(order)]),
        sharing=_for_each_axis([divisor(cuts[axis].sharing) for axis in order], divisor(1)),
        overlap_axis=i32(-1 if overlap_axis is None else order.index(overlap_axis)),
    )


def boxed_array(parts: Parts, side: Side, array: Operand, room: int) -> Field:
    """An xk::BoxedArray."""
    cuts, strides, nested = side.cuts, side.strides, side.longest_first
    unused = [0] * (MOST_NESTING - len(nested))
    sizes = [cuts[axis].size for axis in nested] + [1] * len(unused)
    pitches = [strides[axis] for axis in nested] + unused
    shared_pitches = [side.shared_strides[axis] for axis in nested] + unused
    period, rows, chunks, is_along = side.period(parts.threads)
    worths, guards = parts.fields
    reaches = side.to_last(strides)
    below = -sum(reach for reach in reaches if reach < 0)

    def along(axis: int) -> Field:
        extent, step, size, *_ = cuts[axis]
        first_short = (extent - size) // step + 1
        is_nested = [axis == each for each in nested] + unused
        return record(
            strides=i64(strides[axis] * step, max(0, strides[axis])),
            end=i32(first_short, first_short * step + size - extent, step, size),
            per_place=wrapped(strides[axis] * (axis in side.span), *is_nested, worths[axis]),
        )

    return record(
        data=array.address,
        memory=Record([array.address.moved(each) for each in array.layout.span]),
        reaches=i64(below, below + sum(reaches) + side.element_bytes),
        period_bytes=i64(period * (1 if is_along else pitches[0])),
        pitches=i64(*pitches),
        period=i32(period, period * (1 if is_along else shared_pitches[0])),
        shared_pitches=i32(*shared_pitches),
        whole=wrapped(side.nbytes, *sizes, guards + sum(side.to_last(worths))),
        counts=i32(len(nested), is_along, rows, chunks),
        reciprocals=wrapped(*map(_reciprocal, (chunks, sizes[1], sizes[1] * sizes[2]))),
        room=i32(room),
        are_alone=i32(parts.boxes.distance(side) > _SOON_BYTES),
        are_whole=i32(side.ends % VECTOR_BYTES == 0),
        axes=_for_each_axis([along(axis) for axis in parts.boxes.order], along(0)),
    )


def part_offsets(parts: Parts, side: Side) -> Field:
    """An xk::Offsets."""
    stride = side.shared_strides[parts.axis] * parts.members
    return i32(*(step * stride for step in range(ROUND + 1)))


def parts_params(parts: Parts, *forms: Sequence[int]) -> Field:
    """An xk::Parts, given what each digit adds to each of its forms."""
    worths, guards = parts.fields
    digits, period = [], 1
    carried = [0] * (len(forms) + 1)  # A digit that goes up takes the one below it back to 0.
    for digit, *added in zip(parts.digits, *forms, parts.by_place(worths), strict=True):
        weights = (each - back for each, back in zip(added, carried, strict=True))
        digits.append(wrapped(_reciprocal(period), *weights))
        period, carried = period * digit.radix, [each * digit.radix for each in added]
    unused = [wrapped(0, *[0] * len(carried))] * (MOST_DIGITS - len(digits))
    return record(
        counts=i32(parts.total, len(digits)),
        fields=wrapped(guards, (guards & -guards) - 1),
        step=divisor(parts.members),
        longest=i32(parts.longest),
        digits=Record(digits + unused),
    )


def _reciprocal(number: int) -> int:
    return ceil_div(2**32, number)


def _for_each_axis(fields: list[Field], unused: Field) -> Field:
    return Record(fields + [unused] * (MAX_RANK - len(fields)))
