"""Copies through boxes in shared memory, which only large arrays get unasked."""

import numpy as np
import pytest

import xkern as xk
from tests.sim.test_fold_boxes import REVERSED, TURNED, VIEWS, is_overlapped
from tests.stress.steering import boxes, planned_by
from tests.sweeps import sweep
from xkern.ops import blocks
from xkern.testing import (
    TIGHT,
    Output,
    assert_same_bits,
    assert_same_values,
    normal,
    place,
)
from xkern.testing.suite import device_fixture
from xkern.testing.suite.test_copy import coins, copy, counted
from xkern.testing.suite.test_quantize import E4M3, dequantized

device = device_fixture(*sweep(["sim:gfx942", "sim:gfx1201"], always=["sim:gfx942"]))


def dequantize(device, shape, block, view, out, scales, dtype="bfloat16"):
    data = normal(shape, E4M3)
    scale = abs(normal(blocks.counts(block, shape), "float32", seed=1)) + 0.125
    q = xk.Quantized(place(data, device, view), place(scale, device, scales), block)
    output = Output(shape, dtype, device, out)
    xk.dequantize(q, out=output.array)
    assert_same_values(output.read(), dequantized(q).astype(output.array.dtype))


@pytest.mark.parametrize("view", [*VIEWS.values(), REVERSED], ids=[*VIEWS, "reversed"])
@pytest.mark.parametrize("padded", [(5, 37, 131), (5, 37, 136), (11, 40, 131)], ids=str)
def test_padding(device, view, padded):
    with planned_by(boxes()):
        copy(device, counted((5, 37, 131)), padded, view, TIGHT, fill=7)


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float64"])
@pytest.mark.parametrize("offset", [0, 3])
def test_boxes_that_overlap(device, dtype, offset):
    with planned_by(boxes(is_overlapped)):
        copy(device, counted((45, 1001), dtype), view=TURNED, out=TIGHT._replace(offset=offset))


@pytest.mark.parametrize("masks", [TIGHT, REVERSED], ids=["dense", "reversed"])
@pytest.mark.parametrize("masked", [(3, 41, 131), (3, 1, 131), (41, 1), (1,)], ids=str)
def test_masks(device, masked, masks):
    with planned_by(boxes()):
        copy(
            device, counted((3, 41, 131)), None, REVERSED, TIGHT, masks, where=coins(masked), fill=7
        )


def test_a_broadcast_element_is_read_if_any_place_wants_it(device):
    line, where = counted((301,)), coins((67, 301))
    source = xk.asarray(line, device=device)
    source = xk.Array(source.pointer, source.layout.broadcast_to(where.shape), device, source)
    with planned_by(boxes()):
        result = xk.copy(source, where=xk.asarray(where, device=device), fill=0)
    assert_same_bits(result, line * where)


@pytest.mark.parametrize(
    "block", [(1, 32), (128, 1), (128, 128), (None, 1), (3, 5), (1, 1)], ids=str
)
@pytest.mark.parametrize("view", [TIGHT, TURNED, REVERSED], ids=["dense", "turned", "reversed"])
def test_scales(device, view, block):
    with planned_by(boxes()):
        dequantize(device, (3, 131, 141), block, view, TIGHT, view)


def test_scaled_boxes_that_overlap_reach_into_the_next_block(device):
    with planned_by(boxes(is_overlapped)):
        dequantize(device, (45, 1001), (1, 128), TURNED, TIGHT, TIGHT)


@pytest.mark.parametrize("dtype", [E4M3, "float8_e5m2", "int8"])
def test_given_scales_give_the_bytes_that_they_do_elsewhere(device, dtype):
    x, scale = normal((67, 301), "float32") * 300, abs(normal((67, 3), "float32")) + 0.125
    x[0, :3] = np.inf, -np.inf, np.nan
    expected = xk.quantize(x, dtype, block=(1, 128), scale=scale)
    turned = place(x, device, TURNED)
    with planned_by(boxes()):
        q = xk.quantize(turned, dtype, block=(1, 128), scale=place(scale, device))
    assert_same_values(q.data, expected.data)


@pytest.mark.parametrize("saturate", [True, False])
def test_conversion(device, saturate):
    x = normal((67, 301), "float16") * 100
    expected = xk.convert(x, E4M3, multiplier=3.0, saturate=saturate)
    turned, output = place(x, device, TURNED), Output(x.shape, E4M3, device, TIGHT)
    with planned_by(boxes()):
        xk.convert(turned, E4M3, multiplier=3.0, saturate=saturate, out=output.array)
    assert_same_values(output.read(), expected)
