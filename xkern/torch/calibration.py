"""Running a model once, to see what its layers' inputs are like."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

_TEXTS, _TOKENS = 32, 64


def as_batch(model: nn.Module, calibration: Any) -> Any:
    """What `convert_model`'s option stands for: a batch, or None if there is none to run."""
    if calibration is None:
        return _own_texts(model) if _writes_text(model) else None
    if calibration is False:
        return None
    if not isinstance(calibration, Tensor | tuple | Mapping):
        raise TypeError(
            f"calibration is a {type(calibration).__name__}; it must be None, False, or one batch"
            " for the model: a tensor, a tuple of arguments or a dict of keywords"
        )
    return calibration


def show_inputs(
    model: nn.Module, batch: Any, layers: Iterable[nn.Module], see: Callable[[Any, Tensor], None]
) -> None:
    """Run `batch`, and call `see` with each layer and its input, after the layer's first call."""

    def hook(layer: nn.Module, arguments: Any, keywords: Any, _: Any) -> None:
        handles[layer].remove()
        see(layer, (*arguments, *keywords.values())[0])

    handles = {layer: layer.register_forward_hook(hook, with_kwargs=True) for layer in layers}
    try:
        with _evaluating(model):
            if isinstance(batch, Mapping):
                model(**batch)
            else:
                model(*(batch if isinstance(batch, tuple) else (batch,)))
    finally:
        for handle in handles.values():
            handle.remove()


@contextlib.contextmanager
def _evaluating(model: nn.Module) -> Iterator[None]:
    modes = {module: module.training for module in model.modules()}
    try:
        model.eval()
        with torch.no_grad():
            yield
    finally:
        for module, training in modes.items():
            module.training = training


def _writes_text(model: Any) -> bool:
    """Whether it is a causal language model of transformers, with its weights."""
    return (
        hasattr(model, "generate")
        and getattr(model, "main_input_name", None) == "input_ids"
        and not model.config.is_encoder_decoder
        and not any(each.is_meta for each in itertools.chain(model.parameters(), model.buffers()))
    )


def _own_texts(model: Any) -> Tensor:
    """Samples of the model's own distribution, each from a random token, and the same each time.

    They need no data set or tokenizer, and suit the model whatever its language and subject.
    """
    config = model.config.get_text_config()
    generator = torch.Generator(model.device).manual_seed(0)

    def draw(_: Tensor, scores: Tensor) -> Tensor:
        """Sampling by `generate` itself would use up the caller's random numbers."""
        below = scores.softmax(-1).cumsum(-1)
        points = torch.rand(_TEXTS, 1, generator=generator, device=model.device) * below[:, -1:]
        chosen = torch.searchsorted(below, points)
        return torch.full_like(scores, -torch.inf).scatter_(1, chosen, 0)

    first = torch.randint(config.vocab_size, (_TEXTS, 1), generator=generator, device=model.device)
    count = min(_TOKENS, getattr(config, "max_position_embeddings", None) or _TOKENS) - 1
    own_settings = model.generation_config
    try:
        # With none of the model's own penalties, beams or stops, every text runs to its end.
        model.generation_config = type(own_settings)(max_new_tokens=count)
        with _evaluating(model):
            return model.generate(
                first, attention_mask=torch.ones_like(first), logits_processor=[draw]
            )
    except Exception as error:
        raise RuntimeError(
            "the model could not generate the text that its FP8 weights are rounded for; give"
            " convert_model a batch as calibration, or calibration=False"
        ) from error
    finally:
        model.generation_config = own_settings
