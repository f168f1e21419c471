"""Plans of the predicated copy, which also converts, dequantizes and re-lays operands."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from ..dtypes import DType, float32
from ..layout import MAX_RANK, SECTOR_BYTES, VECTOR_BYTES, Layout, merge_axes
from ..plugin import Target
from ..problems import CopyProblem
from ..runtime.kernel import Kernel
from .arguments import (
    Address,
    Constant,
    Field,
    Record,
    Scalar,
    axes,
    ceil_div,
    divisor,
    i32,
    record,
    round_up,
)
from .copy_effects import (
    MULTIPLIER,
    OUT,
    SCALES,
    SOURCE,
    WHERE,
    Effects,
    Scales,
    strided_along,
)
from .copy_narrow import NarrowTiles
from .copy_spans import SpanTiles
from .recipe import Operand, Recipe, instantiate
from .slices import launch_in_slices
from .walk import LEAST_TRANSPOSED, Axis, Fit, fit, index_bits, merged, walked

# Threads in a block, and runs for each. The slower a run starts, the more must be in flight.
_ALIGNED_BLOCK, _RAGGED_BLOCK, _MASKED_LINES_BLOCK = (256, 1), (128, 2), (128, 4)
_FLAT_BLOCKS = {"Mask": (128, 4), "Masks": (128, 2), "Scale": (128, 2)}
_MOST_PIECES = 6
_LEAST_JOINED_ELEMENTS, _MOST_JOINED_COLUMNS = 2**24, 2**16
_TILE_THREADS, _TILE_ROWS, _TILE_ROW_BYTES = 512, 128, 256
_FEW_ELEMENTS = 2**16  # The caches serve so few in any order, sooner than a ragged tile is made.
_LARGE_BYTES = 2**22
_LEAST_FILL = 0.75  # Of square tiles.


def plan(problem: CopyProblem, target: Target) -> Recipe:
    where, lengths, scales = (
        layout and Operand(Address(slot), layout)
        for slot, layout in enumerate((problem.where, problem.lengths, problem.scales), WHERE)
    )
    effects = Effects(
        where,
        lengths,
        problem.fill,
        scales and Scales(scales, problem.block, problem.reciprocal),
        Scalar(MULTIPLIER, float32) if problem.multiplies else None,
        problem.saturate,
    )
    recipe = Recipe()
    source, out = Operand(Address(SOURCE), problem.src), Operand(Address(OUT), problem.out)
    recipe.summary = copy_into(recipe, source, out, effects, target=target)
    return recipe


def copy_into(
    recipe: Recipe,
    source: Operand,
    out: Operand,
    effects: Effects | None = None,
    target: Target | None = None,
) -> str:
    """Add a copy, and say how it goes. `source` may be smaller than `out` along any axis.

    With no `target` it is one launch, which can be joined with another. With one it is often
    quicker.
    """
    if not out.layout.size:
        return "nothing to copy"
    # A lane reads a chunk, and so writes several if the type widens. Only aligned lines allow that.
    sizes = source.layout.dtype.size, out.layout.dtype.size
    copy = _Copy(source, out, effects or Effects(), VECTOR_BYTES // sizes[0])
    walk = copy.walk()
    across = copy.transposed_axis(walk)
    if target and (spans := copy.span_tiles(walk, across, target)):
        return spans.launch(recipe, copy.types, copy.conversion, copy.effects.fill or 0)
    if target and copy.has_odd_dense_lines(walk):
        if copy.suits_joined_lines(walk):
            return copy.by_joined_lines(recipe, walk)
        if pieces := copy.pieces(walk):
            return copy.as_one_line(recipe, walk, pieces)
    if across is not None:
        if narrow := copy.narrow_tiles(walk, across):
            return narrow.launch(recipe, source, out)
        are_few = target is not None and copy.is_uniform and out.layout.size <= _FEW_ELEMENTS
        has_sides = min(walk[across].extent, walk[0].extent) >= LEAST_TRANSPOSED
        if has_sides and not (are_few and copy.is_misaligned(walk, across, VECTOR_BYTES)):
            return copy.by_tiles(recipe, _with_first(walk, across))
    if not copy.has_aligned_lines(walk):
        copy = copy._replace(width=VECTOR_BYTES // max(sizes))
    return copy.by_lines(recipe, walk)


class _Copy(NamedTuple):
    source: Operand
    out: Operand
    effects: Effects
    width: int  # Of a run.

    @property
    def keeps(self) -> bool:
        return self.effects.is_masked and self.effects.fill is None

    @property
    def converts(self) -> bool:
        multiplies = bool(self.effects.multiplier or self.effects.scales)
        return multiplies or self.source.layout.dtype != self.out.layout.dtype

    @property
    def is_uniform(self) -> bool:
        """Whether each element of the result is made in the same way from one of the source."""
        same_shape = self.source.layout.shape == self.out.layout.shape
        return same_shape and not (self.effects.is_masked or self.effects.scales)

    @property
    def is_plain(self) -> bool:
        return self.is_uniform and not self.converts

    @property
    def types(self) -> list[DType]:
        types = [self.source.layout.dtype, self.out.layout.dtype]
        return types if self.converts else [dtype.bits for dtype in types]

    @property
    def conversion(self) -> Field:
        multiplier = self.effects.multiplier or Constant("f", 1)
        return record(multiplier=multiplier, saturate=i32(self.effects.saturate))

    def walk(self) -> list[Axis]:
        """At least one axis, the result's fastest first."""
        source, out = self.source.layout, self.out.layout
        where, lengths, _, scales, *_ = self.effects
        operands = (self.source, where, lengths, scales and scales.operand, self.out)

        def axis(number: int) -> Axis:
            strides = tuple(each.layout.stride_along(number) if each else 0 for each in operands)
            extent = out.shape[number]
            is_plain = (
                (source.shape[number] == extent or not source.size)
                and not (lengths and number == lengths.layout.ndim)
                and not (scales and 1 < scales.block[number] < extent)
            )
            return Axis(extent, strides, is_plain, number)

        walk = merged(map(axis, range(out.ndim)), by=OUT) or [Axis(1, (1, 0, 0, 0, 1))]
        if len(walk) > MAX_RANK:
            raise ValueError(
                f"the arrays have {len(walk)} axes that their strides keep apart; the limit is"
                f" {MAX_RANK}"
            )
        return walk

    def bound(self, axis: Axis) -> int:
        layout = self.source.layout
        return layout.size and (axis.extent if axis.is_plain else layout.shape[axis.number])

    def transposed_axis(self, walk: Sequence[Axis]) -> int | None:
        """The axis along which to read, if that is not the one along which to write."""
        read = [number for number, axis in enumerate(walk) if axis.strides[SOURCE]]
        fastest = min(read, key=lambda number: abs(walk[number].strides[SOURCE]), default=0)
        if not fastest or not walk[0].strides[SOURCE] or self.keeps:
            return None
        return fastest

    def reads_whole_runs(self, walk: Sequence[Axis]) -> bool:
        aligned = fit(walked(self.source.layout, walk, SOURCE), self.width) == Fit.ALIGNED
        return aligned and self.bound(walk[0]) % self.width == 0

    def has_aligned_lines(self, walk: Sequence[Axis]) -> bool:
        aligned = fit(walked(self.out.layout, walk, OUT), self.width) == Fit.ALIGNED
        return aligned and walk[0].extent % self.width == 0 and self.reads_whole_runs(walk)

    def span_tiles(
        self, walk: Sequence[Axis], across: int | None, target: Target
    ) -> SpanTiles | None:
        if not self.suits_spans(walk, across):
            return None
        return SpanTiles.of(self.source, self.out, walk, self.bound(walk[0]), target)

    def suits_spans(self, walk: Sequence[Axis], across: int | None) -> bool:
        """Whether it is large enough to gain from them, where lines or square tiles do poorly."""
        source, out = self.source.layout, self.out.layout
        size = max(source.dtype.size, out.dtype.size)
        if out.size <= _FEW_ELEMENTS or self.effects.is_masked or self.effects.scales:
            return False
        is_large = out.size * size >= _LARGE_BYTES
        if any(self.bound(axis) < axis.extent for axis in walk[1:]):
            return False
        is_padded = self.bound(walk[0]) < walk[0].extent
        if is_padded and (across is not None or not source.size):
            return False
        if across is None:
            fills_chunks = walk[0].extent * out.dtype.size % VECTOR_BYTES == 0
            if self.has_aligned_lines(walk) or (is_padded and fills_chunks):
                return is_large and walk[0].extent * size <= SECTOR_BYTES
            # The ends of lines go by element, which costs most where elements are small.
            return is_large and walk[0].extent <= 8 * (VECTOR_BYTES // size) ** 2
        sides = (walk[0].extent, _TILE_ROWS), (walk[across].extent, _tile_columns(size))
        if math.prod(extent / round_up(extent, side) for extent, side in sides) < _LEAST_FILL:
            return is_large or not self.narrow_tiles(walk, across)
        return self.is_misaligned(walk, across, SECTOR_BYTES if is_large else VECTOR_BYTES)

    def is_misaligned(self, walk: Sequence[Axis], across: int, nbytes: int) -> bool:
        """Whether any line of a transpose starts between two multiples of `nbytes`."""
        source, out = self.source.layout, self.out.layout
        pitches = [axis.strides[OUT] * out.dtype.size for axis in walk[1:]]
        pitches += [
            axis.strides[SOURCE] * source.dtype.size for axis in _with_first(walk, across)[1:]
        ]
        return (
            min(source.alignment, out.alignment) < VECTOR_BYTES or math.gcd(*pitches) % nbytes > 0
        )

    def narrow_tiles(self, walk: Sequence[Axis], across: int) -> NarrowTiles | None:
        read, written, *outer = _with_first(walk, across)
        size = self.source.layout.dtype.size
        return NarrowTiles.of(read, written, outer, size) if self.is_plain else None

    def has_odd_dense_lines(self, walk: Sequence[Axis]) -> bool:
        """Whether only a mask or scales keep a large copy from being one aligned line."""
        source, out = self.source.layout, self.out.layout
        if source.shape != out.shape or out.size <= _FEW_ELEMENTS or len(walk) == 1:
            return False
        lines = merge_axes(walked(source, walk, SOURCE), walked(out, walk, OUT))
        are_one = all(each.ndim == 1 and fit(each, self.width) == Fit.ALIGNED for each in lines)
        return are_one and walk[0].extent % self.width > 0

    def suits_joined_lines(self, walk: Sequence[Axis]) -> bool:
        """Whether each column has one scale or mask, and the copy outweighs two more launches."""
        columns, *outer = walk
        return (
            columns.is_plain
            and not self.effects.lengths
            and not any(axis.strides[SCALES] or axis.strides[WHERE] for axis in outer)
            and self.out.layout.size >= _LEAST_JOINED_ELEMENTS
            and columns.extent <= _MOST_JOINED_COLUMNS
        )

    def by_joined_lines(self, recipe: Recipe, walk: Sequence[Axis]) -> str:
        """Copy several lines as one of whole runs, with what they share repeated. Then the rest."""
        where, _, _, scales, *_ = self.effects
        operand, columns = scales.operand if scales else where, walk[0].extent
        assert operand
        stride = walk[0].strides[SCALES if scales else WHERE]
        count = self.width // math.gcd(self.width, columns)
        layout = Layout.dense((count, columns), operand.layout.dtype)
        repeated = Operand(recipe.scratch(layout.nbytes), layout)
        copy_into(recipe, operand.view([(count, 0), (columns, stride)]), repeated)

        def copy_lines(first: int, lines: int, length: int) -> str:
            listed = [(lines, length), (length, 1)]
            source, out = (each.view(listed, first) for each in (self.source, self.out))
            line = repeated.view([(1, 0), (length, 1)])
            effects = self.effects._replace(
                where=where and line, scales=scales and Scales(line, (lines, 1), scales.reciprocal)
            )
            return copy_into(recipe, source, out, effects)

        joined, rest = divmod(self.out.layout.size, layout.size)
        summary = copy_lines(0, joined, layout.size)
        copy_lines(joined * layout.size, 1, rest)
        return f"{summary}, each of {count} joined"

    def pieces(self, walk: Sequence[Axis]) -> int:
        """The most lines that a run meets, or 0 if the copy cannot go as one line."""
        pieces = ceil_div(self.width - 1, walk[0].extent) + 1
        can = self.effects.extra(walk[0], self.width, aligned=False) in _FLAT_BLOCKS
        return pieces if can and pieces <= _MOST_PIECES else 0

    def as_one_line(self, recipe: Recipe, walk: Sequence[Axis], pieces: int) -> str:
        size = self.out.layout.size
        line, runs, bits = Axis(size, (1, 0, 0, 0, 1)), ceil_div(size, self.width), index_bits(size)
        added = record(
            effect=self.effects.params(walk, self.width, bits),
            extents=Record([divisor(axis.extent, bits) for axis in walk[:-1]]),
        )
        extra = self.effects.extra(walk[0], self.width, aligned=False)
        threads, steps = _FLAT_BLOCKS[extra]
        steps = max(1, 2 * steps // pieces)
        flat = f"xk::FlatOf<{pieces}, {len(walk) - 1}>"
        kernel = self.kernel("xk_copy", "xk::Copy", (threads, steps), bits, True, extra, flat)
        params = self.lines_params([line], [runs], added, bits)
        launch_in_slices(recipe, kernel, params, ceil_div(runs, threads * steps), threads)
        return f"one line in runs of {self.width}, each of up to {pieces} pieces"

    def by_lines(self, recipe: Recipe, walk: Sequence[Axis]) -> str:
        columns, aligned = walk[0].extent, self.has_aligned_lines(walk)
        extra = self.effects.extra(walk[0], self.width, aligned)
        threads, steps = _RAGGED_BLOCK
        if aligned and extra != "Masks":
            threads, steps = _MASKED_LINES_BLOCK if extra == "Mask" else _ALIGNED_BLOCK
        # A line that starts anywhere has a short run first.
        shifted = fit(walked(self.out.layout, walk, OUT), self.width) == Fit.MISALIGNED
        per_line = ceil_div(columns + shifted * (self.width - 1), self.width)
        counts = [per_line, *(axis.extent for axis in walk[1:])]
        runs = math.prod(counts)
        bits, blocks = index_bits(runs, columns), ceil_div(runs, threads * steps)
        params = self.lines_params(walk, counts, self.effects.params(walk, self.width, bits), bits)
        kernel = self.kernel("xk_copy", "xk::Copy", (threads, steps), bits, aligned, extra)
        launch_in_slices(recipe, kernel, params, blocks, threads)
        return f"{'aligned' if aligned else 'ragged'} lines in runs of {self.width}"

    def lines_params(
        self, walk: Sequence[Axis], counts: Sequence[int], added: Field, bits: int
    ) -> Field:
        """`counts` are the walk's extents, but the first in runs."""
        return record(
            source=self.source_params(walk, added, bits),
            out=strided_along(self.out, walk, OUT),
            axes=axes(counts[::-1], bits),
            counts=_indices(bits, math.prod(counts), walk[0].extent),
            keeps=i32(self.keeps),
        )

    def by_tiles(self, recipe: Recipe, walk: Sequence[Axis]) -> str:
        in_size, out_size = self.source.layout.dtype.size, self.out.layout.dtype.size
        threads, rows = _TILE_THREADS, _TILE_ROWS
        columns = _tile_columns(max(in_size, out_size))
        height = VECTOR_BYTES // out_size
        out_fit = fit(walked(self.out.layout, walk, OUT).swapped, height)
        aligned = self.reads_whole_runs(walk) and out_fit == Fit.ALIGNED
        overlap = _tile_overlap(out_fit, height)
        # Realigning, or reading a mask or scale for each element, makes more blocks take turns.
        extra = self.effects.extra(walk[0], self.width, aligned)
        is_heavy = extra in ("Masks", "Scales")
        fewer = 2 ** (is_heavy + (out_size == 2 and (is_heavy or overlap > 0)))
        threads, columns = threads // fewer, columns // fewer
        down = ceil_div(max(1, walk[1].extent - overlap), rows - overlap)
        counts = [ceil_div(walk[0].extent, columns), down]
        # Sectors that two blocks share are written much faster if the blocks are neighbours.
        goes_down = out_fit != Fit.ALIGNED and not overlap
        counts = counts[:: -1 if goes_down else 1] + [axis.extent for axis in walk[2:]]
        bits, blocks = index_bits(walk[0].extent, walk[1].extent), math.prod(counts)
        params = record(
            source=self.source_params(walk, self.effects.params(walk, self.width, bits), bits),
            out=strided_along(self.out, walk, OUT),
            tiles=axes(counts[::-1], bits),
            goes_down=i32(goes_down),
            overlaps=i32(overlap > 0),
            extents=_indices(bits, walk[1].extent, walk[0].extent),
            fit=i32(out_fit),
        )
        kernel = self.kernel(
            "xk_transpose", "xk::Transpose", (threads, rows, columns), bits, aligned, extra
        )
        shared_bytes = staging_tile_bytes(rows, columns, self.width, out_size)
        launch_in_slices(recipe, kernel, params, blocks, threads, shared_bytes)
        return f"{'aligned' if aligned else 'ragged'} tiles of {rows}x{columns}, transposed"

    def kernel(
        self,
        name: str,
        template: str,
        shape: Sequence[int],
        bits: int,
        aligned: bool,
        extra: str,
        *flat: str,
    ) -> Kernel:
        arguments = (*self.types, self.width, f"xk::u{bits}", aligned, f"xk::Extra::{extra}")
        return instantiate(name, "kernels/copy.h", template, *shape, *arguments, *flat)

    def source_params(self, walk: Sequence[Axis], added: Field, bits: int) -> Field:
        return record(
            array=strided_along(self.source, walk, SOURCE),
            bounds=_indices(bits, *map(self.bound, walk), *[0] * (MAX_RANK - len(walk))),
            added=added,
            fill=Constant("Q", self.effects.fill or 0),
            conversion=self.conversion,
        )


def staging_tile_bytes(rows: int, columns: int, width: int, element_bytes: int) -> int:
    """Of an xk::StagingTile."""
    height = VECTOR_BYTES // element_bytes
    return (rows * columns + rows // height * min(width, height)) * element_bytes


def _with_first(walk: Sequence[Axis], number: int) -> list[Axis]:
    return [walk[number], *walk[:number], *walk[number + 1 :]]


def _tile_columns(element_bytes: int) -> int:
    return _TILE_ROW_BYTES // max(element_bytes, 2)


def _tile_overlap(lies: Fit, per_chunk: int) -> int:
    """As xk::StagingTile's, or 0. Tiles of bytes would read a quarter of their rows twice."""
    return 2 * per_chunk if lies == Fit.MISALIGNED and per_chunk < VECTOR_BYTES else 0


def _indices(bits: int, *values: int) -> Field:
    return Constant("I" if bits == 32 else "Q", *values)
