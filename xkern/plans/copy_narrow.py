"""The launch of kernels/copy_narrow.h, which transposes matrices that have one short side."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from .arguments import Field, ceil_div, divisor, i32, i64, log2, record, strided
from .copy_work import Copy, with_first
from .recipe import Operand, Recipe, instantiate
from .slices import launch_in_slices, tile_axes
from .walk import Axis

_THREADS = 256  # At most, unless the short side then has too few members for each place.
_LEAST_MEMBERS = 32
_THREAD_BYTES, _MOST_STEPS = 32, 16
_MOST_SHORT = 31  # Square tiles are quicker from here on.
_FEW_LINES = 3072  # Over all the matrices. With so few, it does not matter that tiles are empty.
_LEAST_LENGTH = 128
_COMPACT_BYTES = 16384  # The first-level cache serves a matrix of this span in any order.


class NarrowTiles(NamedTuple):
    """The strides of each axis are the source's first and the result's last."""

    copy: Copy
    short: Axis
    long: Axis
    outer: Sequence[Axis]

    @classmethod
    def of(cls, copy: Copy, walk: Sequence[Axis], across: int) -> NarrowTiles | None:
        """None unless the copy is plain, and no other kernel is quicker."""
        read, written, *outer = with_first(walk, across)
        size = copy.source.layout.dtype.size
        short, long = sorted([written, read], key=lambda axis: axis.extent)
        if not copy.is_plain or short.extent > _MOST_SHORT:
            return None
        are_few = math.prod(axis.extent for axis in (short, *outer)) <= _FEW_LINES
        are_half_full = 2 * long.extent * size >= _LEAST_MEMBERS * _THREAD_BYTES
        is_spread = written.extent * abs(written.strides[0]) * size > _COMPACT_BYTES
        pays = are_few or are_half_full or (is_spread and long.extent >= _LEAST_LENGTH)
        return cls(copy, short, long, outer) if pays else None

    def launch(self, recipe: Recipe) -> str:
        copy, short, long, outer = self
        dtype = copy.source.layout.dtype.bits
        steps, members = min(_MOST_STEPS, _THREAD_BYTES // dtype.size), _LEAST_MEMBERS
        while 2 * members * short.extent <= _THREADS and members * steps < long.extent:
            members *= 2
        length, pitch = members * steps, short.extent | 1
        counts = [*(axis.extent for axis in reversed(outer)), ceil_div(long.extent, length)]

        def array(operand: Operand, index: int) -> Field:
            across, along = short.strides[index], long.strides[index]
            between = [*(axis.strides[index] for axis in reversed(outer)), along * length]
            is_short_faster = abs(across) < abs(along)
            return record(
                tiles=strided(operand.address, between),
                strides=i64(across, along),
                faster=divisor(short.extent if is_short_faster else members),
                is_short_faster=i32(is_short_faster),
            )

        params = record(
            source=array(copy.source, 0),
            out=array(copy.out, -1),
            tiles=tile_axes(counts),
            length=i64(long.extent),
            member_shift=i32(log2(members)),
            shared_pitch=i32(pitch),
        )
        kernel = instantiate(
            "xk_transpose_narrow", "kernels/copy_narrow.h", "xk::NarrowTranspose", steps, dtype
        )
        threads, shared_bytes = members * short.extent, length * pitch * dtype.size
        launch_in_slices(recipe, kernel, params, math.prod(counts), threads, shared_bytes)
        return f"narrow tiles of {short.extent}x{length}, transposed"
