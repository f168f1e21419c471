"""Running a model once, to see what its layers' inputs are like."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from .pretrained import models_within

_TEXTS, _TOKENS = 32, 64


def show_inputs(
    model: nn.Module,
    calibration: Any,
    layers: Iterable[nn.Module],
    see: Callable[[Any, Tensor], None],
) -> None:
    """Run the batch that `convert_model`'s option stands for, if there is one, and call `see` with
    each layer and its input, after the layer's first call.
    """

    def hook(layer: nn.Module, arguments: Any, keywords: Any, _: Any) -> None:
        handles[layer].remove()
        see(layer, (*arguments, *keywords.values())[0])

    if calibration is False or (calibration is None and not _writes_text(model)):
        return
    if not isinstance(calibration, Tensor | tuple | Mapping | None):
        raise TypeError(
            f"calibration is a {type(calibration).__name__}; it must be None, False, or one batch"
            " for the model: a tensor, a tuple of arguments or a dict of keywords"
        )
    with _leaving_no_trace(model), contextlib.ExitStack() as hooks:
        if calibration is None:
            # A wrapper, such as PEFT's, only forwards the attributes that generating sets.
            model = models_within(model)[0]
            calibration = _own_texts(model)
        else:  # A bad batch must fail before any layer has changed.
            _run(model, calibration)
        handles = {
            layer: hooks.enter_context(layer.register_forward_hook(hook, with_kwargs=True))
            for layer in layers
        }
        _run(model, calibration)


def _run(model: nn.Module, batch: Any) -> None:
    if isinstance(batch, Mapping):
        model(**batch)
    else:
        model(*(batch if isinstance(batch, tuple) else (batch,)))


@contextlib.contextmanager
def _leaving_no_trace(model: nn.Module) -> Iterator[None]:
    modes = {module: module.training for module in model.modules()}
    gpus = {each.device for each in model.parameters() if each.is_cuda}
    try:
        model.eval()
        # Compiled code would be compiled anew for each layer that changes.
        with torch.no_grad(), torch.random.fork_rng(gpus), torch.compiler.set_stance("force_eager"):
            yield
    finally:
        for module, training in modes.items():
            module.training = training


def _writes_text(model: Any) -> bool:
    """Whether it is a causal language model of transformers, with its weights."""
    return (
        hasattr(model, "generate")
        and any(
            each.can_generate()
            and each.main_input_name == "input_ids"
            and not each.config.is_encoder_decoder
            for each in models_within(model)[:1]
        )
        and not any(each.is_meta for each in itertools.chain(model.parameters(), model.buffers()))
    )


def _own_texts(model: Any) -> Tensor:
    """Samples of the model's own distribution, each from a random token, and the same each time.

    They need no data set or tokenizer, and suit the model whatever its language and subject.
    """
    config = model.config.get_text_config()
    generator = torch.Generator(model.device).manual_seed(0)

    def draw(_: Tensor, scores: Tensor) -> Tensor:
        """Sampling by `generate` itself would depend on the caller's seed."""
        below = scores.softmax(-1).cumsum(-1)
        points = torch.rand(_TEXTS, 1, generator=generator, device=model.device) * below[:, -1:]
        # NaN would give an index past the end, which on a GPU is fatal to the process.
        chosen = torch.searchsorted(below, points).clamp(max=scores.shape[1] - 1)
        return torch.full_like(scores, -torch.inf).scatter_(1, chosen, 0)

    first = torch.randint(config.vocab_size, (_TEXTS, 1), generator=generator, device=model.device)
    count = min(_TOKENS, getattr(config, "max_position_embeddings", None) or _TOKENS) - 1
    own_settings = model.generation_config
    try:
        # With none of the model's own penalties, beams or stops, every text runs to its end.
        model.generation_config = type(own_settings)(max_new_tokens=count)
        return model.generate(first, attention_mask=torch.ones_like(first), logits_processor=[draw])
    except Exception as error:
        raise RuntimeError(
            "the model could not generate the text that its FP8 weights are rounded for; give"
            " convert_model a batch as calibration, or calibration=False"
        ) from error
    finally:
        model.generation_config = own_settings
