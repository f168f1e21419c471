"""The one rounding at the end of an op."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def round_into(out: NDArray[Any], values: NDArray[Any]) -> None:
    """Fill `out` with `values`, rounded to nearest even. What is too large becomes infinite."""
    with np.errstate(all="ignore"):
        np.copyto(out, values, casting="unsafe")
