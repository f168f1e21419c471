"""What a model's own code gets when it reads the `weight` of a layer that holds it in FP8."""

from __future__ import annotations

from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from ..ops.quantize import Quantized, dequantize

_ALIASES = (torch.ops.aten.detach.default, torch.ops.aten.alias.default)


def values(weight: Quantized, dtype: torch.dtype) -> Tensor:
    return dequantize(weight, torch.float32 if dtype == torch.float64 else dtype).to(dtype)


def view_of(weight: Quantized, dtype: torch.dtype) -> Tensor:
    if torch.compiler.is_compiling():  # A graph drops the values if only their type is read.
        return torch.ops.xkern.read_only(values(weight, dtype))
    like = torch.empty(weight.shape, dtype=dtype, device="meta")
    if weight.data.is_meta:
        return like
    return WeightView(weight, like, weight.data.device)


def _read_only(tensor: Tensor) -> Tensor:
    return ReadOnly(tensor, tensor, tensor.device)


# As an operator it has a place in an exported graph.
torch.library.define("xkern::read_only", "(Tensor(a) tensor) -> Tensor(a)")
torch.library.impl("xkern::read_only", "CompositeImplicitAutograd", _read_only)


def _refuse_write(*_: Any) -> NoReturn:
    raise RuntimeError(
        "the weight of a layer for FP8 inference cannot be changed in place or trained; assign a"
        " new tensor to layer.weight, or skip the layer in convert_model"
    )


def _refuse_pointer(*_: Any, **__: Any) -> NoReturn:
    raise RuntimeError(
        "the weight of a layer for FP8 inference has no memory in this type; clone() gives its"
        " values, and the layer's state_dict() its bytes and scales"
    )


class _Guarded(Tensor):  # type: ignore[misc]
    """A read-only tensor with no memory. Each operator that takes it gets the values of `read`."""

    source: Any

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, source: Any, like: Tensor, device: torch.device) -> _Guarded:
        # A view of an ordinary tensor must be an ordinary one, also under inference mode.
        with torch.inference_mode(False):
            view: _Guarded = Tensor._make_wrapper_subclass(
                cls,
                like.shape,
                like.stride(),
                like.storage_offset(),
                dtype=like.dtype,
                device=device,
            )
        view.source = source
        return view

    def read(self) -> Tensor:
        raise NotImplementedError

    @classmethod
    def __torch_dispatch__(
        cls, operator: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if operator in _ALIASES:
            return cls(args[0].source, args[0], args[0].device)
        formals = operator._schema.arguments
        given = dict(zip((each.name for each in formals), args, strict=False)) | (kwargs or {})
        written = [given.get(each.name) for each in formals if each.is_write]
        if any(isinstance(each, _Guarded) for each in tree_leaves(written)):
            _refuse_write()

        temporaries: list[Tensor] = []

        def read(view: _Guarded) -> Tensor:
            temporaries.append(view.read())
            return temporaries[-1]

        def protected(result: Tensor) -> Tensor:
            """A write to a slice or a transpose of the values would be lost too."""
            if any(torch._C._is_alias_of(result, each) for each in temporaries):
                return _read_only(result)
            return result

        args, kwargs = tree_map_only(_Guarded, read, (args, kwargs or {}))
        return tree_map_only(Tensor, protected, operator(*args, **kwargs))

    data = property(Tensor.detach, _refuse_write)
    data_ptr = __dlpack__ = _refuse_pointer

    def requires_grad_(self, requires_grad: bool = True) -> _Guarded:
        return _refuse_write() if requires_grad else self

    requires_grad = property(lambda _: False, requires_grad_)  # type: ignore[arg-type]

    def tolist(self) -> Any:
        return self.read().tolist()

    def numpy(self, *, force: bool = False) -> Any:
        array = self.read().numpy(force=force)
        array.flags.writeable = False
        return array

    def __deepcopy__(self, memo: Any) -> Tensor:
        return self.clone()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.clone().__reduce_ex__(protocol)

    def __format__(self, specification: str) -> str:
        return format(self.read(), specification)

    def __repr__(self) -> str:
        return f"WeightView({self.read()!r})"


class WeightView(_Guarded):
    """The whole of a weight, which is dequantized at each use."""

    source: Quantized

    def read(self) -> Tensor:
        return values(self.source, self.dtype)


class ReadOnly(_Guarded):
    """Values that are a copy. torch.compile sees through it, and keeps it across a graph break."""

    source: Tensor

    def read(self) -> Tensor:
        return self.source

    def __tensor_flatten__(self) -> tuple[list[str], None]:
        return ["source"], None

    @staticmethod
    def __tensor_unflatten__(inner: dict[str, Tensor], *_: Any) -> Tensor:
        return _read_only(inner["source"])
