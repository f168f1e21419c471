"""The one rounding at the end of an op."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def round_into(out: NDArray[Any], values: NDArray[Any]) -> None:
    """Fill `out` with `values`, rounded to nearest even.

    A float that is too large becomes infinite, and an integer saturates.
    """
    if out.dtype.kind == values.dtype.kind == "i" and values.itemsize > out.itemsize:
        values = np.clip(values, np.iinfo(out.dtype).min, np.iinfo(out.dtype).max)
    with np.errstate(all="ignore"):
        np.copyto(out, values, casting="unsafe")
