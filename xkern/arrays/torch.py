"""PyTorch tensors. Imported when the first one arrives."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, is_grad_enabled, is_tensor
from torch.autograd import forward_ad

from ..dtypes import as_dtype
from ..layout import VECTOR_BYTES, Layout, aligned_bytes, alignment_of
from ..plugin import HOST, Memory
from ..runtime.op import Call, Dispatch, Op
from ..runtime.script import Script, listed
from .library import Library

__all__ = [
    "LIBRARY",
    "call_outside_the_graph",
    "has_tangent",
    "hint",
    "is_tensor",
    "is_watched",
    "require_no_tangent",
]

_dispatch_modes = torch._C._len_torch_dispatch_stack
_pre_dispatch_modes = torch._ops._len_torch_dispatch_stack_pre_dispatch  # The guards see these.
# What a size that depends on data stands at while a traced call is checked.
_UNKNOWN_SIZE = 64

# Reading a tensor's shape, strides and the rest from Python is a quarter of a small call's cost.
# So sizes and alignments, the clues, lead to the signatures seen with them, each with a quick test.
_signatures: dict[tuple[Any, ...], tuple[tuple[Callable[..., bool], str], ...]] = {}
_MAX_CLUES, _MAX_ALIKE = 4096, 16


class TorchLibrary(Library):
    noun = "a PyTorch tensor"
    pointer = staticmethod(Tensor.data_ptr)
    size = staticmethod(Tensor.numel)
    # Autograd then notices if a tensor that it saved has been overwritten.
    mark_written = staticmethod(torch.autograd.graph.increment_version)

    def inspect(self, arrays: list[Any], key: list[Any]) -> list[int]:
        if _dispatch_modes() or forward_ad._current_level >= 0:
            if any(map(_is_wrapper, arrays)):
                raise TypeError("a tensor that is being traced has no pointer")
            key.append((_dispatch_modes(), *map(has_tangent, arrays)))
        pointers: list[int] = []
        tensors = []
        clues = [is_grad_enabled()]
        for array in arrays:
            if array is None:
                pointers.append(0)
                clues.append(None)
            else:
                pointers.append(pointer := array.data_ptr())
                tensors.append(array)
                clues.append(
                    array.numel() * VECTOR_BYTES + pointer % VECTOR_BYTES if pointer else -1
                )
        for matches, signature in _signatures.get(known := tuple(clues), ()):
            if matches(*tensors):
                key.append(signature)
                return pointers
        key.append(_new_signature(known, tensors))
        return pointers

    def differences(self, arrays: Mapping[str, Tensor], script: Script) -> list[str]:
        tensors = list(arrays.values())
        # The guard misses tracers' modes, tangents, and whether gradients are being recorded.
        conditions = [
            f"{script.name('dispatch_modes', _dispatch_modes)}()",
            f"{script.name('forward_ad', forward_ad)}._current_level >= 0",
        ]
        if any(tensor.requires_grad for tensor in tensors):
            conditions.append(f"{script.name('is_grad_enabled', is_grad_enabled)}()")
        return [*conditions, f"not {script.name('matches', _matcher(tensors))}({listed(arrays)})"]

    def layout(self, array: Tensor, name: str) -> Layout:
        dtype = as_dtype(array.dtype, f"the dtype of {name}")
        _require_dense(array, name)
        if _is_wrapper(array):
            return Layout(tuple(map(hint, array.shape)), tuple(map(hint, array.stride())), dtype)
        _require_memory(array, name)
        return Layout(tuple(array.shape), array.stride(), dtype, alignment_of(array.data_ptr()))

    def place(self, array: Tensor) -> Memory:
        _require_dense(array, "an array")
        return HOST if array.is_cpu else Memory(*map(int, array.__dlpack_device__()))

    def allocator(self, layout: Layout, beside: Tensor) -> Callable[[], Tensor]:
        dtype = getattr(torch, layout.dtype.name)
        shape, strides, device = layout.shape, layout.strides, beside.device
        anywhere = functools.partial(
            torch.empty_strided, shape, strides, dtype=dtype, device=device
        )
        # What compiled graphs allocate with. It takes half the time, but only the current device.
        here = getattr(torch._C._dynamo.guards, f"_empty_strided_{device.type}", None)
        if beside.is_cpu or here is None:
            return anywhere
        if getattr(torch, device.type).device_count() == 1:
            return functools.partial(here, shape, strides, dtype)
        current, index = getattr(torch._C, f"_{device.type}_getDevice"), device.index
        return lambda: here(shape, strides, dtype) if current() == index else anywhere()

    def aligned_allocator(self, layout: Layout, beside: Tensor) -> Callable[[], Tensor]:
        if not layout.size:
            return self.allocator(layout, beside)
        unplaced = self.allocator(Layout.dense([0], layout.dtype), beside)

        def allocate() -> Tensor:
            storage = torch.from_numpy(aligned_bytes(layout.span[1])).untyped_storage()
            return unplaced().set_(storage, 0, layout.shape, layout.strides)

        return allocate

    def scalar(self, value: float, beside: Tensor) -> Tensor:
        return torch.full((), value, dtype=torch.float32, device=beside.device)

    def require_usable(self, array: Tensor, name: str, written: bool) -> None:
        _require_dense(array, name)
        _require_memory(array, name)
        require_no_tangent(array, name)
        if array.requires_grad and is_grad_enabled():
            raise ValueError(
                f"{name} requires gradients, and this op has no backward pass; call it under"
                f" torch.no_grad(), or pass {name}.detach()"
            )

    def detour(
        self, op: Op, arrays: list[Any], options: tuple[Any, ...], dispatch: Dispatch
    ) -> Call | None:
        tensors = [array for array in arrays if array is not None]
        if is_watched(tensors) or (is_grad_enabled() and any(t.requires_grad for t in tensors)):
            from ..torch.operators import detour

            return detour(op, arrays, options)
        return None

    def stream_getter(self, array: Tensor) -> Callable[[], int]:
        if array.is_cpu:
            return super().stream_getter(array)
        # The public current_stream() builds an object, at a fifth of a whole call's cost.
        raw_stream = getattr(torch._C, f"_{array.device.type}_getCurrentRawStream")
        return functools.partial(raw_stream, array.device.index)

    def is_plain(self, array: Tensor) -> bool:
        return not array.is_neg()

    def plain_copy(self, array: Tensor) -> Any:
        return array.resolve_neg()


@torch._disable_dynamo  # type: ignore[untyped-decorator]
def call_outside_the_graph(function: Any, arguments: Any, options: dict[str, Any]) -> Any:
    """Breaks torch.compile's graph once, where it would otherwise trace all that is called."""
    return function(*arguments, **options)


