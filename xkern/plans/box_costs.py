"""What boxes take, by a model like that of team_costs.py.

The constants were fitted to some 8,500 timings of 950 calls, on an H100 and an H200.
"""

from __future__ import annotations

import math

from ..layout import CACHE_LINE_BYTES, SECTOR_BYTES, VECTOR_BYTES, Layout
from ..plugin import Target
from .arguments import ceil_div, round_up
from .box import Boxes, Side
from .box_parts import MOST_HELD, ROUND, Parts
from .costs import slowest
from .team_costs import UNIT_ISSUE_RATE
from .teams import blocks_with_room

# What registers allow: as a rule, where they hold long parts, and where states are wide. The second
# is a little over the kernel's bound, since most of those take fewer registers than it allows.
_UNIT_THREADS, _HOLDING_THREADS, _WIDE_UNIT_THREADS = 1280, 1088, 512
_USUAL_PART = 48  # Its places, before any are chosen.

# Instructions of one thread.
_START = 82.0
_PER_PART = 150.0  # In each pass.
_PER_HELD_PART = {"Thread": 49.0, "Lanes": 220.0, "Block": 520.0}
_PER_RUNG = 8.0  # For each word of a state.
_PER_ELEMENT = 5.2  # In each pass, beside the job's own.
_HELD_SHARE = 0.56
_ONE_FLAG_SHARE = 0.6  # If a part has one flag of a mask.
_PER_PARTIAL_ROUND = 24.0
_PER_BANK_PASS = 2.4
_BANK_PASS_WORTH = 6.5  # What could be issued while the banks make one pass.
_PER_RESULT_SECTOR = 6.1
_PER_CHUNK = 8.4
_PER_SERIES = 110.0
_PER_EDGE = 31.0
_PER_MERGED_BYTE = 1.2

_BANDWIDTH_SHARE = 1.03
# Each row of a box costs as much as so many more bytes would: if what follows it in memory is moved
# at once, further if that is apart in time, and further if it is far.
_APART_BYTES = 5.0e6
_FAR_BYTES = 2.4e7
_READ_ROW = (9.8, 1.1, 5.9)
_WRITTEN_ROW = (9.0, 2.6, 18.0)
_STRADDLING_ROW = (0.72, 2.2, 100.0)
_SHARED_SECTOR = (88.0, 22.0, 340.0)
_BURST_BYTES = 64  # What memory delivers at once.
_UNWANTED_BYTE = (0.26, 0.98)  # Of a row's bursts: at once, and further if it is far.
_CACHED_SHARE = 0.79  # Of what boxes that overlap read twice.
_CACHED_ADDED = 0.4  # What scales, states or a mask cost that the cache holds whole.
# The cache gathers most rows of results, and more so where elements take most of the time.
_RESULT_SHARE = 0.019
_LONE_RESULT_SHARE = 0.8
_PASSED_STATES = 0.37  # How often those of a first pass count.

_LEAST_SECONDS = 2.5e-6
_LAUNCH_SECONDS = 1.3e-6
_LOAD_SECONDS = 0.6e-6
_MASK_SECONDS = 1.1e-6
_SERIAL_SECONDS = 1.2e-9
_MERGED_BYTE_SECONDS = 1.6e-10  # One thread merges the layers of a line, while the others wait.
_SENT_BYTE_SECONDS = 1.2e-10
_MERGED_RUN_SECONDS = 1.0e-9  # Of a first pass, for the launch that merges its states.
_SHARPNESS = 2.5
_LAST_WAVE = 0.52
_STRANDED_UNITS = 0.016
# Shares of the time, over the blocks of a unit.
_FEW_BLOCKS = 0.23
_FEW_CLUSTERED_BLOCKS = 0.3


def least_seconds(x: Layout, out: Layout | None, target: Target) -> float:
    """No boxes take less."""
    return _LEAST_SECONDS + (x.stored.nbytes + (out.nbytes if out else 0)) / target.bandwidth


