"""Scratch for kernels/mailbox.h."""

from __future__ import annotations

from ..dtypes import DTYPES
from ..layout import VECTOR_BYTES, Layout
from .arguments import Address, round_up
from .copy import copy_into
from .copy_effects import Effects
from .recipe import Recipe


def empty_mailboxes(recipe: Recipe, nbytes: int) -> Address:
    """Adds the launch that sets every bit of them."""
    word = DTYPES["uint32"]
    layout = Layout.dense((round_up(nbytes, VECTOR_BYTES) // word.size,), word)
    scratch = recipe.scratch_array(layout)
    copy_into(recipe, scratch.view([(0, 1)]), scratch, Effects(fill=2**32 - 1))
    return scratch.address
