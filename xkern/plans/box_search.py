"""Picks a job's boxes, their order and their parts."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from ..layout import MAX_RANK
from ..plugin import Target
from . import box_costs
from .box import Boxes, Job, Side
from .box_parts import ROUND, Parts, sharings
from .box_sizes import candidates

_THREADS = (64, 128, 256, 512)
_PER_THREAD, _BUSY_THREADS = 80, 256  # Elements, and threads for each unit.
_FINALISTS, _FEW_FINALISTS, _BRIEF_SECONDS = 5, 2, 6e-6  # A brief job is worth less of a search.
_ROUGHNESS = 1.25  # A rough time may be too long by so much.


class Choice(NamedTuple):
    seconds: float
    parts: Parts


def fastest(job: Job, limit: float, target: Target) -> Choice | None:
    """None unless some take less than `limit` seconds."""
    if limit < box_costs.least_seconds(job.x, job.written, target) or job.x.ndim > MAX_RANK:
        return None
    # Parts take too long to choose for all.
    ranked = sorted(roughly(job, target), key=lambda each: each[0])
    finalists = _FINALISTS if limit > _BRIEF_SECONDS else _FEW_FINALISTS
    choices: list[Choice] = []
    for number, (rough, boxes, threads) in enumerate(ranked):
        if (choices and number >= finalists) or rough > _ROUGHNESS * limit:
            break
        orders = map(boxes.ordered, itertools.permutations(boxes.next_axes))
        ordered = min(orders, key=box_costs.bytes_moved)
        counts = [each for each in _THREADS if threads <= each <= 2 * threads]
        options = filter(None, (shared_out(ordered, each, target) for each in counts))
        choices += [Choice(box_costs.seconds(each, target), each) for each in options]
    best = min(choices, key=lambda each: each.seconds, default=None)
    return best if best and best.seconds < limit else None


def roughly(job: Job, target: Target) -> Iterator[tuple[float, Boxes, int]]:
    """The seconds, the boxes and their threads."""
    for boxes in candidates(job, target):
        # More elements for each thread take fewer instructions, but need enough boxes.
        elements, busy = math.prod(boxes.sizes), _BUSY_THREADS * target.units / boxes.total
        wanted = max(elements / _PER_THREAD, min(elements / ROUND, busy))
        threads = min(_THREADS, key=lambda each: abs(math.log(wanted / each)))
        yield box_costs.rough_seconds(boxes, threads, target), boxes, threads


def shared_out(boxes: Boxes, threads: int, target: Target) -> Parts | None:
    """With the parts and pitches that take the fewest instructions and passes over the banks."""
    best, least = None, math.inf
    weighed = [(box_costs.work(each), each) for each in sharings(boxes, threads)]
    for work, plain in sorted(weighed, key=lambda each: each[0]):
        if work >= least:
            break
        parts = with_best_pitches(plain)
        cost = box_costs.busy(parts, work)
        if cost < least and parts.fit(target):
            best, least = parts, cost
    return best


def with_best_pitches(parts: Parts) -> Parts:
    used = {digit.axis for digit in parts.digits[:2]}

    def best(side: Side) -> Side:
        options = [side._replace(padded=axis) for axis in side.nested if axis in used]
        return min([side, *options], key=parts.bank_passes) if options else side

    boxes = parts.boxes
    added = best(boxes.added) if boxes.added and boxes.job.is_masked else boxes.added
    x = best(boxes.x)
    out = x if boxes.shares_room else boxes.out and best(boxes.out)
    return parts._replace(boxes=boxes._replace(x=x, out=out, added=added))
