"""Which slots of a paged cache on the host a call reads, so that only those go to the device."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ..problems import AttentionProblem
from .transfer import COPY_BYTES, InUse

# Counting takes about as long as copying this much, and this much more for each page in use.
_COUNTING_BYTES, _COUNTING_BYTES_A_PAGE = 1 << 19, 1 << 12


def page_counter(problem: AttentionProblem) -> Callable[[Sequence[int]], InUse | None]:
    """A function of a call's pointers that gives the pages that are read, and how far each is.

    It gives None if copying all is quicker. As in the kernels, a length stops at what its row of
    the table holds, and a number that names no page reads nothing.
    """
    assert problem.page_table and problem.lengths
    table_at, lengths_at = (
        layout.viewer(layout.dtype.numpy) for layout in (problem.page_table, problem.lengths)
    )
    table_slot, lengths_slot = problem.slot("page_table"), problem.slot("lengths")
    pages, page_size = problem.k.shape[:2]
    caches = [problem.k] if problem.values_are_keys else [problem.k, problem.v]
    slot_bytes = sum(cache.nbytes for cache in caches) // max(pages * page_size, 1)
    longest, skipping_bytes = problem.keys, len(caches) * COPY_BYTES

    def is_worth_counting(lengths: list[int]) -> bool:
        ends = [-length % page_size for length in lengths]
        used = (sum(lengths) + sum(ends)) // page_size
        # Skipping the unused end of a page costs another copy.
        saved = sum(max(end * slot_bytes - skipping_bytes, 0) for end in ends)
        saved += (pages - used) * page_size * slot_bytes
        return saved > _COUNTING_BYTES + used * _COUNTING_BYTES_A_PAGE

    # Between large copies the caches are cold, and a NumPy function costs more than these loops.
    def count(pointers: Sequence[int]) -> InUse | None:
        lengths = [
            min(max(each, 0), longest) for each in lengths_at(pointers[lengths_slot]).tolist()
        ]
        if not is_worth_counting(lengths):
            return None
        slots: dict[int, int] = {}
        for row, length in zip(table_at(pointers[table_slot]), lengths, strict=True):
            if length:
                *full, last = row[: -(-length // page_size)].tolist()
                slots.update(dict.fromkeys(full, page_size))
                slots[last] = max(slots.get(last, 0), length - len(full) * page_size)
        return [(page, slots[page]) for page in sorted(slots) if 0 <= page < pages]

    return count
