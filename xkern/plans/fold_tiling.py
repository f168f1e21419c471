"""How the tiles of kernels/fold_tiles.h lie in a fold's arrays, and in shared memory."""

from __future__ import annotations

import itertools
import math
from typing import NamedTuple

from ..layout import CACHE_LINE_BYTES, MAX_RANK, SECTOR_BYTES, VECTOR_BYTES, Layout, Shape
from .arguments import ceil_div, round_up
from .fold_walk import Fold, Lines, Walk
from .teams import INBOX_BYTES, span_bytes

PLACES, LINES, GROUPS = TILE_AXES = range(3)
_SMALL_TILE = 16384  # If the nearest axes have fewer elements, the longest other one is the groups.


class Grid(NamedTuple):
    """The arrays of a fold along the axes of a tile, and then along any others."""

    x: Layout
    elements: Layout | None
    results: Shape  # Their strides.
    state_bytes: int
    instructions: int  # For each element.

    @classmethod
    def of(cls, fold: Fold, lines: Lines) -> Grid | None:
        """None unless each array is contiguous along its lines, or else both across them."""
        length = lines.x.layout.shape[-1]
        walk = Walk.of(lines, length)
        assert walk.elements
        layouts = walk.x, walk.elements, walk.results or walk.x
        across = [each for each, step in zip(layouts, lines.steps, strict=False) if step != 1]
        order = list(range(walk.x.ndim))[::-1]
        side_by_side = [axis for axis in order if all(each.strides[axis] == 1 for each in across)]
        if across and not side_by_side:
            return None
        order.sort(key=lambda axis: axis not in side_by_side[:1])
        if length * math.prod(walk.x.shape[axis] for axis in order[:GROUPS]) < _SMALL_TILE:
            order[1:] = sorted(order[1:], key=lambda axis: -walk.x.shape[axis])
        missing = [(1, 0)] * (GROUPS - len(order))
        x, elements, results = (
            each.with_axes([(length, step), *(each.axes[axis] for axis in order), *missing])
            for each, step in zip(layouts, (*lines.steps, 0), strict=True)
        )
        if x.ndim > MAX_RANK:
            return None
        return cls(x, elements, results.strides, fold.state_bytes, fold.instructions)

    @property
    def shape(self) -> Shape:
        return self.x.shape

    @property
    def shares_room(self) -> bool:
        """Whether the elements can take the place of x in shared memory."""
        return self.x == self.elements and self.x.alignment == VECTOR_BYTES

    @property
    def element_bytes(self) -> int:
        """In shared memory, for each of a tile's."""
        written = 0 if not self.elements or self.shares_room else self.elements.dtype.size
        return self.x.dtype.size + written


class Side(NamedTuple):
    """A whole tile of one array: one span of memory, or a row at each place of one axis."""

    element_bytes: int
    span_strides: Shape  # Of the axes within a row, and 0 for the others.
    length: int
    row_axis: int | None = None
    rows: int = 1
    pitch: int = 0
    shared_pitch: int = 0
    pitch_step: int = 0  # The two pitches differ by a multiple of it.

    @classmethod
    def of(cls, array: Layout, sizes: Shape, alike_bytes: int) -> Side | None:
        """None if it is neither. Rows start alike, in both memories, in so many bytes."""
        strides, size = array.strides, array.dtype.size
        span_strides, length, apart, goes_on = [0, 0, 0], 1, [], True
        for axis in sorted(TILE_AXES, key=strides.__getitem__):
            if sizes[axis] == 1:
                continue
            if goes_on and strides[axis] == length:
                span_strides[axis], length = length, length * sizes[axis]
                goes_on = sizes[axis] == array.shape[axis]
            else:
                apart.append(axis)
        if len(apart) != 1:
            return None if apart else cls(size, tuple(span_strides), length)
        (axis,), step = apart, alike_bytes // size
        least = length + VECTOR_BYTES // size - 1  # Then no chunk holds parts of two rows.
        pitches = strides[axis], least + (strides[axis] - least) % step, step
        return cls(size, tuple(span_strides), length, axis, sizes[axis], *pitches)

    @property
    def shared_strides(self) -> list[int]:
        return [
            self.shared_pitch if axis == self.row_axis else stride
            for axis, stride in enumerate(self.span_strides)
        ]

    @property
    def shared_bytes(self) -> int:
        return span_bytes(((self.rows - 1) * self.shared_pitch + self.length) * self.element_bytes)

    @property
    def padded(self) -> Side:
        """With the next pitch that it may have, which may spare bank conflicts."""
        return self._replace(shared_pitch=self.shared_pitch + self.pitch_step)

    def is_ragged(self, nbytes: int) -> bool:
        """Whether rows start or end between two multiples of `nbytes`."""
        return math.gcd(self.pitch, self.length) * self.element_bytes % nbytes > 0


