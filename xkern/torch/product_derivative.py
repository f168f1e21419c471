"""The backward pass of xk.matmul and xk.matmul_reduce_k."""

from __future__ import annotations

import functools
import math
from typing import Any

import torch
from torch import Tensor

from ..ops.matmul import matmul, matmul_reduce_k
from ..ops.matmul_options import Options
from ..ops.quantize import Quantized, dequantize, unchecked
from .derivatives import Derivative, Finished, Gradients, wide


def of_product(call: Finished) -> Derivative:
    arrays, wanted = call.arrays, call.wanted
    backward = _Backward(call)
    kept = {"a": ("b", "b.scale"), "b": ("a", "a.scale")}
    names = {name for operand in wanted for name in kept.get(operand, ())}
    if backward.activation == "relu":
        names.add("out")
    elif backward.activation:
        names.update(arrays.keys() - {"out"})
    return [arrays.get(name) if name in names else None for name in _KEPT], backward


_KEPT = ("a", "a.scale", "b", "b.scale", "bias", "c", "out")


class _Backward:
    def __init__(self, call: Finished) -> None:
        self.options = options = Options(*call.options)
        self.activation = options.activation and options.activation.lower()
        self.alpha, self.beta = call.scalars or (1.0, float(options.reads_c))
        self.wanted = call.wanted
        self.shapes = {name: each.shape for name, each in call.arrays.items() if each is not None}
        a, b = call.arrays["a"], call.arrays["b"]
        self.dtype = (a if a.element_size() > 1 else b).dtype
        # The gradient of a wider result may lie far outside float16's range.
        self.widens = self.dtype == torch.float16 and call.arrays["out"].dtype != self.dtype
        if self.widens:
            self.dtype = torch.float32
        self.b_is_transposed = b.ndim == 2 and b.stride(0) == 1 and b.stride(1) != 1
        self.accuracy = {"precision": options.precision, "batch_invariant": options.batch_invariant}

    def __call__(self, grad: Tensor, *others: Any) -> Gradients:
        *of_sums, a, a_scale, b, b_scale, bias, c, out = others
        a = a if a_scale is None else unchecked(a, a_scale, self.options.a_block)
        b = b if b_scale is None else unchecked(b, b_scale, self.options.b_block)
        if self.activation == "relu":
            grad = grad.masked_fill(out <= 0, 0)
        elif self.activation:
            # The fused product never stored its activation's input, so that is computed again.
            grad = wide(grad)
            epilogue = {"bias": bias, "c": c, "alpha": self.alpha, "beta": self.beta}
            before = matmul(a, b, out_dtype=grad.dtype, **epilogue, **self.accuracy)
            grad = _through(self.activation, grad, before)

        gradients = self._of_operands(grad, a, b) if self.wanted & {"a", "b"} else {}
        if "bias" in self.wanted and "bias" not in gradients:
            gradients["bias"] = wide(grad).sum_to_size(self.shapes["bias"])
        if "c" in self.wanted:
            gradients["c"] = wide(grad).sum_to_size(self.shapes["c"]) * self.beta
        if of_sums and (name := self.options.operand.lower()) in self.wanted:
            along_k = -1 if name == "a" or len(self.shapes["b"]) == 1 else -2
            gradients[name] = gradients[name] + of_sums[0].unsqueeze(along_k)
        return gradients

    def _of_operands(self, grad: Tensor, a: Any, b: Any) -> Gradients:
        """With the bias's too, where the pass for `b` gives it."""
        a_shape, b_shape = self.shapes["a"], self.shapes["b"]
        if self.widens:
            a, b = _in_float32(a), _in_float32(b)
        exact, grad = grad.dtype == self.dtype, grad.to(self.dtype)
        if len(b_shape) == 1:
            grad, b, b_shape = grad[..., None], self._as_matrix(b, -1), (*b_shape, 1)
        if len(a_shape) == 1:
            grad, a, a_shape = grad[..., None, :], self._as_matrix(a, 0), (1, *a_shape)

        gradients = {}
        if "a" in self.wanted:
            gradients["a"] = self._product(grad, b.mT, a_shape)
        if "b" in self.wanted and (len(b_shape) > 2 or isinstance(a, Quantized)):
            gradients["b"] = self._product(a.mT, grad, b_shape)
        elif "b" in self.wanted:
            # All the rows of a batch meet one `b`, so its gradient is one product over them all.
            rows, (k, n) = math.prod(a_shape[:-1]), b_shape
            a, grad = a.reshape(rows, k), grad.reshape(rows, n)
            # It lies in memory as `b` does, or autograd would copy it.
            left, right, name = (grad.T, a, "a") if self.b_is_transposed else (a.T, grad, "b")
            options = {"alpha": self.alpha, **self.accuracy}
            by_column = len(self.shapes["b"]) == 2 and self.shapes.get("bias") == (n,)
            if exact and by_column and "bias" in self.wanted:
                result, gradients["bias"] = matmul_reduce_k(left, right, operand=name, **options)
            else:
                result = matmul(left, right, **options)
            gradients["b"] = result.T if self.b_is_transposed else result
        return {name: each.reshape(self.shapes[name]) for name, each in gradients.items()}

    def _as_matrix(self, vector: Any, new_axis: int) -> Any:
        if isinstance(vector, Quantized):
            vector = dequantize(vector, self.dtype)
        return None if vector is None else vector.unsqueeze(new_axis)

    def _product(self, left: Any, right: Any, shape: Any) -> Tensor:
        """Summed over the batch axes that `shape` lacks, before it is rounded."""
        product = functools.partial(matmul, left, right, alpha=self.alpha, **self.accuracy)
        if torch.broadcast_shapes(left.shape[:-2], right.shape[:-2]) == shape[:-2]:
            return product()
        return product(out_dtype=torch.promote_types(self.dtype, torch.float32)).sum_to_size(shape)


def _in_float32(operand: Any) -> Any:
    if isinstance(operand, Quantized):
        return dequantize(operand)
    return None if operand is None else operand.float()


def _through(activation: str, grad: Tensor, before: Tensor) -> Tensor:
    if activation == "silu":
        gate = torch.sigmoid(before)
        return grad * gate * (1 + before * (1 - gate))
    approximate = "tanh" if activation == "gelu_tanh" else "none"
    return torch.ops.aten.gelu_backward(grad, before, approximate=approximate)