def rough_seconds(boxes: Boxes, threads: int, target: Target) -> float:
    job, line = boxes.job, max(map(min, boxes.job.block, boxes.sizes))
    is_short = line <= MOST_HELD and job.needs_whole_lines
    per_part = _PER_HELD_PART["Thread"] if is_short else _PER_PART
    each = job.passes * (_PER_ELEMENT + job.instructions) + per_part / min(line, _USUAL_PART)
    resident = _resident(boxes, threads, boxes.shared_bytes, _UNIT_THREADS, target)
    # Every thread of a cluster has a part, however little is in it, and waits for the exchange.
    work = math.prod(boxes.sizes) * each / threads + _PER_HELD_PART["Lanes"] * (boxes.cluster > 1)
    return _seconds(boxes, threads, resident, work, 0, target)


def seconds(parts: Parts, target: Target) -> float:
    boxes, threads = parts.boxes, parts.threads
    unit_threads = _HOLDING_THREADS if parts.held > ROUND else _UNIT_THREADS
    resident = _resident(boxes, threads, parts.rooms[-1], unit_threads, target)
    waiting = _MERGED_BYTE_SECONDS * parts.layers
    waiting += _SENT_BYTE_SECONDS * parts.lines * boxes.cluster * (boxes.cluster > 1)
    instructions = busy(parts, work(parts))
    return _seconds(boxes, threads, resident, instructions, waiting * boxes.job.state_bytes, target)


def work(parts: Parts) -> float:
    """A thread's instructions for its parts."""
    job, longest = parts.boxes.job, parts.longest
    per_element = job.passes * (_PER_ELEMENT + job.instructions)
    per_element *= _ONE_FLAG_SHARE if job.is_masked and not parts.mask_varies else 1
    if held := parts.held:
        turn = _PER_HELD_PART[parts.team] + held * per_element * _HELD_SHARE
        turn += _PER_PARTIAL_ROUND * (held > longest)
    else:
        steps = parts.round
        turn = (_PER_PART + _PER_PARTIAL_ROUND * (longest % steps > 0)) * job.passes
        turn += round_up(longest, steps) * per_element
    merging = 0.0
    if job.state_bytes:
        turn += _PER_RUNG * parts.lane_bits.bit_count() * job.state_bytes / 4
        cluster = parts.boxes.cluster
        merged = 0 if parts.is_in_lanes else parts.layers + 2 * cluster * (cluster > 1)
        merging = _PER_MERGED_BYTE * job.state_bytes * merged * ceil_div(parts.lines, parts.threads)
    # Waves that have no part in the last turn take no instructions, but wait.
    turns = parts.total / parts.threads
    return (turns + math.ceil(turns)) / 2 * turn + merging


