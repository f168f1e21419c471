"""Checks of the arguments that are not arrays: numbers, flags and named choices."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..arrays import is_traced

# Within these, `scale / softcap` is a normal float32.
_SMALLEST, _LARGEST = 1e-18, 1e18
_NUMBERS = (numbers.Number, np.generic)


def untraced(value: Any) -> Any:
    """torch.compile makes an array of a NumPy scalar. This makes a number of that again."""
    if is_traced() and isinstance(value, np.ndarray) and not value.ndim:
        from ..torch.numpy_scalars import as_constant

        value = as_constant(value)
        if isinstance(value, np.ndarray):
            raise TypeError(
                "an option is a NumPy scalar that the graph cannot hold as a constant; pass a"
                " Python number"
            )
    return value


def is_integer(value: Any) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)


def require_integers(value: Any, name: str) -> None:
    """Refuse True or 1.0, alone or in a tuple, before the plan cache takes it for 1."""
    for each in value if isinstance(value, tuple) else (value,):
        if type(each) is not int and isinstance(each, _NUMBERS) and not is_integer(each):
            needed = "be an integer" if each is value else "hold integers"
            raise TypeError(f"{name} is {value!r}; it must {needed}")


def is_number(value: Any) -> bool:
    """The scalars of ml_dtypes are no `numbers.Real`."""
    value = untraced(value)
    return isinstance(value.item() if isinstance(value, np.generic) else value, numbers.Real)


def is_sequence(value: Any) -> bool:
    """The usual types are settled first, since torch.compile cannot trace NumPy's test."""
    if isinstance(value, list | tuple):
        return True
    return not isinstance(untraced(value), int | str) and np.iterable(value)


def as_flag(value: Any, name: str) -> bool:
    value = untraced(value)
    if not is_number(value) or value not in (True, False):
        raise TypeError(f"{name} is {value!r}; it must be True or False")
    return bool(value)


def as_choice(value: Any, choices: Sequence[str], name: str) -> str:
    """One of `choices`, in any letter case."""
    if not isinstance(value, str) or value.lower() not in choices:
        error = ValueError if isinstance(value, str) else TypeError
        raise error(f"{name} is {value!r}; it must be {' or '.join(map(repr, choices))}")
    return value.lower()


def as_float(value: Any, name: str) -> float:
    if type(value) not in (float, int):  # These tests would be a tenth of a small call.
        value = untraced(value)
        if isinstance(value, np.ndarray) and not value.ndim:  # A graph break leaves a scalar so.
            value = value[()]
        if not is_number(value):
            raise TypeError(f"{name} is {value!r}; it must be a number")
    try:
        return float(value)
    except OverflowError:
        raise ValueError(f"{name} is too large an integer; it must fit in a float") from None


def as_scale(scale: Any) -> float:
    value = scale if type(scale) is float else as_float(scale, "scale")
    if value and not _SMALLEST <= abs(value) <= _LARGEST:
        raise ValueError(
            f"scale is {value}; it must be 0, or from {_SMALLEST} to {_LARGEST} in magnitude"
        )
    return value


def as_softcap(softcap: Any) -> float:
    value = as_float(softcap, "softcap")
    if not _SMALLEST <= value <= _LARGEST:
        raise ValueError(f"softcap is {value}; it must be None, or from {_SMALLEST} to {_LARGEST}")
    return value
