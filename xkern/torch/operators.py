"""Every op as an operator of torch.library, made from the op's own description.

A call comes here only if it is traced, watched by a dispatch mode, or needs gradients. An op has
two operators: NAME returns new tensors, and NAME_into writes to the outputs that it is given.
"""

from __future__ import annotations

import copy as copying
import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ..arrays.torch import LIBRARY, call_outside_the_graph, hint, is_watched, require_no_tangent
from ..dtypes import as_dtype
from ..layout import Layout
from ..ops import allreduce, attention, convert, copy, matmul, quantize, reduce, softmax
from ..ops.matmul_problem import NothingButSums
from ..runtime.dispatch import run
from ..runtime.op import Call, Op
from ..runtime.prepare import require_together
from . import derivatives, encoding, shapes
from .derivatives import Derivative, Finished
from .product_derivative import of_product

_library = torch.library.Library("xkern", "DEF")
_ENCODED = 3  # The arguments that follow an operator's tensors.


class Operator:
    """`derivative` gives gradients to the inputs in `differentiable`. Any other is refused."""

    def __init__(
        self,
        name: str,
        op: Op,
        new_layouts: Callable[..., list[Layout]],
        derivative: Callable[[Finished], Derivative] | None = None,
        differentiable: tuple[str, ...] = (),
    ) -> None:
        self.name, self.op = name, op
        self.new_layouts = new_layouts
        self.derivative, self.differentiable = derivative, differentiable
        self.inputs = op.output_slots.start
        self.direct = copying.copy(op)  # No operator serves this one, so it reaches the kernels.
        self.function: Any = type(f"xkern_{name}", (_Differentiated,), {})

        names = [each.replace(".", "_") for each in op.arrays]
        inputs = [f"Tensor? {each}" for each in names[: self.inputs]]
        outputs = [f"Tensor(o{slot}!)? {names[slot]}" for slot in op.output_slots]
        results = ", ".join(["Tensor"] * len(outputs))
        self._define(name, inputs, results)
        # Of several outputs some may be absent, and those are returned. The others' places hold
        # empty tensors, since an operator that writes to an argument may not return it.
        self._define(f"{name}_into", inputs + outputs, results if len(outputs) > 1 else "")

    def _define(self, name: str, tensors: list[str], results: str) -> None:
        schema = f"{name}({', '.join(tensors)}, {encoding.SCHEMA}) -> ({results})"
        _library.define(schema, tags=[torch.Tag.pt2_compliant_tag])
        overload = getattr(torch.ops.xkern, name).default
        _library.impl(name, self._on_device, "CompositeExplicitAutograd")
        _library.impl(name, functools.partial(self._with_autograd, overload), "Autograd")
        torch.library.register_fake(overload, self._fake, lib=_library)

    def _unpack(self, arguments: Sequence[Any]) -> tuple[list[Any], Any, Any]:
        """An operator's arguments as the op's arrays, options and scalars."""
        tensors = list(arguments[:-_ENCODED])
        options, scalars = encoding.decode(*arguments[-_ENCODED:])
        return tensors + [None] * (len(self.op.arrays) - len(tensors)), options, scalars

    def _results(self, arguments: Sequence[Any], arrays: list[Any]) -> Any:
        results, given = arrays[self.inputs :], arguments[self.inputs : -_ENCODED]
        if len(results) == 1:
            return None if given else results[0]
        for index, output in enumerate(given):
            if output is not None:
                results[index] = output.new_empty(0)
        return tuple(results)

    def _on_device(self, *arguments: Any) -> Any:
        arrays, options, scalars = self._unpack(arguments)
        run(self.direct, arrays, options, scalars)
        return self._results(arguments, arrays)

    def _fake(self, *arguments: Any) -> Any:
        arrays, options, _ = self._unpack(arguments)
        layouts = [None if each is None else _layout(each) for each in arrays]
        checked = self.op.resolve(*_hinted(tuple(layouts)), *_hinted(options)).outputs
        if any(arrays[slot] is None for slot in self.op.output_slots):
            new = self.new_layouts(*layouts, *options)
            for slot, layout, typed in zip(self.op.output_slots, new, checked, strict=True):
                if arrays[slot] is None:
                    dtype = getattr(torch, typed.dtype.name)
                    arrays[slot] = arrays[0].new_empty_strided(*layout[:2], dtype=dtype)
        return self._results(arguments, arrays)

    def _with_autograd(self, overload: Any, *arguments: Any) -> Any:
        def below_autograd(*tensors: Any) -> Any:
            with torch._C._AutoDispatchBelowAutograd():
                return overload(*tensors, *arguments[-_ENCODED:])

        tensors = arguments[:-_ENCODED]
        if not self.needs_gradients(tensors):
            return below_autograd(*tensors)
        _, options, scalars = self._unpack(arguments)
        return self.function.apply(self, below_autograd, options, scalars, *tensors)

    def needs_gradients(self, tensors: Sequence[Any]) -> bool:
        """Raises if they are needed and cannot be had."""
        named = dict(zip(self.op.arrays, tensors, strict=False))
        for name, tensor in named.items():
            require_no_tangent(tensor, name)
        if not torch.is_grad_enabled():
            return False
        wanted = [name for name, each in named.items() if each is not None and each.requires_grad]
        writes = any(each is not None for each in tensors[self.inputs :])
        for name in wanted:
            if writes or name not in self.differentiable:
                why = "a call that writes to an array" if writes else "this op"
                raise ValueError(
                    f"{name} requires gradients, and {why} has no backward pass for it; call it"
                    f" under torch.no_grad(), or pass {name}.detach()"
                )
        return bool(wanted)

    def call(self, arrays: list[Any], options: tuple[Any, ...], scalars: tuple[Any, ...]) -> None:
        """Run through PyTorch's dispatcher. torch.compile traces this."""
        encoded = encoding.encode((options, scalars))
        if all(each is None for each in arrays[self.inputs :]):
            results = getattr(torch.ops.xkern, self.name).default(*arrays[: self.inputs], *encoded)
        else:
            results = getattr(torch.ops.xkern, f"{self.name}_into").default(*arrays, *encoded)
        self._fill(arrays, results)

    def call_with_gradients(
        self, arrays: list[Any], options: tuple[Any, ...], scalars: tuple[Any, ...]
    ) -> None:
        """With nobody watching, autograd is all that a call needs of PyTorch."""

        def compute(*tensors: Any) -> Any:
            filled = list(arrays)
            run(self.direct, filled, options, scalars)
            return tuple(filled[self.inputs :])

        inputs = arrays[: self.inputs]
        self._fill(arrays, self.function.apply(self, compute, options, scalars, *inputs))

    def _fill(self, arrays: list[Any], results: Any) -> None:
        for index, result in enumerate(results if isinstance(results, tuple) else (results,)):
            if arrays[self.inputs + index] is None:
                arrays[self.inputs + index] = result


