"""Every matrix instruction, run in the simulator and held to its vendor's lane layout."""

import functools
import json
import os
import re
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from xkern.backends.sim import intrinsics
from xkern.backends.sim.matrices import INSTRUCTIONS

from tests.sim.harness import HYGON, aligned, kernel, launch
from xkern.runtime.devices import find_device

TABLES = {"gfx90a": "cdna2", "gfx942": "cdna3", "gfx1100": "rdna3", "gfx1201": "rdna4"}
DTYPES = {
    "F16": np.float16,
    "BF16": ml_dtypes.bfloat16,
    "F32": np.float32,
    "XF32": np.float32,
    "F64": np.float64,
    "I8": np.int8,
    ("FP8", "ocp"): ml_dtypes.float8_e4m3fn,
    ("BF8", "ocp"): ml_dtypes.float8_e5m2,
    ("FP8", "fnuz"): ml_dtypes.float8_e4m3fnuz,
    ("BF8", "fnuz"): ml_dtypes.float8_e5m2fnuz,
    "float": np.float32,
    "double": np.float64,
    "int": np.int32,
}


@functools.cache
def instructions_of(arch):
    return [each for each in INSTRUCTIONS if each.builtin in intrinsics.signatures(arch)]


@functools.cache
def source_of(arch, a_signed, b_signed):
    """One kernel that runs any of the architecture's instructions."""
    cases = []
    for index, each in enumerate(instructions_of(arch)):
        arguments = each.parameters.format(
            a=f"(({each.operand}*)a)[t]", b=f"(({each.operand}*)b)[t]", c=f"(({each.sums}*)c)[t]"
        )
        arguments = re.sub(r"\w+ [xyz]\b", "0", arguments).replace("bool ", "")
        cases.append(f"if (which == {index}) (({each.sums}*)c)[t] = {each.builtin}({arguments});")
    signs = f"constexpr bool a_signed = {a_signed:d}, b_signed = {b_signed:d};"
    return kernel("int which, void* a, void* b, void* c", "\n".join([signs, *cases]))


def run(arch, instruction, a, b, c):
    """The lanes' results, given their values."""
    fp8 = find_device(f"sim:{arch}").fp8
    a, b = (
        aligned(x if x.dtype == np.uint8 else x.astype(DTYPES.get(kind) or DTYPES[kind, fp8]))
        for x, kind in ((a, instruction.a), (b, instruction.b))
    )
    c = aligned(c.astype(DTYPES[instruction.sum_type]))
    which = np.int32(instructions_of(arch).index(instruction))
    launch(source_of(arch, a.dtype != np.uint8, b.dtype != np.uint8), which, a, b, c, arch=arch)
    return c


def check(arch, instruction, a_places, b_places, d_places):
    """Each of the places is [lane][value] -> (row, column)."""
    places = [tuple(np.moveaxis(np.array(x), -1, 0)) for x in (a_places, b_places, d_places)]
    random = np.random.default_rng(0)
    a, b, c = (
        random.integers(-7, 8, (rows.max() + 1, columns.max() + 1)) for rows, columns in places
    )
    result = run(arch, instruction, a[places[0]], b[places[1]], c[places[2]])
    np.testing.assert_array_equal(result, (a @ b + c)[places[2]], instruction.builtin)


def plain(name):
    """What a builtin's name and its instruction's have in common."""
    return re.sub(r"^v_|^__builtin_amdgcn_|_w32(_gfx12)?$|_1k$|_", "", name)


def amd_tables(arch):
    folder = os.environ.get("XKERN_AMD_LAYOUTS")
    if not folder:
        pytest.skip("XKERN_AMD_LAYOUTS does not name a folder of AMD's layout tables")
    entries = json.loads(Path(folder, f"{TABLES[arch]}.json").read_text())
    lanes = find_device(f"sim:{arch}").lanes
    return {plain(each["instruction"]): each for each in entries if each["wave"] == lanes}


@pytest.mark.parametrize("arch", TABLES)
def test_amd_tables(arch):
    tables, checked = amd_tables(arch), set()
    for instruction in instructions_of(arch):
        # The tables leave out the products of two FP8 formats, whose layout is that of fp8.
        name = plain(instruction.builtin)
        name = name if name in tables else name.replace("bf8", "fp8")
        check(arch, instruction, *(tables[name][operand]["lanes"] for operand in "ABD"))
        checked.add(name)
    assert checked == tables.keys()


@pytest.mark.parametrize("instruction", instructions_of("gfx950"), ids=lambda each: each.builtin)
def test_gfx950_extends_the_cdna3_layouts(instruction):
    """AMD has no table for it. Its sums lie as on gfx942, and its inputs in longer runs of k."""
    m, k = map(int, re.search(r"(\d+)x\d+x(\d+)", instruction.builtin).groups())
    like = "f6416x16x4f64" if "f64" in instruction.builtin else f"f32{m}x{m}x{64 // m}f32"
    table, run_length = amd_tables("gfx942")["mfma" + like], m * k // 64
    a = [[(i, run_length * g + v) for v in range(run_length)] for ((i, g),) in table["A"]["lanes"]]
    b = [[(run_length * g + v, j) for v in range(run_length)] for ((g, j),) in table["B"]["lanes"]]
    check("gfx950", instruction, a, b, table["D"]["lanes"])


@pytest.mark.parametrize("arch", HYGON)
def test_hygon_sums_lie_along_rows(arch):
    """As the MMA traits of Hygon's hytlass state them."""
    assert len(instructions_of(arch)) == 4
    for instruction in instructions_of(arch):
        values = int(re.search(r"16x16x(\d+)", instruction.builtin)[1]) // 4
        a = [[(r, values * g + v) for v in range(values)] for g in range(4) for r in range(16)]
        d = [[(r, g + 4 * v) for v in range(4)] for g in range(4) for r in range(16)]
        check(arch, instruction, a, np.flip(a, -1), d)


def named(arch, part):
    return next(each for each in instructions_of(arch) if part in each.builtin)


def test_wmma_bytes_are_signed_or_not_as_asked():
    unsigned, signed, zeros = (
        np.full((32, 8), 200, np.uint8),
        np.full((32, 8), -56),
        np.zeros((32, 8)),
    )
    instruction = named("gfx1201", "iu8")
    assert (run("gfx1201", instruction, unsigned, signed, zeros) == 16 * 200 * -56).all()
    assert (run("gfx1201", instruction, unsigned, unsigned, zeros) == 16 * 200 * 200).all()


def test_xf32_keeps_ten_bits():
    a, b = np.full((64, 2), 1 + 2.0**-10 + 2.0**-12), np.ones((64, 2))
    result = run("gfx942", named("gfx942", "16x16x8_xf32"), a, b, np.zeros((64, 4)))
    assert (result == 8 * (1 + 2.0**-10)).all()
