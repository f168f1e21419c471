"""The launch of xk::Transpose, which copies through square tiles in shared memory."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from ..layout import VECTOR_BYTES
from .arguments import axes, ceil_div, i32, record, round_up
from .copy_effects import OUT, strided_along
from .copy_work import Copy, indices
from .recipe import Recipe
from .slices import launch_in_slices
from .walk import Axis, Fit, fit, index_bits, walked

LEAST_FILL = 0.75  # With emptier tiles, other kernels are quicker.
_ROWS = 128
_THREADS, _ROW_BYTES = 512, 256
_LEAST_SIDE, _MOST_ROWS = 32, 256
# Threads, rows and columns that do better on a misaligned result, by the two sizes and the extra.
_MISALIGNED_TILES = {
    (1, 2, "Scale"): (128, 128, 32),
    (1, 4, "Scale"): (128, 64, 64),
    (1, 4, "Scales"): (128, 64, 64),
    (2, 1, "Scale"): (512, 256, 64),
    (4, 1, "None"): (512, 256, 32),
    (4, 4, "Mask"): (128, 64, 64),
    (4, 4, "Masks"): (128, 64, 32),
}


class SquareTiles(NamedTuple):
    copy: Copy
    walk: Sequence[Axis]  # The source's fastest axis first, and then the result's.

    def launch(self, recipe: Recipe) -> str:
        copy, walk = self
        in_size, out_size = copy.source.layout.dtype.size, copy.out.layout.dtype.size
        height = VECTOR_BYTES // out_size
        out_fit = fit(walked(copy.out.layout, walk, OUT).swapped, height)
        aligned = copy.reads_whole_runs(walk) and out_fit == Fit.ALIGNED
        extra = copy.effects.extra(walk[0], copy.width, aligned)
        threads, rows, columns = _tile_shape(in_size, out_size, extra, out_fit == Fit.MISALIGNED)
        # A narrow matrix would leave most of such a tile empty.
        while rows >= 2 * max(walk[1].extent, _LEAST_SIDE) and columns < walk[0].extent:
            rows, columns = rows // 2, columns * 2
        # StagingTile::Overlap. A tile of up to four times as many rows would read too many twice.
        sector_rows = 2 * height
        few_rows = 4 * sector_rows
        # The lines that a thread stores must start alike, which limits a tile's rows.
        most_rows = min(_MOST_ROWS, threads if threads >= 2 * height**2 else few_rows)
        while columns >= 2 * max(walk[0].extent, _LEAST_SIDE) and rows < min(
            walk[1].extent, most_rows
        ):
            rows, columns = rows * 2, columns // 2
        overlap = sector_rows if out_fit == Fit.MISALIGNED and rows > few_rows else 0
        down = ceil_div(max(1, walk[1].extent - overlap), rows - overlap)
        counts = [ceil_div(walk[0].extent, columns), down]
        # Sectors that two blocks share are written much faster if the blocks are neighbours.
        goes_down = out_fit != Fit.ALIGNED and not overlap
        counts = counts[:: -1 if goes_down else 1] + [axis.extent for axis in walk[2:]]
        bits, blocks = index_bits(walk[0].extent, walk[1].extent), math.prod(counts)
        params = record(
            source=copy.source_params(walk, copy.effects.params(walk, copy.width, bits), bits),
            out=strided_along(copy.out, walk, OUT),
            tiles=axes(counts[::-1], bits),
            goes_down=i32(goes_down),
            overlaps=i32(overlap > 0),
            extents=indices(bits, walk[1].extent, walk[0].extent),
            fit=i32(out_fit),
        )
        kernel = copy.kernel(
            "xk_transpose", "xk::Transpose", (threads, rows, columns), bits, aligned, extra
        )
        shared_bytes = _staging_tile_bytes(rows, columns, copy.width, out_size)
        launch_in_slices(recipe, kernel, params, blocks, threads, shared_bytes)
        return f"{'aligned' if aligned else 'ragged'} tiles of {rows}x{columns}, transposed"


def filled_share(copy: Copy, walk: Sequence[Axis], across: int) -> float:
    """Of the usual tiles, if the source is read along axis `across`."""
    columns = _columns(max(each.size for each in copy.types))
    sides = (walk[0].extent, _ROWS), (walk[across].extent, columns)
    return math.prod(extent / round_up(extent, side) for extent, side in sides)


def _columns(element_bytes: int) -> int:
    return _ROW_BYTES // max(element_bytes, 2)


def _staging_tile_bytes(rows: int, columns: int, width: int, element_bytes: int) -> int:
    """Of an xk::StagingTile."""
    height = VECTOR_BYTES // element_bytes
    return (rows * columns + rows // height * min(width, height)) * element_bytes


def _tile_shape(
    in_size: int, out_size: int, extra: str, is_misaligned: bool
) -> tuple[int, int, int]:
    """Threads, rows and columns."""
    if is_misaligned and (shape := _MISALIGNED_TILES.get((in_size, out_size, extra))):
        return shape
    # Realigning, or reading a mask or scale for each element, makes more blocks take turns.
    smaller = 2 if is_misaligned and out_size == 2 else 1
    if extra in ("Masks", "Scales"):
        smaller = 4 if in_size <= out_size == 2 else 2
    return _THREADS // smaller, _ROWS, _columns(max(in_size, out_size)) // smaller
