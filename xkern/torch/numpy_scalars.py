"""NumPy scalars as options under torch.compile, which traces them as arrays of unknown value.

Options choose kernels and shapes, so their values must be known. As with a Python float, the graph
is made for the present value, and is compiled anew when what that was computed from changes.
"""

from __future__ import annotations

import contextlib
import operator
from typing import Any

import torch
from torch._dynamo.comptime import comptime
from torch.fx.experimental.symbolic_shapes import guard_scalar


def as_constant(value: Any) -> Any:
    """Traced: a Python number, or `value` itself if its value may change unnoticed."""
    comptime(_replace_value)
    return value


def _replace_value(context: Any) -> None:
    # Dynamo has no public way to do this. In a release that differs, the value is left as it is.
    with contextlib.suppress(AttributeError, TypeError):
        frame = context._i_will_not_complain_if_bc_breaks_InstructionTranslator()
        node = context.get_local("value").as_proxy().node
        if _fix(node, frame):
            before = torch.get_rng_state()
            number = torch._dynamo.utils.get_real_value(node, frame.output.current_tracer).item()
            if before.equal(torch.get_rng_state()):
                constant = torch._dynamo.variables.ConstantVariable.create(number)
                frame.symbolic_locals["value"] = constant


def _fix(node: torch.fx.Node, frame: Any) -> bool:
    """Tie the graph to the present value of all that `node` is computed from, if that can be."""
    example = node.meta.get("example_value")
    if isinstance(example, torch.SymInt | torch.SymFloat):
        if example.node.hint is None:
            return False
        frame.output.current_tracer.real_value_cache[node] = guard_scalar(example)
        return True
    # No edge leads to a write into an array. A scalar's `*=` counts as a write, but gives a node.
    assigned = any(user.target is operator.setitem for user in node.users)
    if isinstance(example, torch.Tensor) and example._version and (example.ndim or assigned):
        return False
    if node.op != "placeholder":
        return all(_fix(each, frame) for each in node.all_input_nodes)
    sources, guards = torch._dynamo.source, torch._dynamo.guards
    source = getattr(node.meta.get("grapharg"), "source", None)
    if not isinstance(source, sources.NumpyTensorSource) or example.ndim:
        return False
    item = sources.CallMethodItemSource(source)
    guards.install_guard(item.make_guard(guards.GuardBuilder.CONSTANT_MATCH))
    return True
