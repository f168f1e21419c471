"""How a block's threads share a box in shared memory, as kernels/box_parts.h has it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..layout import CACHE_LINE_BYTES, Shape
from ..plugin import Target
from .arguments import ceil_div, round_up
from .banks import BANKS, bank_passes
from .box import Boxes, Side
from .teams import INBOX_BYTES, powers

MOST_DIGITS, ROUND = 7, 8  # As in the kernel.
_OWN_BYTES = 256  # As in the kernel.
_MOST_PARTS = 2**14  # Their layers then fit in a slot.
MOST_HELD = 32  # The words of values that a thread has registers for.


class Digit(NamedTuple):
    """One way in which parts differ: by `radix` steps of some places along an axis."""

    axis: int
    radix: int
    step: int
    is_within: bool  # Whether they stay in one block.


class Parts(NamedTuple):
    boxes: Boxes
    threads: int
    axis: int  # Along which a part lies,
    members: int  # with one of each so many places.
    digits: Sequence[Digit]  # Of a part's number, the lowest first.

    @property
    def total(self) -> int:
        return math.prod(digit.radix for digit in self.digits)

    @property
    def longest(self) -> int:
        return ceil_div(_block_in(self.boxes, self.axis), self.members)

    @property
    def lane_bits(self) -> int:
        """Those in which the lanes that merge one line's states differ."""
        bits, period = 0, 1
        for digit in self.digits[: self.lane_digits]:
            bits += (digit.radix - 1) * period * digit.is_within
            period *= digit.radix
        return bits

    @property
    def lane_digits(self) -> int:
        """How many are bits of a lane's index."""
        period = 1
        for number, digit in enumerate(self.digits):
            period *= digit.radix
            if BANKS % period:
                return number
        return len(self.digits)

    @property
    def layers(self) -> int:
        return math.prod(each.radix for each in self.digits[self.lane_digits :] if each.is_within)

    @property
    def lines(self) -> int:
        return math.prod(digit.radix for digit in self.digits if not digit.is_within)

    @property
    def is_in_lanes(self) -> bool:
        return self.layers == self.boxes.cluster == 1

    @property
    def held(self) -> int:
        """How many places of its part a thread keeps in registers, in a kernel for that many."""
        job, cuts, *_ = self.boxes
        # Whole lines of a few places, or an even share of blocks, are worth a kernel of their own.
        is_exact = self.longest * self.members == job.block[self.axis]
        places = self.longest if is_exact else round_up(self.longest, ROUND // 2)
        fits = places * job.value_bytes <= 4 * MOST_HELD
        if not (fits and job.needs_whole_lines):
            return 0
        shares_places = any(cut.sharing > 1 and cut.size > cut.step for cut in cuts)
        has_one_turn = self.total <= self.threads and not shares_places
        return places if self.is_in_lanes or has_one_turn else 0

    @property
    def round(self) -> int:
        """Its places. A copy's are such that there is no short one, if that can be."""
        if self.boxes.job.folds:
            return ROUND
        even = (steps for steps in range(ROUND, ROUND // 2, -1) if self.longest % steps == 0)
        return next(even, min(ROUND, self.longest))

    @property
    def mask_varies(self) -> bool:
        """Along a part."""
        job = self.boxes.job
        return bool(job.is_masked and job.added and job.added.strides[self.axis])

    @property
    def team(self) -> str:
        """An xk::Team."""
        if not self.held:
            return "Any"
        return "Block" if not self.is_in_lanes else "Lanes" if self.lane_bits else "Thread"

    @property
    def rooms(self) -> list[int]:
        """Those of the boxes, after what the block keeps for itself."""
        job, *_ = boxes = self.boxes
        exchanged = 0
        if job.state_bytes and not self.is_in_lanes:
            slots = self.layers + (boxes.cluster if boxes.cluster > 1 else 0)
            exchanged = INBOX_BYTES + self.lines * slots * job.state_bytes
        first = round_up(_OWN_BYTES + exchanged, CACHE_LINE_BYTES)
        return [first + room for room in boxes.rooms]

    @property
    def fields(self) -> tuple[Shape, int]:
        """What a place along each axis is worth in a word of coordinates, and its guards.

        A field holds every place of every part, even of those that overhang the box.
        """
        sizes = self.boxes.sizes
        worths, guards, worth = [0] * len(sizes), 0, 1
        for axis in sorted(range(len(sizes)), key=lambda axis: axis != self.axis):
            last = sum((each.radix - 1) * each.step for each in self.digits if each.axis == axis)
            last += (self.longest - 1) * self.members * (axis == self.axis)
            guard = worth << max(last, sizes[axis] - 1).bit_length()
            worths[axis], guards, worth = worth, guards + guard, 2 * guard
        return tuple(worths), guards

    @property
    def summary(self) -> str:
        sizes = "x".join(str(size) for size in self.boxes.sizes if size > 1) or 1
        return f"{self.boxes.cluster}x{self.threads} threads for boxes of {sizes} in shared memory"

    def by_place(self, strides: Sequence[int]) -> list[int]:
        """What each digit adds to an offset with these strides."""
        return [digit.step * strides[digit.axis] for digit in self.digits]

    def by_block(self, strides: Sequence[int]) -> list[int]:
        """The same, in an array that has an element for each block."""
        return [
            0
            if each.is_within
            else each.step // _block_in(self.boxes, each.axis) * strides[each.axis]
            for each in self.digits
        ]

    def slots(self, layer_worth: int) -> list[int]:
        """What each digit adds to a line's number and its layer's, in one word."""
        worths, added = [1, layer_worth], []
        for number, digit in enumerate(self.digits):
            is_lane = digit.is_within and number < self.lane_digits
            added.append(0 if is_lane else worths[digit.is_within])
            worths[digit.is_within] *= 1 if is_lane else digit.radix
        return added

    def of_first_lanes(self, added: Sequence[int]) -> list[int]:
        offsets = [0]
        for digit, each in zip(self.digits, added, strict=True):
            places = range(min(digit.radix, ceil_div(BANKS, len(offsets))))
            offsets = [offset + at * each for at in places for offset in offsets]
        return offsets[:BANKS]

    def bank_passes(self, side: Side) -> int:
        """For an element in each of the first lanes."""
        return bank_passes(self.of_first_lanes(self.by_place(side.shared_strides)))

    def fit(self, target: Target) -> bool:
        _, guards = self.fields
        return (
            self.total <= _MOST_PARTS and guards < 2**32 and self.rooms[-1] <= target.shared_bytes
        )


def _block_in(boxes: Boxes, axis: int) -> int:
    return min(boxes.job.block[axis], boxes.cuts[axis].size)


def sharings(boxes: Boxes, threads: int) -> Iterator[Parts]:
    """The ways worth weighing."""
    sizes = boxes.sizes
    blocks = [_block_in(boxes, axis) for axis in range(len(sizes))]
    longest = max(blocks)
    axes = [axis for axis, block in enumerate(blocks) if 4 * block >= min(longest, 64)]
    for axis in sorted(axes, key=lambda axis: -blocks[axis])[:2]:
        others = math.prod(sizes) // blocks[axis]
        counts = set(powers(1, BANKS))
        for lanes, turns in ((1, 1), (1, 2), (4, 1), (8, 1), (BANKS, 1)):
            counts.add(lanes * max(1, turns * threads // (others * lanes)))
        for members in sorted(counts):
            is_even = blocks[axis] % members == 0 or blocks[axis] == sizes[axis]
            is_busy = 2 * others * members > threads or 2 * members > blocks[axis]
            is_long = blocks[axis] >= 8 * members or others * members <= threads or members == 1
            if members <= blocks[axis] and is_even and is_busy and is_long:
                for digits in _orders(boxes, blocks, axis, members):
                    yield Parts(boxes, threads, axis, members, digits)


def _orders(
    boxes: Boxes, blocks: Sequence[int], along: int, members: int
) -> list[tuple[Digit, ...]]:
    """The digits as either array has them, after a few places along any one axis."""
    digits = [
        digit
        for axis, (size, block) in enumerate(zip(boxes.sizes, blocks, strict=True))
        for digit in (
            Digit(axis, members if axis == along else block, 1, True),
            Digit(axis, ceil_div(size, block), block, False),
        )
        if digit.radix > 1
    ]
    orders: set[tuple[Digit, ...]] = set()
    written = boxes.out.shared_strides if boxes.out else boxes.results and boxes.results.strides
    for strides in filter(None, (boxes.x.shared_strides, written)):
        digits.sort(key=lambda digit: digit.step * abs(strides[digit.axis]) or math.inf)
        orders.add(tuple(digits))
        for lead in digits:
            has_one_block = blocks[lead.axis] == boxes.sizes[lead.axis]
            may_overhang = not lead.is_within or (has_one_block and lead.axis != along)
            rest = [digit for digit in digits if digit != lead]
            for radix in (
                {4, 8, min(BANKS, lead.radix & -lead.radix), BANKS} if lead.is_within else (4, 8)
            ):
                if radix == lead.radix:
                    orders.add((lead, *rest))
                elif 1 < radix < lead.radix and (may_overhang or lead.radix % radix == 0):
                    last = lead._replace(radix=ceil_div(lead.radix, radix), step=lead.step * radix)
                    orders.add((lead._replace(radix=radix), *rest, last))
    return sorted(each for each in orders if len(each) <= MOST_DIGITS)