class _Differentiated(torch.autograd.Function):  # type: ignore[misc]
    """Each operator has a subclass, whose name is what profiles and graphs show."""

    @staticmethod
    def forward(
        ctx: Any, operator: Any, compute: Any, options: Any, scalars: Any, *tensors: Any
    ) -> Any:
        results = compute(*tensors)
        outputs = results if isinstance(results, tuple) else (results,)
        ctx.names = names = operator.op.arrays[: len(tensors)]
        needs = zip(names, ctx.needs_input_grad[-len(tensors) :], strict=True)
        ctx.wanted = frozenset(name for name, needed in needs if needed)
        if not outputs[0].is_floating_point():
            raise ValueError(
                f"{min(ctx.wanted)} requires gradients, which a result of {outputs[0].dtype} cannot"
                " carry; detach it, or call under torch.no_grad()"
            )
        arrays = dict(zip(operator.op.arrays, tensors[: operator.inputs] + outputs, strict=True))
        _require_wide(
            {name: arrays[name] for name in sorted(ctx.wanted)} | {"the result": outputs[0]}
        )
        kept, ctx.gradients = operator.derivative(Finished(arrays, options, scalars, ctx.wanted))
        ctx.save_for_backward(*kept)
        return results

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        gradients = ctx.gradients(*grads, *ctx.saved_tensors)
        of_tensors = [gradients[name] if name in ctx.wanted else None for name in ctx.names]
        return None, None, None, None, *of_tensors


def _require_wide(carriers: dict[str, Tensor]) -> None:
    """Autograd rounds a gradient to its tensor's type, before any backward pass can scale it."""
    for name, tensor in carriers.items():
        if tensor.element_size() == 1:
            raise ValueError(
                f"{name} is {tensor.dtype} and needs a gradient, which PyTorch would round to that"
                " type, losing small values; gradients need 16 bits or more. Detach the input, or"
                " train in FP8 with xkern.torch.Linear"
            )


def _layout(tensor: Tensor) -> Layout:
    return Layout(tuple(tensor.shape), tensor.stride(), as_dtype(tensor.dtype, "a tensor's dtype"))


