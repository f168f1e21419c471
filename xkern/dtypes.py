"""Element types, and their names in array libraries, DLPack and device code."""

from __future__ import annotations

from collections.abc import Collection
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np


class DType(NamedTuple):
    name: str
    size: int
    cpp: str
    dlpack_code: int

    def __repr__(self) -> str:
        return self.name

    @property
    def numpy(self) -> np.dtype[Any]:
        if self.name in np.sctypeDict:
            return np.dtype(self.name)
        import ml_dtypes  # Slow to import, and only NumPy's users need it.

        scalar: type[np.generic] = getattr(ml_dtypes, self.name)
        return np.dtype(scalar)

    @property
    def bits(self) -> DType:
        """The unsigned type of the same size, for moving elements without reading them."""
        return DTYPES[f"uint{8 * self.size}"]


float16 = DType("float16", 2, "xk::half", 2)
bfloat16 = DType("bfloat16", 2, "xk::bfloat16", 4)
float32 = DType("float32", 4, "float", 2)
float64 = DType("float64", 8, "double", 2)
float8_e4m3fn = DType("float8_e4m3fn", 1, "xk::float8_e4m3fn", 10)
float8_e4m3fnuz = DType("float8_e4m3fnuz", 1, "xk::float8_e4m3fnuz", 11)
float8_e5m2 = DType("float8_e5m2", 1, "xk::float8_e5m2", 12)
float8_e5m2fnuz = DType("float8_e5m2fnuz", 1, "xk::float8_e5m2fnuz", 13)
int8 = DType("int8", 1, "xk::i8", 0)
uint8 = DType("uint8", 1, "xk::u8", 1)
int32 = DType("int32", 4, "xk::i32", 0)

FP8_TYPES = (float8_e4m3fn, float8_e5m2, float8_e4m3fnuz, float8_e5m2fnuz)
# The types that conversion saturates, and the largest finite value of each.
LARGEST = {
    float8_e4m3fn: 448.0,
    float8_e5m2: 57344.0,
    float8_e4m3fnuz: 240.0,
    float8_e5m2fnuz: 57344.0,
    int8: 127.0,
}

DTYPES = {
    dtype.name: dtype
    for dtype in (
        float16,
        bfloat16,
        float32,
        float64,
        *FP8_TYPES,
        int8,
        uint8,
        DType("bool", 1, "bool", 6),
        *(DType(f"int{bits}", bits // 8, f"xk::i{bits}", 0) for bits in (16, 32, 64)),
        *(DType(f"uint{bits}", bits // 8, f"xk::u{bits}", 1) for bits in (16, 32, 64)),
    )
}
INTEGER_TYPES = tuple(dtype for name, dtype in DTYPES.items() if "int" in name)

_ALIASES = {
    "half": "float16",
    "fp16": "float16",
    "bf16": "bfloat16",
    "fp32": "float32",
    "double": "float64",
}


def as_dtype(value: Any, argument: str) -> DType:
    """The type that a name or an array library's dtype object stands for."""
    if isinstance(value, DType):
        return value
    name = ""
    if isinstance(value, type | np.dtype) or isinstance(getattr(value, "dtype", None), np.dtype):
        with suppress(TypeError):  # An array, or an abstract type such as np.floating.
            name = np.dtype(value).name
    else:
        name = str(value).lower().removeprefix("torch.")
    dtype = DTYPES.get(_ALIASES.get(name, name))
    if dtype is None:
        raise TypeError(f"{argument} is {value!r}; xkern knows {', '.join(DTYPES)}")
    return dtype


def require_dtype(dtype: DType, allowed: Collection[DType], argument: str) -> None:
    if dtype not in allowed:
        names = " or ".join(each.name for each in allowed)
        raise TypeError(f"{argument} is {dtype.name}; it must be {names}")
