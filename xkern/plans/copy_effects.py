"""What a copy does besides moving elements, and the parameters of kernels/copy_effects.h."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ..layout import MAX_RANK, Shape
from .arguments import Field, Record, divisor, i32, i64, record, strided
from .recipe import Operand
from .walk import Axis, Fit, fit, walked

# The order of a call's values, and of each axis's strides.
SOURCE, WHERE, LENGTHS, SCALES, OUT, MULTIPLIER = range(6)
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

    @property
    def is_masked(self) -> bool:
        return bool(self.where or self.lengths)

    def extra(self, inner: Axis, width: int, aligned: bool) -> str:
        """The xk::Extra of runs of `width` along `inner`."""
        if self.is_masked:
            return "Masks" if inner.strides[WHERE] or inner.strides[LENGTHS] else "Mask"
        if not self.scales:
            return "None"
        block = block_along(inner, self.scales)
        is_short = block % width if aligned else block < width
        return "Scales" if is_short else "Scale"

    def params(self, walk: Sequence[Axis], width: int, bits: int) -> Field:
        if self.is_masked:
            return self._mask_params(walk)
        return _scale_params(self.scales, walk, width, bits) if self.scales else i32(0)

    def _mask_params(self, walk: Sequence[Axis]) -> Field:
        length = (-1, 0, False)
        if self.lengths:
            dtype = self.lengths.layout.dtype
            along = [axis.number for axis in walk].index(self.lengths.layout.ndim)
            length = (along, dtype.size, dtype.name.startswith("int"))
        return record(
            where=strided_along(self.where, walk, WHERE),
            lengths=strided_along(self.lengths, walk, LENGTHS, scale=length[1]),
            length=i32(*length),
        )


def strided_along(
    operand: Operand | None, walk: Sequence[Axis], index: int, scale: int = 1
) -> Field:
    strides = [axis.strides[index] * scale for axis in reversed(walk)]
    return strided(operand.address if operand else i64(0), strides)


def _scale_params(scales: Scales, walk: Sequence[Axis], width: int, bits: int) -> Field:
    lies = fit(walked(scales.operand.layout, walk, SCALES), width)
    return record(
        scales=strided_along(scales.operand, walk, SCALES),
        blocks=block_divisors(scales, walk, bits),
        in_aligned_runs=i32((block_along(walk[0], scales), lies) == (1, Fit.ALIGNED)),
        reciprocal=i32(scales.reciprocal),
    )


def block_divisors(scales: Scales | None, walk: Sequence[Axis], bits: int) -> Field:
    """One for each axis that a kernel can have. With no scales, each element is a block."""
    blocks = [block_along(axis, scales) for axis in walk] if scales else []
    return Record([divisor(block, bits) for block in blocks + [1] * (MAX_RANK - len(blocks))])


def block_along(axis: Axis, scales: Scales) -> int:
    if not axis.strides[SCALES]:
        return _ANY_BLOCK
    return 1 if axis.is_plain else scales.block[axis.number]
