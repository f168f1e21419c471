"""Whole models: converting their linear layers, and loading FP8 checkpoints into them."""

from __future__ import annotations

import collections
import fnmatch
import json
import os
import sys
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from ..ops.options import as_flag
from . import pretrained, stored
from .calibration import show_inputs
from .linear import Linear, as_mode
from .pretrained import is_conv1d
from .rounding import quantized_for

Model = TypeVar("Model", bound=nn.Module)


def convert_model(
    model: Model,
    *,
    fp8: str | None = None,
    skip: str | Iterable[str] = (),
    weight_only: bool = False,
    calibration: Any = None,
) -> Model:
    """Turn each `nn.Linear` of `model` into a `Linear`, in place, and return the model.

    `skip` has the names of modules to leave, or patterns such as "*.router". Subclasses of
    `nn.Linear` are left too. For inference, so are the output layer of a model of transformers and
    a layer whose weight another module shares or a hook computes, and the Conv1D layers of GPT-2
    are converted. With `weight_only`, they quantize no input, however many rows it has.

    For inference, weights are rounded so that their errors cancel on a batch that the model is run
    on. `calibration` is that batch: a tensor, a tuple of arguments or a dict of keywords. By
    default a causal language model of transformers generates its own. For another model with no
    batch, and with `calibration=False`, each weight goes to the nearest value and nothing is run.
    """
    mode, patterns = as_mode(fp8), [skip] if isinstance(skip, str) else list(skip)
    if as_flag(weight_only, "weight_only") and mode != "inference":
        raise ValueError(f"weight_only is for fp8='inference', but fp8 is {fp8!r}")
    if calibration is not None and mode != "inference":
        raise ValueError(f"calibration is for fp8='inference', but fp8 is {fp8!r}")
    modules = dict(model.named_modules(remove_duplicate=False))
    skipped = set(pretrained.output_layers(model) if mode == "inference" else ())
    for pattern in patterns:
        names = [name for name in modules if name == pattern or fnmatch.fnmatchcase(name, pattern)]
        if not names:
            raise ValueError(f"skip has {pattern!r}, which names no module of the model")
        skipped.update(inner for name in names for inner in modules[name].modules())
    layers = {name: each for name, each in model.named_modules() if each not in skipped}

    if mode == "inference":
        convertible = _with_own_weights(model, layers)
        for name, layer in convertible.items():
            _require_forward_of_its_class(name, layer)
        _quantize(model, list(convertible.values()), calibration)
        for layer in layers.values():
            if weight_only and isinstance(layer, Linear):
                layer.weight_only_rows = sys.maxsize
    else:
        layers = {name: each for name, each in layers.items() if type(each) in (nn.Linear, Linear)}
        for name, layer in layers.items():
            _require_forward_of_its_class(name, layer)
            if stored.is_8_bit(layer.weight) or getattr(layer, "fp8", None) == "inference":
                raise ValueError(
                    f"{name or 'the layer'} holds its weight in 8 bits; to train it, load its"
                    " state_dict into a layer that was made for training"
                )
        for layer in layers.values():
            # The same object keeps its hooks, its parameters and its places in the model.
            layer.__class__, layer.fp8 = Linear, mode
    if not any(isinstance(each, Linear) for each in layers.values()):
        warnings.warn(
            "no layer was converted; convert_model leaves subclasses of nn.Linear, and for"
            " inference layers whose weight is shared",
            stacklevel=2,
        )
    _turn_off_fused_paths(model)
    pretrained.record_format(model)
    return model


def load_checkpoint(model: Model, checkpoint: str | os.PathLike[str] | Mapping[str, Any]) -> Model:
    """Load a block-scaled FP8 checkpoint as it was published, and return the model.

    `checkpoint` is a state_dict, a safetensors file, or a folder of those. Each layer for which it
    has a `weight_scale_inv` becomes a `Linear` for inference, and the rest load as usual.
    What is on the meta device gets memory on the CPU. Nothing changes if the checkpoint is unfit.
    """
    state = dict(checkpoint) if isinstance(checkpoint, Mapping) else _read(Path(checkpoint))
    modules = dict(model.named_modules(remove_duplicate=False))
    convertible = set(_with_own_weights(model, modules).values())
    own, in_fp8 = model.state_dict(keep_vars=True), []
    for name, module in modules.items():
        prefix = name and f"{name}."
        weight, scale = state.get(f"{prefix}weight"), state.get(prefix + stored.SCALE)
        is_layer = isinstance(module, Linear) or module in convertible
        if scale is not None or (is_layer and stored.is_8_bit(weight)):
            if not is_layer:
                raise ValueError(
                    f"the checkpoint has {prefix}{stored.SCALE}, but {name} is a"
                    f" {type(module).__name__} that cannot hold an FP8 weight of its own"
                )
            _require_forward_of_its_class(name, module)
            stored.checked(prefix, weight, scale, _shape(module))
            own[f"{prefix}weight"], own[prefix + stored.SCALE] = weight, scale
            in_fp8.append(module)
        elif isinstance(module, Linear):  # It quantizes a plain weight itself.
            own.pop(prefix + stored.SCALE, None)
    _require_same_entries(own, state)

    for layer in in_fp8:
        _hold(layer, stored.empty(_shape(layer), layer.weight.device))
    _turn_off_fused_paths(model)
    _give_memory(model)
    pretrained.compute_buffers(model)
    pretrained.record_format(model)
    model.load_state_dict(state, strict=False)
    return model


