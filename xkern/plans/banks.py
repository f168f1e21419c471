"""Bank conflicts in shared memory."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

BANKS, BANK_BYTES = 32, 4


def bank_passes(offsets: Iterable[int]) -> int:
    """How many passes serve lanes that access these bytes. Lanes that want one word share it."""
    words = {offset // BANK_BYTES for offset in offsets}
    return max(Counter(word % BANKS for word in words).values())
