"""Rounding a weight to FP8 so that its errors cancel on inputs like given ones.

A layer's inputs are correlated, so what one column loses by rounding can largely be made up by the
columns that are yet to be rounded (Frantar et al., "GPTQ", 2022). The scales and the stored format
are those of plain rounding; only the choice among neighbouring FP8 values differs.
"""

from __future__ import annotations

import itertools

import torch
from torch import Tensor

from ..ops.quantize import Quantized
from . import stored

_LARGEST = torch.finfo(stored.DTYPE).max
# Pieces of this size are rounded apart, which bounds the memory, whatever the layer's size.
_ROWS, _COLUMNS = 16384, 4096
# Columns are rounded in this many groups. One at a time would gain little, at a launch for each.
_STEPS = 32
# Later inputs will differ from the sample. At least these shares of each column's own energy, and
# of the mean one, are taken to be unrelated to the other columns.
_OWN_DOUBT, _COMMON_DOUBT = 0.1, 0.01


def quantized_for(weight: Tensor, inputs: Tensor) -> Quantized:
    """`weight` in the stored form, for `inputs` whose last axis is its columns."""
    result = stored.quantized(weight)
    if weight.is_meta or not (weight.numel() and inputs.numel() and result.scale.isfinite().all()):
        return result
    if inputs.is_nested:  # As PyTorch's encoder makes of a padded batch.
        inputs = torch.cat(inputs.unbind())
    x = _evened(inputs.reshape(-1, weight.shape[1]))
    with torch.autocast(weight.device.type, enabled=False):
        for columns in torch.arange(weight.shape[1], device=weight.device).split(_COLUMNS):
            _round_columns(result, weight, columns, x[:, columns])
    return result


def _evened(x: Tensor) -> Tensor:
    """A few tokens, such as a text's first, can be so large that they would hide all the others."""
    x = x.float().nan_to_num(0, 0, 0)
    norms = x.norm(dim=1, keepdim=True)
    return x / norms.clamp(min=2 * norms.median()).clamp(min=torch.finfo().tiny)


def _round_columns(result: Quantized, weight: Tensor, columns: Tensor, x: Tensor) -> None:
    # The columns that matter most go first, while there are many left to make up for them.
    energy, order = x.square().sum(0).sort(descending=True, stable=True)
    columns, x = columns[order], x[:, order].flip(1)
    products = x.T @ x
    doubt = (_OWN_DOUBT + _odds_of_chance(x, products)) * energy + _COMMON_DOUBT * energy.mean()
    products.diagonal().add_(doubt.flip(0))
    reversed_factor, failed = torch.linalg.cholesky_ex(products)
    if failed:  # The inputs are all zero, and any rounding is as good as another.
        return
    factor = reversed_factor.flip(0, 1).T
    all_rows = torch.arange(weight.shape[0], device=weight.device)
    for first in range(0, len(all_rows), _ROWS):
        rows = slice(first, first + _ROWS)
        scales = result.scale.T[columns // stored.BLOCK[1]][:, all_rows[rows] // stored.BLOCK[0]]
        data = _with_feedback(weight[rows].T[columns].float(), scales, factor)
        result.data.view(torch.uint8)[rows, columns] = data.view(torch.uint8).T


def _odds_of_chance(x: Tensor, products: Tensor) -> Tensor:
    """How much of the columns' correlation so few rows would show by chance, beside the rest.

    Errors that cancel on that part add up on other inputs. This is Ledoit and Wolf's shrinkage.
    """
    inverse = products.diagonal().reciprocal().nan_to_num(0, 0)
    shares = x.square() * inverse
    chance = shares.sum(1).square().sum() - shares.square().sum()
    seen = (products * inverse * products * inverse[:, None]).fill_diagonal_(0).sum()
    share = (chance / seen).nan_to_num(1).clamp(0, 0.999)
    return share / (1 - share)


def _with_feedback(values: Tensor, scales: Tensor, factor: Tensor) -> Tensor:
    """FP8 data that keeps `factor @ (values - data * scales)` small. `factor` is triangular."""
    data, errors = torch.empty_like(values, dtype=stored.DTYPE), torch.empty_like(values)
    # The first groups are the smallest, since their errors weigh most.
    edges = sorted({len(values) * step**2 // _STEPS**2 for step in range(_STEPS + 1)})
    for start, end in itertools.pairwise(edges):
        group = slice(start, end)
        owed = factor[group, :start] @ errors[:start]
        shift = torch.linalg.solve_triangular(factor[group, group], owed, upper=False)
        data[group] = ((values[group] + shift) / scales[group]).clamp(-_LARGEST, _LARGEST)
        errors[group] = values[group] - data[group].float() * scales[group]
    return data
