"""What each op means, in plain NumPy. The accumulator's type is a parameter."""

from .matmul import matmul
from .reductions import allreduce, reduce, softmax
from .rounding import round_into

__all__ = ["allreduce", "matmul", "reduce", "round_into", "softmax"]
