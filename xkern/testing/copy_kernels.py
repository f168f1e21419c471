"""Calls that reach each class of copy and quantization kernel, to be built with no device."""

from __future__ import annotations

from ..commands.inspect import parse_array, plan_call
from ..dtypes import bfloat16
from ..plans.recipe import Step
from ..plugin import Target

# The op, its arrays as `xkern inspect` takes them, and its options. {} is the shape.
_CALLS: list[tuple[str, str, dict[str, object]]] = [
    ("copy", "{}", {}),
    ("copy", "{}:uint8", {"where": "{}:bool"}),
    ("copy", "{}", {"lengths": "1024:int32"}),
    ("copy", "1024x131", {"lengths": "1024:int32"}),
    ("copy", "8x128x131:uint8", {"where": "8x1x131:bool"}),
    ("copy", "1024x8x131:uint8", {"where": "1024x1x131:bool"}),
    ("copy", "2097152x3:uint8", {"shape": (2097152, 4)}),
    ("copy", "{}.T:float32", {}),
    ("copy", "{}.T", {"where": "1024:bool", "out_dtype": "float8_e5m2fnuz"}),
    ("copy", "33x4194305.T:uint8", {}),
    ("copy", "{}.T:float32", {"where": "1024:bool"}),
    ("copy", "32x65536.T", {"where": "65536x1:bool"}),
    ("copy", "24x16x65537.T:uint8", {}),
    ("convert", "{}:float32", {"dtype": "int8"}),
    ("convert", "4194305x33.T", {"dtype": "float8_e4m3fnuz"}),
    ("convert", "{}", {"multiplier": "{}"}),
    ("dequantize", "{}:float8_e4m3fn", {"q.block": (1, None)}),
    ("dequantize", "{}:float8_e4m3fn", {"q.block": (128, 1)}),
    ("convert", "1024x131", {"dtype": "int8", "multiplier": "131"}),
    ("quantize", "{}", {"block": (1, None)}),
    ("quantize", "{}", {"block": (1, 32)}),
    ("quantize", "1024x131", {"block": (1, 128)}),
    ("quantize", "{}", {"block": (3, 5)}),
    ("quantize", "{}.T", {"block": (1, None)}),
    ("quantize_with_transpose", "{}", {}),
    ("quantize_with_transpose", "65536x23", {}),
    ("quantize_with_transpose", "23x65536", {}),
    ("quantize_with_transpose", "1000003x39", {}),
    ("quantize_with_transpose", "100x1000003:float32", {}),
    ("quantize_with_transpose", "1000003x45", {"block": (1, 16)}),
    ("copy", "2147483649x3.T", {}),
    ("copy", "4099x16001.T", {"where": "16001x4099:bool"}),
    ("copy", "4099x16001.T:float64", {"shape": (16001, 4104)}),
    ("convert", "4099x16001.T:float32", {"dtype": "float8_e5m2fnuz", "saturate": False}),
    ("dequantize", "4099x16001.T:float8_e4m3fn", {"q.block": (1, 128)}),
    ("quantize", "2x4099x4001.T", {"block": (1, 32)}),
    ("quantize", "4099x4001x2.T", {"block": (128, 128)}),
    ("quantize", "12x65537", {"block": (128, 128)}),
    ("quantize_with_transpose", "65536x4096", {"block": None}),
    ("quantize_with_transpose", "{}:float32", {}),
    ("quantize_with_transpose", "16383x7167", {}),
    ("quantize_with_transpose", "16383x7168", {}),
    ("quantize", "16383x7167", {"block": (128, 128)}),
]
# Lines that are shorter than a chunk, which no aligned array has.
_RAGGED_CALLS: list[tuple[str, str, dict[str, object]]] = [
    ("dequantize", "64x1024x3:float8_e4m3fn", {"q.block": (2, 1)}),
]


def copy_steps(target: Target, aligned: bool) -> list[Step]:
    """The launch of each call that writes its data."""
    shape = "1024x4096" if aligned else "1024x4099"
    steps = []
    for op, arrays, options in _CALLS if aligned else _CALLS + _RAGGED_CALLS:
        layouts = [parse_array(each, bfloat16) for each in arrays.format(shape).split()]
        filled = {
            name: value.format(shape) if isinstance(value, str) else value
            for name, value in options.items()
        }
        steps.append(plan_call(op, layouts, target, filled).steps[-1])
    return steps
