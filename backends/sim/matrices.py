"""The matrix instructions, and which element each value of each lane is.

These maps come from the vendors' descriptions and share nothing with csrc_hip/, so that a mistake
there gives a wrong product here.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple


class LaneMap(NamedTuple):
    """For D[m][m] += A[m][k] * B[k][m]. A lane is in group `lane // m`, at place `lane % m`.

    Its place is its row of A and its column of B. The two functions take its group and a value's
    index: `depth` gives that input's k, and `across` that sum's row (the column is the place).
    """

    name: str
    lanes: int
    m: int
    k: int
    inputs: int  # Values of A, and of B, in a lane.
    depth: Callable[[int, int], int]
    across: Callable[[int, int], int]
    transposed: bool = False  # Whether the place is the sum's row instead.


def _mfma(m: int, k: int) -> LaneMap:
    inputs, rows = m * k // 64, 256 // m
    return LaneMap(
        f"mfma_{m}_{k}",
        64,
        m,
        k,
        inputs,
        depth=lambda g, v: inputs * g + v,
        across=lambda g, v: rows * (v // 4) + 4 * g + v % 4,
    )


def _mmac(k: int) -> LaneMap:
    return _mfma(16, k)._replace(name=f"mmac_{k}", across=lambda g, v: g + 4 * v, transposed=True)


_MFMA_F64 = _mfma(16, 4)._replace(name="mfma_f64", across=lambda g, v: 4 * v + g)
_RDNA3 = LaneMap("rdna3", 32, 16, 16, 16, lambda g, v: v, lambda g, v: 2 * v + g)
_RDNA4_8 = LaneMap("rdna4_8", 32, 16, 16, 8, lambda g, v: 8 * g + v, lambda g, v: 8 * g + v)
_RDNA4_16 = _RDNA4_8._replace(name="rdna4_16", depth=lambda g, v: 8 * (v // 4) + 4 * g + v % 4)


class Instruction(NamedTuple):
    builtin: str
    targets: str  # Architectures and families.
    map: LaneMap
    a: str  # An xk_sim::Element, as is `b`.
    b: str
    operand: str  # The C++ type of the builtin's a and b.
    parameters: str = "{a}, {b}, {c}"  # Those named x, y and z must be zero.

    @property
    def sum_type(self) -> str:
        return {"F64": "double", "I8": "int"}.get(self.a, "float")

    @property
    def sums(self) -> str:
        return _vector(self.sum_type, self.map.m**2 // self.map.lanes)

    @property
    def signature(self) -> str:
        listed = self.parameters.format(
            a=f"{self.operand} a", b=f"{self.operand} b", c=f"{self.sums} c"
        )
        return f"{self.sums} {self.builtin}({listed})"


def _vector(scalar: str, count: int) -> str:
    return f"xk_sim::Vec<{scalar}, {count}>"


_FP8_PAIRS = list(itertools.product(("fp8", "bf8"), repeat=2))


def _mfma_instructions() -> Iterator[Instruction]:
    def mfma(
        name: str, targets: str, map: LaneMap, a: str, operand: str, b: str = ""
    ) -> Instruction:
        builtin = "__builtin_amdgcn_mfma_" + name.format(f"{map.m}x{map.m}x{map.k}")
        parameters = "{a}, {b}, {c}, int x, int y, int z"
        return Instruction(builtin, targets, map, a, b or a, operand, parameters)

    for m in (16, 32):
        one, two, four, eight, sixteen = (_mfma(m, 64 * n // m) for n in (1, 2, 4, 8, 16))
        yield mfma("f32_{}f32", "cdna", one, "F32", "float")
        yield mfma("f32_{}_xf32", "gfx942", two, "XF32", _vector("float", 2))
        yield mfma("f32_{}f16", "cdna", four, "F16", _vector("_Float16", 4))
        yield mfma("f32_{}bf16_1k", "cdna", four, "BF16", _vector("short", 4))
        yield mfma("f32_{}_f16", "gfx950", eight, "F16", _vector("_Float16", 8))
        yield mfma("f32_{}_bf16", "gfx950", eight, "BF16", _vector("__bf16", 8))
        yield mfma("i32_{}i8", "gfx90a", four, "I8", "int")
        yield mfma("i32_{}_i8", "gfx942 gfx950", eight, "I8", "long")
        yield mfma("i32_{}_i8", "gfx950", sixteen, "I8", _vector("int", 4))
        for a, b in _FP8_PAIRS:
            yield mfma(f"f32_{{}}_{a}_{b}", "gfx942 gfx950", eight, a.upper(), "long", b.upper())
    yield mfma("f64_{}f64", "cdna", _MFMA_F64, "F64", "double")


def _wmma_instructions() -> Iterator[Instruction]:
    signed = "bool a_signed, {a}, bool b_signed, {b}, {c}, bool x"
    for family, suffix, wide, narrow in (
        ("rdna3", "w32", _RDNA3, _RDNA3),
        ("rdna4", "w32_gfx12", _RDNA4_16, _RDNA4_8),
    ):
        name = f"__builtin_amdgcn_wmma_{{}}_16x16x16_{{}}_{suffix}".format
        halves, shorts = _vector("_Float16", wide.inputs), _vector("short", wide.inputs)
        words = _vector("int", narrow.inputs // 4)
        yield Instruction(name("f32", "f16"), family, wide, "F16", "F16", halves)
        yield Instruction(name("f32", "bf16"), family, wide, "BF16", "BF16", shorts)
        yield Instruction(name("i32", "iu8"), family, narrow, "I8", "I8", words, signed)
        for a, b in _FP8_PAIRS if family == "rdna4" else ():
            yield Instruction(name("f32", f"{a}_{b}"), family, narrow, a.upper(), b.upper(), words)


def _mmac_instructions() -> Iterator[Instruction]:
    """Hygon's compilers differ in spelling. Each target here has one, so that all get used."""
    for element, scalar in (("F16", "_Float16"), ("BF16", "short")):
        shape, name = "mmac_f32_16x16x16", element.lower()
        rest = (_mmac(16), element, element, _vector(scalar, 4))
        yield Instruction(f"__builtin_amdgcn_{shape}{name}", "gfx928", *rest)
        yield Instruction(f"__builtin_hcu_{shape}{name}", "gfx936", *rest)
        yield Instruction(
            f"__builtin_hcu_{shape}_{name}_lit_lts",
            "gfx938",
            *rest,
            "{a}, {b}, {c}, bool x, bool y",
        )
    for older, newer, flags, rest in (
        (
            "mmac_i32_16x16x32i8",
            "mmac_i32_16x16x32_i8_lit_clamp_lts",
            "bool x, bool y, bool z",
            (_mmac(32), "I8", "I8", "long"),
        ),
        (
            "mmac_f32_16x16x8f32",
            "mmac_16x16x8_f32_lit_lts",
            "bool x, bool y",
            (_mmac(8), "F32", "F32", _vector("float", 2)),
        ),
    ):
        yield Instruction(f"__builtin_amdgcn_{older}", "gfx928 gfx936", *rest)
        yield Instruction(f"__builtin_hcu_{newer}", "gfx938", *rest, "{a}, {b}, {c}, " + flags)


