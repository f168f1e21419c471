"""What each op means, in plain NumPy. The accumulator's type is a parameter."""

from .matmul import matmul
from .rounding import round_into

__all__ = ["matmul", "round_into"]