def busy(parts: Parts, work: float) -> float:
    """That work with its bank conflicts and scattered results, or else the time of the banks."""
    job, _, x, out, added, *_ = parts.boxes
    sides = (
        [x] * (1 if parts.held else job.passes) + [out] + [added] * job.passes * parts.mask_varies
    )
    passes = [parts.bank_passes(side) for side in sides if side]
    total = _PER_BANK_PASS * (sum(passes) - len(passes)) * parts.longest
    if job.results:
        offsets = parts.of_first_lanes(parts.by_block(job.results.strides))
        sectors = {offset * job.results.dtype.size // SECTOR_BYTES for offset in offsets}
        total += _PER_RESULT_SECTOR * len(sectors)
    turns = parts.total / parts.threads
    return max(work + total * turns, _BANK_PASS_WORTH * sum(passes) * parts.longest * turns)


def bytes_moved(boxes: Boxes) -> float:
    """Of all the boxes, with what the ends of rows add."""
    job, cuts, x, out, added, results, _ = boxes
    twice = 1 - math.prod(cut.step / cut.size for cut in cuts)
    each = x.rows * x.nbytes * (1 - twice * _CACHED_SHARE) + _read_ends(boxes, x)
    if added:
        is_cached = job.added and job.added.stored.nbytes < _APART_BYTES
        each += (added.rows * added.nbytes + _read_ends(boxes, added)) * (
            _CACHED_ADDED if is_cached else 1
        )
    if out:
        each += _written_ends(boxes, out, _seam_share(boxes))
    if not job.written:
        each += _PASSED_STATES * job.state_bytes * math.prod(boxes.sizes[:-1])
    if results:
        sharing = math.prod(cut.sharing for cut in cuts)
        each += (
            (_RESULT_SHARE if out else _LONE_RESULT_SHARE)
            * _written_ends(boxes, results, 1)
            / sharing
        )
    # Boxes at an end of the array have less.
    filled = math.prod(min(1, 1 + (cut.extent / cut.boxes - cut.step) / cut.size) for cut in cuts)
    written = sum(array.nbytes for array in (job.out, job.results) if array)
    return boxes.total * filled * each + written


def _ends(boxes: Boxes, side: Side, near: float, apart: float, far: float) -> float:
    distance = boxes.distance(side)
    each = near + apart / (1 + _APART_BYTES / distance) + far / (1 + _FAR_BYTES / distance)
    return side.rows * each


def _read_ends(boxes: Boxes, side: Side) -> float:
    starts = _BURST_BYTES if side.ends == SECTOR_BYTES else side.ends
    unwanted = _BURST_BYTES - math.gcd(starts, side.nbytes)
    (near, apart, far), (soon, late) = _READ_ROW, _UNWANTED_BYTE
    return _ends(boxes, side, near + unwanted * soon, apart, far + unwanted * late)


def _written_ends(boxes: Boxes, side: Side, seam_share: float) -> float:
    is_ragged = side.ends < SECTOR_BYTES
    straddles, shares = is_ragged or side.nbytes % CACHE_LINE_BYTES > 0, is_ragged * seam_share
    costs = zip(_WRITTEN_ROW, _STRADDLING_ROW, _SHARED_SECTOR, strict=True)
    totals = (row + straddles * line + shares * sector for row, line, sector in costs)
    return _ends(boxes, side, *totals)


def _seam_share(boxes: Boxes) -> float:
    """Of boxes that overlap, only the outermost share sectors with others."""
    axis = boxes.overlap_axis
    return 1 if axis is None else 1 / boxes.cuts[axis].boxes


def _moving(boxes: Boxes, threads: int) -> float:
    """The instructions of all a block's threads."""
    total, out = 0.0, boxes.out
    for side in filter(None, (boxes.x, out, boxes.added)):
        _, rows, chunks, _ = side.period(threads)
        total += _PER_CHUNK * side.rows * side.chunks + _PER_SERIES * rows * chunks
    if out and out.ends < VECTOR_BYTES:
        total += _PER_EDGE * out.rows * VECTOR_BYTES / out.element_bytes * _seam_share(boxes)
    return total


def _resident(boxes: Boxes, threads: int, nbytes: int, unit_threads: int, target: Target) -> int:
    """The blocks of a unit."""
    by_room = blocks_with_room(nbytes, target)
    most = _WIDE_UNIT_THREADS if boxes.job.state_bytes > 8 else unit_threads
    return max(1, min(by_room, most // threads))


def _seconds(
    boxes: Boxes, threads: int, resident: int, work: float, waiting: float, target: Target
) -> float:
    job, cluster, blocks = boxes.job, boxes.cluster, boxes.total
    instructions = _START + work + _moving(boxes, threads) / threads
    units = target.units * (1 - _STRANDED_UNITS * (cluster - 1))
    life = _LOAD_SECONDS + _MASK_SECONDS * job.is_masked + instructions * _SERIAL_SECONDS + waiting
    waves = blocks / (resident * units)
    bounds = (
        bytes_moved(boxes) / (_BANDWIDTH_SHARE * target.bandwidth),
        blocks * threads * instructions / (UNIT_ISSUE_RATE * units),
        life * max(1, waves),
    )
    total = slowest(_SHARPNESS, *bounds)
    if waves > 1:
        total *= 1 + (_FEW_CLUSTERED_BLOCKS if cluster > 1 else _FEW_BLOCKS) / resident
    merging = 0 if job.written else _MERGED_RUN_SECONDS * boxes.cuts[-1].boxes
    return _LAUNCH_SECONDS + total + _LAST_WAVE * life + merging
