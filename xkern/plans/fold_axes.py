"""The launch of kernels/fold_axes.h, which spares a small array the second launch."""

from __future__ import annotations

import math

from ..layout import SECTOR_BYTES, Layout
from ..plugin import Target
from .arguments import Record, axes, ceil_div, divisor, i32, i64, record, strided
from .fold_walk import Fold
from .recipe import Operand, Recipe, instantiate
from .teams import Team

_MOST_THREADS, _LEAST_THREADS = 1024, 128
_MOST_CLUSTER = 8
_STEPS = 4  # As FoldAxes::AtOnce.
# Within these, the launch takes about as long on the chip as two would: the elements of one
# thread, and those of a unit if neighbouring threads read neighbours.
_MOST_PER_THREAD, _MOST_PER_UNIT = 16, 8192


def small_team(x: Layout, kept: int, target: Target) -> Team | None:
    """Who folds the axes of `x` after the first `kept` in one launch, unless that is slow."""
    length = math.prod(x.shape[kept:])
    gap = min(abs(stride) for stride in x.strides[kept:]) * x.dtype.size
    spread = max(1, min(gap, SECTOR_BYTES) // x.dtype.size)
    if not 0 < x.size * spread <= _MOST_PER_UNIT * target.units:
        return None
    wanted = 1 << (ceil_div(length, _STEPS) - 1).bit_length()
    members = min(wanted, _MOST_THREADS)
    # A cluster costs as much as a further round of loads.
    cluster = min(wanted // members, target.cluster, _MOST_CLUSTER) if wanted > 2 * members else 1
    if length * math.isqrt(spread) > _MOST_PER_THREAD * members * cluster:
        return None
    return Team(False, 1, _STEPS, members, max(1, _LEAST_THREADS // members), cluster)


def launch_over_axes(
    recipe: Recipe, fold: Fold, x: Operand, results: Operand, team: Team, target: Target
) -> None:
    """Folds the axes that `x` has beyond those of `results`."""
    kept, count = results.layout.ndim, results.layout.size
    folded = sorted(x.layout.axes[kept:], key=lambda axis: abs(axis[1]))
    params = record(
        x=strided(x.address, x.layout.strides[:kept]),
        results=results.field,
        steps=i64(*(stride for _, stride in folded)),
        kept=axes(results.layout.shape, 32),
        folded=Record([divisor(extent) for extent, _ in folded]),
        sizes=i32(count, x.layout.size // count),
        shifts=i32(*team.shifts),
        fold=fold.params,
    )
    kernel = instantiate(
        f"{fold.name}_axes",
        "kernels/fold_axes.h",
        "xk::FoldAxes",
        fold.type,
        _MOST_THREADS,
        len(folded),
        prelude=f"#include <{fold.header}>",
    )
    recipe.summary += f"{'; then ' if recipe.summary else ''}"
    recipe.summary += f"{team.cluster}x{team.members} threads for {len(folded)} axes"
    blocks = ceil_div(count, team.per_block) * team.cluster
    shared_bytes = team.ladder_bytes(fold.state_bytes, target.lanes)
    recipe.launch(kernel, params, blocks, team.threads, shared_bytes, team.cluster)
