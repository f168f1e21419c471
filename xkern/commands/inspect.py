"""Show the kernels that a call would launch on a target: registers, memory and main loop."""

from __future__ import annotations

import argparse
import ast
import inspect
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from ..arrays.array import Array
from ..dtypes import DType, as_dtype, float32
from ..errors import BackendUnavailable
from ..layout import Layout
from ..ops.blocks import as_block, new_scales
from ..ops.explain import explain, public_ops
from ..ops.quantize import Quantized
from ..plans.recipe import Recipe, Step
from ..plugin import Target
from ..runtime.choice import Choice, require_plan
from ..runtime.devices import default_device, find_device, find_target, use

_OUTPUTS = ("out", "add_sums_to")
_ARRAY_OPTIONS = ("bias", "c", "kv_offsets", "lengths", "mask", "q_offsets", "where")
_DEFAULTS: dict[str, dict[str, Any]] = {
    "convert": {"dtype": "float8_e4m3fn"},
    "dequantize": {"q.block": None},
    "mla_decode": {"scale": 1.0},
}

_ARRAY = re.compile(r"(?P<shape>\d+(?:x\d+)*)(?P<swapped>\.t)?(?::(?P<dtype>\w+))?")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("op", type=str.lower, choices=public_ops())
    parser.add_argument(
        "arrays",
        nargs="+",
        metavar="ARRAY",
        help="the inputs, then any outputs: 4096x1024, or 1024x4096.T for the transpose of a dense"
        " array, with :DTYPE after it if that is not --dtype",
    )
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="OPTION=VALUE",
        help="such as axis=0, a.block=1,128, bias=4096 or where=4096x1:bool",
    )
    parser.add_argument("--dtype", default="float16", help="default: %(default)s")
    parser.add_argument("--target", help="such as hip:gfx942; default: that of the device in use")


def main(arguments: argparse.Namespace) -> int:
    target = find_target(arguments.target) if arguments.target else default_device().target
    dtype = as_dtype(arguments.dtype, "--dtype")
    layouts = [parse_array(each, dtype) for each in arguments.arrays]
    recipe = plan_call(arguments.op, layouts, target, dict(map(_parse_option, arguments.set)))
    lines = [f"{arguments.op} on {target.backend}:{target.arch}: {recipe.summary}"]
    for step in recipe.steps:
        lines += _describe(step, target)
    print(*lines, sep="\n")
    return 0


def parse_array(text: str, dtype: DType) -> Layout:
    match = _ARRAY.fullmatch(text.strip().lower())
    if not match:
        raise ValueError(f"an array is {text!r}; it must be like 8x64, 64x8.T or 8x64:float32")
    if match["dtype"]:
        dtype = as_dtype(match["dtype"], f"the dtype in {text!r}")
    layout = Layout.dense([int(extent) for extent in match["shape"].split("x")], dtype)
    return layout.swapped if match["swapped"] and layout.ndim > 1 else layout


def _parse_option(text: str) -> tuple[str, object]:
    name, _, value = map(str.strip, text.partition("="))
    try:
        return name, ast.literal_eval(value.title())
    except (ValueError, SyntaxError):  # A bare word, such as max or float32.
        return name, float(value) if value.lower().lstrip("+-") in ("inf", "nan") else value


def plan_call(
    name: str, layouts: Sequence[Layout], target: Target, options: Mapping[str, Any] | None = None
) -> Recipe:
    """The launches of xk.NAME on arrays of these layouts, with options as `--set` gives them."""
    op = public_ops()[name]
    with use("cpu"):
        arguments = _arguments(name, layouts, {**_DEFAULTS.get(name, {}), **(options or {})})
        choice = explain(op, target=target, **arguments)
    if choice == Choice.of_empty_result(name):
        return Recipe("the result is empty, so nothing runs")
    plan = require_plan(choice)
    if not isinstance(plan, Recipe):
        raise BackendUnavailable(
            f"{target.backend} launches no kernels for this call; name a GPU with --target"
        )
    return plan


def _arguments(name: str, layouts: Sequence[Layout], options: dict[str, Any]) -> dict[str, Any]:
    """The op's, by name. "a.block" makes `a` a Quantized, with the scales of xk.quantize."""
    parameters = inspect.signature(public_ops()[name]).parameters
    inputs = [
        each.name
        for each in parameters.values()
        if each.default is each.empty and each.name not in _DEFAULTS.get(name, ())
    ]
    arrays = [*inputs, *(each for each in _OUTPUTS if each in parameters)]
    if not len(inputs) <= len(layouts) <= len(arrays):
        raise ValueError(
            f"{name} takes the arrays {', '.join(arrays)}, of which the first {len(inputs)} are"
            f" needed; {len(layouts)} given"
        )
    arguments: dict[str, Any] = {}
    for each, layout in zip(arrays, layouts, strict=False):
        arguments[each] = _unread(layout)
        if f"{each}.block" in options:
            block = as_block(options.pop(f"{each}.block"))
            scales = _unread(new_scales(block, layout.shape))
            arguments[each] = Quantized(arguments[each], scales, block)
    known = [each for each in parameters if each not in arrays]
    for each, value in options.items():
        if each not in known:
            listed = ", ".join([*known, f"and {inputs[0]}.block for a quantized {inputs[0]}"])
            raise ValueError(f"{name} has no option {each!r}; it has {listed}")
        is_array = each in _ARRAY_OPTIONS or (each == "multiplier" and isinstance(value, str))
        arguments[each] = _unread(parse_array(str(value), float32)) if is_array else value
    return arguments


def _unread(layout: Layout) -> Array:
    """An array with no memory, which is enough for a call that is only planned."""
    return Array(0, layout, find_device("cpu"), owner=None)


def _describe(step: Step, target: Target) -> list[str]:
    geometry, report = step.geometry, step.kernel.inspect(target)
    lines = [
        f"{step.kernel.name}: {math.prod(geometry.grid)} blocks of"
        f" {math.prod(geometry.block)} threads",
        f"  registers      {report.registers} a lane",
        f"  shared memory  {report.shared_bytes + geometry.shared_bytes} of"
        f" {target.shared_bytes} bytes",
        f"  scratch        {report.scratch_bytes} bytes a lane",
    ]
    if loop := report.main_loop:
        matrix = report.matrix_instructions
        others = sum(loop.values()) - matrix
        ratio = f", {others / matrix:.2f} for each matrix instruction" if matrix else ""
        lines.append(f"  main loop      {matrix} matrix instructions and {others} others{ratio}")
        commonest = sorted(loop.items(), key=lambda item: (-item[1], item[0]))
        lines += [f"    {count:5} {name}" for name, count in commonest]
    return lines
