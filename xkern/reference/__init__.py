"""What each op means, in plain NumPy. The accumulator's type is a parameter."""

from .convert import convert, convert_into, copy_into, multipliers, quantize
from .matmul import dequantize, epilogue, matmul, widen
from .reductions import allreduce, reduce, reduce_runs, softmax
from .rounding import round_into

__all__ = [
    "allreduce",
    "convert",
    "convert_into",
    "copy_into",
    "dequantize",
    "epilogue",
    "matmul",
    "multipliers",
    "quantize",
    "reduce",
    "reduce_runs",
    "round_into",
    "softmax",
    "widen",
]
