"""Steps between an op and its plan: to see the plan, or to choose another."""

import importlib
import math
from contextlib import contextmanager
from unittest import mock

from xkern.backends.cuda.sm90 import config as hopper_config
from xkern.backends.cuda.sm90 import launch as hopper_launch

import xkern as xk
from tests.cuda.hopper_attention import plan_with
from xkern.plans import matmul as portable_matmul
from xkern.plans import team_costs, teams, tiling_costs
from xkern.plans.product import Product
from xkern.runtime import dispatch, prepare
from xkern.runtime.choice import choose_plan
from xkern.runtime.devices import find_device


@contextmanager
def planned_by(planner):
    """The next op is planned by `planner(op, problem, target)`, and any later one as usual."""
    planners = iter([planner])
    dispatch.forget_plans()
    try:
        with mock.patch.object(
            prepare, "choose_plan", lambda *problem: next(planners, choose_plan)(*problem)
        ):
            yield
    finally:
        dispatch.forget_plans()


class Stopped(BaseException):
    """Ends a call once it is planned."""


def plan_of(call, target, planner=choose_plan):
    """The plan that `call(device)` gets on `target`. It needs no device, and runs nothing."""

    def stop(op, problem, _):
        raise Stopped(planner(op, problem, target))

    try:
        with xk.use("cpu"), planned_by(stop):
            call(find_device("cpu"))
    except Stopped as stopped:
        return stopped.args[0]
    raise AssertionError("the call planned nothing")


def with_facts(planner=choose_plan, **facts):
    """As for another chip. With few units, small arrays give each block several jobs."""
    return lambda op, problem, target: planner(op, problem, target._replace(**facts))


def at_any_size(threshold):
    """With this constant of xkern.plans at 0, since sanitizers take long over large arrays."""

    def plan(op, problem, target):
        with mock.patch(f"xkern.plans.{threshold}", 0):
            return choose_plan(op, problem, target)

    return plan


def portable(op, problem, target):
    return importlib.import_module(f"xkern.plans.{op}").plan(problem, target)


def portable_product(config):
    return lambda op, problem, target: portable_matmul.build(Product.of(problem), config, target)


def hopper_product(config):
    """Its ring is short, so that a small product goes round it."""

    def plan(op, problem, target):
        with mock.patch.object(hopper_config, "_MAX_STAGES", 4):
            return hopper_launch.build(Product.of(problem), config, target)

    return plan


def hopper_tile(**wanted):
    return lambda op, problem, target: plan_with(problem, target, **wanted)


def team(is_wanted):
    """The first fold of the plan gets the quickest of the teams that are wanted."""
    fastest = team_costs.fastest

    def wanted(work, target):
        found = filter(is_wanted, teams.candidates(work, target))
        return min(found, key=lambda each: team_costs.seconds(each, work, target))

    def plan(op, problem, target):
        choices = iter([wanted])
        with (
            mock.patch.object(team_costs, "fastest", lambda *work: next(choices, fastest)(*work)),
            mock.patch.object(tiling_costs, "fastest", return_value=None),
        ):
            return choose_plan(op, problem, target)

    return plan


def tiles(is_wanted=lambda tiling: True, whole_lines=True):
    """The plan's first fold goes by the quickest of the tiles that are wanted.

    A first pass over parts of lines may have any tiles.
    """

    def only_wanted(tilings):
        return lambda *grid: (
            each for each in tilings(*grid) if not each.elements or is_wanted(each)
        )

    whole = only_wanted(tiling_costs.whole_tilings) if whole_lines else lambda *grid: iter(())
    partial = (lambda *grid: iter(())) if whole_lines else only_wanted(tiling_costs.partial_tilings)

    def plan(op, problem, target):
        seconds = iter([math.inf])
        with (
            mock.patch.object(team_costs, "seconds_beside_tiles", lambda *team: next(seconds, 0)),
            mock.patch.multiple(tiling_costs, whole_tilings=whole, partial_tilings=partial),
        ):
            made = choose_plan(op, problem, target)
        assert any("xk::FoldTiles" in step.kernel.source for step in made.steps), made.summary
        return made

    return plan
