"""Seeded sizes: those of public models, and odd ones."""

from __future__ import annotations

import math
import random
from collections.abc import Sequence
from typing import TypeVar

from .models import MODELS, Linear, Model

T = TypeVar("T")

VIEWS = ["transposed", "sliced", "offset", "stepped"]
_MOST_ELEMENTS = 2**26


class Draw:
    """Random sizes. On the host each is folded to a small one, so that the mix stays as it is."""

    def __init__(self, seed: str, large: bool) -> None:
        self.random, self.large = random.Random(seed), large

    def pick(self, choices: Sequence[T]) -> T:
        return self.random.choice(choices)

    def chance(self, share: float) -> bool:
        return self.random.random() < share

    def size(self, least: int, most: int) -> int:
        """Each doubling is as likely as any other."""
        return round(math.exp(self.random.uniform(math.log(least), math.log(most))))

    def odd_or_round(self, least: int, most: int) -> int:
        size = self.size(least, most)
        return size + -size % self.pick([1, 1, 8, 64])

    def fitted(self, *sizes: int) -> tuple[int, ...]:
        return (
            sizes if self.large else tuple(size if size < 24 else 16 + size % 8 for size in sizes)
        )

    def model(self) -> Model:
        return self.pick(list(MODELS.values()))

    def tokens(self) -> int:
        """Those of decode, of prefill, or any number."""
        return self.pick(
            [2 ** self.pick(range(8)), 2 ** self.pick(range(8, 14)), self.size(2, 6000)]
        )

    def linear(self) -> tuple[tuple[int, ...], Linear]:
        layer = self.pick(self.model().layers)
        return self.fitted(self.tokens(), layer.outputs, layer.inputs), layer

    def matrix(self) -> tuple[int, int]:
        """A model's activations, or any shape from a few hundred elements up."""
        model = self.model()
        rows, columns = self.tokens(), self.pick([model.width, model.hidden])
        if self.chance(0.5):
            elements, columns = self.size(256, _MOST_ELEMENTS), self.odd_or_round(2, 65536)
            rows = max(elements // columns, 1)
        rows, columns = self.fitted(rows, columns)
        return rows, columns

    def array(self) -> tuple[int, ...]:
        """A matrix, or one time in three an array of three or four axes."""
        if self.chance(2 / 3):
            return self.matrix()
        axes = [self.odd_or_round(2, 64) for _ in range(self.pick([1, 2]))]
        return self.fitted(*axes, self.odd_or_round(3, 1024), self.odd_or_round(3, 1024))

    def view(self) -> str:
        return self.pick(VIEWS) if self.chance(0.3) else ""

    def lengths(self, count: int, most: int, least: int = 1) -> tuple[int, ...]:
        return self.fitted(
            *(self.random.randint(max(most // 8, least), most) for _ in range(count))
        )
