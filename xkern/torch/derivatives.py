"""The backward passes of the ops that have one.

Each function here takes a finished call. It gives the tensors to keep, and a function from the
results' gradients and those tensors to the inputs' gradients by name. That function holds no tensor
itself, and is made of differentiable calls, so it has a backward pass too.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..ops.allreduce import allreduce
from ..ops.copy import copy
from ..ops.reduce import reduce
from .shapes import reduced_axes


class Finished(NamedTuple):
    arrays: dict[str, Any]  # With the results.
    options: tuple[Any, ...]
    scalars: tuple[Any, ...]
    wanted: frozenset[str]  # The inputs that need gradients.


Gradients = dict[str, Tensor]
Derivative = tuple[Sequence[Tensor | None], Callable[..., Gradients]]


def wide(tensor: Tensor) -> Tensor:
    return tensor if tensor.dtype == torch.float64 else tensor.float()


def of_softmax(call: Finished) -> Derivative:
    (axis, _, capped, log), (scale, cap) = call.options, call.scalars
    through = torch._log_softmax_backward_data if log else torch._softmax_backward_data

    def backward(grad: Tensor, out: Tensor, x: Tensor | None) -> Gradients:
        if x is None and scale == 1:
            return {"x": through(grad, out, axis, out.dtype)}
        grad = wide(grad)
        grad = through(grad, wide(out), axis, grad.dtype) * scale
        return {"x": grad if x is None else grad * (1 - torch.tanh(wide(x) * (scale / cap)) ** 2)}

    # A scale of 0 gives no gradient, and would turn the masked scores into NaN.
    return (call.arrays["out"], call.arrays["x"] if capped and scale else None), backward


def of_reduce(call: Finished) -> Derivative:
    op, axis = call.options[0].lower(), call.options[1]
    shape = call.arrays["x"].shape
    axes = tuple(reduced_axes(axis, len(shape)))
    kept = [1 if each in axes else size for each, size in enumerate(shape)]
    fold = functools.partial(reduce, axis=axes, keepdims=True)

    def backward(grad: Tensor, x: Tensor | None) -> Gradients:
        grad = grad.reshape(kept)
        return {"x": grad.expand(shape) if x is None else _to_extremes(wide(grad), x, op, fold)}

    return [None if op == "sum" else call.arrays["x"]], backward


def of_allreduce(call: Finished) -> Derivative:
    op = call.options[0].lower()
    fold = functools.partial(allreduce, width=call.options[1])

    def backward(grad: Tensor, x: Tensor | None) -> Gradients:
        return {"x": fold(grad) if x is None else _to_extremes(fold(wide(grad)), x, op, fold)}

    return [None if op == "sum" else call.arrays["x"]], backward


def _to_extremes(grad: Tensor, x: Tensor, op: str, fold: Callable[..., Tensor]) -> Tensor:
    """Elements that tie share the gradient evenly, as in `torch.amax`."""
    x = x.detach()
    is_extreme = ((x.abs() if op == "absmax" else x) == fold(x, op)).to(grad.dtype)
    shares = is_extreme / fold(is_extreme, "sum")
    return grad * (shares * x.sign() if op == "absmax" else shares)


def of_copy(call: Finished) -> Derivative:
    shape = tuple(call.arrays["src"].shape)

    def backward(grad: Tensor, where: Any, lengths: Any) -> Gradients:
        return {"src": copy(grad, shape=shape, where=where, lengths=lengths)}

    return (call.arrays["where"], call.arrays["lengths"]), backward


def of_convert(call: Finished) -> Derivative:
    x, _, _, multiplier, _ = call.arrays.values()
    number, of_multiplier = (*call.scalars, 1.0)[0], "multiplier" in call.wanted

    def backward(grad: Tensor, x: Any, multiplier: Any) -> Gradients:
        grad = grad.float()
        gradients = {"x": grad * (number if multiplier is None else multiplier)}
        if of_multiplier:
            gradients["multiplier"] = (grad * x.float()).sum_to_size(multiplier.shape)
        return gradients

    return (x if of_multiplier else None, multiplier), backward