def _guard(tensors: list[Tensor]) -> Callable[..., bool]:
    """What compiled graphs check their inputs with. It fails if one tensor is passed twice."""
    guards = torch._C._dynamo.guards.TensorGuards(
        *tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None
    )
    check: Callable[..., bool] = guards.check
    return check


def _has_repeats(tensors: list[Tensor]) -> bool:
    return len(set(map(id, tensors))) < len(tensors)


def _matcher(tensors: list[Tensor]) -> Callable[..., bool]:
    if not _has_repeats(tensors):
        return _guard(tensors)
    # Slower than one guard of all, but it takes a tensor twice, such as shared offsets.
    guards = [_guard([tensor]) for tensor in tensors]

    def check(*tensors: Tensor) -> bool:
        return all(map(type(guards[0]).__call__, guards, tensors))

    return check


def _new_signature(clues: tuple[Any, ...], tensors: list[Tensor]) -> Hashable:
    facts = [(t.shape, t.stride(), t.dtype, t.device, t.is_neg(), t.requires_grad) for t in tensors]
    # These change no plan, but a guard tells them apart, and each call has one guard.
    guarded = [(type(t), t.is_inference()) for t in tensors], _has_repeats(tensors)
    modes = torch.is_inference_mode_enabled(), torch.is_autocast_enabled()
    if len(_signatures) >= _MAX_CLUES:
        _signatures.clear()
    signature = repr((clues, facts, guarded, modes, _pre_dispatch_modes()))  # Text keeps its hash.
    _signatures[clues] = (
        (_matcher(tensors), signature),
        *_signatures.get(clues, ())[: _MAX_ALIKE - 1],
    )
    return signature


def is_watched(tensors: list[Tensor]) -> bool:
    """Whether a tracer, a dispatch mode or a subclass needs to see a call as an operator."""
    return bool(_dispatch_modes() or _pre_dispatch_modes()) or any(map(_is_wrapper, tensors))


def _is_wrapper(array: Tensor | None) -> bool:
    """Whether its class gives operators a meaning of its own, as a fake tensor's does."""
    return array is not None and torch._C._dispatch_keys(array).has(torch._C.DispatchKey.Python)


def hint(size: Any) -> int:
    """The value that a symbolic size has in the call being traced. The graph is not tied to it."""
    if not isinstance(size, torch.SymInt):
        return int(size)
    node = size.node
    if node.hint is None:
        return int(node.expr.subs(dict.fromkeys(node.expr.free_symbols, _UNKNOWN_SIZE)))
    return int(node.hint)


def has_tangent(array: Tensor | None) -> bool:
    if array is None or forward_ad._current_level < 0:
        return False
    return forward_ad.unpack_dual(array).tangent is not None


def require_no_tangent(array: Tensor | None, name: str) -> None:
    if has_tangent(array):
        raise ValueError(
            f"{name} has a forward-mode tangent, and xkern differentiates in reverse mode only"
        )


def _require_dense(array: Tensor, name: str) -> None:
    if array.layout != torch.strided or array.is_nested:
        kind = "nested" if array.is_nested else array.layout
        raise TypeError(f"{name} is a {kind} tensor; it must be a dense one")
    if array.is_meta:
        raise TypeError(f"{name} is a meta tensor with no memory of its own; it must hold values")
    if torch.jit.is_tracing():
        raise TypeError("torch.jit.trace cannot record xkern; use torch.compile or torch.export")


def _require_memory(array: Tensor, name: str) -> None:
    if torch._C._functorch.is_functorch_wrapped_tensor(array):
        raise TypeError(
            f"{name} is a tensor with no memory of its own; xkern is not supported inside vmap or"
            " the other transforms of torch.func"
        )
    with suppress(RuntimeError):
        if not array.numel() or array.data_ptr():
            return
    raise TypeError(
        f"{name} is a {type(array).__name__} with no memory of its own; it must hold values"
    )


LIBRARY = TorchLibrary()
