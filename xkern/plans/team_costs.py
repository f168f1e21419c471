"""The cost model that picks a team for a fold.

Three things can bound a launch: memory, the issue of instructions, and the waits of blocks that
have too few neighbours to hide them. The constants were fitted to sweeps on an H100.
"""

from __future__ import annotations

import collections
import functools
import math

from ..layout import SECTOR_BYTES
from ..plugin import Target
from .arguments import ceil_div, round_up
from .costs import slowest
from .team_options import candidates
from .teams import TILES_PER_UNIT, Strips, Team, Work, resident_threads, shared_pitch

# Instructions of one thread, beside the fold's own.
_START = 290.0
_PER_CHUNK = 4.7
_PER_SHORT_LINE, _PER_SHORT_ELEMENT = 25.0, 3.0
_PER_REALIGNED_CHUNK = 20.0
_PER_PACKED_LINE = 93.0
_PER_BANK_CONFLICT = 3.9
_PER_MERGED_BYTE = 4.1
_PER_EXCHANGE = 19.0
_PER_SENT_STATE = 78.0

UNIT_ISSUE_RATE = 3.9e11  # Over all of a unit's threads.
_SERIAL_SECONDS = 1.3e-9  # From one instruction of a thread to its next.
_LOAD_SECONDS = 4.1e-7
# What a second launch adds.
_ROW_MERGE_SECONDS = 1.1e-6
_COLUMN_MERGE_SECONDS = 2.5e-6
_TWO_LAUNCHES_SECONDS = 5e-6

_BANDWIDTH_SHARE = 0.91
# Each stretch of memory that a block reads costs as much as this many more bytes would.
_ROW_STRETCH_BYTES = 2.1
_COLUMN_STRETCH_BYTES = 12.0
# Columns that are kept are read with their neighbours, which helps from this width on.
_WIDE_BYTES, _WIDE_STRETCH_BYTES = 64, 6.0
_SHARED_SECTOR_BYTES = 20.0  # More again, if neighbouring blocks each write a part of a sector.
_PART_OF_SECTOR = 0.18  # What each further store into one sector adds.
_STRADDLED_STORES = 1.5  # As many of those, if a team's stores keep meeting halves of two sectors.
# What a state costs, in its own bytes: to reach the second launch, and for each run that reads it.
_PASSED_STATES = 4.9
_REREAD_STATES = 0.2

# A small array is not worth a kernel for its length.
_SHORT_START_SECONDS = 2e-6
_SHORT_BANDWIDTH_SHARE = 0.87

_RELAY_START_SECONDS = 4.5e-6
_RELAY_BANDWIDTH_SHARE = 0.9
# What each element costs beside its own bytes, and what it does if a thread stores single words.
_RELAY_BYTES, _RELAY_WORD_BYTES = 0.5, 1.5
# Shares of the cache. A line of the first is all reread from it, and one longer by the second not.
_RELAY_HELD, _RELAY_LOST = 0.1, 0.4

_STRIPS_START_SECONDS = 3e-6
_STRIPS_BANDWIDTH_SHARE = 0.865
_STAGGERED_BYTES = 0.86  # Added to each aligned stretch of a result, if rows start elsewhere.
# For each element of a chunk that a row's end cuts. They are stored alone, in a shared sector.
_ROW_END_BYTES = 12.0
_POSTED_STATES = 1.75  # What a state in a mailbox costs, in its own bytes.
# What a tile takes of its unit: as such, for each column, and for each of the fold's instructions.
_TILE_SECONDS, _TILE_COLUMN_SECONDS, _TILE_INSTRUCTIONS = 2.2e-7, 3.2e-9, 2.15
# How long it lives: to be read, for each round of looks at the mailboxes, and for each chunk of a
# thread if one strip fills the chip.
_TILE_LOAD_SECONDS, _LOOK_SECONDS, _WAITING_SECONDS = 1e-6, 1.2e-6, 7.8e-7

_LONG_LIVED_LOADS = 8  # Rounds of loads, after which a late start of the next launch costs little.

_SHARPNESS = 3.3  # With more, only the tightest of the three bounds counts.
_ALONE = 0.29  # The share of a block's instructions that nothing in its wave hides.
_LAST_WAVE = 0.2  # The share of a wave's time for which the chip idles at the end.
_EVENING_OUT = 0.12  # Blocks that load many times end closer together, by this power.
_STRANDED_UNITS = 0.021  # The share of the chip that no cluster fits into, for each further block.
# Shares of the time that are added where blocks keep their lines.
_LONE_BLOCK = 0.035  # If a block has a unit to itself.
_FEW_BLOCKS = 0.18  # Over the blocks of a unit, if they read columns by element.
_KEPT_COLUMNS = 0.14  # If many members keep the values of columns.
_STASHED_CHUNK = 0.0036  # For each, since larger blocks make fewer waves.
# For each past so many in 16-bit columns, since few threads then have all the work.
_DEEP_STASH, _DEEP_CHUNK = 16, 0.013

