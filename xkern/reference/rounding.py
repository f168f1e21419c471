"""The one rounding at the end of an op."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .convert import convert


def round_into(out: NDArray[Any], values: NDArray[Any]) -> None:
    """Fill `out` with `values`, rounded to nearest even.

    FP8 and the integers saturate. In other types, what is too large becomes infinite.
    """
    with np.errstate(all="ignore"):
        if out.dtype.kind == values.dtype.kind == "i" and values.itemsize > out.itemsize:
            values = np.clip(values, np.iinfo(out.dtype).min, np.iinfo(out.dtype).max)
        elif out.itemsize < 4:
            if values.dtype == np.float64:
                values = _round_to_odd(values)
            if out.itemsize == 1:
                values = convert(np.atleast_1d(values), out.dtype).reshape(values.shape)
        np.copyto(out, values, casting="unsafe")


def _round_to_odd(values: NDArray[Any]) -> NDArray[Any]:
    """To the float32 whose last bit is set, unless one is exact. A second rounding is then safe."""
    nearest = values.astype(np.float32)
    is_beyond, is_short = abs(nearest) > abs(values), abs(nearest) < abs(values)
    return np.asarray((nearest.view(np.uint32) - is_beyond) | is_beyond | is_short).view(np.float32)
