"""The configurations of the Hopper product that are worth a look, and the quickest of them."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import NamedTuple

from xkern.plans.arguments import ceil_div, round_up
from xkern.plugin import Target

from .config import GROUP_ROWS, GROUP_UNITS, Block, Config, Shape, resident_clusters
from .cost import microseconds, rough_cycles

_MIN_STEPS_PER_SPLIT = 2
_CLUSTERS = ((1, 1), (2, 1), (1, 2), (2, 2), (4, 1), (1, 4), (4, 2), (2, 4))
_CLUSTER_SPLITS = (1, 2, 3, 4, 8)  # Other sizes divide the groups of units badly.
# Tiles get a closer look while there are few of them, and their rough estimate is near the least.
_MOST_TILES, _NEAR = 8, 1.4
# Every tile's sides are multiples of this, so long extents that round alike are tiled alike.
_GRAIN, _LONG = 16, 256


class Search(NamedTuple):
    shape: Shape
    tiles: tuple[tuple[int, int], ...]
    splits: int | None = None  # Of k, if that is not free.
    in_one_launch: bool = False
    in_one_wave: bool = False
    may_overlap: bool = True


def quickest(search: Search, target: Target) -> tuple[float, Config] | None:
    """After its microseconds. Shapes that keep changing mostly meet an earlier search."""
    m, n, k = (each if each < _LONG else round_up(each, _GRAIN) for each in search.shape[1:4])
    rounded = search._replace(shape=search.shape._replace(m=m, n=n, k=k))
    return _quickest(rounded, target)  # type: ignore[arg-type]  # This backend's targets hash.


@functools.lru_cache(maxsize=4096)
def _quickest(search: Search, target: Target) -> tuple[float, Config] | None:
    shape = search.shape
    rough = sorted(
        (rough_cycles(shape, *tile, search.splits, target), tile) for tile in search.tiles
    )
    found: list[tuple[float, tuple[float, Config]]] = []
    for cycles, tile in rough:
        if found and (len(found) == _MOST_TILES or cycles > _NEAR * found[0][0]):
            break
        if best := min(estimates(search, tile, target), default=None):
            found.append((cycles, best))
    return min((best for _, best in found), default=None)


def estimates(
    search: Search, tile: tuple[int, int], target: Target
) -> Iterator[tuple[float, Config]]:
    for config in candidates(search, Config(*tile), target):
        if search.splits in (None, config.splits * config.cluster_splits) and (
            block := Block.of(search.shape, config, target)
        ):
            yield microseconds(search.shape, config, block, target), config


def candidates(search: Search, tile: Config, target: Target) -> Iterator[Config]:
    """`tile` in each cluster, and with each way to split k."""
    shape = search.shape
    steps = shape.method.steps(shape.k)
    longest = steps if search.splits else steps // _MIN_STEPS_PER_SPLIT
    rows, columns = ceil_div(shape.m, tile.m), ceil_div(shape.n, tile.n)
    for down, across in _clusters(shape, rows, columns):
        config = Config(tile.m, tile.n, down, across)
        count = shape.matrices * ceil_div(rows, down) * ceil_div(columns, across)
        room = resident_clusters(config.plane, target)
        if search.in_one_wave and count > room:
            continue
        splits = min(longest, search.splits or room // count)
        if splits > 1 and max(down, across) <= 2 and not search.in_one_launch:
            yield config._replace(splits=splits)
        if config.plane == 1:
            if min(rows, columns) > 1 and 2 * GROUP_UNITS < count <= room:
                yield config._replace(in_squares=True)
            yield from _in_one_launch(search, config, count, longest, target)
        elif config.plane == 2 or 0.6 < count / room <= 1:
            yield config


def _clusters(shape: Shape, rows: int, columns: int) -> Iterator[tuple[int, int]]:
    """Sharing pays if few blocks go idle, but not for the much smaller operand alone."""
    for down, across in _CLUSTERS:
        if (across > down == 1 and shape.n >= 2 * shape.m) or (
            down > across == 1 and shape.m > 2 * shape.n
        ):
            continue
        if 4 * round_up(rows, down) * round_up(columns, across) <= 5 * rows * columns:
            yield down, across


def _in_one_launch(
    search: Search, config: Config, tiles: int, longest: int, target: Target
) -> Iterator[Config]:
    """With no split, and with those that a cluster adds up."""
    sums = config.m * config.n
    is_light = sums <= 64 * 128 and (config.m == GROUP_ROWS or config.m >= search.shape.m)
    for splits in _CLUSTER_SPLITS:
        in_one_wave = tiles <= resident_clusters(splits, target)
        if splits > 1 and not (in_one_wave and splits <= longest and sums <= 128 * 128):
            return
        split = config._replace(cluster_splits=splits)
        yield split
        if in_one_wave and is_light and search.may_overlap:
            yield split._replace(overlaps=True)
