"""The launch of kernels/copy_bands.h, for dense arrays with a scale or a mask for each column."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from ..layout import MAX_RANK, SECTOR_BYTES, VECTOR_BYTES
from .arguments import Constant, Record, axes, ceil_div, divisor, i32, record
from .copy_effects import SCALES, WHERE, block_along, block_divisors, strided_along
from .copy_lines import flat_pieces
from .copy_work import Copy, indices
from .recipe import Recipe, instantiate
from .slices import launch_in_slices
from .walk import Axis, index_bits

_THREADS, _STEPS = 128, 4


class CopyBands(NamedTuple):
    copy: Copy
    walk: Sequence[Axis]
    rows: int  # Of a band.
    period: int  # In elements.

    @classmethod
    def of(cls, copy: Copy, walk: Sequence[Axis]) -> CopyBands | None:
        """Of arrays that are one aligned line each. None if their rows share too little."""
        _, lengths, _, scales, *_ = copy.effects
        columns, rows, *_ = walk
        varies = copy.effects.extra(columns, copy.width, aligned=False) in ("Masks", "Scales")
        is_aligned = copy.has_aligned_lines(walk)
        has_tiny_lines = scales and not flat_pieces(copy, walk)
        if lengths or rows.strides[WHERE] or not (varies or has_tiny_lines):
            return None
        band = min(rows.extent, block_along(rows, scales)) if scales else rows.extent
        sizes = copy.source.layout.dtype.size, copy.out.layout.dtype.size
        width = VECTOR_BYTES // max(sizes)
        if width < copy.width and is_aligned:
            return None  # Lines read whole chunks, however much the type widens.
        shortest = math.lcm(columns.extent, SECTOR_BYTES // sizes[1])
        periods = band * columns.extent // shortest
        # With one period nothing that is looked up is used again, but all runs are aligned.
        if band == 1 or periods < 1 + is_aligned:
            return None
        # A block's runs should be neighbours, as far as that leaves each thread its steps.
        multiple = max(1, min(ceil_div(_THREADS * width, shortest), periods // _STEPS))
        return cls(copy._replace(width=width), walk, band, multiple * shortest)

    def launch(self, recipe: Recipe) -> str:
        copy, (columns, rows, *outer) = self.copy, self.walk
        where, _, fill, scales, *_ = copy.effects
        band_size, matrix_size = self.rows * columns.extent, rows.extent * columns.extent
        size, per_sector = copy.out.layout.size, SECTOR_BYTES // copy.out.layout.dtype.size
        starts = math.gcd(per_sector, *(each for each in (band_size, matrix_size) if each < size))
        periods = ceil_div(band_size + per_sector - starts, self.period)
        rounds = ceil_div(periods, _STEPS)
        counts = [self.period // copy.width, rounds, ceil_div(rows.extent, self.rows)]
        threads = math.prod(counts) * (size // matrix_size)
        order = copy.order(self.walk, ceil_div(threads, _THREADS), _THREADS * copy.width)
        bits = index_bits(
            order.total * _THREADS, size + band_size + (rounds + 2 * _STEPS) * self.period
        )
        params = record(
            source=copy.source.address,
            out=copy.out.address,
            values=strided_along(
                scales.operand if scales else where, self.walk, SCALES if scales else WHERE
            ),
            blocks=block_divisors(scales, self.walk, bits),
            matrices=axes([axis.extent for axis in reversed(outer)], bits, MAX_RANK - 2),
            columns=divisor(columns.extent, bits),
            counts=Record([divisor(count, bits) for count in counts]),
            sizes=indices(bits, band_size, matrix_size, size),
            steps=i32(ceil_div(periods, rounds)),
            reciprocal=i32(bool(scales and scales.reciprocal)),
            keeps=i32(copy.keeps),
            fill=Constant("Q", fill or 0),
            conversion=copy.conversion,
            order=order.field,
        )
        kernel = instantiate(
            "xk_copy_bands",
            "kernels/copy_bands.h",
            "xk::CopyBands",
            _THREADS,
            _STEPS,
            *copy.types,
            copy.width,
            f"xk::u{bits}",
            "float" if scales else "xk::u8",
        )
        launch_in_slices(recipe, kernel, params, order.total, _THREADS)
        return f"bands of {self.rows} rows as one line, in runs of {copy.width}{order.summary}"
