"""Steps between an op and its plan: to see the plan, or to choose another."""

import importlib
import itertools
import math
import random
from contextlib import contextmanager
from unittest import mock

from xkern.backends.cuda.sm90 import config as hopper_config
from xkern.backends.cuda.sm90 import launch as hopper_launch

import xkern as xk
from tests.cuda.hopper_attention import plan_with
from xkern.plans import (
    box_costs,
    box_parts,
    box_search,
    copy,
    fold_boxes,
    fold_slabs,
    quantize,
    team_costs,
    team_options,
)
from xkern.plans import matmul as portable_matmul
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


def no_boxes(op, problem, target):
    with mock.patch.object(box_search, "fastest", return_value=None):
        return choose_plan(op, problem, target)


def interleaved(op, problem, target):
    """As if the cache soon lost what rows share."""
    with mock.patch("xkern.plans.interleaving._FAR_BYTES", 2**12):
        made = no_boxes(op, problem, target)
    assert "stretches" in made.summary, made.summary
    return made


def team(is_wanted):
    """The first fold of the plan gets the quickest of the teams that are wanted."""
    fastest = team_costs.fastest

    def wanted(work, target):
        found = filter(is_wanted, team_options.candidates(work, target))
        return min(found, key=lambda each: team_costs.seconds(each, work, target))

    def plan(op, problem, target):
        choices = iter([wanted])
        with mock.patch.object(team_costs, "fastest", lambda *work: next(choices, fastest)(*work)):
            return no_boxes(op, problem, target)

    return plan


def slabs(seed=None):
    """The plan goes by the quickest slabs, or with a `seed` by any."""
    draw, seconds = random.Random(seed), fold_slabs.Slabs.seconds

    def next_to_nothing(each, target):
        return 1e-12 * (seconds(each, target) if seed is None else draw.random())

    def plan(op, problem, target):
        with (
            mock.patch.object(fold_slabs, "_LEAST_BYTES", 0),
            mock.patch.object(fold_slabs.Slabs, "seconds", next_to_nothing),
            mock.patch("xkern.plans.fold._may_lose", return_value=True),
            mock.patch.object(quantize, "_folds_best", return_value=True),
        ):
            made = choose_plan(op, problem, target)
        assert "slabs" in made.summary, made.summary
        return made

    return plan


def boxes(is_wanted=lambda parts: True, whole_lines=True, seed=None):
    """The plan goes by the quickest boxes that have wanted parts, or with a `seed` by any.

    A first pass over runs of lines may have any parts.
    """
    shuffle = (lambda options: None) if seed is None else random.Random(seed).shuffle

    def fastest(job, limit, target):
        if job.needs_whole_lines and not whole_lines:
            return None
        ranked = sorted(box_search.roughly(job, target), key=lambda each: each[0])
        shuffle(ranked)
        for (_, each, _), threads in itertools.product(ranked, (128, 512)):
            options = sorted(box_parts.sharings(each, threads), key=box_costs.work)
            shuffle(options)
            for parts in map(box_search.with_best_pitches, options):
                if parts.fit(target) and (not job.out or is_wanted(parts)):
                    return box_search.Choice(0, parts)
        return None

    def plan(op, problem, target):
        with (
            mock.patch.object(box_search, "fastest", fastest),
            mock.patch("xkern.plans.fold._may_lose", return_value=True),
            mock.patch.object(fold_boxes, "LEAST_FOLDED_PLACES", math.inf if whole_lines else 0),
            mock.patch.multiple(
                copy,
                _FEW_ELEMENTS=0,
                _LARGE_BYTES=0,
                MOST_SPAN_BYTES=0,
                seconds_without_boxes=lambda *copy: math.inf,
            ),
            mock.patch.multiple(
                quantize,
                is_best_flat=lambda *arrays: False,
                _folds_best=lambda *job: not whole_lines,
            ),
        ):
            made = choose_plan(op, problem, target)
        assert seed is not None or "boxes" in made.summary, made.summary
        return made

    return plan
