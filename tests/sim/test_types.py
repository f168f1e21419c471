"""The portable main loop in each type and with each kind of scale, on each family of chips."""

import numpy as np
import pytest

from tests.products import BLOCKS, E4M3, E5M2, FNUZ, LAYOUTS, Call, Kind
from xkern.dtypes import FP8_TYPES
from xkern.plans.matmul import Config
from xkern.testing.placement import COLUMNS, ROWS

pytest.importorskip("ziglang")

# Each kind on the chips that differ in how they multiply it.
KINDS = {
    "int8": (Kind("int8", "int8"), "gfx90a gfx942 gfx950 gfx1100 gfx1201 gfx936 gfx938"),
    "float32": (Kind("float32", "float32"), "gfx942 gfx1100 gfx928 gfx938"),
    "tf32": (Kind("float32", "float32", fast=True), "gfx942"),
    "float64": (Kind("float64", "float64"), "gfx90a gfx1201 gfx936"),
    "e4m3": (Kind(E4M3, E4M3), "gfx950 gfx1201 gfx942"),
    "e5m2": (Kind(E5M2, E5M2), "gfx950 gfx1201"),
    "mixed": (Kind(E4M3, E5M2), "gfx950 gfx1201 gfx1100"),
    "fnuz": (Kind(*FNUZ[::-1]), "gfx942 gfx950 gfx936"),
    "blocks": (Kind(E5M2, E4M3, *BLOCKS), "gfx950 gfx1201 gfx90a"),
    "int8-blocks": (Kind("int8", "int8", (1, 128), (128, 1)), "gfx942 gfx1100"),
    "blocks-by-rows": (Kind(*FNUZ, (1, 64), (2**20, 1)), "gfx942"),
    "blocks-of-32": (Kind(E4M3, E4M3, (3, 32), (96, 5)), "gfx950"),
    "odd-blocks": (Kind(E4M3, "int8", (2, 7), (50, 3)), "gfx942 gfx1201"),
    "weights": (Kind("bfloat16", E4M3), "gfx942 gfx950 gfx1100 gfx1201 gfx936"),
    "weights-blocks": (Kind("float16", "int8", None, (128, 1)), "gfx90a gfx1201"),
    "weights-odd-blocks": (Kind("bfloat16", E5M2, None, (24, 24)), "gfx936"),
    "float16": (Kind("float16", "float16"), "gfx942 gfx1100"),
}
CASES = {
    f"{name}-{arch}": (kind, arch)
    for name, (kind, archs) in KINDS.items()
    for arch in archs.split()
}


@pytest.mark.parametrize("case", CASES)
def test_every_tile(case, monkeypatch):
    """The tiles take turns at the layouts, the sums and the order of waves, from case to case."""
    kind, arch = CASES[case]
    probe = Call(kind, 8, 8, 300, sums_of="a")
    tiles = [(tile, chunked) for chunked in (True, False) for tile in probe.tiles(arch, chunked)]
    assert tiles
    for turn, (tile, chunked) in enumerate(tiles, list(CASES).index(case)):
        monkeypatch.setenv("XKERN_SIM_ORDER", ["forward", "reverse"][turn % 2])
        layouts = [each if chunked else each._replace(pitch="odd") for each in LAYOUTS[turn % 4]]
        k = max(3 * tile.k, 256) + 5
        call = Call(kind, tile.m + 9, tile.n + 19, k, layouts, ["a", "b", None][turn % 3])
        call.check(arch, Config(tile))


@pytest.mark.parametrize("sums_of", "ab")
@pytest.mark.parametrize("name", ["int8", "float64", "blocks", "weights-blocks"])
def test_splits_of_an_exchanged_and_relaid_product(name, sums_of):
    kind, archs = KINDS[name]
    arch = archs.split()[0]
    call = Call(kind, 70, 21, 700, [ROWS._replace(pitch="odd"), ROWS], sums_of)
    call.check(arch, Config(call.tiles(arch, True)[-1], splits=2, relaid=True, transposed=True))


@pytest.mark.parametrize("arch", ["gfx942", "gfx1201"])
@pytest.mark.parametrize("activations", [None, "float16"])
@pytest.mark.parametrize("dtype", [*(each.name for each in FP8_TYPES), "int8"])
def test_every_code_keeps_its_value(dtype, activations, arch):
    call = Call(Kind(activations or dtype, dtype), 1, 256, 16, [ROWS, COLUMNS])
    a, b = call.arrays["a"], call.arrays["b"]
    a[...], b[...] = 1, 0
    b[5] = np.arange(256, dtype=np.uint8).view(b.dtype)
    call.check(arch)


@pytest.mark.parametrize(("fast", "expected"), [(False, 64.046875), (True, 64.0625)])
def test_tf32_is_rounded_and_the_sums_are_not(fast, expected):
    call = Call(Kind("float32", "float32", fast=fast), 4, 4, 64, sums_of="a")
    call.arrays["a"][...], call.arrays["b"][...] = 1 + 3 / 4096, 1
    assert (call.run("gfx942") == expected).all()
    assert (call.arrays["sums"] == 64.046875).all()


@pytest.mark.parametrize("name", ["float16", "float32", "weights-blocks"])
def test_invariant_rows_keep_their_bits(name):
    kind, archs = KINDS[name]
    row = np.random.default_rng(1).standard_normal(1100)
    found = set()
    for m, placement in [(1, ROWS), (37, COLUMNS._replace(pitch="odd")), (200, ROWS)]:
        call = Call(kind, m, 24, len(row), [placement, COLUMNS], "a", batch_invariant=True)
        call.arrays["a"][-1] = row
        call.arrays["b"][...] = 30 * np.random.default_rng(2).standard_normal((len(row), 24))
        found.add((call.run(archs.split()[0])[-1].tobytes(), call.arrays["sums"][-1].tobytes()))
    assert len(found) == 1


def test_a_tile_that_the_target_cannot_hold_names_those_that_it_can():
    call = Call(Kind("float16", "float16"), 8, 8, 64, tile=(256, 256, 64))
    with pytest.raises(ValueError, match=r"tile is \(256, 256, 64\).*gfx1100.*\(128, 128, 32\)"):
        call.run("gfx1100")
    assert (call.arrays["out"] == -77).all()


@pytest.mark.parametrize("k", [0, 5, 200])
def test_a_chosen_tile_and_split_serve_any_operands(k):
    odd = [ROWS._replace(pitch="odd")] * 2
    call = Call(Kind("int8", "int8"), 9, 7, k, odd, "b", tile=(64, 64, 128), split_k=3)
    call.check("gfx942")