_BESIDE_STRIPS = 0.97  # Clusters do a little better there than the two models say.
# Teams that read chunks do better beside boxes than the two models say, and most on aligned rows.
_IN_CHUNKS, _ALIGNED_ROWS = 0.95, 0.72
_COLUMNS_IN_RUNS = 1.08  # Teams that write columns in a second launch do worse.
_CAPPED = 1.2  # So do columns and short shares of 16-bit scores under a cap,
_POORLY_PACKED = 1.35  # and packed rows that are such, or are shorter than their class.
_MANY_ELEMENTS = 2**22  # With fewer, a launch is not limited by instructions.
# What writing by element adds to any team, and to one that takes runs.
_BY_ELEMENT, _BY_ELEMENT_IN_RUNS = 1.18, 1.6
# The bytes that an element costs, if each lane reads or writes it in another line of the cache.
_SCATTERED_READ_BYTES, _SCATTERED_WRITE_BYTES = 14.0, 45.0
_SCATTERED_SECONDS = 0.6e-6


def fastest(work: Work, target: Target) -> Team:
    def cost(team: Team) -> float:
        # However quick its kernels are, a call lasts as long as the host takes to launch them.
        takes_two = team.runs > 1 or team.relayed or team.parts > 0
        total = seconds(team, work, target)
        if team.parts:  # Their rivals either all go by element, or none does.
            total /= _BY_ELEMENT if work.width == 1 else _BESIDE_STRIPS
        total *= _CAPPED if _has_few_capped_chunks(team, work) else 1
        return max(total, takes_two * _TWO_LAUNCHES_SECONDS)

    return min(candidates(work, target), key=cost)


def seconds(team: Team, work: Work, target: Target) -> float:
    """Apart from the first launch, which every team pays."""
    if team.relayed:
        return _relay_seconds(work, target)
    if team.parts:
        return _strips_seconds(team, work, target)
    if team.short_lines:
        return _short_seconds(team, work, target)
    length = max(1, team.run_length(work.length))
    runs = ceil_div(work.length, length) or 1
    if team.packed_lines:
        blocks = ceil_div(work.lines, team.packed_lines)
        instructions, loads = _packed_instructions(team, work), 1.0
    else:
        blocks = ceil_div(team.count(work) * runs, team.per_block) * team.cluster
        instructions, loads = _instructions_and_loads(team, work, target, length, runs)
    resident = resident_threads(team, work, target) // team.threads
    memory = _bytes_moved(team, work, runs) / (_BANDWIDTH_SHARE * target.bandwidth * blocks)
    issue = team.threads * instructions / UNIT_ISSUE_RATE
    life = loads * _LOAD_SECONDS + instructions * _SERIAL_SECONDS

    def wave(count: int) -> float:
        """The seconds of blocks that all fit on the chip at once."""
        per_unit = ceil_div(count, target.units)
        return slowest(_SHARPNESS, count * memory, per_unit * issue, life) + _ALONE * issue

    slots = math.ceil(resident * target.units * (1 - _STRANDED_UNITS * (team.cluster - 1)))
    waves, rest = divmod(blocks, slots)
    total = waves * wave(slots) + (wave(rest) if rest else 0)
    total += _LAST_WAVE * wave(min(blocks, slots)) / loads**_EVENING_OUT
    if waves > 1:
        total *= _lack_of_overlap(team, work, resident)
    if team.across and work.element_bytes == 2:
        total *= 1 + _DEEP_CHUNK * max(0, team.stashed - _DEEP_STASH)
    if runs > 1:
        total += _COLUMN_MERGE_SECONDS if team.across else _ROW_MERGE_SECONDS
    return float(total)


def seconds_beside_boxes(team: Team, work: Work, target: Target) -> float:
    """With costs that all teams by element have alike, and so do not decide between them."""
    total = seconds(team, work, target)
    if team.parts:
        return total
    if team.packed_lines and (work.is_widened or work.length < team.steps):
        return total * _POORLY_PACKED
    if not team.is_by_element:
        if work.is_widened and (work.across or _has_few_capped_chunks(team, work)):
            return total * _CAPPED
        if team.width > 1 and not (work.ragged or work.across or work.transposes or team.runs > 1):
            return total * _ALIGNED_ROWS
        rereads = work.across and work.keeps_lines and team.runs > 1
        return total * (_COLUMNS_IN_RUNS if rereads else _IN_CHUNKS)
    total *= _BY_ELEMENT_IN_RUNS if team.runs > 1 else _BY_ELEMENT
    if work.transposes:
        is_read_along = abs(work.steps[0]) == 1 or work.across
        nbytes = _SCATTERED_WRITE_BYTES if is_read_along else _SCATTERED_READ_BYTES
        total += _SCATTERED_SECONDS + work.lines * work.length * nbytes / target.bandwidth
    return total


