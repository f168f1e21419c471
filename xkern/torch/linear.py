"""xkern.torch.Linear."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from ..ops.matmul import matmul
from ..ops.options import as_choice
from ..ops.quantize import Quantized, dequantize, quantize, unchecked
from . import fp8_training, stored
from .weight_view import WeightView, view_of

_HALF_TYPES = (torch.bfloat16, torch.float16)
_FP8_INPUT_TYPES = (*_HALF_TYPES, torch.float32)
# Multiply-adds that take some 3 us on an H100. FP8 could save half of that, less than a launch.
_SHORT_PRODUCT = 2**30


def as_mode(fp8: Any) -> str | None:
    return None if fp8 is None else as_choice(fp8, ("training", "inference"), "fp8")


class Linear(nn.Linear):  # type: ignore[misc]
    """`nn.Linear` on xkern's kernels, autocast included.

    With `fp8="training"` the parameters are still those of `nn.Linear`, and every product runs in
    block-scaled FP8. With `fp8="inference"` the layer holds its weight in FP8 alone, as the buffers
    `weight` and `weight_scale_inv`. It multiplies up to `weight_only_rows` rows as they are, and
    quantizes more. Every mode loads the state_dict of every other, and that of `nn.Linear`.

    The attribute `weight` always has the weight's values. For inference it is a read-only view,
    which dequantizes whenever it is used.
    """

    _version = stored.VERSION
    fp8: str | None = None
    # Up to here the weight's bytes set the time, and quantizing x would only add a launch. A small
    # layer has a higher limit of its own.
    weight_only_rows = 64
    # The type that an FP8 weight had, or has been cast to since.
    _weight_dtype = torch.bfloat16

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: Any = None,
        dtype: torch.dtype | None = None,
        *,
        fp8: str | None = None,
    ) -> None:
        mode = as_mode(fp8)
        super().__init__(in_features, out_features, bias, device, dtype)
        if mode == "inference":
            self.hold(stored.quantized(self.weight))
        self.fp8 = mode

    def hold(self, weight: Quantized) -> None:
        """Become a layer for inference with this weight, which is in the stored form."""
        if not stored.is_8_bit(self.weight):
            self._weight_dtype = self.weight.dtype
        del self.weight
        # Buffers, so that optimizers, requires_grad_() and FSDP's mixed precision pass them by.
        self.register_buffer("weight", weight.data)
        self.register_buffer(stored.SCALE, weight.scale)
        self.fp8 = "inference"
        if "weight_only_rows" not in vars(self):
            short = _SHORT_PRODUCT // max(weight.data.numel(), 1)
            self.weight_only_rows = max(self.weight_only_rows, short)

    def _held(self) -> Quantized:
        return unchecked(self._buffers["weight"], self._buffers[stored.SCALE], stored.BLOCK)

    def __getattr__(self, name: str) -> Any:
        """Without their scales, the bytes would give wrong results to code that reads them."""
        if name == "weight" and self.fp8 == "inference":
            return view_of(self._held(), self._weight_dtype)
        return super().__getattr__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name != "weight" or self.fp8 != "inference" or stored.is_8_bit(value):
            super().__setattr__(name, value)
        elif value is not None and not isinstance(value, Tensor):
            raise TypeError(f"weight is a {type(value).__name__}; it must be a tensor")
        elif value is None or isinstance(value, nn.Parameter) or value.requires_grad:
            del self.weight  # One that is tied or trained must stay the tensor that it is.
            super().__setattr__(name, value)
        else:
            stored.require_shape("", value, (self.out_features, self.in_features))
            shared = value.source if isinstance(value, WeightView) else None
            self.hold(shared or stored.quantized(value))

    def __delattr__(self, name: str) -> None:
        """What takes the place of an FP8 weight is an ordinary one."""
        super().__delattr__(name)
        if name == "weight" and self.fp8 == "inference":
            del self._buffers[stored.SCALE]
            self.fp8 = None

    def reset_parameters(self) -> None:
        if self.fp8 != "inference":
            super().reset_parameters()
            return
        sizes = self.in_features, self.out_features, self.bias is not None
        self.load_state_dict(nn.Linear(*sizes, device=self.weight.device).state_dict())

    def forward(self, input: Tensor) -> Tensor:
        x, bias = input, self.bias
        if not isinstance(x, Tensor) or x.layout != torch.strided or x.is_nested:
            kind = getattr(x, "layout", type(x).__name__)
            raise TypeError(f"the input is {kind}; it must be a dense tensor, and not a nested one")
        if not x.ndim or x.shape[-1] != self.in_features:
            raise ValueError(
                f"the input has shape {tuple(x.shape)}; its last axis must be {self.in_features}"
            )
        dtype = _autocast_type(x)
        if self.fp8 is None:
            weight = self.weight
            if dtype:
                x, weight = x.to(dtype), weight.to(dtype)
            return matmul(x, weight.T) if bias is None else matmul(x, weight.T, bias=bias)

        if x.dtype not in _FP8_INPUT_TYPES:
            raise TypeError(f"the input is {x.dtype}; it must be bfloat16, float16 or float32")
        dtype, rows = dtype or x.dtype, math.prod(x.shape[:-1])
        if self.fp8 == "training":
            return fp8_training.linear(x, self.weight, bias, dtype)

        # Quantizing has no derivative, so a gradient for x needs the weight-only product too.
        operand: Any
        if (x.requires_grad and torch.is_grad_enabled()) or rows <= self.weight_only_rows:
            operand = x.to(dtype if dtype in _HALF_TYPES else torch.bfloat16)
        else:
            operand = quantize(x, block=fp8_training.RUN)
        held = self._buffers
        transposed = unchecked(held["weight"].T, held[stored.SCALE].T, stored.BLOCK)
        return matmul(operand, transposed, bias=bias, out_dtype=dtype)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, fp8={self.fp8!r}"

    def __getstate__(self) -> dict[str, Any]:
        """`pickle` writes an FP8 tensor that it cannot read back, so the weight goes as bytes."""
        state: dict[str, Any] = super().__getstate__()
        if self.fp8 == "inference":
            state["_buffers"] = self._buffers | {"weight": self._held().data.view(torch.uint8)}
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if self.fp8 == "inference":
            self._buffers["weight"] = self._held().data.view(stored.DTYPE)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        """`to`, `half` and the like move an FP8 weight and its scales, but keep their types."""
        if self.fp8 != "inference":
            return super()._apply(fn, recurse)
        held = self._held()

        def keeping_types(tensor: Tensor) -> Tensor:
            if tensor is not held.data and tensor is not held.scale:
                return fn(tensor)
            bits = tensor.view(torch.uint8 if stored.is_8_bit(tensor) else torch.int32)
            moved = fn(bits)
            return (
                moved.view(tensor.dtype) if moved.dtype == bits.dtype else tensor.to(moved.device)
            )

        self._weight_dtype = fn(held.scale.new_empty(0, dtype=self._weight_dtype)).dtype
        return super()._apply(keeping_types, recurse)

    def _load_from_state_dict(
        self, state: dict[str, Any], prefix: str, metadata: dict[str, Any], *reports: Any
    ) -> None:
        try:
            if (metadata.get("version") or 1) > stored.VERSION:
                raise ValueError(
                    f"{prefix}weight is in version {metadata['version']} of the format, and this"
                    f" release reads up to {stored.VERSION}"
                )
            self._to_own_form(state, prefix)
        except ValueError as error:
            reports[-1].append(str(error))
        else:
            super()._load_from_state_dict(state, prefix, metadata, *reports)

    def _to_own_form(self, state: dict[str, Any], prefix: str) -> None:
        """`state` is this module's own copy of the caller's dictionary."""
        weight_key, scale_key = f"{prefix}weight", prefix + stored.SCALE
        weight, scale = state.get(weight_key), state.pop(scale_key, None)
        # The work is done where the layer is. A layer with no memory yet takes what it is given.
        device = None if self.weight.is_meta else self.weight.device
        shape = self.out_features, self.in_features
        if scale is not None or stored.is_8_bit(weight):
            given = stored.checked(prefix, weight, scale, shape)
            if self.fp8 != "inference":
                there = unchecked(given.data.to(device), given.scale.to(device), given.block)
                state[weight_key] = dequantize(there).to(self.weight.dtype)
                return
        elif self.fp8 == "inference" and isinstance(weight, Tensor):
            stored.require_shape(prefix, weight, shape)  # Or its scales alone might be loaded.
            given = stored.quantized(weight.to(device))
        else:
            return
        state[weight_key], state[scale_key] = given.data, given.scale


def _autocast_type(x: Tensor) -> torch.dtype | None:
    kind = x.device.type
    if x.dtype in _FP8_INPUT_TYPES and not x.is_meta and torch.is_autocast_enabled(kind):
        return torch.get_autocast_dtype(kind)
    return None
