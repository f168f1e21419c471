"""From a call of a matrix product to its problem: the rules for types and for shapes."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..dtypes import (
    FP8_TYPES,
    DType,
    bfloat16,
    float16,
    float32,
    float64,
    int8,
    int32,
    require_dtype,
)
from ..layout import MAX_RANK, Layout, Shape, merge_axes
from ..problems import BlockScales, MatmulProblem
from ..runtime.op import Resolved
from . import blocks
from .matmul_options import Options
from .results import result_layout

HALF_TYPES = (float16, bfloat16)
OPERAND_TYPES = (*HALF_TYPES, float32, float64, int8, *FP8_TYPES)
MAX_BATCH_RANK = MAX_RANK - 2
MAX_K = 2**33  # Kernels count steps along K in 32 bits, and a step may be only 8 deep.
# The most products of two int8 whose sum is sure to fit int32.
MAX_INT8_K = (2**31 - 1) // 128**2


class Arrays(NamedTuple):
    """A call's arrays as it brings them, under the names of the problem's slots."""

    a: Layout
    b: Layout | None
    a_scales: Layout | None = None
    b_scales: Layout | None = None
    bias: Layout | None = None
    c: Layout | None = None
    out: Layout | None = None
    sums: Layout | None = None


class NothingButSums(Exception):
    """The call is valid and its product is empty, but its sums are not. No problem states that."""

    def __init__(self, of_a: bool) -> None:
        self.of_a = of_a


class SharedScales(Exception):
    """Some of a batch's matrices share their scales, but not all. No stride can state that."""


def resolve_product(arrays: Arrays, options: Options, slots: tuple[str, ...]) -> Resolved:
    a, b = arrays.a, arrays.b
    if b is None:
        raise TypeError("b is None; it must be an array")
    options = options.checked()
    default = _default_type(a.dtype, b.dtype, bool(arrays.a_scales), bool(arrays.b_scales))
    allowed = (*OPERAND_TYPES, int32) if default == int32 else OPERAND_TYPES
    batch, shape = _result_shape(a, b)
    result = result_layout(shape, arrays.out, options.out_dtype, default, allowed)
    _require_epilogue_types(arrays, options, result.dtype)

    # Every array becomes a batch of matrices. These say which lack rows, and which columns.
    a_lacks, b_lacks, out_lacks = (
        (a.ndim == 1, False),
        (False, b.ndim == 1),
        (a.ndim == 1, b.ndim == 1),
    )
    layouts = {"a": _matrices(a, batch, *a_lacks), "b": _matrices(b, batch, *b_lacks)}
    for name, layout in (("out", result), ("bias", arrays.bias), ("c", arrays.c)):
        if layout:
            layouts[name] = _matrices(_broadcast(layout, shape, name), batch, *out_lacks)
    if not options.reads_c:
        layouts.pop("c", None)

    k = between_scales = a.shape[-1]
    sides = {}
    for name, data, scales, block, lacks in (
        ("a", a, arrays.a_scales, options.a_block, a_lacks),
        ("b", b, arrays.b_scales, options.b_block, b_lacks),
    ):
        if scales:
            scales, sizes = _checked_scales(scales, block, data.shape, name)
            sides[name] = (*[1] * lacks[0], *sizes, *[1] * lacks[1])[-2:]
            between_scales = min(between_scales, sides[name][name == "a"])
            if k:
                layouts[f"{name}_scales"] = _matrices(scales, batch, *lacks)
    if k > MAX_K:
        raise ValueError(f"a and b have K = {k}; the limit is {MAX_K}")
    if a.dtype == b.dtype == int8:
        _require_int32_sums(k, between_scales)
    if sides and not k:  # There may be no scales to read, and any type gives the same zeros.
        layouts.update({name: layouts[name]._replace(dtype=bfloat16) for name in "ab"})

    outputs: tuple[Layout, ...] = (result,)
    of_a = options.operand == "a"
    if "sums" in slots:
        sums = _sums_layout(a if of_a else b, of_a, options.operand in sides, arrays.sums)
        if sums.size and not result.size:
            raise NothingButSums(of_a)
        outputs += (sums,)
        lacks = (a.ndim == 1, True) if of_a else (True, b.ndim == 1)
        layouts["sums"] = _matrices(sums, batch, *lacks)

    problem = _problem(_with_fewest_batch_axes(layouts, of_a), sides, options)._replace(
        adds_sums=arrays.sums is not None,
        slots=(*slots, "alpha", "beta") if options.factor_type else slots,
    )
    return Resolved(problem, outputs, reads_outputs=problem.adds_sums)


