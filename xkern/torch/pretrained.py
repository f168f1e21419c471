"""What converting and loading must know of a model of Hugging Face's transformers."""

from __future__ import annotations

import sys
from typing import Any

import torch
from torch import nn

from . import stored
from .linear import Linear


def models_within(model: nn.Module) -> list[Any]:
    """The models of transformers within `model`, outer ones first. It imports nothing."""
    base = getattr(sys.modules.get("transformers.modeling_utils"), "PreTrainedModel", ())
    return [each for each in model.modules() if isinstance(each, base)]


def is_conv1d(module: nn.Module) -> bool:
    """Whether it is transformers' linear layer with a transposed weight."""
    return type(module).__name__ == "Conv1D" and type(module).__module__.startswith("transformers.")


def output_layers(model: nn.Module) -> list[nn.Module]:
    """Rounding one of these can cost more than rounding all the other layers."""
    return [layer for each in models_within(model) if (layer := each.get_output_embeddings())]


def record_format(model: nn.Module) -> None:
    """Without this in a saved config, `from_pretrained` would load the weights unscaled."""
    for outermost in models_within(model)[:1]:
        layers = {
            name: isinstance(each, Linear) and each.fp8 == "inference"
            for name, each in outermost.named_modules(remove_duplicate=False)
            if isinstance(each, nn.Linear)
        }
        if not any(layers.values()):
            return
        kept = [name for name, in_fp8 in layers.items() if not in_fp8]
        outermost.config.quantization_config = {
            "quant_method": "fp8",
            "activation_scheme": "dynamic",
            "weight_block_size": list(stored.BLOCK),
            "modules_to_not_convert": kept or None,  # None stands for the output layer.
        }


def compute_buffers(model: nn.Module) -> None:
    """Those on the meta device that no checkpoint holds, such as rotary frequencies.

    This may set a module's parameters too, so it comes before they are loaded.
    """
    for owner in reversed(models_within(model)):
        for module in owner.modules():
            empty = {
                name: each for name, each in module.named_buffers(recurse=False) if each.is_meta
            }
            for name, buffer in empty.items():
                setattr(module, name, torch.empty_like(buffer, device="cpu"))
            if empty:
                owner._init_weights(module)
