"""Copies and quantization on a chip of each lane count. Every chip runs TestFormats."""

from xkern.testing.suite import (
    TestConvert,
    TestCopy,
    TestDequantize,
    TestMaskedCopy,
    TestQuantize,
    TestQuantizeWithTranspose,
    device_fixture,
)

__all__ = [
    "TestConvert",
    "TestCopy",
    "TestDequantize",
    "TestMaskedCopy",
    "TestQuantize",
    "TestQuantizeWithTranspose",
]

device = device_fixture("sim:gfx942", "sim:gfx1201")
