"""What each op means, in plain NumPy. The accumulator's type is a parameter."""

from .attention import attention, attention_scores, key_range, paged_sequence, sequence_range
from .convert import (
    before_rounding,
    convert,
    convert_into,
    copy_into,
    fill_beyond,
    mask_of,
    multipliers,
    quantize,
    quantize_into,
    scales_of,
)
from .matmul import dequantize, epilogue, matmul, widen
from .reductions import SoftmaxSteps, allreduce, fill_runs, reduce, reduce_runs, softmax
from .rounding import round_into

__all__ = [
    "SoftmaxSteps",
    "allreduce",
    "attention",
    "attention_scores",
    "before_rounding",
    "convert",
    "convert_into",
    "copy_into",
    "dequantize",
    "epilogue",
    "fill_beyond",
    "fill_runs",
    "key_range",
    "mask_of",
    "matmul",
    "multipliers",
    "paged_sequence",
    "quantize",
    "quantize_into",
    "reduce",
    "reduce_runs",
    "round_into",
    "scales_of",
    "sequence_range",
    "softmax",
    "widen",
]
