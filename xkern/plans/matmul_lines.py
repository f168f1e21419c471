"""How the portable product reads an operand's lines, and which operands it may copy first."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from ..layout import VECTOR_BYTES, Layout
from .arguments import round_up
from .matmul_tiles import WORD_BYTES, Method
from .product import CACHE_LINE_BYTES, Product, by_lines, has_aligned_lines, is_row_major

NEITHER = (False, False)


class Lines(NamedTuple):
    read_bytes: int  # By a lane at once: a chunk, a word or two, or an element.
    along_k: bool
    alignment: int  # Of their starts, in bytes, up to a cache line.

    @classmethod
    def of(cls, layout: Layout, method: Method, is_relaid: bool = False) -> Lines:
        if is_relaid:
            return cls(VECTOR_BYTES, is_row_major(layout), CACHE_LINE_BYTES)
        pitch = by_lines(layout).strides[-2] * layout.dtype.size
        start = CACHE_LINE_BYTES if layout.alignment == VECTOR_BYTES else layout.alignment
        return cls(_read_bytes(layout, method), is_row_major(layout), math.gcd(pitch, start))


def relayings(product: Product, method: Method) -> Iterator[tuple[bool, bool]]:
    """Which operands may be copied first: none, all that need it, or the smaller one alone."""
    yield NEITHER
    a, b = layouts = [each.layout for each in product[:2]]
    of_a, of_b = (
        bool(method.family.chunk_tiles)
        and not is_chunked(layout, method)
        and _has_near_lines(layout, method)
        for layout in layouts
    )
    if of_a or of_b:
        yield of_a, of_b
    if of_a and of_b and method.copies_words:
        yield a.stored.size < b.stored.size, a.stored.size >= b.stored.size


def _has_near_lines(layout: Layout, method: Method) -> bool:
    """Whether a tile's lines lie within 32-bit offsets, as they are and once relaid."""
    (lines, stride), (length, _) = by_lines(layout).axes[-2:]
    tiles = method.family.chunk_tiles
    in_tile = max(max(tile.m, tile.n) if is_row_major(layout) else tile.k for tile in tiles)
    pitch = max(abs(stride), round_up(length, 128)) * layout.dtype.size
    return lines <= 1 or min(lines, in_tile) * pitch < 2**32


def is_chunked(layout: Layout, method: Method) -> bool:
    """Whether xk::ChunkReader can read an operand as it lies."""
    if not method.family.chunk_tiles:
        return False
    (lines, stride), (length, _) = by_lines(layout).axes[-2:]
    # A line of rows is read to the end of its last chunk. One that repeats has no padding for that.
    may_repeat = is_row_major(layout) or length * layout.dtype.size % VECTOR_BYTES == 0
    ascends = lines <= 1 or stride > 0 or (stride == 0 and may_repeat)
    return not layout.size or (
        has_aligned_lines(layout) and _has_near_lines(layout, method) and ascends
    )


def _read_bytes(layout: Layout, method: Method) -> int:
    if is_chunked(layout, method):
        return VECTOR_BYTES
    size = layout.dtype.size
    *outer, (length, stride) = by_lines(layout).axes
    if not method.copies_words or stride != 1 or size == 1:
        return size
    whole = math.gcd(length, *(step for _, step in outer)) * size
    return max(size, math.gcd(whole, layout.alignment, 2 * WORD_BYTES))