def _has_few_capped_chunks(team: Team, work: Work) -> bool:
    """Too few to pay for a thread's start, where instructions are the limit."""
    is_few = not work.across and work.length <= 2 * team.stride
    return work.is_widened and is_few and work.lines * work.length > _MANY_ELEMENTS


def _short_seconds(team: Team, work: Work, target: Target) -> float:
    taken = round_up(work.sheet_lines, team.threads * team.short_lines) / work.sheet_lines
    memory = work.length * work.element_bytes / (_SHORT_BANDWIDTH_SHARE * target.bandwidth)
    instructions = _PER_SHORT_LINE + work.length * (work.instructions + _PER_SHORT_ELEMENT)
    issue = taken * instructions / (UNIT_ISSUE_RATE * target.units)
    return _SHORT_START_SECONDS + work.lines * max(memory, issue)


def _relay_seconds(work: Work, target: Target) -> float:
    line_bytes = work.length * work.element_bytes
    missed = max(0, line_bytes / target.cache_bytes - _RELAY_HELD) / _RELAY_LOST
    extra = _RELAY_WORD_BYTES if work.width * work.written_bytes <= 4 else _RELAY_BYTES
    moved = line_bytes * (1 + missed) + work.length * (work.written_bytes + extra)
    return _RELAY_START_SECONDS + work.lines * moved / (_RELAY_BANDWIDTH_SHARE * target.bandwidth)


