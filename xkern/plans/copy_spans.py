"""The launch of kernels/copy_spans.h, which copies arrays whose fastest axes are short."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from ..dtypes import DType
from ..layout import MAX_RANK, SECTOR_BYTES, VECTOR_BYTES
from ..plugin import Target
from .arguments import (
    Constant,
    Field,
    Record,
    ceil_div,
    divisor,
    i32,
    i64,
    record,
    round_up,
    strided,
)
from .banks import BANK_BYTES, BANKS, bank_passes
from .copy_effects import OUT, SOURCE
from .recipe import Operand, Recipe, instantiate
from .slices import launch_in_slices, tile_axes
from .walk import Axis

MOST_SPAN_BYTES = 2**25  # Of a source. Boxes are a little quicker for more.
_SMALL_BYTES = 2**22  # Such a source needs many threads to finish soon.
# The chunks that each thread reads: of a small source, of another, and of a tile that would
# otherwise need too many threads.
_STEPS = 2, 4, 8
_THREADS = 128  # Unless spans would then be too short.
_WAVE, _MOST_THREADS = 64, 512
# The longest axis that a tile takes whole, and the bytes that its spans should then have in the
# source and in the result. The first that fits a block is used.
_CHOICES = (320, 256, 256), (320, 256, 128), (320, 128, 128), (136, 256, 256), (136, 256, 128)
_SMALL_CHOICES = (64, 64, 64), (136, 64, 64)  # Tried first on small arrays, for more tiles.
_LEAST_SPAN_BYTES, _LEAST_TILE_BYTES = 48, 2048
_MOST_RANK = 4
_FAR_MORE = 8
_GROUP = 8  # As in the kernel.
_GAP_SHIFTS = (31, *range(13, 6, -1))


class SpanTiles(NamedTuple):
    """Axes go by their numbers in `walk`."""

    source: Operand
    out: Operand
    walk: Sequence[Axis]
    read: list[int]  # The axes of a span of the source, the fastest first.
    written: list[int]
    places: dict[int, int]  # Of a tile, along each of those.
    given: int  # How much of the first axis the source has. The rest is padding.
    overlap: int = 0  # Places that tiles share along the last of `written`.

    @classmethod
    def of(
        cls, source: Operand, out: Operand, walk: Sequence[Axis], given: int, target: Target
    ) -> SpanTiles | None:
        """None if the arrays have no spans that make good tiles."""
        if given == 1:  # A lone element has no stride, and follows the others with any.
            walk = [walk[0]._replace(strides=(1, *walk[0].strides[1:])), *walk[1:]]
        reads = _span_axes([walk[0]._replace(extent=given), *walk[1:]], SOURCE, source)
        writes = _span_axes(walk, OUT, out)
        if not reads or not writes or len(walk) == MAX_RANK:
            return None
        is_small = source.layout.nbytes <= _SMALL_BYTES
        most_nested = 1 if is_small else 2  # Axes along which a tile has spans of one array.
        for short, *span_bytes in _SMALL_CHOICES * is_small + _CHOICES:
            # An axis that is the fastest in both arrays is never worth cutting.
            most = max(short, walk[reads[0]].extent) if reads[0] == writes[0] else short
            read, written = _until_longer(walk, reads, most), _until_longer(walk, writes, most)
            if {*read} == {*written} and read[-1] != written[-1]:
                # Whole matrices, which may follow each other in both arrays.
                more = [axis for axis in reads[len(read) :][:1] if axis in writes[len(read) :][:1]]
                read, written = read + more, written + more
            if max(len({*read} - {*written}), len({*written} - {*read})) > most_nested:
                continue
            whole = {axis: walk[axis].extent for axis in read[:-1] + written[:-1]}
            if given < walk[0].extent and (0 not in whole or read != written):
                continue
            tiles = (
                cls(source, out, walk, read, written, whole, given).cut(*span_bytes).overlapped()
            )
            if tiles.are_good and tiles.shared_bytes(tiles.gap_shift()) <= target.shared_bytes:
                return tiles
        return None

    def cut(self, source_bytes: int, out_bytes: int) -> SpanTiles:
        """With places along the last axis of each span, where those are still to be chosen."""
        places, tile_bytes = dict(self.places), _THREADS * self.wanted_steps * VECTOR_BYTES
        span_bytes = {SOURCE: source_bytes, OUT: out_bytes}
        free = {self.read[-1], self.written[-1]} - places.keys()

        def side_of(axis: int) -> int:
            sides = [side for side in (OUT, SOURCE) if axis in self.span(side)]
            return min(sides, key=lambda side: self.stride_bytes(axis, side))

        steps = {axis: self.walk[axis].strides[side_of(axis)] for axis in free}
        for axis in sorted(free, key=lambda axis: self.walk[axis].extent):
            extent, side = self.walk[axis].extent, side_of(axis)
            stride = self.stride_bytes(axis, side)
            room = tile_bytes / (self.size(SOURCE) * math.prod(places.values()))
            # Two spans that are still to be cut get as many elements each.
            elements = (room * math.prod(steps.values())) ** (1 / len(steps))
            wanted = int(max(elements / steps.pop(axis), span_bytes[side] / stride, 1))
            # Whole sectors, or better lines of the cache, if so few places make them.
            unit = SECTOR_BYTES // math.gcd(SECTOR_BYTES, stride)
            unit = unit if unit <= wanted else 1
            wanted -= wanted % (4 * unit if 8 * unit <= wanted else unit)
            places[axis] = min(extent, round_up(ceil_div(extent, ceil_div(extent, wanted)), unit))
        return self._replace(places=places)

    def overlapped(self) -> SpanTiles:
        """By a sector, if each would otherwise write parts of many."""
        axis = self.written[-1]
        places, stride = self.places[axis], self.stride_bytes(axis, OUT)
        can_meet = places < self.walk[axis].extent and places * stride % SECTOR_BYTES == 0
        if not (can_meet and self.slack and self.span_count(OUT) > 1):
            return self
        overlap = ceil_div(SECTOR_BYTES, stride)
        return self._replace(places={**self.places, axis: places + overlap}, overlap=overlap)

    @property
    def are_good(self) -> bool:
        shortest = min(self.length(side) * self.size(side) for side in (SOURCE, OUT))
        return (
            len(self.written) <= _MOST_RANK
            and self.threads <= _MOST_THREADS
            and shortest >= _LEAST_SPAN_BYTES
            and math.prod(self.places.values()) * self.size(SOURCE) >= _LEAST_TILE_BYTES
        )

    @property
    def wanted_steps(self) -> int:
        return _STEPS[0 if self.source.layout.nbytes <= _SMALL_BYTES else 1]

    def array(self, side: int) -> Operand:
        return self.source if side == SOURCE else self.out

    def size(self, side: int) -> int:
        return self.array(side).layout.dtype.size

    def stride_bytes(self, axis: int | None, side: int) -> int:
        return 0 if axis is None else self.walk[axis].strides[side] * self.size(side)

    def span(self, side: int) -> list[int]:
        return self.read if side == SOURCE else self.written

    def lines(self, side: int) -> tuple[int | None, int | None]:
        """The inner and the outer axis along which a tile has several spans of this array."""
        other = self.span(OUT if side == SOURCE else SOURCE)
        *_, inner, outer = None, None, *(axis for axis in other if axis not in self.span(side))
        return inner, outer

    def places_along(self, axis: int | None) -> int:
        return 1 if axis is None else self.places[axis]

    def span_count(self, side: int) -> int:
        return math.prod(map(self.places_along, self.lines(side)))

    def length(self, side: int) -> int:
        reach = sum((self.places[n] - 1) * self.walk[n].strides[side] for n in self.span(side))
        return 1 + reach - (side == SOURCE) * self.padding * self.walk[0].strides[side]

    @property
    def padding(self) -> int:
        return self.walk[0].extent - self.given

    @property
    def together(self) -> int:
        """As the kernel's Together. Each chunk of the result must then start such a group."""
        count = max(1, BANK_BYTES // self.size(SOURCE))
        line = self.walk[0]
        is_aligned = self.starts_in(OUT, VECTOR_BYTES) % (count * self.size(OUT)) == 0
        are_whole = line.extent % count == 0 and line.strides[SOURCE] == 1 and is_aligned
        return count if are_whole and self.padding else 1

    def step(self, axis: int) -> int:
        """Places from tile to tile."""
        return self.places.get(axis, 1) - self.overlap * (axis == self.written[-1])

    def starts_in(self, side: int, nbytes: int) -> int:
        """The most bytes that a span starts into an aligned stretch of `nbytes`."""
        span = self.span(side)
        jumps = [
            self.stride_bytes(number, side) * (self.step(number) if number in span else 1)
            for number, axis in enumerate(self.walk)
            if number not in span or self.places[number] < axis.extent
        ]
        # Alignment is known up to a chunk's, and arrays that have that mostly have more.
        return nbytes - math.gcd(nbytes, self.array(side).layout.alignment % VECTOR_BYTES, *jumps)

    @property
    def slack(self) -> int:
        return self.starts_in(OUT, SECTOR_BYTES) and SECTOR_BYTES // self.size(OUT) - 1

    @property
    def source_chunks(self) -> int:
        nbytes = self.length(SOURCE) * self.size(SOURCE) + self.starts_in(SOURCE, VECTOR_BYTES)
        return ceil_div(nbytes, VECTOR_BYTES)

    @property
    def steps(self) -> int:
        chunks = self.source_chunks * self.span_count(SOURCE)
        least = max(self.wanted_steps, chunks / _MOST_THREADS)
        return next((steps for steps in _STEPS if steps >= least), max(_STEPS))

    @property
    def threads(self) -> int:
        return round_up(ceil_div(self.source_chunks * self.span_count(SOURCE), self.steps), _WAVE)

    def shared_stride(self, axis: int | None) -> int:
        """No chunk holds parts of two spans."""
        if axis is None or axis in self.read:
            return self.stride_bytes(axis, SOURCE)
        inner, outer = self.lines(SOURCE)
        chunks = self.source_chunks
        if axis == outer and inner is not None:
            chunks = ceil_div(self.places[inner] * self.shared_stride(inner), VECTOR_BYTES)
        return (chunks | 1) * VECTOR_BYTES + self.stride_bytes(axis, SOURCE) % VECTOR_BYTES

    @property
    def carries(self) -> list[tuple[int, int]]:
        """After how many elements of a written span each comes, and the bytes that it adds."""
        return [
            (
                self.walk[slower].strides[OUT],
                self.shared_stride(slower) - self.places[faster] * self.shared_stride(faster),
            )
            for faster, slower in zip(self.written, self.written[1:], strict=False)
        ]

    def gap_shift(self) -> int:
        """The one with which the first lanes meet the fewest bank conflicts."""
        inner, outer = self.lines(OUT)
        along = outer if inner is None else inner
        spans, per_span = self.places_along(along), self.shared_stride(along)
        per_element, carries = self.shared_stride(self.written[0]), self.carries
        read = []
        for lane in range(BANKS):
            group, member = divmod(lane, _GROUP)
            place = (group // spans * _GROUP + member) * VECTOR_BYTES // self.size(OUT)
            carried = sum(place // period * nbytes for period, nbytes in carries)
            read.append(group % spans * per_span + place * per_element + carried)

        def conflicts(shift: int) -> int:
            return bank_passes(byte + (byte >> shift) * VECTOR_BYTES for byte in read)

        return min(_GAP_SHIFTS, key=conflicts)

    def shared_bytes(self, gap_shift: int) -> int:
        _, outer = self.lines(SOURCE)
        pitch = self.shared_stride(outer) or (self.source_chunks | 1) * VECTOR_BYTES
        used = self.places_along(outer) * pitch + VECTOR_BYTES
        return round_up(used + (used >> gap_shift) * VECTOR_BYTES, VECTOR_BYTES)

    def launch(self, recipe: Recipe, types: Sequence[DType], conversion: Field, fill: int) -> str:
        """`conversion` is the kernel's multiplier and whether it saturates."""
        walk, first = self.walk, self.written[-1]
        # With no second cut, a stand-in of one place.
        second = self.read[-1] if self.read[-1] != first else len(walk)
        listed = [*walk, Axis(1, (0,) * (OUT + 1))]
        order = [first, second, *(axis for axis in range(len(walk)) if axis not in self.places)]
        counts = [
            max(1, ceil_div(listed[axis].extent - self.overlap * (axis == first), self.step(axis)))
            for axis in order
        ]
        # Tiles that read parts of one cache line should be close in time, unless those that write
        # parts of one sector must be.
        is_tall = counts[1] > 1 and counts[0] > _FAR_MORE * counts[1]
        goes_across = is_tall and bool(self.overlap or not self.slack)

        def count(axis: int | None, whole: int, per_place: int) -> Field:
            """An xk::SpanCopy::Count that is `whole` in a whole tile."""
            shares = [per_place * (axis == cut) for cut in (first, second)]
            return i32(*shares, whole - sum(shares) * (0 if axis is None else self.places[axis]))

        def array(side: int) -> Field:
            last, lines = self.span(side)[-1], self.lines(side)
            inner = self.places_along(lines[0])
            between = [listed[axis].strides[side] * self.step(axis) for axis in reversed(order)]
            return record(
                tiles=strided(self.array(side).address, between),
                pitches=i64(*(self.stride_bytes(axis, side) // self.size(side) for axis in lines)),
                shared_pitches=i32(*map(self.shared_stride, lines)),
                inner=divisor(inner),
                spans=count(lines[1], self.span_count(side), inner),
                length=count(last, self.length(side), walk[last].strides[side]),
            )

        def cut(axis: int) -> Field:
            places = i32(self.step(axis), self.places.get(axis, 1))
            return record(extent=i64(listed[axis].extent), places=places)

        address, (begin, end) = self.source.address, self.source.layout.span
        carries = [
            record(reciprocal=Constant("I", ceil_div(2**32, period)), bytes=i32(added))
            for period, added in self.carries
        ]
        gap_shift = self.gap_shift()
        params = record(
            source=array(SOURCE),
            out=array(OUT),
            begin=address.moved(begin),
            end=address.moved(end),
            tiles=tile_axes(counts[::-1]),
            cuts=Record([cut(first), cut(second)]),
            goes_across=i32(goes_across),
            source_chunks=divisor(self.source_chunks),
            out_spans=divisor(self.span_count(OUT)),
            threads=i32(self.threads),
            slack=i32(self.slack),
            per_element=i32(self.shared_stride(self.written[0])),
            carries=Record(carries or [i32(0, 0)]),
            gap_shift=i32(gap_shift),
            padded_axis=i32(walk[0].extent, self.given) if self.padding else i32(0, 0),
            fill=Constant("Q", fill),
            conversion=conversion,
        )
        kernel = instantiate(
            "xk_copy_spans",
            "kernels/copy_spans.h",
            "xk::SpanCopy",
            *types,
            len(self.written),
            self.steps,
            self.padding > 0,
            self.together,
            any(self.lines(side)[0] is not None for side in (SOURCE, OUT)),
        )
        shared_bytes = self.shared_bytes(gap_shift)
        launch_in_slices(recipe, kernel, params, math.prod(counts), self.threads, shared_bytes)
        read, written = (f"{self.span_count(side)}x{self.length(side)}" for side in (SOURCE, OUT))
        return f"spans of {read} into spans of {written}"


def _span_axes(walk: Sequence[Axis], side: int, array: Operand) -> list[int]:
    """An array's axes from its fastest on, as far as they follow each other in memory.

    Gaps in the source are read along, if memory would deliver most of them anyway.
    """
    found: list[int] = []
    length = 1
    for number in sorted(range(len(walk)), key=lambda axis: abs(walk[axis].strides[side])):
        stride = walk[number].strides[side]
        gap = min(length, SECTOR_BYTES // array.layout.dtype.size) if side == SOURCE else 0
        if not length <= stride <= length + gap:
            break
        found.append(number)
        length += (walk[number].extent - 1) * stride
    return found


def _until_longer(walk: Sequence[Axis], numbers: list[int], most: int) -> list[int]:
    for count in range(1, len(numbers)):
        if math.prod(walk[number].extent for number in numbers[:count]) > most:
            return numbers[:count]
    return numbers
