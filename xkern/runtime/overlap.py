"""Refuses an output whose elements are also an input's, or each other's."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from ..layout import Layout

# Exact overlap is a hard problem in general. Most slices of one array take a few steps, but
# large ones whose steps differ can take several 100,000. Giving up takes about a second.
_MAX_WORK: Any = 1_000_000  # NumPy's annotations allow only its two special values.


@functools.lru_cache(1024)  # A loop asks again at each call.
def _share_memory(first: Layout, second: Layout, distance: int, subject: str) -> bool:
    """Whether two arrays share a byte when the second starts `distance` after the first."""
    base = 1 << 62  # Any address will do: nothing is read.
    try:
        return np.shares_memory(first.view(base), second.view(base + distance), _MAX_WORK)
    except np.exceptions.TooHardError:
        raise ValueError(
            f"{subject} lie in one range of memory, with strides too irregular to tell whether"
            " they overlap; write to a new array"
        ) from None


def _same_elements(first: Layout, second: Layout) -> bool:
    """Whether two arrays that start at one address have every element in common."""
    if (first.shape, first.dtype) != (second.shape, second.dtype):
        return False
    return first.broadcast_to(first.shape).strides == second.broadcast_to(first.shape).strides


def require_distinct_elements(layout: Layout, name: str) -> None:
    # Two elements that coincide first differ on some axis, and only that difference matters.
    axes = [(extent, stride) for extent, stride in layout.axes if extent > 1]
    for axis, (extent, stride) in enumerate(axes if layout.size else []):
        inner = axes[axis + 1 :]
        first, rest = layout.with_axes(inner), layout.with_axes([(extent - 1, stride), *inner])
        if _share_memory(first, rest, stride * layout.dtype.size, f"the elements of {name}"):
            raise ValueError(
                f"{name} has elements that share memory (shape {layout.shape}, strides"
                f" {layout.strides}); each needs its own"
            )


def overlap_check(
    names: Sequence[str],
    layouts: Sequence[Layout | None],
    outputs: Sequence[int],
    in_place: Collection[str] = (),
) -> Callable[[Sequence[int]], None]:
    """A function of a call's pointers that raises if one of `outputs` overlaps another array.

    It may coincide with those named in `in_place`.
    """
    pairs = [
        (output, other, written, layout)
        for output in outputs
        for other, layout in enumerate(layouts[:output])
        if (written := layouts[output]) and layout and written.size and layout.size
    ]
    # The distances at which two arrays' spans meet. Most calls need only this comparison.
    ranges = [
        (output, other, written.span[0] - layout.span[1], written.span[1] - layout.span[0])
        for output, other, written, layout in pairs
    ]
    present = {slot: layout for slot, layout in enumerate(layouts) if layout}
    alike = {
        (output, other)
        for output, other, written, layout in pairs
        if names[other] in in_place and _same_elements(written, layout)
    }

    def check(pointers: Sequence[int]) -> None:
        for output, other, low, high in ranges:
            distance = pointers[other] - pointers[output]
            if not low < distance < high or (not distance and (output, other) in alike):
                continue
            both = f"{names[output]} and {names[other]}"
            if _share_memory(present[output], present[other], distance, both):
                or_same = f", or to be {names[other]} itself" if names[other] in in_place else ""
                raise ValueError(
                    f"{names[output]} overlaps {names[other]}; it needs memory of its own{or_same}"
                )

    return check
