"""Sweeps over chips, of which a plain run takes a part and `pytest --thorough` the whole."""

import pytest


def sweep(chips, *, always):
    """`chips` as parameters. Those that are not in `always` only repeat a test on another chip."""
    assert set(always) <= set(chips)
    return [
        chip if chip in always else pytest.param(chip, marks=pytest.mark.thorough) for chip in chips
    ]
