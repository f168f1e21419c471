"""Launches of any size. HIP counts the threads of a launch in 32 bits."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ..runtime.kernel import Kernel
from .arguments import Field, axes, i32, record
from .recipe import Recipe, require_blocks

MAX_THREADS = 2**32 - 1


def tile_axes(counts: Sequence[int]) -> Field:
    """The xk::Axes of a launch that has a block for each tile."""
    require_blocks(math.prod(counts))
    return axes(counts, 32)


def launch_in_slices(
    recipe: Recipe,
    kernel: Kernel,
    params: Field,
    blocks: int,
    threads: int,
    shared_bytes: int = 0,
    cluster: int = 1,
) -> None:
    """As few launches as keep to MAX_THREADS, of a kernel that streams through the cache.

    Its parameters are `u32 first_block`, which it adds to its block's index, and then `params`.
    """
    require_blocks(blocks)
    most = MAX_THREADS // (threads * cluster) * cluster
    for first in range(0, blocks, most):
        sliced, count = record(first_block=i32(first), rest=params), min(most, blocks - first)
        recipe.launch(kernel, sliced, count, threads, shared_bytes, cluster, needs_cache=True)
