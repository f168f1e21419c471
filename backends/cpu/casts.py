"""Conversions of a piece. They give the bytes that the reference does, NaN payloads aside.

NumPy and ml_dtypes convert narrow floats one at a time, with branches. A table, or several
vectorized passes over a piece that is in the cache, take a fraction of that.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xkern import reference
from xkern.plugin import bfloat16

from .moves import move
from .views import bits_of
from .workspace import Workspace

_FEWEST_FOR_PASSES = 1024  # With fewer elements, the calls of NumPy cost more than its casts.
_EXPONENT = 0x7F800000
_FLOAT16_DROPS = 13  # Bits of a float32's mantissa.
_FLOAT16_EXPONENTS = np.array([2.0**-14, 2.0**16], np.float32)  # Least normal, and of infinity.


def suits_table(source: np.dtype[Any], result: np.dtype[Any]) -> bool:
    return max(source.itemsize, result.itemsize) <= 2


@functools.cache
def table(source: np.dtype[Any], result: np.dtype[Any], saturate: bool = True) -> NDArray[Any]:
    """The bits that each code of a type of one or two bytes is converted to."""
    codes = np.arange(256**source.itemsize, dtype=f"u{source.itemsize}").view(source)
    return bits_of(reference.convert(codes, result, saturate=saturate))


def look_up(out: NDArray[Any], table: NDArray[Any], codes: NDArray[Any], space: Workspace) -> None:
    places = space.array("places", codes.shape, np.intp)
    move(places, codes, space)
    bits = bits_of(out)
    # Every code has its place, and "wrap" is the quickest of the modes.
    if bits.flags.c_contiguous:
        table.take(places, None, bits, "wrap")
    else:
        found = space.array("found", bits.shape, bits.dtype)
        move(bits, table.take(places, None, found, "wrap"), space)


def widen(values: NDArray[Any], x: NDArray[Any], space: Workspace) -> None:
    """Fill `values` with `x`, which their type holds exactly."""
    if values.dtype != np.float32 or x.dtype in (np.float32, np.int8):
        move(values, x, space)
    elif x.dtype == bfloat16.numpy:
        bits = bits_of(values)
        move(bits, bits_of(x), space)
        bits <<= 16
    else:
        look_up(values, table(x.dtype, values.dtype), bits_of(x), space)


def narrow(
    out: NDArray[Any], values: NDArray[Any], space: Workspace, saturate: bool = True
) -> None:
    """Fill `out` with `values`, rounded to nearest even. Only FP8 can do without saturation."""
    if out.dtype == values.dtype:
        move(out, values, space)
    elif out.itemsize == 1 and out.dtype != np.int8:
        codes = _odd_bfloat16(values, space)
        look_up(out, table(bfloat16.numpy, out.dtype, saturate), codes, space)
    elif out.itemsize == 2 and _suits_passes(values):
        rounded = _nearest_bfloat16 if out.dtype == bfloat16.numpy else _nearest_float16
        move(bits_of(out), rounded(values, space), space)
    else:
        codes = space.array("codes", out.shape, out.dtype)
        reference.round_into(codes, values)
        move(bits_of(out), bits_of(codes), space)


def _suits_passes(values: NDArray[Any]) -> bool:
    is_worth_it = values.dtype == np.float32 and values.size >= _FEWEST_FOR_PASSES
    return bool(is_worth_it and not np.isnan(values.max()))


def _odd_bfloat16(values: NDArray[Any], space: Workspace) -> NDArray[Any]:
    """The upper halves, with the last bit set if the lower are not 0.

    FP8 is at least two bits shorter, so these round to it as the whole numbers do.
    """
    bits, codes = bits_of(values), space.array("codes", values.shape, np.uint32)
    np.bitwise_and(bits, 0xFFFF, codes)
    codes += 0xFFFF
    codes |= bits
    codes >>= 16
    return codes


def _nearest_bfloat16(values: NDArray[Any], space: Workspace) -> NDArray[Any]:
    """Of numbers that are not NaN."""
    bits, codes = bits_of(values), space.array("codes", values.shape, np.uint32)
    np.right_shift(bits, 16, codes)
    codes &= 1  # A tie carries only into an odd code.
    codes += 0x7FFF
    codes += bits
    codes >>= 16
    return codes


def _nearest_float16(values: NDArray[Any], space: Workspace) -> NDArray[Any]:
    """Of numbers that are not NaN. NumPy's cast is forty times slower where it underflows."""
    least, beyond = _FLOAT16_EXPONENTS
    sums = np.abs(values, space.array("codes", values.shape, np.float32))
    sums.clip(0, beyond, sums)
    addends = sums.clip(least, beyond, space.array("addends", values.shape, np.float32))
    codes, exponents = bits_of(sums), bits_of(addends)
    # Added to a power of two whose last place is the result's, a number is rounded, and the low
    # bits of the sum count those places.
    exponents &= _EXPONENT
    exponents += _FLOAT16_DROPS << 23
    sums += addends
    exponents -= int(least.view(np.uint32)) + (_FLOAT16_DROPS << 23)
    exponents >>= _FLOAT16_DROPS
    codes += exponents
    signs = np.right_shift(bits_of(values), 16, exponents)
    signs &= 0x8000
    codes |= signs
    return codes
