"""How the boxes of kernels/box.h lie in their arrays, and in shared memory."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from ..layout import SECTOR_BYTES, VECTOR_BYTES, Layout, Shape
from .arguments import ceil_div
from .teams import span_bytes

MOST_NESTING = 3  # As in the kernel.
_LEAST_PERIOD_CHUNKS = 8  # Neighbouring lanes then move a whole line of the cache.


class Job(NamedTuple):
    """The arrays of a launch, along the same axes. `x` may be smaller than `out`."""

    x: Layout
    out: Layout | None
    block: Shape  # Of a line, or of the elements that share a scale.
    instructions: int  # For each element, in each pass.
    state_bytes: int = 0  # Of a line, if the launch finds its state.
    results: Layout | None = None  # One for each block.
    added: Layout | None = None  # What else it reads: one for each block, or else a mask.
    is_masked: bool = False
    value_bytes: int = 0  # Of an element in registers, if it is a pass of a fold and no copy.

    @property
    def folds(self) -> bool:
        return self.value_bytes > 0

    @property
    def shape(self) -> Shape:
        return (self.out or self.x).shape

    @property
    def written(self) -> Layout | None:
        """The larger of what it writes, but for states."""
        return self.out or self.results

    @property
    def needs_whole_lines(self) -> bool:
        return bool(self.state_bytes and self.written)

    @property
    def passes(self) -> int:
        """Over a box in shared memory."""
        return 2 if (self.state_bytes and self.out) or self.is_masked else 1


class Cut(NamedTuple):
    """Boxes along one axis, in places."""

    extent: int
    step: int
    size: int  # More than the step if they overlap.
    boxes: int
    sharing: int = 1  # How many neighbours divide one block.

    @classmethod
    def of(cls, extent: int, block: int, step: int, overlap: int = 0) -> Cut:
        """`step` divides `block` or is a multiple of it, unless that is the whole axis."""
        if step + overlap >= extent:
            return cls(extent, extent, extent, 1)
        if step < block < extent:
            return cls(extent, step, step, ceil_div(extent, block) * (block // step), block // step)
        count = ceil_div(extent - overlap, step)
        return cls(extent, step, step + overlap, count, count if step < block else 1)

    def of_blocks(self, block: int) -> Cut:
        """For an array that has an element for each."""
        extent, step = ceil_div(self.extent, block), ceil_div(self.step, block)
        return Cut(
            extent, step, min(extent, ceil_div(self.size, block)), self.boxes // self.sharing
        )

    def within(self, extent: int) -> Cut:
        return self._replace(extent=extent, size=min(self.size, extent))


class Period(NamedTuple):
    """After which a box's chunks are misaligned alike again, as xk::BoxedArray has it."""

    length: int  # In bytes along each row, or else in places of the longest nested axis.
    rows: int
    chunks: int  # Of each row.
    is_along_rows: bool


