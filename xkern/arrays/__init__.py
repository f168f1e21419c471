"""One small adapter for each array library. None imports a library that the user has not."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

from .library import Library, Place

__all__ = ["Library", "Place", "find_library", "inspectors", "is_traced", "library_of", "sizers"]

# The adapter's module, by the full name of the class that it serves.
_ADAPTERS = {
    "cupy.ndarray": ".cupy",
    "numpy.ndarray": ".numpy",
    "torch.Tensor": ".torch",
    "xkern.arrays.array.Array": ".own",
}


def is_traced() -> bool:
    """Whether torch.compile is reading this code, rather than Python running it."""
    return False


# The tracer reads this in the function's place. Asking PyTorch would cost every call more.
vars(is_traced)["_torchdynamo_inline"] = lambda: True


@functools.cache
def find_library(kind: type) -> Library | None:
    names = [f"{base.__module__}.{base.__qualname__}" for base in kind.__mro__]
    module = next(filter(None, map(_ADAPTERS.get, names)), None)
    if module is None and hasattr(kind, "__dlpack__"):
        # JAX has several array classes, whose names change between releases.
        module = ".jax" if any(name.startswith("jax.") for name in names) else ".foreign"
    return importlib.import_module(module, __name__).LIBRARY if module else None


def library_of(array: Any, name: str) -> Library:
    if is_traced():
        from .torch import LIBRARY, is_tensor

        if is_tensor(array):
            return LIBRARY
    kind: type = type(array)
    library = find_library(kind)
    if library is None:
        # A NumPy scalar's type has a dtype's name, which would read as a wrong dtype.
        noun = "NumPy scalar" if isinstance(array, np.generic) else kind.__name__
        raise TypeError(
            f"{name} is a {noun}; it must be a NumPy array, a PyTorch tensor, an xk.Array or"
            " another array that has __dlpack__"
        )
    return library


class _ByType(dict[type, Callable[..., Any]]):
    """One of the adapters' functions, by the type of an array."""

    def __init__(self, function: str) -> None:
        self._function = function

    def __missing__(self, kind: type) -> Callable[..., Any]:
        library = find_library(kind)
        if library is None:
            raise KeyError(kind)
        return self.setdefault(kind, getattr(library, self._function))


inspectors, sizers = _ByType("inspect"), _ByType("size")
