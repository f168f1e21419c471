"""What one attention call looks like, and which keys each of its queries sees."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..dtypes import DType, bfloat16
from .views import named


class Heads(NamedTuple):
    q: int
    kv: int
    dim: int
    value_dim: int

    def __str__(self) -> str:
        dims = f"{self.dim}:{self.value_dim}" if self.value_dim != self.dim else self.dim
        return f"{self.q}:{self.kv} heads of {dims}"


class Kind(NamedTuple):
    """`queries` and `keys` have each sequence's number of them."""

    queries: tuple[int, ...]
    keys: tuple[int, ...]
    heads: Heads
    dtype: DType = bfloat16
    causal: bool = False
    window: int | None = None  # How many earlier keys a query sees.
    softcap: float | None = None

    @property
    def batch(self) -> int:
        return len(self.keys)

    @property
    def is_ragged(self) -> bool:
        return min(self.keys) != max(self.keys)

    @property
    def options(self) -> dict[str, Any]:
        window = self.window and (self.window, 0)
        options = {"causal": self.causal, "window": window, "softcap": self.softcap}
        return {name: value for name, value in options.items() if value}

    @property
    def words(self) -> str:
        window = self.window and f"window {self.window}"
        return named(self.causal and "causal", window, self.softcap and "softcap")

    @property
    def flops(self) -> int:
        pairs = sum(
            n * min(m - (n - 1) / 2 if self.causal else m, self.window or m)
            for n, m in zip(self.queries, self.keys, strict=True)
        )
        return int(2 * pairs * self.heads.q * (self.heads.dim + self.heads.value_dim))

    def visible(self, sequence: int, queries: NDArray[Any]) -> NDArray[np.bool_]:
        """Which of the sequence's keys each of these queries sees."""
        own = queries[:, None] + self.keys[sequence] - self.queries[sequence]
        return np.asarray(self.sees(own - np.arange(self.keys[sequence])))

    def sees(self, age: Any) -> Any:
        """Whether a query sees a key that lies `age` before it. Takes any library's array."""
        oldest = self.window or max(self.keys)
        return (age <= oldest) & (age >= (0 if self.causal or self.window else -max(self.queries)))
