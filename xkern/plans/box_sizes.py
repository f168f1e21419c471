"""The sizes of boxes that are worth weighing for a job."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence

from ..layout import SECTOR_BYTES, Layout
from ..plugin import Target
from .arguments import ceil_div, round_up
from .box import Boxes, Cut, Job
from .recipe import MAX_BLOCKS
from .teams import powers, room_of_each

_ELEMENTS = (512, 1024, 2048, 4096, 8192, 16384, 32768)
_SIZES = 4  # Of those, that are tried for one job.
_ROW_BYTES = (32, 64, 128, 256, 512)
_SHARED_SCALE = (4, 16)  # The places that read one scale.
_RESULT_ROW_BYTES = (SECTOR_BYTES, 128)
_MOST_PLACES = 60000  # In all. With any overlap, a size times a step still fits in a word.
LEAST_FOLDED_PLACES = 96  # This keeps the states of a first pass small.


def candidates(job: Job, target: Target) -> Iterator[Boxes]:
    room = room_of_each(2, target) // job.x.dtype.size
    for steps in sorted(set(_steps(job, target))):
        if math.prod(steps) > min(room, _MOST_PLACES):
            continue
        boxes = Boxes.of(job, list(map(Cut.of, job.shape, job.block, steps)))
        options = [boxes, *_overlapped(boxes)] if boxes else []
        for each in options:
            if each.shared_bytes <= target.shared_bytes and each.total <= MAX_BLOCKS:
                yield each


def _steps(job: Job, target: Target) -> Iterator[tuple[int, ...]]:
    """With rows of some length in one array, and in the other as long as the box's size allows."""
    arrays = [job.x, job.written or job.x]
    orders = [_fastest_first(each) for each in arrays]
    if not job.written:
        orders[1].sort(key=lambda axis: job.block[axis] == 1)
    # A small array needs small boxes to fill the chip, and a large one does not.
    most = max(_ELEMENTS[_SIZES - 1], job.x.size // target.units)
    totals = [each for each in _ELEMENTS if each <= most][-_SIZES:]
    for least in _least_steps(job, target):
        for seed, first, nbytes in itertools.product(_seeds(job, least), (0, 1), _ROW_BYTES):
            steps, length = list(seed), nbytes // arrays[first].dtype.size
            for axis in orders[first]:
                steps[axis] = _step(job, axis, max(steps[axis], length), least[axis])
                length = ceil_div(length, steps[axis]) if steps[axis] == job.shape[axis] else 1
            for elements in totals:
                grown = list(steps)
                for axis in orders[1 - first]:
                    wanted = max(1, elements * grown[axis] // math.prod(grown))
                    grown[axis] = max(grown[axis], _step(job, axis, wanted, least[axis]))
                yield tuple(grown)


def _seeds(job: Job, least: Sequence[int]) -> set[tuple[int, ...]]:
    """The least steps, and those that read a scale for many elements, or write whole sectors."""
    wanted = []
    if job.added and not job.is_masked:
        longest = max(range(len(least)), key=job.block.__getitem__)
        wanted = [(longest, min(job.block[longest], places)) for places in _SHARED_SCALE]
    elif job.results:
        axis = _fastest_first(job.results)[0]
        wanted = [
            (axis, job.block[axis] * nbytes // job.results.dtype.size)
            for nbytes in _RESULT_ROW_BYTES
        ]
    return {
        tuple(least),
        *(
            (*least[:axis], _step(job, axis, places, least[axis]), *least[axis + 1 :])
            for axis, places in wanted
        ),
    }


def _fastest_first(array: Layout) -> list[int]:
    return sorted(range(array.ndim), key=lambda axis: abs(array.strides[axis]) or math.inf)


def _least_steps(job: Job, target: Target) -> Iterator[Sequence[int]]:
    """A fold's box has whole lines, or the share of one block in a cluster."""
    if not job.needs_whole_lines:
        least = LEAST_FOLDED_PLACES if job.state_bytes else 1
        yield [min(block, least) for block in job.block]
        return
    yield job.block
    axis = max(range(len(job.block)), key=job.block.__getitem__)
    block = job.block[axis]
    for cluster in powers(2, target.cluster) if block > SECTOR_BYTES else ():
        share = ceil_div(block, cluster)
        if (
            block == job.shape[axis]
            and ceil_div(block, round_up(share, _unit(job, axis))) == cluster
        ):
            share = round_up(share, _unit(job, axis))
        if ceil_div(block, share) == cluster and (block == job.shape[axis] or block % share == 0):
            yield [*job.block[:axis], share, *job.block[axis + 1 :]]


def _unit(job: Job, axis: int) -> int:
    """The fewest places that make whole sectors, in the arrays whose rows may run along it."""
    strides = [abs(each.strides[axis]) * each.dtype.size for each in (job.x, job.written) if each]
    near = [stride for stride in strides if stride <= max(_ROW_BYTES)]
    return SECTOR_BYTES // math.gcd(SECTOR_BYTES, *near)


def _step(job: Job, axis: int, wanted: int, least: int) -> int:
    """About so many places, that divide the axis evenly and respect its blocks."""
    extent, block = job.shape[axis], job.block[axis]
    if job.needs_whole_lines and least < block:
        return least
    wanted = max(wanted, least)
    unit = _unit(job, axis)
    unit = unit if unit <= wanted else 1
    if 1 < block < extent:
        if 2 * wanted <= block:
            return next((each for each in _divisors(block) if each >= wanted), block)
        unit = math.lcm(unit, block) if math.lcm(unit, block) <= wanted else block
    count = max(1, round(extent / max(wanted, unit) + 0.25))
    if count > 16 and wanted >= 8 * unit:
        unit *= 4  # Whole lines of the cache.
    even = ceil_div(extent, count)
    return min(extent, round_up(even, unit) if count <= 16 else max(unit, wanted // unit * unit))


@functools.lru_cache(maxsize=8)
def _divisors(block: int) -> list[int]:
    return [each for each in range(1, min(block, _MOST_PLACES) + 1) if block % each == 0]


def _overlapped(boxes: Boxes) -> Iterator[Boxes]:
    """By a sector of the result, if blocks would otherwise write parts of many."""
    job, cuts, _, out, *_ = boxes
    if not out or not out.span or out.starts == SECTOR_BYTES:
        return
    axis = out.span[-1]
    cut, block = cuts[axis], job.block[axis]
    overlap = ceil_div(SECTOR_BYTES, out.strides[axis])
    steps = [cut.step]
    if 1 < block < cut.extent:
        overlap = round_up(overlap, block) if job.state_bytes else overlap
        steps = [cut.step] if cut.step % block == 0 else []
    elif not (job.needs_whole_lines and block > 1):
        steps.append(cut.step - overlap)
    for step in steps:
        new = Cut.of(cut.extent, block, max(1, step), overlap)
        keeps_cluster = new.sharing == cut.sharing or not job.needs_whole_lines
        is_worth = step >= 2 * overlap and new.boxes > 1 and keeps_cluster
        if is_worth and (overlapped := Boxes.of(job, [*cuts[:axis], new, *cuts[axis + 1 :]])):
            yield overlapped