def _problem(
    layouts: dict[str, Layout], sides: dict[str, Shape], options: Options
) -> MatmulProblem:
    """`sides` has the rows and columns of each scaled operand's blocks, before any folding."""

    def scales_of(name: str) -> BlockScales | None:
        scales = layouts.get(f"{name}_scales")
        if scales is None:
            return None
        rows, columns = sides[name]
        return BlockScales(
            scales, (1 if scales.shape[-2] == layouts[name].shape[-2] else rows, columns)
        )

    if sums := layouts.get("sums"):
        sums = sums.with_axes((sums if options.operand == "a" else sums.swapped).axes[:-1])
    return MatmulProblem(
        layouts["a"],
        layouts["b"],
        layouts["out"],
        scales_of("a"),
        scales_of("b"),
        layouts.get("bias"),
        layouts.get("c"),
        options.activation,
        sums,
        options.operand,
        fast=options.precision == "fast",
        batch_invariant=options.batch_invariant,
        tile=options.tile,
        split_k=options.split_k and min(options.split_k, max(layouts["a"].shape[-1], 1)),
    )


def _matrices(layout: Layout, batch: Shape, lacks_rows: bool, lacks_columns: bool) -> Layout:
    axes = layout.axes + [(1, 0)] * lacks_columns
    axes = axes[:-1] + [(1, 0)] * lacks_rows + axes[-1:]
    return layout.with_axes(axes).broadcast_to((*batch, axes[-2][0], axes[-1][0]))


def _default_type(a: DType, b: DType, a_scaled: bool, b_scaled: bool) -> DType:
    """That of the result, if operands of these types have one."""
    for name, dtype, scaled in (("a", a, a_scaled), ("b", b, b_scaled)):
        require_dtype(
            dtype, (int8, *FP8_TYPES) if scaled else OPERAND_TYPES, f"the dtype of {name}"
        )
    if a == b == int8:
        return bfloat16 if a_scaled or b_scaled else int32
    if a in FP8_TYPES and b in FP8_TYPES:
        return bfloat16
    if a == b or (a in HALF_TYPES and b_scaled):
        return a
    if b in HALF_TYPES and a_scaled:
        return b
    raise TypeError(
        f"b is {b}, but a is {a}; the operands must have one dtype, or both be FP8, or be a 16-bit"
        " array and an xk.Quantized"
    )


def _require_epilogue_types(arrays: Arrays, options: Options, result: DType) -> None:
    addends = {name: each for name, each in (("bias", arrays.bias), ("c", arrays.c)) if each}
    for name, layout in addends.items():
        require_dtype(layout.dtype, (*OPERAND_TYPES, int32), f"the dtype of {name}")
    if options.factor_type == float64 and float64 not in (arrays.a.dtype, result):
        raise ValueError("alpha or beta is outside the range of float32, in which they are applied")
    if result != int32:
        return
    remedy = "an int32 result is exact, so it needs {}, or else a floating out_dtype"
    for name, layout in addends.items():
        if layout.dtype not in (int8, int32):
            raise TypeError(f"{name} is {layout.dtype}; {remedy.format('int32 or int8')}")
    if options.factor_type not in (None, int32):
        raise ValueError(f"alpha or beta is not an int32; {remedy.format('whole numbers')}")
    if options.activation not in (None, "relu"):
        raise ValueError(f"activation is {options.activation!r}; {remedy.format('relu or none')}")


