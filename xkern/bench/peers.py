"""PyTorch as a peer: the same function, eager and compiled."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

# Ends the name of a product whose peer takes seconds to compile, so that a filter can pick them.
COMPILED = "(compiled peer)"


def peers_of(
    with_torch: Callable[..., Any], with_numpy: Callable[..., Any]
) -> dict[str, dict[str, Callable[..., Any]]]:
    """A case's peers, where the same code is the best both eager and compiled."""
    return {
        "torch": eager_and_compiled(with_torch),
        "eager": {"PyTorch": with_torch},
        "numpy": {"NumPy": with_numpy},
    }


def eager_and_compiled(function: Callable[..., Any]) -> dict[str, Callable[..., Any]]:
    """`function` takes tensors. PyTorch is not imported until the compiled one is called."""

    @functools.cache
    def compiled() -> Any:
        import torch

        # Cases share their code, and past a few shapes of one function PyTorch stops compiling.
        torch.compiler.reset()
        return torch.compile(function, dynamic=False, fullgraph=True)

    return {"PyTorch": function, "torch.compile": lambda *inputs: compiled()(*inputs)}