class Side(NamedTuple):
    """A whole box of one array. Strides count bytes."""

    element_bytes: int
    cuts: Sequence[Cut]
    strides: Shape
    span: Shape  # The axes along a row, the fastest first.
    nested: Shape  # Those along which it has several rows.
    nbytes: int  # Of a row.
    starts: int  # Every row starts at a multiple of so many bytes, up to a sector's.
    ends: int  # The same for its ends too, even in a box that the array cuts.
    alike_bytes: int  # Pitches in the two memories differ by a multiple of it.
    padded: int | None = None  # A nested axis whose pitch is a step more, to spare bank conflicts.

    @classmethod
    def of(cls, array: Layout, cuts: Sequence[Cut], is_read: bool) -> Side | None:
        """None if its rows lie along too many axes."""
        size = nbytes = array.dtype.size
        strides = tuple(stride * size for stride in array.strides)
        span, nested = [], []
        # Alignment is known up to a chunk's, and arrays that have that mostly have more.
        starts, lacks = math.gcd(SECTOR_BYTES, array.alignment % VECTOR_BYTES), 0
        for axis in sorted(range(len(cuts)), key=lambda axis: abs(strides[axis])):
            cut, stride = cuts[axis], strides[axis]
            starts = math.gcd(starts, stride * cut.step * (cut.boxes > 1))
            if cut.size == 1 or not stride:
                continue
            # Gaps are read along, if memory would deliver most of them anyway.
            if nbytes <= stride <= nbytes + is_read * min(nbytes, SECTOR_BYTES):
                span.append(axis)
                nbytes += (cut.size - 1) * stride
                lacks = math.gcd(lacks, (cut.extent - cut.size) * stride)
            else:
                nested.append(axis)
                starts = math.gcd(starts, stride)
        if len(nested) > MOST_NESTING:
            return None
        ends, alike = math.gcd(starts, nbytes, lacks), SECTOR_BYTES if is_read else VECTOR_BYTES
        return cls(size, cuts, strides, tuple(span), tuple(nested), nbytes, starts, ends, alike)

    @property
    def next_axis(self) -> int | None:
        """Along which the next box has what follows a row in memory."""
        reach = self.nbytes + SECTOR_BYTES
        cuts = enumerate(zip(self.cuts, self.strides, strict=True))
        near = (
            axis for axis, (cut, by) in cuts if cut.boxes > 1 and 0 < abs(by) * cut.step <= reach
        )
        return next(near, None)

    @property
    def rows(self) -> int:
        return math.prod(self.cuts[axis].size for axis in self.nested)

    @property
    def chunks(self) -> int:
        """The most that a row meets. The kernel cannot divide by 1."""
        return max(2, ceil_div(self.nbytes + -self.starts % VECTOR_BYTES, VECTOR_BYTES))

    @property
    def shared_strides(self) -> list[int]:
        strides = [stride * (axis in self.span) for axis, stride in enumerate(self.strides)]
        # Then no chunk holds parts of two rows.
        least = self.nbytes + -self.starts % VECTOR_BYTES
        for axis in self.nested:
            least += self.alike_bytes * (axis == self.padded)
            strides[axis] = least + (self.strides[axis] - least) % self.alike_bytes
            least = strides[axis] * self.cuts[axis].size
        return strides

    @property
    def shared_bytes(self) -> int:
        return span_bytes(sum(self.to_last(self.shared_strides)) + self.element_bytes)

    @property
    def longest_first(self) -> list[int]:
        """The nested axes, as the kernel has them."""
        return sorted(self.nested, key=lambda axis: -self.cuts[axis].size)

    def to_last(self, strides: Sequence[int]) -> list[int]:
        """From the first place along each axis."""
        return [(cut.size - 1) * stride for cut, stride in zip(self.cuts, strides, strict=True)]

    def period(self, threads: int) -> Period:
        """The one with the fewest series of chunks, each of which a thread must first find."""
        rows, chunks = self.rows, self.chunks
        most = max(_LEAST_PERIOD_CHUNKS, threads // rows // 2 * 2)
        along = Period(most * VECTOR_BYTES, rows, min(most, chunks), is_along_rows=True)
        if not self.nested:
            return along
        axis = self.longest_first[0]
        size, inner = self.cuts[axis].size, rows // self.cuts[axis].size
        unit = SECTOR_BYTES // math.gcd(SECTOR_BYTES, self.strides[axis])
        places = min(size, max(1, threads // (inner * chunks * unit)) * unit)
        across = Period(places, places * inner, chunks, is_along_rows=False)
        return min(across, along, key=lambda each: max(threads, each.rows * each.chunks))


class Boxes(NamedTuple):
    job: Job
    cuts: Sequence[Cut]
    x: Side
    out: Side | None
    added: Side | None
    results: Side | None = None  # Threads store these themselves.
    order: Shape = ()  # The axes that have several boxes, from block to block.

    @classmethod
    def of(cls, job: Job, cuts: Sequence[Cut]) -> Boxes | None:
        """None if the kernels cannot move such boxes."""
        read = [cut.within(extent) for cut, extent in zip(cuts, job.x.shape, strict=True)]
        blocks = read if job.is_masked else list(map(Cut.of_blocks, read, job.block))
        x = Side.of(job.x, read, is_read=True)
        out = job.out and Side.of(job.out, cuts, is_read=False)
        added = job.added and Side.of(job.added, blocks, is_read=True)
        if not x or bool(out) != bool(job.out) or bool(added) != bool(job.added):
            return None
        results = job.results and Side.of(job.results, blocks, is_read=False)
        # The offsets of a box's results are single words.
        pairs = zip(blocks, job.results.strides if job.results else (), strict=False)
        if sum((cut.size - 1) * abs(stride) for cut, stride in pairs) >= 2**31:
            return None
        return cls(job, cuts, x, out, added, results).ordered()

    def ordered(self, first: Sequence[int] | None = None) -> Boxes:
        """Neighbours in memory should be so in time too. By default the fewest go `first`."""
        if first is None:
            first = sorted(self.next_axes, key=lambda axis: self.cuts[axis].boxes)
        cut = [axis for axis, each in enumerate(self.cuts) if each.boxes > 1]
        clustered = [axis for axis in cut if self.cluster > 1 and self.cuts[axis].sharing > 1]
        cut.sort(key=lambda axis: abs((self.out or self.x).strides[axis]))
        return self._replace(order=tuple(dict.fromkeys([*clustered, *first, *cut])))

    @property
    def next_axes(self) -> set[int]:
        sides = filter(None, (self.x, self.out, self.added, self.results))
        return {axis for side in sides if (axis := side.next_axis) is not None}

    def distance(self, side: Side) -> float:
        """The bytes that blocks move between a row of one and what follows it in memory."""
        axis = side.next_axis
        if axis is None:
            return math.inf
        blocks = math.prod(self.cuts[each].boxes for each in self.order[: self.order.index(axis)])
        return (
            blocks * (self.job.x.nbytes + (self.job.out.nbytes if self.job.out else 0)) / self.total
        )

    @property
    def sizes(self) -> Shape:
        return tuple(cut.size for cut in self.cuts)

    @property
    def total(self) -> int:
        return math.prod(cut.boxes for cut in self.cuts)

    @property
    def cluster(self) -> int:
        return math.prod(cut.sharing for cut in self.cuts) if self.job.needs_whole_lines else 1

    @property
    def rooms(self) -> tuple[int, int, int, int]:
        """In shared memory: where x, the result and what is added start, and where they end."""
        x, out, added = (
            each.shared_bytes if each else 0 for each in (self.x, self.out, self.added)
        )
        out_start, added_start = (0, x) if self.shares_room else (x, x + out)
        return 0, out_start, added_start, added_start + added

    @property
    def shared_bytes(self) -> int:
        return self.rooms[-1]

    @property
    def overlap_axis(self) -> int | None:
        return next((axis for axis, cut in enumerate(self.cuts) if cut.size > cut.step), None)

    @property
    def common_bytes(self) -> int:
        """Of a row of the result, with the next box's."""
        if self.overlap_axis is None or not self.out:
            return 0
        cut = self.cuts[self.overlap_axis]
        return (cut.size - cut.step) * self.out.strides[self.overlap_axis]

    @property
    def shares_room(self) -> bool:
        """Whether the result takes the place of x in shared memory."""
        job = self.job
        is_alike = job.x == job.out and job.x.alignment == VECTOR_BYTES
        return bool(job.folds and is_alike and self.out and self.out.span == self.x.span)
