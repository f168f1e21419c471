"""The launch of kernels/fold_relay.h, whose second read of a long line finds it in the cache."""

from __future__ import annotations

from ..layout import VECTOR_BYTES
from ..plugin import Target
from .arguments import ceil_div, divisor, i32, record
from .fold_walk import Fold, Lines, lines_params, partials, with_last_axes
from .mailboxes import empty_mailboxes
from .recipe import Operand, Recipe, instantiate
from .teams import Team, Work

# A block should seldom wait, so the first read is this share of the cache further ahead than it
# has to be.
_SLACK = 0.1
_LATER_BYTES = 24  # As FoldRelay::Later.


def launch_relay(
    recipe: Recipe, fold: Fold, lines: Lines, work: Work, team: Team, target: Target
) -> None:
    runs = ceil_div(work.length, team.capacity)
    blocks = work.lines * runs
    slack = int(_SLACK * target.cache_bytes) // (team.capacity * work.element_bytes)
    lag = min(blocks, runs + slack)

    states = partials(lines.x.layout, runs, fold.state, team)
    counter = empty_mailboxes(recipe, VECTOR_BYTES + states.nbytes)

    lines = lines._replace(
        results=lines.results and with_last_axes(lines.results, (runs, 0)),
        states=Operand(counter.moved(VECTOR_BYTES), states),
    )
    params = record(
        counter=counter,
        lag=i32(lag),
        runs=divisor(runs),
        lines=record(first_block=i32(0), rest=lines_params(fold, lines, team.capacity, team)),
    )
    kernel = instantiate(
        f"{fold.name}_relay",
        "kernels/fold_relay.h",
        "xk::FoldRelay",
        fold.type,
        team.threads,
        team.steps,
        prelude=f"#include <{fold.header}>",
    )
    shared_bytes = _LATER_BYTES + (2 * team.threads // target.lanes + 1) * fold.state_bytes
    recipe.launch(kernel, params, blocks + lag, team.threads, shared_bytes, needs_cache=True)
