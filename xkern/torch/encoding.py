"""An op's options as arguments that an operator's schema can hold.

They become a Python literal in which each integer is 0 and each float is 0.0, and the lists of
those numbers. A size that torch.compile keeps symbolic so stays out of the text. A DType is its
name as bytes.
"""

from __future__ import annotations

import ast
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from ..dtypes import DTYPES, DType, as_dtype
from ..ops.options import untraced

SCHEMA = "str options, SymInt[] integers, float[] floats"
Encoded = tuple[str, list[Any], list[float]]


def encode(options: tuple[Any, ...]) -> Encoded:
    """torch.compile traces this."""
    integers: list[Any] = []
    floats: list[float] = []
    return _literal(options, integers, floats), integers, floats


def _literal(value: Any, integers: list[Any], floats: list[float]) -> str:
    value = untraced(value)
    if value is None or isinstance(value, str):
        return repr(value)
    if isinstance(value, bool | torch.SymBool):
        return "True" if value else "False"
    if isinstance(value, int | torch.SymInt):
        integers.append(value)
        return "0"
    if isinstance(value, float):
        floats.append(value)
        return "0.0"
    if isinstance(value, torch.dtype):
        return repr(str(value))
    if isinstance(value, DType):
        return f"b'{value.name}'"
    if isinstance(value, tuple):
        return "(" + "".join([_literal(each, integers, floats) + "," for each in value]) + ")"
    if isinstance(value, np.generic):
        return _literal(value.item(), integers, floats)
    return repr(as_dtype(value, "an option").name)


def decode(text: str, integers: Sequence[Any], floats: Sequence[float]) -> Any:
    return _filled(_parsed(text), {int: iter(integers), float: iter(floats)})


_parsed = functools.lru_cache(maxsize=1024)(ast.literal_eval)


def _filled(value: Any, numbers: dict[type, Iterator[Any]]) -> Any:
    kind = type(value)
    if kind is tuple:
        return tuple([_filled(each, numbers) for each in value])
    if kind is bytes:
        return DTYPES[value.decode()]
    return next(numbers[kind]) if kind in numbers else value
