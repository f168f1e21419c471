"""One small adapter for each array library. None imports a library that the user has not."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

from .library import Library, Place

__all__ = ["Library", "Place", "find_library", "inspectors", "library_of"]

# The adapter's module, by the full name of the class that it serves.
_ADAPTERS = {
    "numpy.ndarray": ".numpy",
    "torch.Tensor": ".torch",
    "xkern.arrays.array.Array": ".own",
}


@functools.cache
def find_library(kind: type) -> Library | None:
    for base in kind.__mro__:
        if module := _ADAPTERS.get(f"{base.__module__}.{base.__qualname__}"):
            library: Library = importlib.import_module(module, __name__).LIBRARY
            return library
    return None


def library_of(array: Any, name: str) -> Library:
    kind: type = type(array)
    library = find_library(kind)
    if library is None:
        remedy = "; xk.asarray wraps it" if hasattr(array, "__dlpack__") else ""
        # A NumPy scalar's type has a dtype's name, which would read as a wrong dtype.
        noun = "NumPy scalar" if isinstance(array, np.generic) else kind.__name__
        raise TypeError(
            f"{name} is a {noun}; it must be a NumPy array, a PyTorch tensor or an xk.Array{remedy}"
        )
    return library


class _Inspectors(dict[type, Callable[[list[Any], list[Any]], list[int]]]):
    def __missing__(self, kind: type) -> Callable[[list[Any], list[Any]], list[int]]:
        library = find_library(kind)
        if library is None:
            raise KeyError(kind)
        return self.setdefault(kind, library.inspect)


inspectors = _Inspectors()
