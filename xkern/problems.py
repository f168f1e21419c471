"""What an implementation is asked to do: a validated call, without its addresses."""

from __future__ import annotations

import math
from typing import NamedTuple

from .layout import Layout, Shape


class MatmulProblem(NamedTuple):
    """`out = a @ b`, of shapes (*batch, m, k), (*batch, k, n) and (*batch, m, n).

    The three share one batch shape, which may be (). An axis that is broadcast or has one element
    has stride 0. `out` is never empty, but k may be 0. A plan gets the pointers in this order.
    """

    a: Layout
    b: Layout
    out: Layout

    @property
    def m(self) -> int:
        return self.out.shape[-2]

    @property
    def n(self) -> int:
        return self.out.shape[-1]

    @property
    def k(self) -> int:
        return self.a.shape[-1]

    @property
    def batch(self) -> Shape:
        return self.out.shape[:-2]

    @property
    def batch_size(self) -> int:
        return math.prod(self.batch)