def _hinted(value: Any) -> Any:
    """With a plain number for each symbolic one."""
    if isinstance(value, Layout):
        return value._replace(shape=_hinted(value.shape), strides=_hinted(value.strides))
    if type(value) is tuple:
        return tuple(map(_hinted, value))
    return hint(value) if isinstance(value, torch.SymInt) else value


def detour(op: Op, arrays: list[Any], options: tuple[Any, ...]) -> Call | None:
    """The call for tensors that are watched or need gradients, if `op` has an operator."""
    operator = OPERATORS.get(op)
    if operator is None:
        return None
    # A bad call gets the error that it would get anywhere else, from the same checks.
    named = {name: each for name, each in zip(op.arrays, arrays, strict=True) if each is not None}
    layouts = {name: LIBRARY.layout(each, name) for name, each in named.items()}
    require_together(named)
    operator.needs_gradients(arrays)
    op.resolve(*map(layouts.get, op.arrays), *_hinted(options))
    serve = operator.call if is_watched(list(named.values())) else operator.call_with_gradients
    return lambda arrays, values, scalars: serve(arrays, options, scalars)


def trace(op: Op, arrays: list[Any], options: tuple[Any, ...], scalars: tuple[Any, ...]) -> None:
    """What torch.compile records for a call."""
    if op in OPERATORS and all(each is None or isinstance(each, Tensor) for each in arrays):
        if op is matmul.MATMUL_REDUCE_K:
            _require_a_product(arrays[0], arrays[1], options[-1])
        OPERATORS[op].call(arrays, options, scalars)
    else:
        call_outside_the_graph(run, (op, arrays, options, scalars), {})


def _require_a_product(a: Tensor, b: Tensor, operand: Any) -> None:
    """The op's own check raises this too, but inside the operator, where no tracer catches it."""
    from torch.fx.experimental.symbolic_shapes import guard_or_false  # It is slow to import.

    lines = a.shape[:-1], (b.mT.shape[:-1] if b.ndim > 1 else ())
    no_a, no_b = (any([guard_or_false(size == 0) for size in each]) for each in lines)  # noqa: C419
    if no_a != no_b and operand in (("a", "A") if no_b else ("b", "B")):
        raise NothingButSums(no_b)


def _attention_operators(name: str, ops: dict[tuple[bool, bool], Op]) -> list[Operator]:
    return [
        Operator(
            "scaled_" * scaled + name + "_with_lse" * with_lse,
            op,
            functools.partial(shapes.attended, op.arrays),
        )
        for (scaled, with_lse), op in ops.items()
    ]


_OF_PRODUCT = (of_product, ("a", "b", "bias", "c"))
OPERATORS = {
    operator.op: operator
    for operator in (
        Operator("matmul", matmul.MATMUL, shapes.product, *_OF_PRODUCT),
        Operator("scaled_matmul", matmul.SCALED_MATMUL, shapes.product),
        Operator("fused_matmul", matmul.FUSED_MATMUL, shapes.product, *_OF_PRODUCT),
        Operator("matmul_reduce_k", matmul.MATMUL_REDUCE_K, shapes.product_and_sums, *_OF_PRODUCT),
        Operator("softmax", softmax.SOFTMAX, shapes.same, derivatives.of_softmax, ("x",)),
        Operator("reduce", reduce.REDUCE, shapes.reduced, derivatives.of_reduce, ("x",)),
        Operator("allreduce", allreduce.ALLREDUCE, shapes.same, derivatives.of_allreduce, ("x",)),
        Operator("copy", copy.COPY, shapes.copied, derivatives.of_copy, ("src",)),
        Operator(
            "convert",
            convert.CONVERT,
            shapes.converted,
            derivatives.of_convert,
            ("x", "multiplier"),
        ),
        Operator("quantize", quantize.QUANTIZE, shapes.quantized),
        Operator("quantize_by_scale", quantize.QUANTIZE_BY_SCALE, shapes.same),
        Operator("quantize_by_new_scale", quantize.QUANTIZE_BY_NEW_SCALE, shapes.quantized),
        Operator(
            "quantize_with_transpose", quantize.QUANTIZE_WITH_TRANSPOSE, shapes.quantized_both_ways
        ),
        Operator("dequantize", quantize.DEQUANTIZE, shapes.same),
        *_attention_operators("attention", attention.PLAIN),
        *_attention_operators("paged_attention", attention.PAGED),
        *_attention_operators("mla_decode", attention.LATENT),
    )
}
