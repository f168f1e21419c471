"""The launch of kernels/fold_bands.h, which reduces the columns of dense, odd matrices.

Its cost model was fitted to some 500 timings of 45 shapes on an H100.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from ..layout import VECTOR_BYTES, in_memory_order
from ..plugin import Target
from .arguments import ceil_div, divisor, i32, i64, record, round_up
from .copy_work import indices
from .costs import slowest
from .fold_walk import Fold
from .recipe import Operand, Recipe, instantiate
from .slices import launch_in_slices
from .teams import HELD_OF_SHORT_LINES, powers
from .walk import index_bits

_THREADS, _STEPS = 256, 8
_LEAST_BYTES = 2**24
_FEWEST_CHUNKS = 5  # Of a thread. With fewer, teams that read single elements are quicker.
_BAND_CHUNKS = (8, 16, 32, 64)
_STRIP_THREADS = (16, 32, 64)
_LEAST_STRETCH = 64  # Bytes that a team reads at once.

_BANDWIDTH_SHARE = 0.89
_STRIP_BYTES = 7.0  # Each row of a strip costs as much as this many more bytes would.
_START, _PER_JOINED = 30.0, 0.53  # A thread's own work, counted in chunks.
_ISSUE_SECONDS, _LAST_WAVE_SECONDS = 7.1e-11, 4.8e-8  # For each chunk: of a unit, of a thread.
_MERGE_SECONDS, _PART_SECONDS = 1e-6, 3.1e-12  # The second launch, and each value that it reads.
_SHARPNESS = 4


class FoldBands(NamedTuple):
    x: Operand  # Matrices, rows and columns.
    out: Operand  # Matrices, bands and columns.
    joined: int
    strip_columns: int
    layers: int = 1
    parts: int = 1  # The bands of a matrix.

    @classmethod
    def of(cls, x: Operand, out: Operand, target: Target) -> FoldBands | None:
        """For a reduction along the last axis of `x`, or None if they do not suit it."""
        *kept, (rows, pitch) = x.layout.axes
        is_odd = pitch > 1 and pitch * x.layout.dtype.size % VECTOR_BYTES > 0
        is_large = rows > HELD_OF_SHORT_LINES and x.layout.nbytes >= _LEAST_BYTES
        if not (is_odd and is_large and x.layout.alignment == VECTOR_BYTES):
            return None
        lines, results = in_memory_order([x.layout.with_axes(kept), out.layout], range(len(kept)))
        if lines.ndim not in (1, 2):
            return None
        matrices, columns = [(1, rows * pitch), *lines.axes][-2:]
        if (matrices[1], columns) != (rows * pitch, (pitch, 1)):
            return None
        result_matrices, result_columns = [(1, 0), *results.axes][-2:]
        x = x.view([matrices, (rows, pitch), columns])
        out = out.view([result_matrices, (1, 0), result_columns])
        options = (
            each._replace(parts=ceil_div(each.chunks, most))
            for each in _teams(x, out)
            for most in _BAND_CHUNKS
        )
        best = min(options, key=lambda each: each.seconds(target))
        return best if best.chunks >= _FEWEST_CHUNKS else None

    @property
    def width(self) -> int:
        return VECTOR_BYTES // self.x.layout.dtype.size

    @property
    def pitch(self) -> int:
        return self.joined * self.x.layout.shape[2]

    @property
    def chunks(self) -> int:
        """Of a thread."""
        return ceil_div(self.x.layout.shape[1], self.joined * self.layers * self.parts)

    @property
    def layer_threads(self) -> int:
        """Enough for a strip, wherever it starts in a chunk."""
        matrices, rows, columns = self.x.layout.shape
        apart = math.gcd(self.width, self.pitch, rows * columns * (matrices > 1))
        return ceil_div(self.strip_columns + self.width - apart, self.width)

    @property
    def block_teams(self) -> int:
        return _THREADS // (self.layer_threads * self.layers)

    @property
    def strips(self) -> int:
        return ceil_div(self.pitch, self.strip_columns)

    @property
    def teams(self) -> int:
        return self.x.layout.shape[0] * self.parts * self.strips

    def seconds(self, target: Target) -> float:
        x = self.x.layout
        ends = _STRIP_BYTES / (self.strip_columns * x.dtype.size) * (self.strips > 1)
        memory = x.nbytes * (1 + ends) / (_BANDWIDTH_SHARE * target.bandwidth)
        life = _START + self.chunks + _PER_JOINED * self.joined
        issue = self.teams / self.block_teams * _THREADS * life * _ISSUE_SECONDS / target.units
        overlapped = slowest(_SHARPNESS, memory, issue)
        merge = _MERGE_SECONDS + _PART_SECONDS * x.shape[0] * self.parts * x.shape[2]
        return overlapped + _LAST_WAVE_SECONDS * life + merge * (self.parts > 1)

    def launch(self, recipe: Recipe, fold: Fold) -> None:
        _, rows, columns = self.x.layout.shape
        stride = self.layers * self.pitch
        band_size = self.chunks * stride
        bits = index_bits(self.x.layout.size + band_size + _STEPS * stride, self.teams)
        params = record(
            x=self.x.address,
            results=self.out.address,
            result_strides=i64(*self.out.layout.strides),
            layer_threads=divisor(self.layer_threads),
            layers=divisor(self.layers),
            strips=divisor(self.strips, bits),
            bands=divisor(self.parts, bits),
            stride=divisor(stride, bits),
            sizes=indices(bits, self.teams, self.pitch, band_size, rows * columns),
            block_teams=i32(self.block_teams),
            strip_columns=i32(self.strip_columns),
            joined=i32(self.joined),
            columns=i32(min(columns, self.strip_columns)),
            fold=fold.params,
        )
        kernel = instantiate(
            f"{fold.name}_bands",
            "kernels/fold_bands.h",
            "xk::FoldBands",
            fold.type,
            _THREADS,
            _STEPS // 2 if bits > 32 or fold.state_bytes > 4 else _STEPS,  # Or registers spill.
            f"xk::u{bits}",
            prelude=f"#include <{fold.header}>",
        )
        blocks = ceil_div(self.teams, self.block_teams)
        shared_bytes = _THREADS * self.width * fold.state_bytes
        launch_in_slices(recipe, kernel, params, blocks, _THREADS, shared_bytes)
        recipe.add_to_summary(
            f"{self.layers}x{self.layer_threads} threads for {self.strip_columns} columns in"
            f" {self.parts} bands of rows, {self.chunks}x{self.width} elements each"
        )


def _teams(x: Operand, out: Operand) -> Iterator[FoldBands]:
    """With a matrix as one band."""
    (_, rows, columns), size = x.layout.shape, x.layout.dtype.size
    width = VECTOR_BYTES // size
    options = [
        FoldBands(x, out, joined, joined * columns) for joined in powers(1, min(rows, _THREADS))
    ]
    for threads in _STRIP_THREADS:
        strips = ceil_div(columns, (threads - 1) * width)
        if strips > 1:
            options.append(FoldBands(x, out, 1, round_up(ceil_div(columns, strips), width)))
    for layer in options:
        alike = width // math.gcd(width, layer.pitch)  # Rows that are so far apart start alike.
        most = _THREADS // layer.layer_threads // alike
        for multiple in [*powers(1, most), most]:
            if multiple * alike * layer.strip_columns * size >= _LEAST_STRETCH:
                yield layer._replace(layers=multiple * alike)