def _require_int32_sums(k: int, between_scales: int) -> None:
    if between_scales > MAX_INT8_K:
        raise ValueError(
            f"a and b are int8 with K = {k}, so their sums could pass int32; the limit is"
            f" {MAX_INT8_K}, so multiply slices of K and add the results in a wider type"
        )


def _result_shape(a: Layout, b: Layout) -> tuple[Shape, Shape]:
    """Its batch axes, and all of it."""
    for name, operand in (("a", a), ("b", b)):
        if not operand.ndim:
            raise ValueError(f"{name} is a scalar; it must have at least one axis")
    rows, columns = a.shape[-2:-1], b.shape[-1:] if b.ndim > 1 else ()
    k, b_rows = a.shape[-1], b.shape[-2 if columns else -1]
    if b_rows != k:
        raise ValueError(
            f"b has shape {b.shape}, with {b_rows} rows; it needs {k}, one for each column of a,"
            f" whose shape is {a.shape}"
        )
    try:
        batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    except ValueError:
        raise ValueError(
            f"a has shape {a.shape} and b has shape {b.shape}; the axes before their last two must"
            " broadcast together"
        ) from None
    return batch, (*batch, *rows, *columns)


def _broadcast(layout: Layout, shape: Shape, name: str) -> Layout:
    if not layout.broadcasts_to(shape):
        raise ValueError(
            f"{name} has shape {layout.shape}; it must broadcast to the result's, {shape}"
        )
    return layout.broadcast_to(shape)


def _checked_scales(
    scales: Layout, block: blocks.Block, shape: Shape, name: str
) -> tuple[Layout, Shape]:
    """With an axis for each of the operand's, and the extents of a block."""
    if blocks.groups_matrices(block, shape):
        raise SharedScales
    return blocks.checked_scales(scales, block, shape, f"{name}.scale"), blocks.sizes(block, shape)


def _sums_layout(operand: Layout, is_a: bool, is_scaled: bool, given: Layout | None) -> Layout:
    by_rows = operand if is_a or operand.ndim == 1 else operand.swapped
    shape = by_rows.shape[:-1]
    dtype = float32 if is_scaled else {int8: int32, float64: float64}.get(operand.dtype, float32)
    if given is None:
        return Layout.dense(shape, dtype)
    require_dtype(given.dtype, (dtype,), "the dtype of add_sums_to")
    if given.shape != shape:
        raise ValueError(
            f"add_sums_to has shape {given.shape}; the sums of {'a' if is_a else 'b'} need {shape}"
        )
    return given


def _with_fewest_batch_axes(layouts: dict[str, Layout], sums_of_a: bool) -> dict[str, Layout]:
    """Merge batch axes, and fold one into m where all its matrices meet the same `b`."""
    batches = merge_axes(*(layout.with_axes(layout.axes[:-2]) for layout in layouts.values()))
    layouts = {
        name: layout.with_axes(batch.axes + layout.axes[-2:])
        for (name, layout), batch in zip(layouts.items(), batches, strict=True)
    }
    of_b = {"b", "b_scales"} if sums_of_a else {"b", "b_scales", "sums"}
    layouts = _folded(layouts, of_b) or layouts
    out = layouts["out"]
    if out.size and out.ndim - 2 > MAX_BATCH_RANK:
        raise ValueError(
            f"the arrays have {out.ndim - 2} batch axes that their strides keep apart; the limit"
            f" is {MAX_BATCH_RANK}"
        )
    return layouts


def _folded(layouts: dict[str, Layout], of_b: set[str]) -> dict[str, Layout] | None:
    """With the last batch axis as more rows, if every array allows."""
    out = layouts["out"]
    m = out.shape[-2]
    if out.ndim == 2 or 1 < layouts.get("a_scales", out).shape[-2] < m:
        return None
    folded = {}
    for name, layout in layouts.items():
        *outer, matrices, rows, columns = layout.axes
        if name not in of_b:
            (merged,) = merge_axes(layout.with_axes([matrices, (m, rows[1])]))
            if merged.ndim != 1:
                return None
            rows = merged.axes[0]
        elif matrices[1]:
            return None
        folded[name] = layout.with_axes([*outer, rows, columns])
    return folded
