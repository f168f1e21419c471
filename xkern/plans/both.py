"""One launch in place of two. Small ones cost little but their start, on the host as well."""

from __future__ import annotations

from .arguments import Record, i32, record
from .recipe import MAX_BLOCKS, Instance, Recipe, instantiate
from .slices import MAX_THREADS


def join_last_two(recipe: Recipe) -> None:
    """Make one launch of them, if they are of one kind. Neither may depend on the other.

    Their parameters are as `launch_in_slices` has them, from a `first_block` of 0.
    """
    first, second = steps = recipe.steps[-2:]
    (first_blocks, *_), (second_blocks, *_) = (step.geometry.grid for step in steps)
    blocks, threads = first_blocks + second_blocks, first.geometry.block[0]
    if (
        first.kernel.name != second.kernel.name
        or first.geometry.block != second.geometry.block
        or blocks > min(MAX_BLOCKS, MAX_THREADS // threads)
    ):
        return
    assert isinstance(second.params, Record)
    _, (_, rest) = second.params.members
    params = record(
        first=first.params,
        second=record(first_block=i32(-first_blocks), rest=rest),
        first_blocks=i32(first_blocks),
    )
    one, other = first.kernel, second.kernel
    assert isinstance(one, Instance) and isinstance(other, Instance)
    kernel = instantiate(
        one.name, "kernels/both.h", "xk::Both", one.type, other.type, prelude=one.prelude
    )
    shared_bytes = max(step.geometry.shared_bytes for step in steps)
    del recipe.steps[-2:]
    recipe.launch(
        kernel, params, blocks, threads, shared_bytes, needs_cache=first.geometry.needs_cache
    )
