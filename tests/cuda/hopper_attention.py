"""Overrules the choice among the plans of Hopper's attention."""

from xkern.backends.cuda.sm90 import attention

from xkern.runtime import dispatch


def plan_with(problem, target, packs=None, splits=None, **of_tile):
    """The first plan whose tile has these fields, and that packs heads and splits keys as told."""
    for tile, schedule in attention.candidates(problem, target):
        if (
            tile._replace(**of_tile) == tile
            and packs in (None, schedule.packed > 1)
            and splits in (None, schedule.is_split)
        ):
            return attention.build(problem, tile, schedule, target)
    raise LookupError("no plan is like that")


def force(monkeypatch, **wanted):
    monkeypatch.setattr(attention, "plan", lambda *given: plan_with(*given, **wanted))
    monkeypatch.setattr(dispatch, "_calls", {})
