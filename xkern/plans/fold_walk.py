"""A fold, the lines that it runs over, and where each of them starts."""

from __future__ import annotations

import math
from typing import NamedTuple

from ..dtypes import DTYPES, DType
from ..layout import MAX_RANK, VECTOR_BYTES, Layout, Shape, in_memory_order, memory_order
from .arguments import Constant, Field, axes, ceil_div, i32, i64, record, strided
from .interleaving import Interleaving, SideAxis
from .recipe import Operand
from .teams import MAX_RUN, Team

NO_PARAMS = Constant("B", 0)  # An empty C++ struct.


class Fold(NamedTuple):
    name: str  # Of the kernel.
    header: str
    type: str
    state_bytes: int
    rereads: bool  # Whether the elements that it writes depend on those that it read.
    params: Field = NO_PARAMS
    instructions: int = 6  # For each element, roughly.
    keeps_values: bool = False  # As xk::KeepsValues.
    value_bytes: int = 4

    @property
    def state(self) -> DType:
        """A stand-in of its size, for the layouts of scratch."""
        return DTYPES["uint32"]._replace(size=self.state_bytes)


class Lines(NamedTuple):
    """Lines along the last axis of `x`, and what is written for each element and for each line.

    `elements` has the shape of `x`. The others have that shape with a last axis that counts runs.
    """

    x: Operand
    elements: Operand | None = None
    results: Operand | None = None
    states: Operand | None = None  # The kernels' own, between two launches.

    @property
    def steps(self) -> list[int]:
        """The strides of `x` and of `elements` along a line."""
        return [each.layout.strides[-1] for each in (self.x, self.elements or self.x)]


class Walk(NamedTuple):
    """Where each run starts in each array, in as few axes as can be."""

    x: Layout
    elements: Layout | None
    results: Layout | None
    states: Layout | None
    short_axis: int  # The runs that are last along it have `short_length`, unless that is 0.
    short_length: int

    @classmethod
    def of(cls, lines: Lines, run: int) -> Walk:
        length = lines.x.layout.shape[-1]
        runs, short = (ceil_div(length, run), length % run) if run else (1, 0)
        x, elements = (
            each and with_last_axes(each, (runs, run * each.layout.strides[-1]))
            for each in lines[:2]
        )
        operands = [x, elements, lines.results, lines.states]
        present = [each.layout for each in operands if each]
        # Strides that keep the axis of the runs from being merged, if the last of them is short.
        marker = present[0]._replace(strides=(*[0] * (present[0].ndim - 1), int(short > 0)))
        *merged, marker = in_memory_order([*present, marker], range(marker.ndim))
        first, *others = (merged.pop(0) if each else None for each in operands)
        assert first
        short_axis = marker.strides.index(1) if short else 0
        return cls(first, others[0], others[1], others[2], short_axis, short)

    def order(self, run: int, blocks: int, per_block: int) -> Interleaving:
        """Of blocks that fold so many runs each, and write their elements and their results."""
        assert self.elements
        assert self.results
        size = self.results.dtype.size
        side = (SideAxis(extent, stride * size) for extent, stride in reversed(self.results.axes))
        run_bytes = run * (self.x.dtype.size + self.elements.dtype.size)
        return Interleaving.of(blocks, per_block, side, run_bytes)

    def packed_pitch(self, run: int) -> int | None:
        """From each contiguous run to the next, if they are evenly spaced and written densely."""
        x, elements, ndim = self.x.strides, self.elements and self.elements.strides, self.x.ndim
        if self.short_length:
            runs = self.x.shape[-1]
            dense = ((runs - 1) * run + self.short_length, run)[-ndim:]
            is_last = runs <= MAX_RUN and self.short_axis == ndim - 1
            return run if is_last and x == dense and elements in (None, x) else None
        if not run or not 1 <= ndim <= (2 if self.results else 1):
            return None
        runs = self.x.shape[-1]

        def spaced_by(pitch: int) -> Shape:
            return (runs * pitch, pitch)[-ndim:]

        is_even = x == spaced_by(x[-1]) and elements in (None, spaced_by(run))
        return x[-1] if is_even and (ndim == 1 or runs <= MAX_RUN) else None


def with_last_axes(operand: Operand, *last: tuple[int, int], skip: int = 0) -> Operand:
    """With `last` in place of the last axis, from `skip` elements along that axis on."""
    layout = operand.layout
    return operand.view([*layout.axes[:-1], *last], skip * layout.strides[-1])


def partials(x: Layout, runs: int, dtype: DType, team: Team) -> Layout:
    """Scratch for each run of each line of `x`, with the lines in the order of its memory."""
    order = memory_order(x, range(x.ndim - 1))
    order.insert(0 if team.across else len(order), x.ndim - 1)
    return Layout.in_order((*x.shape[:-1], runs), dtype, order)


def lines_params(
    fold: Fold,
    lines: Lines,
    run: int,
    team: Team,
    stash: tuple[int, int] = (0, 0),
    state_axis: tuple[int, int] = (0, 0),
    makes_way: bool = True,
    order: Interleaving | None = None,
) -> Field:
    """Those of xk::FoldLines after the first. `stash` is its slots and where it starts."""
    walk = Walk.of(lines, run)
    *shape, side_by_side = walk.x.shape or (1,)
    shape.append(ceil_div(side_by_side, team.lines))
    address, (begin, end) = lines.x.address, lines.x.layout.span

    def gap(layout: Layout | None) -> int:
        return layout.strides[-1] if layout and layout.ndim else 0

    def array(operand: Operand | None, layout: Layout | None) -> Field:
        outermost, *inner = *(layout.strides[:-1] if layout else ()), gap(layout) * team.lines
        unused = [0] * (MAX_RANK - 1 - len(inner))
        return strided((operand or lines.x).address, [outermost, *unused, *inner])

    short_axis, steps = walk.short_axis, lines.steps
    return record(
        x=array(lines.x, walk.x),
        elements=array(lines.elements, walk.elements),
        results=array(lines.results, walk.results),
        states=array(lines.states, walk.states),
        steps=i64(*steps, state_axis[1]),
        strides=i64(*(step * team.stride for step in steps)),
        gaps=i64(gap(walk.results), gap(walk.states)),
        axes=axes(shape[1:], capacity=MAX_RANK - 1),
        teams=i64(math.prod(shape)),
        short_place=i64(shape[short_axis] - 1 if walk.short_length else -1),
        side_by_side=i64(side_by_side),
        lowest=address.moved(begin + VECTOR_BYTES),
        highest=address.moved(end - 2 * VECTOR_BYTES),
        length=i32(run),
        short_axis=i32(len(shape) - 1 - short_axis if short_axis else MAX_RANK - 1),
        short_length=i32(walk.short_length),
        members=i32(team.members * team.cluster),
        runs=i32(state_axis[0]),
        shifts=i32(*team.shifts),
        stash=i32(*stash),
        makes_way=i32(makes_way),
        order=(order or Interleaving(1)).field,
        fold=fold.params,
    )