INSTRUCTIONS = (*_mfma_instructions(), *_wmma_instructions(), *_mmac_instructions())


def definitions() -> str:
    """The C++ of every instruction, over <sim/runtime/matrix.h>."""
    maps = {instruction.map.name: instruction.map for instruction in INSTRUCTIONS}
    return "\n".join([*map(_define_map, maps.values()), *map(_define_builtin, INSTRUCTIONS)])


def _define_map(lane_map: LaneMap) -> str:
    name, lanes, m, k, inputs, depth, across, transposed = lane_map
    a, b, d = [], [], []
    for lane in range(lanes):
        group, place = divmod(lane, m)
        for value in range(inputs):
            a.append(place * k + depth(group, value))
            b.append(depth(group, value) * m + place)
        for value in range(m * m // lanes):
            other = across(group, value)
            d.append(place * m + other if transposed else other * m + place)
    tables = ", ".join("{" + ",".join(map(str, table)) + "}" for table in (a, b, d))
    return f"constexpr xk_sim::LaneMap {name}{{{m}, {k}, {inputs}, {tables}}};"


def _define_builtin(instruction: Instruction) -> str:
    parameters, lane_map = instruction.parameters, instruction.map
    scalar = instruction.sum_type.replace("int", "unsigned")
    a, b = instruction.a, instruction.b
    if "a_signed" in parameters:
        a, b = "a_signed ? I8 : U8", "b_signed ? I8 : U8"
    modifiers = " || ".join(["false", *(name for name in "xyz" if f" {name}" in parameters)])
    return f"""XK_SIM_EXPORT {instruction.signature} {{
  using namespace xk_sim;
  const Product product{{{lane_map.name}, {a}, {b}, &a, &b, &c}};
  multiply<{scalar}, {lane_map.m}, {lane_map.lanes}>(XK_SIM_CALL, product, {modifiers});
  return c;
}}"""
