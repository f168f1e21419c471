"""Which slots of a paged cache on the host a call reads, so that only those go to the device."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from ..problems import AttentionProblem

# Counting takes about as long as it does to copy this much.
_LEAST_UNUSED_BYTES = 1 << 19


def page_counter(problem: AttentionProblem) -> Callable[[Sequence[int]], NDArray[np.int64] | None]:
    """A function of a call's pointers that gives how many of each page's first slots are read.

    It gives None if that is nearly all. As in the kernels, a length stops at what its row of the
    table holds, and a number that names no page reads nothing.
    """
    assert problem.page_table and problem.lengths
    table_at, lengths_at = (
        layout.viewer(layout.dtype.numpy) for layout in (problem.page_table, problem.lengths)
    )
    table_slot, lengths_slot = problem.slot("page_table"), problem.slot("lengths")
    pages, page_size = problem.k.shape[:2]
    nbytes = problem.k.nbytes + (0 if problem.values_are_keys else problem.v.nbytes)
    most_keys = pages * page_size * (1 - _LEAST_UNUSED_BYTES / max(nbytes, 1))
    entries = problem.page_table.shape[1]

    def count(pointers: Sequence[int]) -> NDArray[np.int64] | None:
        lengths = np.minimum(lengths_at(pointers[lengths_slot]), problem.keys)
        if most_keys <= 0 or sum(lengths.tolist()) > most_keys:
            return None
        table = table_at(pointers[table_slot])
        remaining = lengths[:, None] - np.arange(entries, dtype=np.int64) * page_size
        read = (remaining > 0) & (table >= 0) & (table < pages)
        in_use = np.zeros(pages, np.int64)
        np.maximum.at(in_use, table[read], np.minimum(remaining[read], page_size))
        return in_use

    return count