class Tiling(NamedTuple):
    grid: Grid
    sizes: Shape  # Of a tile.
    x: Side
    elements: Side | None
    cluster: int
    overlaps: Shape  # What a tile shares with the next.
    threads: int = 0
    # A line's team has this many neighbouring lanes, in each of this many layers.
    lanes: int = 1
    layers: int = 1
    is_short: bool = False  # Whether a thread takes a whole line, in a kernel for its length.

    @classmethod
    def of(
        cls, grid: Grid, sizes: Shape, cluster: int = 1, overlaps: Shape = (0, 0, 0)
    ) -> Tiling | None:
        """With its threads still to be chosen. None if the kernel cannot move such tiles."""
        x = Side.of(grid.x, sizes, SECTOR_BYTES)
        elements = grid.elements and Side.of(grid.elements, sizes, VECTOR_BYTES)
        if not x or (grid.elements and not elements):
            return None
        return cls(grid, sizes, x, x if grid.shares_room else elements, cluster, overlaps)

    def overlapped(self) -> Tiling | None:
        """By a sector, if blocks would otherwise write parts of many. None if they would not."""
        out, side = self.grid.elements, self.elements
        if not (out and side and side.rows > 1 and side.length > 1):
            return None
        axis = side.span_strides.index(max(side.span_strides))
        is_ragged = side.is_ragged(SECTOR_BYTES) or out.alignment < VECTOR_BYTES
        overlap = ceil_div(SECTOR_BYTES, side.span_strides[axis] * side.element_bytes)
        size = self.sizes[axis] + overlap * (axis == PLACES and self.cluster > 1)
        if not is_ragged or axis == GROUPS or not 3 * overlap <= size < out.shape[axis]:
            return None
        sizes = tuple(size if each == axis else self.sizes[each] for each in TILE_AXES)
        overlaps = tuple(overlap * (each == axis) for each in TILE_AXES)
        return self.of(self.grid, sizes, self.cluster, overlaps)

    @property
    def steps(self) -> list[int]:
        """From tile to tile, along each axis of the grid."""
        steps = [size - overlap for size, overlap in zip(self.sizes, self.overlaps, strict=True)]
        return steps + [1] * (len(self.grid.shape) - len(steps))

    @property
    def counts(self) -> list[int]:
        cuts = itertools.zip_longest(self.grid.shape, self.steps, self.overlaps, fillvalue=0)
        return [ceil_div(extent - overlap, step) for extent, step, overlap in cuts]

    @property
    def lines(self) -> int:
        return self.sizes[LINES] * self.sizes[GROUPS]

    @property
    def offsets(self) -> tuple[int, int, int]:
        """In shared memory: of x, of the elements, and of its end."""
        states = self.lines * (self.layers + (self.cluster if self.cluster > 1 else 0))
        states *= not self.is_short
        start = round_up(INBOX_BYTES + states * self.grid.state_bytes, CACHE_LINE_BYTES)
        end = start + self.x.shared_bytes
        if not self.elements or self.grid.shares_room:
            return start, start, end
        return start, end, end + self.elements.shared_bytes

    @property
    def summary(self) -> str:
        tile = f"{self.sizes[PLACES]} places of {self.lines} lines"
        return f"{self.cluster}x{self.threads} threads for tiles of {tile} in shared memory"
