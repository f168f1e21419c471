"""A copy as its planners see it: the axes to walk, and what all its kernels are told."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from ..dtypes import DType
from ..layout import MAX_RANK, SECTOR_BYTES, VECTOR_BYTES, merge_axes
from ..runtime.kernel import Kernel
from .arguments import Constant, Field, i32, record
from .copy_effects import OUT, SCALES, SOURCE, WHERE, Effects, block_along, strided_along
from .interleaving import Interleaving, SideAxis
from .recipe import Operand, instantiate
from .walk import Axis, Fit, fit, merged, walked


class Copy(NamedTuple):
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

        walk = merged(map(axis, range(out.ndim)), by=OUT) or [contiguous(1)]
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

    def has_dense_lines(self, walk: Sequence[Axis]) -> bool:
        """Whether only a mask or scales keep it from being one aligned line."""
        source, out = self.source.layout, self.out.layout
        if source.shape != out.shape or len(walk) == 1:
            return False
        lines = merge_axes(walked(source, walk, SOURCE), walked(out, walk, OUT))
        return all(each.ndim == 1 and fit(each, self.width) == Fit.ALIGNED for each in lines)

    def is_misaligned(self, walk: Sequence[Axis], across: int, nbytes: int = SECTOR_BYTES) -> bool:
        """Whether any line of a transpose starts between two multiples of `nbytes`."""
        source, out, read = self.source.layout, self.out.layout, with_first(walk, across)
        pitches = [axis.strides[OUT] * out.dtype.size for axis in walk[1:]]
        pitches += [axis.strides[SOURCE] * source.dtype.size for axis in read[1:]]
        is_offset = min(source.alignment, out.alignment) < VECTOR_BYTES
        return is_offset or math.gcd(*pitches) % nbytes > 0

    def order(self, walk: Sequence[Axis], blocks: int, per_block: float) -> Interleaving:
        """Of blocks that take so many elements each."""
        where, _, _, scales, *_ = self.effects
        added, index = (scales.operand, SCALES) if scales else (where, WHERE)
        if not added:
            return Interleaving(blocks)
        size = added.layout.dtype.size
        side = (
            SideAxis(
                axis.extent, axis.strides[index] * size, block_along(axis, scales) if scales else 1
            )
            for axis in walk
        )
        return Interleaving.of(blocks, per_block, side, sum(each.size for each in self.types))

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
            bounds=indices(bits, *map(self.bound, walk), *[0] * (MAX_RANK - len(walk))),
            added=added,
            fill=Constant("Q", self.effects.fill or 0),
            conversion=self.conversion,
        )


def contiguous(extent: int) -> Axis:
    """In the source and the result."""
    return Axis(extent, (1, 0, 0, 0, 1))


def with_first(walk: Sequence[Axis], number: int) -> list[Axis]:
    return [walk[number], *walk[:number], *walk[number + 1 :]]


def indices(bits: int, *values: int) -> Field:
    return Constant("I" if bits == 32 else "Q", *values)