def _quantize(model: nn.Module, layers: list[nn.Module], calibration: Any) -> None:
    """One layer at a time, so that each 16-bit weight is freed before the next FP8 one is made."""
    left = dict.fromkeys(layers)

    def convert(layer: Any, inputs: Tensor | None = None) -> None:
        weight = layer.weight.T if is_conv1d(layer) else layer.weight
        _hold(layer, stored.quantized(weight) if inputs is None else quantized_for(weight, inputs))
        del left[layer]

    if layers:
        show_inputs(model, calibration, layers, convert)
    for layer in list(left):
        convert(layer)


def _shape(layer: nn.Module) -> tuple[int, ...]:
    return tuple(layer.weight.shape)[:: -1 if is_conv1d(layer) else 1]


def _with_own_weights(model: nn.Module, modules: dict[str, Any]) -> dict[str, Any]:
    """The linear layers whose 16-bit weight would be freed, and used by nothing else."""
    owners = collections.Counter(
        id(each) for module in model.modules() for each in module.parameters(recurse=False)
    )
    return {
        name: module
        for name, module in modules.items()
        if (type(module) in (nn.Linear, Linear) or is_conv1d(module))
        and owners[id(module.weight)] == 1
    }


def _require_forward_of_its_class(name: str, layer: nn.Module) -> None:
    """A wrapper that was put on the object would go on calling the old class's method."""
    if "forward" in vars(layer) and not isinstance(layer, Linear):
        raise ValueError(
            f"the forward method of {name or 'the layer'} has been replaced, as a device_map does;"
            " load the model onto one device, or skip the layer"
        )


def _hold(layer: Any, weight: Any) -> None:
    layer.__class__ = Linear
    layer.out_features, layer.in_features = weight.shape
    layer.hold(weight)


def _turn_off_fused_paths(model: nn.Module) -> None:
    """PyTorch's encoder reads its layers' weights itself, unless it thinks that it cannot."""
    for module in model.modules():
        if any(isinstance(each, Linear) for each in module.modules()):
            if isinstance(module, nn.TransformerEncoderLayer):
                module.activation_relu_or_gelu = 0
            if isinstance(module, nn.TransformerEncoder):
                module.use_nested_tensor = False


def _require_same_entries(own: dict[str, Any], state: dict[str, Any]) -> None:
    # A checkpoint has tied weights under one of their names.
    loaded = {id(tensor) for key, tensor in own.items() if key in state}
    for keys, fault in (
        ([key for key, tensor in own.items() if id(tensor) not in loaded], "lacks"),
        ([key for key in state if key not in own], "has entries that the model does not:"),
    ):
        if keys:
            more = f" and {len(keys) - 3} more" if len(keys) > 3 else ""
            raise ValueError(f"the checkpoint {fault} {', '.join(keys[:3])}{more}")
    for key, given in state.items():
        if isinstance(given, Tensor) and given.shape != own[key].shape:
            raise ValueError(
                f"{key} has shape {tuple(given.shape)}; the model's is {tuple(own[key].shape)}"
            )
        if stored.is_8_bit(given) and given.is_floating_point() and given.dtype != own[key].dtype:
            raise ValueError(f"{key} is {given.dtype}, but is not the weight of a linear layer")


def _give_memory(model: nn.Module) -> None:
    """To whatever is on the meta device and has an entry. Swapping keeps tied weights tied."""
    for tensor in model.state_dict(keep_vars=True).values():
        if isinstance(tensor, Tensor) and tensor.is_meta:
            real = torch.empty_like(tensor, device="cpu")
            if isinstance(tensor, nn.Parameter):
                real = nn.Parameter(real, tensor.requires_grad)
            torch.utils.swap_tensors(tensor, real)


def _read(path: Path) -> dict[str, Any]:
    from safetensors.torch import load_file

    files = [path]
    if path.is_dir():
        files = sorted(path.glob("*.safetensors"))
        if (index := path / "model.safetensors.index.json").exists():
            named = set(json.loads(index.read_text("utf-8"))["weight_map"].values())
            files = [file for file in files if file.name in named]
        if not files:
            raise FileNotFoundError(f"{path} holds no safetensors file")
        _require_stored_blocks(path / "config.json")
    # A weight and its scales may be in different files.
    return {key: tensor for file in files for key, tensor in load_file(file).items()}


def _require_stored_blocks(config: Path) -> None:
    """Other blocks could give the same number of scales."""
    settings = json.loads(config.read_text("utf-8")) if config.exists() else {}
    block = (settings.get("quantization_config") or {}).get("weight_block_size")
    if block and tuple(block) != stored.BLOCK:
        raise ValueError(f"{config} gives blocks of {block}; they must be {list(stored.BLOCK)}")
