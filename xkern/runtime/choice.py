"""Which implementation gets a problem, and why the others do not."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

from ..errors import BackendUnavailable, Unsupported
from ..plugin import EVERYTHING, Declined, Plan, Target
from .discovery import registry
from .in_use import Question, chosen
from .log import logger


class Choice(NamedTuple):
    """What `xk.explain` finds. `implementation` and `plan` are None if nothing would run."""

    op: str
    target: str
    implementation: str | None
    plan: Plan | None
    declined: dict[str, str]  # The reasons, in the order that they were asked.
    outranked: tuple[str, ...] = ()  # Those that were never asked.
    unsupported: str | None = None  # What the target's capabilities leave out.

    @classmethod
    def of_empty_result(cls, op: str) -> Choice:
        """No implementation is asked about a call that has nothing to compute."""
        return cls(op, "an empty result", None, None, {})

    @property
    def tile(self) -> tuple[int, ...] | None:
        """Of a plan that works in tiles. A product's is (m, n, k)."""
        return getattr(self.plan, "tile", None)

    def __str__(self) -> str:
        lines = [
            f"{self.op} on {self.target}: {self.plan.summary if self.plan else 'nothing runs'}"
        ]
        lines += [f"  {self.unsupported}"] if self.unsupported else []
        lines += [f"  {name} declined: {reason}" for name, reason in self.declined.items()]
        lines += [f"  {self.implementation} accepted"] if self.implementation else []
        lines += [f"  {name} was not asked" for name in self.outranked]
        return "\n".join(lines)


class Answered(BaseException):
    """Carries a Choice out of a call that `xk.explain` made, before anything is compiled or run."""


def choose(op: str, problem: Hashable, target: Target) -> Choice:
    """Ask the implementations in order. Anything but Declined that one raises is the caller's."""
    choice = Choice(op, f"{target.backend}:{target.arch}", None, None, {})
    if target.capabilities != EVERYTHING:
        from .capabilities import lacking

        if lack := lacking(target.capabilities, op, problem):
            return choice._replace(unsupported=f"the {target.backend} backend declares no {lack}")
    waiting = registry().implementations(op, target)
    while waiting:
        name, plan, _ = waiting.pop(0)
        try:
            planned = plan(problem, target)
        except Declined as reason:
            choice.declined[name] = str(reason)
            continue
        if not hasattr(planned, "load"):
            raise TypeError(
                f"the implementation {name} gave no plan, but {planned!r}; wrap a function in"
                " HostPlan, and to decline, raise Declined"
            )
        rest = tuple(each.name for each in waiting)
        return choice._replace(implementation=name, plan=planned, outranked=rest)
    return choice


def choose_plan(op: str, problem: Hashable, target: Target) -> Plan:
    """The plan of the first implementation that accepts `problem`."""
    question = chosen.get()
    if isinstance(question, Question):
        raise Answered(choose(op, problem, question.target or target))
    choice = choose(op, problem, target)
    if log := logger():
        log.debug("%s\n  for %s", choice, problem)
    return require_plan(choice)


def require_plan(choice: Choice) -> Plan:
    if choice.unsupported:
        raise Unsupported(choice.unsupported)
    if choice.plan is None:
        reasons = [f"; {name}: {reason}" for name, reason in choice.declined.items()]
        reasons += [f"; {name} is set aside: {why}" for name, why in registry().set_aside.items()]
        raise BackendUnavailable(
            f"nothing implements this {choice.op} on {choice.target}{''.join(reasons)}"
        )
    return choice.plan