def _strips_seconds(team: Team, work: Work, target: Target) -> float:
    strips, chunks = Strips.of(team, work, target), team.steps + team.stashed
    is_staggered = strips.grain < team.alignment
    # A matrix seldom needs the last strip that its launch allows for.
    used = ceil_div(work.side_by_side + is_staggered * team.alignment // 2, strips.columns)
    tiles = work.matrices * used * team.parts
    seams = is_staggered * _STAGGERED_BYTES / (team.alignment * work.written_bytes)
    cut_rows = work.matrices * work.length * (work.side_by_side % team.width > 0)
    ends = _ROW_END_BYTES * team.width * cut_rows
    posted = _POSTED_STATES * tiles * strips.columns * work.state_bytes
    moved = work.nbytes * (1 + seams) + ends + posted
    memory = moved / (_STRIPS_BANDWIDTH_SHARE * target.bandwidth)
    instructions = _TILE_INSTRUCTIONS * team.threads * chunks * team.width * work.instructions
    each = _TILE_SECONDS + _TILE_COLUMN_SECONDS * strips.columns + instructions / UNIT_ISSUE_RATE
    issue = ceil_div(tiles, target.units) * each
    slots = TILES_PER_UNIT * target.units
    looks = ceil_div(strips.layers, strips.collectors * strips.at_once)
    life = _TILE_LOAD_SECONDS + looks * _LOOK_SECONDS
    life += chunks * _WAITING_SECONDS * team.parts / slots
    return _STRIPS_START_SECONDS + math.hypot(memory, issue, life * max(1, tiles / slots))


def crowds(team: Team, work: Work, target: Target) -> bool:
    """Whether a next launch like it would end up on too few units, if that started early.

    Beside a few long-lived clusters there is room for all of it. Over a series of such launches
    the units' shares drift apart, and the fullest sets the time.
    """
    blocks = ceil_div(team.count(work), team.per_block) * team.cluster
    is_long = work.length >= _LONG_LIVED_LOADS * team.capacity
    has_room = 2 * blocks <= target.units * (resident_threads(team, work, target) // team.threads)
    return team.cluster > 2 and is_long and has_room


def _lack_of_overlap(team: Team, work: Work, resident: int) -> float:
    """A block that keeps its lines reads, computes and writes in turn, and needs others between."""
    if not work.keeps_lines:
        return 1
    stashed = _STASHED_CHUNK * team.stashed * (1 + work.is_widened + team.across / 2)
    by_element = _FEW_BLOCKS / resident * (team.across and team.width == 1)
    kept = _KEPT_COLUMNS * (team.across and work.keeps_values and team.stride > 8)
    return (1 + stashed + _LONE_BLOCK * (resident == 1)) * (1 + by_element + kept)


def _merge(work: Work) -> float:
    return _PER_MERGED_BYTE * work.state_bytes * work.state_bytes / 8 + 3


def _instructions_and_loads(
    team: Team, work: Work, target: Target, length: int, runs: int
) -> tuple[float, float]:
    """What one thread executes, and how many times it waits for memory."""
    members = team.members * team.cluster
    pieces = ceil_div(length, team.stride)
    if team.width == 1 or team.across:
        pieces = round_up(pieces, min(team.steps, 8))
    loads: float = 1 if team.stashed else ceil_div(pieces, team.steps)
    access = _PER_CHUNK * (team.width > 1) * (1 + bool(work.written_bytes))
    access += _PER_REALIGNED_CHUNK * (work.ragged and team.lines > 1)
    fixed = _START + _ladder(team, work, target)
    instructions = fixed + pieces * (team.width * work.instructions + access)
    if runs > 1 and work.written_bytes:  # Each run starts again, and merges the states of all.
        merges = ceil_div(runs, members)
        instructions += fixed + merges * _merge(work) * team.lines
        loads += loads * work.keeps_lines + merges / 2
    return instructions, loads


def _ladder(team: Team, work: Work, target: Target) -> float:
    shared = team.shared_states(target.lanes)
    merges, sent = math.log2(team.members * team.cluster), 1.0
    if team.across:
        in_wave = math.log2(max(1, min(team.members, target.lanes // team.per_block)))
        merges = team.lines * (in_wave + 1) + shared / team.threads
        sent = team.cluster * ceil_div(team.lines, team.members)
    exchanges = bool(shared) * math.sqrt(team.lines) + (team.cluster > 1)
    return (
        merges * _merge(work)
        + exchanges * _PER_EXCHANGE
        + (team.cluster > 1) * sent * _PER_SENT_STATE * ceil_div(work.state_bytes, 8)
    )


def _packed_instructions(team: Team, work: Work) -> float:
    share = ceil_div(work.length, team.members)
    conflicts = _bank_conflicts(shared_pitch(work), share, team.members, work.element_bytes)
    access = _PER_BANK_CONFLICT * conflicts * (1 + bool(work.written_bytes))
    line = _PER_PACKED_LINE + math.log2(team.members) * _merge(work)
    line += round_up(share, 4) * work.instructions + share * access
    return _START + line * ceil_div(min(team.packed_lines, work.lines), team.per_block)


@functools.lru_cache(4096)
def _bank_conflicts(length: int, share: int, members: int, size: int) -> int:
    """How many more passes than one 32 lanes need, to read an element each from shared memory."""
    places = (lane // members * length + lane % members * share for lane in range(32))
    words = {place * size // 4 for place in places}
    return max(collections.Counter(word % 32 for word in words).values()) - 1


def _bytes_moved(team: Team, work: Work, runs: int) -> float:
    """With what short stretches of memory and partly written sectors add."""
    reads = 2 if runs > 1 and work.keeps_lines else 1
    moved: float = work.lines * work.length * (reads * work.element_bytes + work.written_bytes)
    if runs > 1:
        rereads = _REREAD_STATES * runs * bool(work.written_bytes)
        moved += work.lines * runs * work.state_bytes * (_PASSED_STATES + rereads)
    if team.packed_lines:
        return moved
    if team.across:
        elements = min(team.per_block * team.width, work.side_by_side)
        if elements == work.side_by_side:  # The members' stretches follow each other.
            elements *= team.members
        is_wide = (
            work.keeps_lines and team.width > 1 and elements * work.element_bytes >= _WIDE_BYTES
        )
        extra = _WIDE_STRETCH_BYTES if is_wide else _COLUMN_STRETCH_BYTES
        shares_sectors = work.written_pitch * work.written_bytes % SECTOR_BYTES
        if shares_sectors or (team.width == 1 and work.written_bytes):
            extra += _SHARED_SECTOR_BYTES
    else:
        elements = team.members * team.width
        if elements >= work.length:  # One access takes several lines, which are neighbours.
            elements *= team.per_block
        extra = _ROW_STRETCH_BYTES
    stretch = elements * work.element_bytes
    partial = max(0, SECTOR_BYTES / (elements * work.written_bytes or SECTOR_BYTES) - 1)
    starts_in_sectors = work.length * work.written_bytes % SECTOR_BYTES > 0
    if starts_in_sectors and not team.across and team.width > 1 and 3 * elements < work.length:
        partial += _STRADDLED_STORES * (elements * work.written_bytes == SECTOR_BYTES)
    return moved * (1 + extra / stretch + _PART_OF_SECTOR * partial)
