"""Picks the tiles of kernels/fold_tiles.h, by a model like that of team_costs.py.

The constants were fitted to some 3,000 timings of 130 shapes on an H100.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from ..layout import CACHE_LINE_BYTES, SECTOR_BYTES, VECTOR_BYTES, Shape
from ..plugin import Target
from .arguments import ceil_div, round_up
from .banks import BANKS, bank_passes
from .fold_tiling import LINES, PLACES, Grid, Side, Tiling
from .team_costs import UNIT_ISSUE_RATE
from .teams import powers, reserved_bytes, room_of_each

_THREADS = (128, 256)
_UNIT_THREADS, _WIDE_UNIT_THREADS = 1536, 512  # What registers allow, if states are wide or not.
_TILES_PER_UNIT = (8, 4, 3)  # Tried where the lines do not settle a tile's size.
_LEAST_TILE_BYTES = 2048
_MOST_LINES, _MOST_SHORT_LINES = 2048, 8192  # The latter keep no states in shared memory.
_LEAST_FOLDED_PLACES = 96  # This keeps the states of a first pass small.
_SHORT_LINE_BYTES = 128  # Of the values that a thread has registers for.
_ROUND = 8  # As FoldTiles::Steps.

# Instructions of one thread.
_START = 400.0
_PER_TURN = 190.0  # For each pass over a part of a line.
_PER_SHORT_LINE = 40.0
_PER_RUNG = 20.0
_PER_ELEMENT = 1.1  # In each pass, beside the fold's own.
_PER_BANK_PASS = 4.0
_PER_CHUNK = 26.0
_PER_EDGE = 6.4
_PER_MERGED_BYTE = 0.56

_BANDWIDTH_SHARE = 0.98
# Each row of a tile costs as much as this many more bytes would.
_READ_ROW_BYTES = 12.0
_STRADDLING_ROW_BYTES = 3.0
_SHARED_SECTOR_BYTES = 135.0
_BURST_BYTES, _UNREAD_BYTE = 64, 0.3  # For each that a row lacks of what memory delivers at once.
_PASSED_STATES = 5.8

_LOAD_SECONDS = 1.2e-6
_SERIAL_SECONDS = 1.0e-9
_SENT_BYTE_SECONDS = 0.22e-9
_MERGE_SECONDS = 3.8e-6  # What two more launches add.
_SHARPNESS = 2.6
_LAST_WAVE = 0.4
_STRANDED_UNITS = 0.0175
# Shares of the time, over the blocks of a unit.
_FEW_BLOCKS = 0.24
_FEW_CLUSTERED_BLOCKS = 0.33


class Passes(NamedTuple):
    """One tiling that has whole lines, or that of their states and that of their elements."""

    seconds: float
    tilings: list[Tiling]


def fastest(grid: Grid, target: Target) -> Passes | None:
    options = [_fastest(whole_tilings(grid, target), target, passes=2)]
    assert grid.elements
    least = (2 * grid.x.nbytes + grid.elements.nbytes) / target.bandwidth + _MERGE_SECONDS
    is_long = grid.shape[PLACES] >= _LEAST_FOLDED_PLACES  # Else states would rival x in size.
    if not options[0] or (is_long and options[0].seconds > least):
        first, last = (
            _fastest(partial_tilings(each, target), target, passes=1)
            for each in (grid._replace(elements=None), grid)
        )
        if first and last:
            seconds = first.seconds + _MERGE_SECONDS + last.seconds
            options.append(Passes(seconds, first.tilings + last.tilings))
    return min(filter(None, options), key=lambda each: each.seconds, default=None)


def _fastest(tilings: Iterator[Tiling], target: Target, passes: int) -> Passes | None:
    """`passes` is how often the kernel goes over a tile."""
    options = (
        (_seconds(manned, target, passes), manned)
        for tiling in tilings
        for threads in _THREADS
        if not tiling.elements or threads >= (VECTOR_BYTES // tiling.elements.element_bytes) ** 2
        if (manned := _manned(tiling, threads, passes)).offsets[-1] <= target.shared_bytes
    )
    best = min(options, key=lambda each: each[0], default=None)
    if not best:
        return None
    # Bank conflicts take too long to count for each.
    chosen = _with_few_conflicts(best[1], target, passes)
    return Passes(_seconds(chosen, target, passes, _conflicts(chosen, passes)), [chosen])


def _is_short(grid: Grid) -> bool:
    return (
        grid.shape[PLACES] * max(4, grid.state_bytes // 2, grid.x.dtype.size) <= _SHORT_LINE_BYTES
    )


def _widths(lines: int, most_lines: int) -> list[int]:
    """How many lines a tile may have. A few tiles share them evenly, in whole sectors."""
    even = (
        round_up(ceil_div(lines, ceil_div(lines, most)), min(most, SECTOR_BYTES))
        for most in powers(1, most_lines)
    )
    return sorted({min(lines, each) for each in even})


def _elements_that_fit(grid: Grid, target: Target, tiles: int) -> int:
    """In each of a unit's `tiles`, with room left for states and gaps."""
    return room_of_each(tiles, target) * 7 // 8 // grid.element_bytes


