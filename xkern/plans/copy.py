"""Plans of the predicated copy, which also converts, dequantizes and re-lays operands."""

from __future__ import annotations

from collections.abc import Sequence

from ..dtypes import float32
from ..layout import SECTOR_BYTES, VECTOR_BYTES, Layout, memory_order
from ..plugin import Target
from ..problems import CopyProblem
from . import box_search
from .arguments import Address, Scalar
from .box_parts import Parts
from .copy_bands import CopyBands
from .copy_boxes import by_boxes, copy_job
from .copy_costs import Method, seconds_without_boxes
from .copy_effects import MULTIPLIER, OUT, SCALES, SOURCE, WHERE, Effects, Scales
from .copy_lines import CopyLines, OneLine, flat_pieces
from .copy_narrow import NarrowTiles
from .copy_spans import MOST_SPAN_BYTES, SpanTiles
from .copy_tiles import LEAST_FILL, SquareTiles, filled_share
from .copy_work import Copy, with_first
from .recipe import Operand, Recipe
from .walk import LEAST_TRANSPOSED, Axis

_FEW_ELEMENTS = 2**16  # The caches serve so few in any order, sooner than a ragged tile is made.
_LARGE_BYTES = 2**22
_MOST_GROWTH = 8
_LEAST_RELAID_ELEMENTS, _LEAST_SHARING = 2**20, 32  # Elements in all, and for each scale.
_SHORT_SCALED_LINE = 64  # Shorter ones are mostly ends, which go by element.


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
    recipe.summary = copy_into(recipe, source, out, effects, target)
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
    if not (effects and (effects.is_masked or effects.scales)):
        source, out = _with_padded_axes_merged(source, out)
    # A lane reads a chunk, and so writes several if the type widens. Only aligned lines allow that.
    copy = Copy(source, out, effects or Effects(), VECTOR_BYTES // source.layout.dtype.size)
    walk = copy.walk()
    across = copy.transposed_axis(walk)
    method = _method(copy, walk, across, target)
    if target and out.layout.size > _FEW_ELEMENTS:
        if spans := _span_tiles(method, copy, walk, across, target):
            return spans.launch(recipe, copy.types, copy.conversion, copy.effects.fill or 0)
        if parts := _boxes(method, copy, walk, across, target):
            return by_boxes(copy, recipe, parts)
    if target and _gathers_scales(copy, walk[across or 0]):
        # Scales in another order may let more axes merge, or fewer.
        copy = copy._replace(effects=_with_relaid_scales(copy, recipe, across))
        walk = copy.walk()
        method = _method(copy, walk, copy.transposed_axis(walk), target)
    return method.launch(recipe)


def _method(copy: Copy, walk: Sequence[Axis], across: int | None, target: Target | None) -> Method:
    """The best one but for spans and boxes."""
    is_small = copy.out.layout.size <= _FEW_ELEMENTS
    # Neither array's run is then more than a chunk.
    narrower = copy._replace(width=VECTOR_BYTES // max(each.size for each in copy.types))
    if target and not is_small and copy.has_dense_lines(walk):
        length = walk[0].extent
        if bands := CopyBands.of(copy, walk):
            return bands
        if length % copy.width and (pieces := flat_pieces(copy, walk)):
            return OneLine(copy, walk, pieces)
        if copy.effects.scales and length < _SHORT_SCALED_LINE and length % narrower.width:
            return OneLine(narrower, walk, pieces=narrower.width)
    if across is not None:
        if narrow := NarrowTiles.of(copy, walk, across):
            return narrow
        are_few = target is not None and copy.is_uniform and is_small
        has_sides = min(walk[across].extent, walk[0].extent) >= LEAST_TRANSPOSED
        if has_sides and not (are_few and copy.is_misaligned(walk, across, VECTOR_BYTES)):
            return SquareTiles(copy, with_first(walk, across))
    return CopyLines(copy if copy.has_aligned_lines(walk) else narrower, walk)


def _with_padded_axes_merged(source: Operand, out: Operand) -> tuple[Operand, Operand]:
    """Further whole lines are padding at the end of one long line, if both arrays are dense."""
    if source.layout.shape == out.layout.shape or not source.layout.size:
        return source, out
    reads: list[tuple[int, int]] = []
    writes: list[tuple[int, int]] = []
    for number in reversed(memory_order(out.layout, range(out.layout.ndim))):
        read, written = source.layout.axes[number], out.layout.axes[number]
        if read[0] == written[0] == 1:
            continue
        if reads and reads[-1][0] == writes[-1][0]:
            (extent, read_stride), (_, written_stride) = reads[-1], writes[-1]
            if (read[1], written[1]) == (extent * read_stride, extent * written_stride):
                read, written = (
                    (read[0] * extent, read_stride),
                    (written[0] * extent, written_stride),
                )
                del reads[-1], writes[-1]
        reads.append(read)
        writes.append(written)
    return source.view(reads[::-1]), out.view(writes[::-1])


def _gathers_scales(copy: Copy, along: Axis) -> bool:
    """Whether each element of a run has a scale far from its neighbour's, which many runs need."""
    scales, size = copy.effects.scales, copy.out.layout.size
    if not scales or abs(along.strides[SCALES]) <= 1 or size < _LEAST_RELAID_ELEMENTS:
        return False
    is_shared = scales.operand.layout.size * _LEAST_SHARING <= size
    return is_shared and copy.effects.extra(along, copy.width, aligned=False) == "Scales"


def _with_relaid_scales(copy: Copy, recipe: Recipe, across: int | None) -> Effects:
    """In scratch, in the order of the array along whose lines the runs lie."""
    scales, lines = copy.effects.scales, (copy.source if across else copy.out).layout
    assert scales
    shape, order = scales.operand.layout.shape, memory_order(lines, range(lines.ndim))
    layout = Layout.in_order(shape, float32, order)
    relaid = recipe.scratch_array(layout)
    copy_into(recipe, scales.operand, relaid)
    return copy.effects._replace(scales=scales._replace(operand=relaid))


def _boxes(
    method: Method, copy: Copy, walk: Sequence[Axis], across: int | None, target: Target
) -> Parts | None:
    if isinstance(method, NarrowTiles) and copy.out.layout.nbytes < _LARGE_BYTES:
        return None
    seconds = seconds_without_boxes(method, copy, walk, across, target)
    job = copy_job(copy, walk) if seconds > 0 else None
    choice = box_search.fastest(job, seconds, target) if job else None
    return choice.parts if choice else None


def _span_tiles(
    method: Method, copy: Copy, walk: Sequence[Axis], across: int | None, target: Target
) -> SpanTiles | None:
    if not _suits_spans(method, copy, walk, across):
        return None
    return SpanTiles.of(copy.source, copy.out, walk, copy.bound(walk[0]), target)


def _suits_spans(method: Method, copy: Copy, walk: Sequence[Axis], across: int | None) -> bool:
    """Whether lines or square tiles do poorly. Boxes do as well, but are slower to start."""
    source, out = copy.source.layout, copy.out.layout
    size = max(source.dtype.size, out.dtype.size)
    if source.nbytes > MOST_SPAN_BYTES or copy.effects.is_masked or copy.effects.scales:
        return False
    is_large = out.size * size >= _LARGE_BYTES
    if any(copy.bound(axis) < axis.extent for axis in walk[1:]):
        return False
    is_padded = copy.bound(walk[0]) < walk[0].extent
    # Tiles are sized by their source, so much padding would leave too few threads to write it.
    if is_padded and (across is not None or walk[0].extent > _MOST_GROWTH * copy.bound(walk[0])):
        return False
    if across is None:
        fills_chunks = walk[0].extent * out.dtype.size % VECTOR_BYTES == 0
        if copy.has_aligned_lines(walk) or (is_padded and fills_chunks):
            return is_large and walk[0].extent * size <= SECTOR_BYTES
        # The ends of lines go by element, which costs most where elements are small.
        return is_large and walk[0].extent <= 8 * (VECTOR_BYTES // size) ** 2
    if filled_share(copy, walk, across) < LEAST_FILL:
        return is_large or not isinstance(method, NarrowTiles)
    return copy.is_misaligned(walk, across, SECTOR_BYTES if is_large else VECTOR_BYTES)
