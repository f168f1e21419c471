"""From a problem to launches of kernels. Backends plan their own kernels with these too."""

from ..runtime.kernel import Kernel
from .arguments import Address, Field, Patch, Scalar, i32, record
from .recipe import MAX_BLOCKS, Operand, Recipe, instantiate

__all__ = [
    "MAX_BLOCKS",
    "Address",
    "Field",
    "Kernel",
    "Operand",
    "Patch",
    "Recipe",
    "Scalar",
    "i32",
    "instantiate",
    "record",
]