def _with_any_overlap(grid: Grid, sizes: Shape, cluster: int = 1) -> list[Tiling]:
    tiling = Tiling.of(grid, sizes, cluster)
    return [each for each in (tiling, tiling and tiling.overlapped()) if each]


def _sections(grid: Grid, most_lines: int = _MOST_LINES) -> list[tuple[int, int]]:
    """The lines and the groups that a tile may have. Few lines make short rows without groups."""
    _, lines, groups = grid.shape[:3]
    depths = _widths(groups, most_lines) if lines * grid.x.dtype.size < CACHE_LINE_BYTES else []
    return [(width, 1) for width in _widths(lines, most_lines)] + [
        (lines, depth) for depth in depths if 1 < depth <= most_lines // lines
    ]


def whole_tilings(grid: Grid, target: Target) -> Iterator[Tiling]:
    length, lines, groups = grid.shape[:3]
    sector, most = SECTOR_BYTES // grid.x.dtype.size, _elements_that_fit(grid, target, 2)
    is_short = _is_short(grid)
    most_lines = _MOST_SHORT_LINES if is_short else _MOST_LINES
    sections = _sections(grid, most_lines)
    fits = (_elements_that_fit(grid, target, each) // (length * lines) for each in _TILES_PER_UNIT)
    matrices = [
        (lines, depth) for each in fits if (depth := min(each, groups, most_lines // lines))
    ]
    for cluster in powers(1, 1 if is_short else target.cluster):
        places = ceil_div(length, cluster)
        if cluster > 1 and ceil_div(length, round_up(places, sector)) == cluster:
            places = round_up(places, sector)
        for width, depth in sections if cluster > 1 else sorted({*sections, *matrices}):
            # Matrices that lie apart may each need a tile, however small they are.
            is_matrix = (cluster, width, depth) == (1, lines, 1)
            least = 1 if is_matrix else _LEAST_TILE_BYTES // grid.x.dtype.size
            if least <= places * width * depth <= most:
                tilings = _with_any_overlap(grid, (places, width, depth), cluster)
                for each in tilings:
                    if each.counts[PLACES] == cluster:
                        yield each._replace(is_short=is_short)


def partial_tilings(grid: Grid, target: Target) -> Iterator[Tiling]:
    length = grid.shape[PLACES]
    least = 1 if grid.elements else min(length, _LEAST_FOLDED_PLACES)
    for tiles, (width, depth) in itertools.product(_TILES_PER_UNIT, _sections(grid)):
        places = _elements_that_fit(grid, target, tiles) // (width * depth)
        places = min(length, places - places % SECTOR_BYTES)
        if places >= least:
            yield from _with_any_overlap(grid, (places, width, depth))


def _manned(tiling: Tiling, threads: int, passes: int, lanes: int = 0) -> Tiling:
    """With the teams that take the fewest instructions. By default few lines get many lanes."""
    if tiling.is_short:
        return tiling._replace(threads=threads)
    lanes = lanes or (BANKS if tiling.lines * BANKS <= threads else 1)
    counts = {max(1, turns * threads // (tiling.lines * lanes)) for turns in (1, 2)}
    options = [
        tiling._replace(threads=threads, lanes=lanes, layers=each) for each in sorted(counts)
    ]
    return min(options, key=lambda each: _folding_instructions(each, passes))


def _folding_instructions(tiling: Tiling, passes: int) -> float:
    members, grid = tiling.lanes * tiling.layers, tiling.grid
    if tiling.is_short:
        line = _PER_SHORT_LINE + tiling.sizes[PLACES] * (passes * _PER_ELEMENT + grid.instructions)
        return ceil_div(tiling.lines, tiling.threads) * line
    merged = tiling.layers * (tiling.layers > 1) + 2 * tiling.cluster * (tiling.cluster > 1)
    share = round_up(ceil_div(tiling.sizes[PLACES], members), _ROUND)
    turn = _PER_TURN * (passes if merged else 1) + _PER_RUNG * math.log2(tiling.lanes)
    turn += passes * share * (_PER_ELEMENT + grid.instructions)
    merging = _PER_MERGED_BYTE * grid.state_bytes * merged * ceil_div(tiling.lines, tiling.threads)
    return ceil_div(tiling.lines * members, tiling.threads) * turn + merging


def _moving_instructions(tiling: Tiling) -> float:
    sides = [side for side in (tiling.x, tiling.elements) if side and side.rows > 1]
    total = _PER_CHUNK * sum(
        side.rows * (side.length * side.element_bytes / VECTOR_BYTES + 1) for side in sides
    )
    out = tiling.elements
    if out and out.rows > 1 and out.is_ragged(VECTOR_BYTES) and not any(tiling.overlaps):
        total += _PER_EDGE * out.rows * VECTOR_BYTES / out.element_bytes
    return total / tiling.threads


def _bytes_moved(tiling: Tiling) -> float:
    """For each element, with what the ends of rows add."""

    def of(side: Side, row_bytes: float) -> float:
        row_bytes += _STRADDLING_ROW_BYTES * side.is_ragged(CACHE_LINE_BYTES)
        return side.element_bytes + row_bytes / side.length

    x, out = tiling.x, tiling.elements
    read = of(x, _READ_ROW_BYTES + _UNREAD_BYTE * max(0, _BURST_BYTES - x.length * x.element_bytes))
    if not out:
        return read + _PASSED_STATES * tiling.grid.state_bytes / tiling.sizes[PLACES]
    # Of tiles that overlap, only the outermost share sectors with others.
    cuts = zip(tiling.counts, tiling.overlaps, strict=False)
    shared = out.is_ragged(SECTOR_BYTES) / math.prod(count for count, overlap in cuts if overlap)
    return read + of(out, _SHARED_SECTOR_BYTES * shared)


def _seconds(tiling: Tiling, target: Target, passes: int, conflicts: float = 0) -> float:
    grid, blocks, is_clustered = tiling.grid, math.prod(tiling.counts), tiling.cluster > 1
    instructions = _START + _folding_instructions(tiling, passes) + _moving_instructions(tiling)
    instructions += conflicts
    units = target.units * (1 - _STRANDED_UNITS * (tiling.cluster - 1))
    by_room = target.unit_shared_bytes // (tiling.offsets[-1] + reserved_bytes(target))
    unit_threads = _WIDE_UNIT_THREADS if grid.state_bytes > 8 else _UNIT_THREADS
    resident = max(1, min(by_room, unit_threads // tiling.threads))
    sent = is_clustered * tiling.lines * tiling.cluster * grid.state_bytes
    life = _LOAD_SECONDS + instructions * _SERIAL_SECONDS + sent * _SENT_BYTE_SECONDS
    waves = blocks / (resident * units)
    bounds = (
        grid.x.size * _bytes_moved(tiling) / (_BANDWIDTH_SHARE * target.bandwidth),
        blocks * tiling.threads * instructions / (UNIT_ISSUE_RATE * units),
        life * max(1, waves),
    )
    total: float = sum(bound**_SHARPNESS for bound in bounds) ** (1 / _SHARPNESS)
    if waves > 1:
        total *= 1 + (_FEW_CLUSTERED_BLOCKS if is_clustered else _FEW_BLOCKS) / resident
    return total + _LAST_WAVE * life


def _with_few_conflicts(tiling: Tiling, target: Target, passes: int) -> Tiling:
    """With the lanes and pitches that take the fewest instructions and passes over the banks."""

    def cost(tiling: Tiling) -> float:
        return _folding_instructions(tiling, passes) + _conflicts(tiling, passes)

    def with_best_pitches(tiling: Tiling) -> Tiling:
        def best(side: Side) -> Side:
            if not side.pitch_step:
                return side
            return min(side, side.padded, key=lambda each: _first_lanes_passes(tiling, each))

        return tiling._replace(x=best(tiling.x), elements=tiling.elements and best(tiling.elements))

    teams = (_manned(tiling, tiling.threads, passes, lanes) for lanes in powers(1, BANKS))
    options = [tiling, *map(with_best_pitches, teams)]
    return min((each for each in options if each.offsets[-1] <= target.shared_bytes), key=cost)


def _conflicts(tiling: Tiling, passes: int) -> float:
    """What they cost a thread, in instructions."""
    extra = passes * (_first_lanes_passes(tiling, tiling.x) - 1)
    extra += _first_lanes_passes(tiling, tiling.elements) - 1 if tiling.elements else 0
    return _PER_BANK_PASS * extra * math.prod(tiling.sizes) / tiling.threads


def _first_lanes_passes(tiling: Tiling, side: Side) -> int:
    """How many the first lanes need, for an element each."""
    (per_place, per_line, per_group), lines = side.shared_strides, tiling.lines
    offsets = []
    for index in range(BANKS):
        layer, number = divmod(index // tiling.lanes, lines)
        group, line = divmod(number, tiling.sizes[LINES])
        place = layer * tiling.lanes + index % tiling.lanes
        offsets.append(
            (place * per_place + line * per_line + group * per_group) * side.element_bytes
        )
    return bank_passes(offsets)
