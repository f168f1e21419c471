import math

import pytest
from xkern.backends.cpu import casts, operands, ops, pieces

from xkern.runtime import dispatch


@pytest.fixture
def small_pieces(monkeypatch):
    """Arrays of a few thousand elements are cut as large ones are, and tiny ones are pieces too."""
    monkeypatch.setattr(ops, "LARGEST_WHOLE", dict.fromkeys(ops.LARGEST_WHOLE, 1))
    monkeypatch.setattr(operands, "LARGEST_WHOLE", dict.fromkeys(operands.LARGEST_WHOLE, 1))
    monkeypatch.setattr(operands, "_runner", operands._runner.__wrapped__)
    monkeypatch.setattr(ops, "_LONG_ROW", math.inf)
    monkeypatch.setattr(casts, "_FEWEST_FOR_PASSES", 0)
    for name, size in {
        "PIECE_ELEMENTS": 2000,
        "_STREAK": 16,
        "_LEAST_STREAK": 4,
        "_FOLDED": 4,
    }.items():
        monkeypatch.setattr(pieces, name, size)
    dispatch.forget_plans()
    yield
    dispatch.forget_plans()
