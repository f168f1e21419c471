"""Copies and quantization on a chip of each lane count."""

import numpy as np
import pytest

import xkern as xk
from tests.sweeps import sweep
from xkern.plugin import Memory
from xkern.testing import TIGHT, assert_same_bits, check_quantized
from xkern.testing.suite import (
    TestConvert,
    TestCopy,
    TestDequantize,
    TestMaskedCopy,
    TestQuantize,
    TestQuantizeWithTranspose,
    device_fixture,
)
from xkern.testing.suite.test_copy import ODD, ODD_COLUMNS, copy, counted
from xkern.testing.suite.test_quantize import varied

__all__ = [
    "TestConvert",
    "TestCopy",
    "TestDequantize",
    "TestMaskedCopy",
    "TestQuantize",
    "TestQuantizeWithTranspose",
]

device = device_fixture(*sweep(["sim:gfx942", "sim:gfx1201"], always=["sim:gfx942"]))


def test_64_bit_indices(device, monkeypatch):
    """Only arrays of 2^31 runs get them."""
    monkeypatch.setattr("xkern.plans.copy.index_bits", lambda *counts: 64)
    src, lengths = counted((3, 41, 43)), np.array([40, 0, 7])
    for view in (ODD, ODD_COLUMNS):
        copy(device, src, (3, 42, 47), view, ODD, lengths=lengths, fill=1)


def test_short_lines_by_spans(device, monkeypatch):
    """Only arrays of megabytes get them, or the larger tiles."""
    monkeypatch.setattr("xkern.plans.copy._LARGE_BYTES", 0)
    monkeypatch.setattr("xkern.plans.copy_spans._STEPS", {8: np.inf})
    copy(device, counted((1400, 51)), view=ODD, out=TIGHT)
    copy(device, counted((151, 170, 3)), view=TIGHT._replace(order=(-2, -3, -1)), out=TIGHT)


@pytest.mark.parametrize("shape", [(144, 272), (131, 261), (70, 3, 90)], ids=str)
def test_both_results_of_one_scale_in_one_read(device, monkeypatch, shape):
    """Only arrays that outgrow the cache are made so."""
    monkeypatch.setattr("xkern.plans.quantize._streams", lambda *sizes: True)
    x = varied(shape, "float16")
    for result, values in zip(xk.quantize_with_transpose(x, block=None), (x, x.T), strict=True):
        check_quantized(result, values)


def test_a_sparse_view_is_packed_before_it_is_downloaded(device, monkeypatch):
    values = counted((300, 1000))
    array, sizes, download = xk.asarray(values), [], device.download
    monkeypatch.setattr(device, "memory", Memory(12, 0))
    monkeypatch.setattr(device, "download", lambda *copy: (sizes.append(copy[2]), download(*copy)))
    with xk.use("cpu"):
        assert_same_bits(array[::-1, 5:7].numpy(), values[::-1, 5:7])
    assert sizes == [300 * 2 * values.itemsize]
