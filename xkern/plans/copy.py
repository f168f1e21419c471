"""Plans of the predicated copy, which also converts, dequantizes and re-lays operands."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from ..dtypes import DType, float32
from ..layout import MAX_RANK, SECTOR_BYTES, VECTOR_BYTES, Shape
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
    i64,
    record,
    round_up,
    strided,
)
from .copy_narrow import NarrowTiles
from .copy_spans import SpanTiles
from .recipe import Operand, Recipe, instantiate
from .slices import launch_in_slices
from .walk import LEAST_TRANSPOSED, Axis, Fit, fit, index_bits, merged, walked

_SOURCE, _WHERE, _LENGTHS, _SCALES, _OUT, _MULTIPLIER = range(6)  # The order of a call's values.
# Threads in a block, and runs for each. The slower a run starts, the more must be in flight.
_ALIGNED_BLOCK, _RAGGED_BLOCK, _MASKED_LINES_BLOCK = (256, 1), (128, 2), (128, 4)
_TILE_THREADS, _TILE_ROWS, _TILE_ROW_BYTES = 512, 128, 256
_FEW_ELEMENTS = 2**16  # The caches serve so few in any order, sooner than a ragged tile is made.
_LARGE_BYTES = 2**22
_LEAST_FILL = 0.75  # Of square tiles.
_ANY_BLOCK = 2**30  # Where all blocks along an axis have one scale, their size is free.


class Scales(NamedTuple):
    operand: Operand
    block: Shape
    reciprocal: bool


class Effects(NamedTuple):
    """What a copy does besides moving elements. CopyProblem says what each means."""

    where: Operand | None = None
    lengths: Operand | None = None
    fill: int | None = None
    scales: Scales | None = None
    multiplier: Field | None = None  # A float.
    saturate: bool = True


def plan(problem: CopyProblem, target: Target) -> Recipe:
    where, lengths, scales = (
        layout and Operand(Address(slot), layout)
        for slot, layout in enumerate((problem.where, problem.lengths, problem.scales), _WHERE)
    )
    effects = Effects(
        where,
        lengths,
        problem.fill,
        scales and Scales(scales, problem.block, problem.reciprocal),
        Scalar(_MULTIPLIER, float32) if problem.multiplies else None,
        problem.saturate,
    )
    recipe = Recipe()
    source, out = Operand(Address(_SOURCE), problem.src), Operand(Address(_OUT), problem.out)
    recipe.summary = copy_into(recipe, source, out, effects, spans_on=target)
    return recipe


def copy_into(
    recipe: Recipe,
    source: Operand,
    out: Operand,
    effects: Effects | None = None,
    spans_on: Target | None = None,
) -> str:
    """Add one launch, and say what it is. `source` may be smaller than `out` along any axis.

    With `spans_on` it may go by spans. That is often quicker, but joins no other launch.
    """
    if not out.layout.size:
        return "nothing to copy"
    # A lane reads a chunk, and so writes several if the type widens. Only aligned lines allow that.
    sizes = source.layout.dtype.size, out.layout.dtype.size
    copy = _Copy(source, out, effects or Effects(), VECTOR_BYTES // sizes[0])
    walk = copy.walk()
    across = copy.transposed_axis(walk)
    target = spans_on if copy.suits_spans(walk, across) else None
    if target and (spans := SpanTiles.of(source, out, walk, target)):
        return spans.launch(recipe, copy.types, copy.conversion)
    if across is not None:
        if narrow := copy.narrow_tiles(walk, across):
            return narrow.launch(recipe, source, out)
        are_few = spans_on is not None and copy.is_uniform and out.layout.size <= _FEW_ELEMENTS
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
    def is_masked(self) -> bool:
        return bool(self.effects.where or self.effects.lengths)

    @property
    def keeps(self) -> bool:
        return self.is_masked and self.effects.fill is None

    @property
    def converts(self) -> bool:
        multiplies = bool(self.effects.multiplier or self.effects.scales)
        return multiplies or self.source.layout.dtype != self.out.layout.dtype

    @property
    def is_uniform(self) -> bool:
        """Whether each element of the result is made in the same way from one of the source."""
        same_shape = self.source.layout.shape == self.out.layout.shape
        return same_shape and not (self.is_masked or self.effects.scales)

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

        walk = merged(map(axis, range(out.ndim)), by=_OUT) or [Axis(1, (1, 0, 0, 0, 1))]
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
        read = [number for number, axis in enumerate(walk) if axis.strides[_SOURCE]]
        fastest = min(read, key=lambda number: abs(walk[number].strides[_SOURCE]), default=0)
        if not fastest or not walk[0].strides[_SOURCE] or self.keeps:
            return None
        return fastest

    def reads_whole_runs(self, walk: Sequence[Axis]) -> bool:
        aligned = fit(walked(self.source.layout, walk, _SOURCE), self.width) == Fit.ALIGNED
        return aligned and self.bound(walk[0]) % self.width == 0

    def has_aligned_lines(self, walk: Sequence[Axis]) -> bool:
        aligned = fit(walked(self.out.layout, walk, _OUT), self.width) == Fit.ALIGNED
        return aligned and walk[0].extent % self.width == 0 and self.reads_whole_runs(walk)

    def suits_spans(self, walk: Sequence[Axis], across: int | None) -> bool:
        """Whether it is large enough to gain from them, where lines or square tiles do poorly."""
        source, out = self.source.layout, self.out.layout
        size = max(source.dtype.size, out.dtype.size)
        if not self.is_uniform or out.size <= _FEW_ELEMENTS:
            return False
        is_large = out.size * size >= _LARGE_BYTES
        if across is None:
            if self.has_aligned_lines(walk):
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
        pitches = [axis.strides[_OUT] * out.dtype.size for axis in walk[1:]]
        pitches += [
            axis.strides[_SOURCE] * source.dtype.size for axis in _with_first(walk, across)[1:]
        ]
        return (
            min(source.alignment, out.alignment) < VECTOR_BYTES or math.gcd(*pitches) % nbytes > 0
        )

    def narrow_tiles(self, walk: Sequence[Axis], across: int) -> NarrowTiles | None:
        read, written, *outer = _with_first(walk, across)
        size = self.source.layout.dtype.size
        return NarrowTiles.of(read, written, outer, size) if self.is_plain else None

    def by_lines(self, recipe: Recipe, walk: Sequence[Axis]) -> str:
        columns, aligned = walk[0].extent, self.has_aligned_lines(walk)
        extra = self.extra(walk[0], aligned)
        threads, steps = _RAGGED_BLOCK
        if aligned and extra != "Masks":
            threads, steps = _MASKED_LINES_BLOCK if extra == "Mask" else _ALIGNED_BLOCK
        # A line that starts anywhere has a short run first.
        shifted = fit(walked(self.out.layout, walk, _OUT), self.width) == Fit.MISALIGNED
        per_line = ceil_div(columns + shifted * (self.width - 1), self.width)
        counts = [per_line, *(axis.extent for axis in walk[1:])]
        runs = math.prod(counts)
        bits, blocks = index_bits(runs, columns), ceil_div(runs, threads * steps)
        params = record(
            source=self.source_params(walk, bits),
            out=_strided(self.out, walk, _OUT),
            axes=axes(counts[::-1], bits),
            counts=_indices(bits, runs, columns),
            keeps=i32(self.keeps),
        )
        kernel = self.kernel("xk_copy", "xk::Copy", walk[0], bits, aligned, threads, steps)
        launch_in_slices(recipe, kernel, params, blocks, threads)
        return f"{'aligned' if aligned else 'ragged'} lines in runs of {self.width}"

    def by_tiles(self, recipe: Recipe, walk: Sequence[Axis]) -> str:
        in_size, out_size = self.source.layout.dtype.size, self.out.layout.dtype.size
        threads, rows = _TILE_THREADS, _TILE_ROWS
        columns = _tile_columns(max(in_size, out_size))
        height = VECTOR_BYTES // out_size
        out_fit = fit(walked(self.out.layout, walk, _OUT).swapped, height)
        aligned = self.reads_whole_runs(walk) and out_fit == Fit.ALIGNED
        overlap = _tile_overlap(out_fit, height)
        # Realigning, or reading a mask or scale for each element, makes more blocks take turns.
        if (overlap and out_size == 2) or self.extra(walk[0], aligned) in ("Masks", "Scales"):
            threads, columns = threads // 2, columns // 2
        down = ceil_div(max(1, walk[1].extent - overlap), rows - overlap)
        counts = [ceil_div(walk[0].extent, columns), down]
        # Sectors that two blocks share are written much faster if the blocks are neighbours.
        goes_down = out_fit != Fit.ALIGNED and not overlap
        counts = counts[:: -1 if goes_down else 1] + [axis.extent for axis in walk[2:]]
        bits, blocks = index_bits(walk[0].extent, walk[1].extent), math.prod(counts)
        params = record(
            source=self.source_params(walk, bits),
            out=_strided(self.out, walk, _OUT),
            tiles=axes(counts[::-1], bits),
            goes_down=i32(goes_down),
            overlaps=i32(overlap > 0),
            extents=_indices(bits, walk[1].extent, walk[0].extent),
            fit=i32(out_fit),
        )
        kernel = self.kernel(
            "xk_transpose", "xk::Transpose", walk[0], bits, aligned, threads, rows, columns
        )
        shared_bytes = staging_tile_bytes(rows, columns, self.width, out_size)
        launch_in_slices(recipe, kernel, params, blocks, threads, shared_bytes)
        return f"{'aligned' if aligned else 'ragged'} tiles of {rows}x{columns}, transposed"

    def extra(self, inner: Axis, aligned: bool) -> str:
        """The xk::Extra of runs along `inner`."""
        if self.is_masked:
            return "Masks" if inner.strides[_WHERE] or inner.strides[_LENGTHS] else "Mask"
        if not self.effects.scales:
            return "None"
        block = _block_along(inner, self.effects.scales)
        is_short = block % self.width if aligned else block < self.width
        return "Scales" if is_short else "Scale"

    def kernel(
        self, name: str, template: str, inner: Axis, bits: int, aligned: bool, *shape: int
    ) -> Kernel:
        extra = self.extra(inner, aligned)
        arguments = (*self.types, self.width, f"xk::u{bits}", aligned, f"xk::Extra::{extra}")
        return instantiate(name, "kernels/copy.h", template, *shape, *arguments)

    def source_params(self, walk: Sequence[Axis], bits: int) -> Field:
        effects = self.effects
        added = i32(0)
        if self.is_masked:
            added = self.mask_params(walk)
        elif effects.scales:
            added = self.scale_params(effects.scales, walk, bits)
        return record(
            array=_strided(self.source, walk, _SOURCE),
            bounds=_indices(bits, *map(self.bound, walk), *[0] * (MAX_RANK - len(walk))),
            added=added,
            fill=Constant("Q", effects.fill or 0),
            conversion=self.conversion,
        )

    def mask_params(self, walk: Sequence[Axis]) -> Field:
        where, lengths, *_ = self.effects
        length = (-1, 0, False)
        if lengths:
            dtype = lengths.layout.dtype
            along = [axis.number for axis in walk].index(lengths.layout.ndim)
            length = (along, dtype.size, dtype.name.startswith("int"))
        return record(
            where=_strided(where, walk, _WHERE),
            lengths=_strided(lengths, walk, _LENGTHS, scale=length[1]),
            length=i32(*length),
        )

    def scale_params(self, scales: Scales, walk: Sequence[Axis], bits: int) -> Field:
        blocks = [_block_along(axis, scales) for axis in walk]
        lies = fit(walked(scales.operand.layout, walk, _SCALES), self.width)
        blocks += [1] * (MAX_RANK - len(walk))
        return record(
            scales=_strided(scales.operand, walk, _SCALES),
            blocks=Record([divisor(block, bits) for block in blocks]),
            in_aligned_runs=i32((blocks[0], lies) == (1, Fit.ALIGNED)),
            reciprocal=i32(scales.reciprocal),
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


def _block_along(axis: Axis, scales: Scales) -> int:
    if not axis.strides[_SCALES]:
        return _ANY_BLOCK
    return 1 if axis.is_plain else scales.block[axis.number]


def _strided(operand: Operand | None, walk: Sequence[Axis], index: int, scale: int = 1) -> Field:
    strides = [axis.strides[index] * scale for axis in reversed(walk)]
    return strided(operand.address if operand else i64(0), strides)


def _indices(bits: int, *values: int) -> Field:
    return Constant("I" if bits == 32 else "Q", *values)
