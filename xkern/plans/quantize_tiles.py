"""The launch of kernels/quantize_tiles.h, which makes one or two results from tiles of x."""

from __future__ import annotations

import math

from ..dtypes import float32
from ..layout import SECTOR_BYTES, VECTOR_BYTES, Layout, Shape
from ..plugin import Target
from .arguments import Field, ceil_div, i32, i64, record, round_up, strided
from .quantize_tiling import PATCH_ROWS, SIDE, Result, Tiles
from .recipe import Recipe, instantiate
from .slices import launch_in_slices, tile_axes
from .teams import powers
from .walk import Fit, fit

_WIDE, _TALL = (64, 256), (512, 32)
_UNIT_THREADS = 768  # What 80 registers each allow.
# With fewer blocks running, neighbours write their parts of a sector closer together in time.
_FEWER_UNIT_THREADS = 512
# Bytes a second that one block keeps up with. Faster units need two, though registers get tight.
_LONE_BLOCK_BANDWIDTH = 16e9
# Tiles go down a matrix that is more than so many times as wide as it is high.
_WIDER = 1.5  # If tiles above each other share sectors.
_FAR_WIDER = 4  # If those side by side do too, and are in no cluster.
_WIDEST = 8  # If tiles above each other share none.
_CLUSTER = (4, 2)  # Tiles down and across. More wait for each other longer than they save.
_CLUSTER_FILL = 0.88
_FEW_ACROSS = 12  # So few tiles run in step anyway, and are not worth the largest cluster.
_SQUARE_FILL = 0.75  # From here on, clusters of squares beat tall tiles.
_LEAST_CLUSTERED_CACHE = 1 / 4  # The share of it that x must exceed.
_BARRIER_BYTES = 8  # The kernel's inbox.


def launch_quantize_tiles(recipe: Recipe, tiles: Tiles, target: Target) -> None:
    _Launch(tiles, target).add_to(recipe)


