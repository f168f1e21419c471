"""Calls that are placed, run and checked, for the ops that the suite has no such helper for."""

import numpy as np

import xkern as xk
from xkern import reference
from xkern.testing import ROWS, Output, assert_same_values, check_quantized, place
from xkern.testing.products import place_operand
from xkern.testing.suite.test_quantize import dequantized


def convert(device, x, dtype, multiplier=None, saturate=True, view=ROWS, out=ROWS):
    output = Output(x.shape, dtype, device, out)
    placed = place(multiplier, device, view) if isinstance(multiplier, np.ndarray) else multiplier
    xk.convert(
        place(x, device, view), dtype, multiplier=placed, saturate=saturate, out=output.array
    )
    result = output.read()
    assert_same_values(result, reference.convert(x, result.dtype, multiplier, saturate))


def dequantize(device, q, dtype, view=ROWS, out=ROWS):
    output = Output(q.shape, dtype, device, out)
    xk.dequantize(place_operand(q, device, view), out=output.array)
    result = output.read()
    assert_same_values(result, reference.convert(dequantized(q), result.dtype))


def quantize_with_transpose(device, x, view=ROWS, **options):
    q, qt = xk.quantize_with_transpose(place(x, device, view), **options)
    check_quantized(q, x)
    check_quantized(qt, x.T)
