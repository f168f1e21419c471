"""NumPy scalars as options under torch.compile, which traces them as arrays of unknown value.

Options choose kernels and shapes, so their values must be known. As with a Python float, the graph
is made for the present value, and is compiled anew when what that was computed from changes.
"""

from __future__ import annotations

from typing import Any

import torch
from torch._dynamo.comptime import comptime
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.source import NumpyTensorSource
from torch._dynamo.utils import get_real_value
from torch._dynamo.variables import ConstantVariable
from torch.fx.experimental.symbolic_shapes import guard_scalar


def as_constant(value: Any) -> Any:
    """Traced: a Python number, or `value` itself if it depends on the contents of an array."""
    comptime(_replace_value)
    return value


def _replace_value(context: Any) -> None:
    frame = context._i_will_not_complain_if_bc_breaks_InstructionTranslator()
    node = context.get_local("value").as_proxy().node
    if _fix(node, frame):
        number = get_real_value(node, frame.output.current_tracer).item()
        frame.symbolic_locals["value"] = ConstantVariable.create(number)


def _fix(node: torch.fx.Node, frame: Any) -> bool:
    """Tie the graph to the present value of all that `node` is computed from, if that can be."""
    example = node.meta.get("example_value")
    if isinstance(example, torch.SymInt | torch.SymFloat):
        if example.node.hint is None:
            return False
        frame.output.current_tracer.real_value_cache[node] = guard_scalar(example)
        return True
    if node.op != "placeholder":
        return all(_fix(each, frame) for each in node.all_input_nodes)
    source = getattr(node.meta.get("grapharg"), "source", None)
    if not isinstance(source, NumpyTensorSource) or example.ndim:
        return False
    is_flag = example.dtype == torch.bool
    match = GuardBuilder.ID_MATCH if is_flag else GuardBuilder.EQUALS_MATCH
    install_guard(source.base.make_guard(match))
    return True