class _Launch:
    """Its pairs are for down and across, as are the transposed and the straight result's lines."""

    def __init__(self, tiles: Tiles, target: Target) -> None:
        self.tiles, self.target = tiles, target
        x, straight, transposed, _ = tiles
        self.has_both = bool(straight and transposed)
        self.width = VECTOR_BYTES // x.layout.dtype.size  # Of a thread's patch.
        self.lines = (
            transposed.data.layout.swapped if transposed else None,
            straight.data.layout if straight else None,
        )
        self.fits = _fit(self.lines[0], VECTOR_BYTES), _fit(self.lines[1], self.width)
        self.shares_sectors = [_starts_in_sectors(each) for each in self.lines]
        streams = x.layout.nbytes > _LEAST_CLUSTERED_CACHE * target.cache_bytes
        reads_runs = (
            x.layout.shape[-1] % self.width == 0 and fit(x.layout, self.width) == Fit.ALIGNED
        )
        # A unit has only two blocks of float32, too few to hide both the waits and the realigning.
        has_time = reads_runs or x.layout.dtype.size < float32.size
        self.may_cluster = streams and has_time and target.cluster >= math.prod(_CLUSTER)
        self.sides = tiles.narrow_sides or self.choose_sides()
        self.counts = list(map(ceil_div, x.layout.shape[-2:], self.sides))
        self.threads = math.prod(self.sides) // (PATCH_ROWS * self.width)
        self.cluster = self.choose_cluster()
        self.is_clustered = max(self.cluster) > 1
        self.aligned = (
            reads_runs
            and self.fits[1] == Fit.ALIGNED
            and (self.fits[0] == Fit.ALIGNED or self.cluster[0] > 1)
        )

    def choose_sides(self) -> tuple[int, int]:
        """A tile that is long along a lone misaligned result shares fewer sectors with others."""
        x, straight, transposed, _ = self.tiles
        rows, columns = x.layout.shape[-2:]
        if Fit.MISALIGNED in self.fits and not self.has_both:
            if straight and straight.block[0] <= _WIDE[0] and columns > SIDE:
                return _WIDE
            suits_tall = transposed and transposed.block[1] <= _TALL[1] and rows > _TALL[0]
            if suits_tall and not (self.may_cluster and self.tiles.filled_share >= _SQUARE_FILL):
                return _TALL
        return SIDE, SIDE

    def choose_cluster(self) -> list[int]:
        """Its tiles, whose blocks hand each other the parts of the sectors that they share."""

        def well_filled(count: int, most: int) -> int:
            sizes = powers(1, most)
            return max(size for size in sizes if count >= _CLUSTER_FILL * round_up(count, size))

        if not self.may_cluster:
            return [1, 1]
        down, across = map(well_filled, self.counts, _CLUSTER)
        # Down a matrix a pair pays even if the last is half empty.
        down = max(down, min(2, self.counts[0])) if self.shares_sectors[0] else 1
        count = self.counts[1]
        if not self.shares_sectors[1] or (down == _CLUSTER[0] and across < count <= _FEW_ACROSS):
            return [down, 1]
        is_16_bit = self.tiles.x.layout.dtype.size < float32.size
        takes_whole_rows = down == 1 and count % 2 and count < math.prod(_CLUSTER) and is_16_bit
        return [down, count if takes_whole_rows else across]

    @property
    def goes_down(self) -> bool:
        """What follows a line in memory should be written soon, so its tile must not lag far."""
        shares_down, shares_across = self.shares_sectors
        has_open_seams = shares_across and self.cluster[1] == 1
        least = (_FAR_WIDER if has_open_seams else _WIDER) if shares_down else _WIDEST
        return bool(self.tiles.transposed) and self.counts[1] > least * self.counts[0]

    @property
    def unit_threads(self) -> int:
        has_seams = Fit.MISALIGNED in self.fits or self.shares_sectors[0]
        has_many = has_seams and (self.sides == (SIDE, SIDE) or self.has_both)
        threads = _FEWER_UNIT_THREADS if has_many and not self.is_clustered else _UNIT_THREADS
        if self.target.bandwidth / self.target.units > _LONE_BLOCK_BANDWIDTH:
            return max(threads, 2 * self.threads)
        return threads

    @property
    def shared_bytes(self) -> int:
        """As the kernel's Shared, less the lines that this launch has no use for."""
        (down, across), (_, straight, transposed, _) = self.sides, self.tiles
        least_block = min(math.prod(self.block_of(each)) for each in (straight, transposed))
        cells = self.threads * PATCH_ROWS + max(down, across)
        floats = cells + down * across // least_block + self.threads // 32
        lines = [0]
        if straight and (not self.aligned or self.cluster[1] > 1):
            length = max(across, SECTOR_BYTES)  # Lines are whole sectors.
            lines.append(_lines_bytes(down, length, PATCH_ROWS, self.cluster[1] > 1))
        if transposed:
            lines.append(_lines_bytes(across, down, self.width, self.cluster[0] > 1))
        start = round_up(_BARRIER_BYTES + floats * float32.size, VECTOR_BYTES)
        return start + (sum(lines) if self.is_clustered else max(lines))

    def block_of(self, result: Result | None) -> Shape:
        """A block is larger than a tile only along an axis that the tile takes whole."""
        if self.tiles.multiplier or not result:
            return self.sides
        return tuple(map(min, result.block, self.sides))

    def blocks_type(self, result: Result | None) -> str:
        if self.tiles.multiplier:
            return "xk::KnownScale"
        rows, columns = self.block_of(result)
        return f"xk::BlocksOf<{rows}, {columns}>" if result else "xk::Nothing"

    def result_params(self, result: Result | None, lines: Layout | None) -> Field:
        data = scales = strided(i64(0), ())
        if result:
            data, multiplier = result.data.field, self.tiles.multiplier
            scales = strided(multiplier, ()) if multiplier else result.scales.field
        return record(data=data, scales=scales, fit=i32(_fit(lines, VECTOR_BYTES)))

    def add_to(self, recipe: Recipe) -> None:
        x, straight, transposed, _ = self.tiles
        *outer, rows, columns = x.layout.shape
        clusters = list(map(ceil_div, self.counts, self.cluster))
        counts = outer + clusters[:: -1 if self.goes_down else 1]
        has_dense_matrices = x.layout.strides[-2:] == (columns, 1)
        is_dense = x.layout.strides == Layout.dense(x.layout.shape, x.layout.dtype).strides
        params = record(
            x=x.field,
            straight=self.result_params(straight, self.lines[1]),
            transposed=self.result_params(transposed, self.lines[0]),
            tiles=tile_axes(counts),
            extents=i64(rows, columns),
            dense=i64(x.layout.size if is_dense else rows * columns * has_dense_matrices),
            has_dense_batch=i32(is_dense),
            has_aligned_runs=i32(self.fits[1] == Fit.ALIGNED),
            shares_sectors=i32(self.shares_sectors[0]),
            goes_down=i32(self.goes_down),
        )
        (out,) = {each.dtype for each in self.lines if each}
        kernel = instantiate(
            "xk_quantize_tiles",
            "kernels/quantize_tiles.h",
            "xk::QuantizeTiles",
            x.layout.dtype,
            out,
            *map(self.blocks_type, (straight, transposed)),
            self.aligned,
            *self.sides,
            self.unit_threads,
            *self.cluster,
        )
        cluster = math.prod(self.cluster)
        blocks = math.prod(counts) * cluster
        launch_in_slices(recipe, kernel, params, blocks, self.threads, self.shared_bytes, cluster)
        summary = "{} tiles of {}x{}".format("aligned" if self.aligned else "ragged", *self.sides)
        recipe.add_to_summary(
            summary + " in clusters of {}x{}".format(*self.cluster) * self.is_clustered
        )
        recipe.tile = self.sides


def _fit(lines: Layout | None, width: int) -> Fit:
    return fit(lines, width) if lines else Fit.ALIGNED


def _starts_in_sectors(lines: Layout | None) -> bool:
    """Whether they are contiguous, and any is known to start inside a sector."""
    if not lines or lines.strides[-1] != 1:
        return False
    pitches = (pitch for extent, pitch in lines.axes[:-1] if extent > 1)
    return math.gcd(*pitches) % SECTOR_BYTES > 0 or lines.alignment < VECTOR_BYTES


def _lines_bytes(lines: int, length: int, period: int, relays: bool) -> int:
    """Of xk::QuantizedLines."""
    return lines * (length + SECTOR_BYTES * relays) + lines // period * VECTOR_BYTES
