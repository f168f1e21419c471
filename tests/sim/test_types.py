"""The portable main loop in each type and with each kind of scale, on each family of chips."""

import numpy as np
import pytest

from tests.products import (
    KINDS,
    UNTILED,
    Call,
    Kind,
    check_every_code,
    check_every_tile,
    check_untiled,
)
from xkern.dtypes import FP8_TYPES
from xkern.plans.matmul import Config
from xkern.runtime.choice import choose_plan
from xkern.runtime.devices import find_device, find_target
from xkern.testing import COLUMNS, ROWS, TIGHT, integers, multiply

pytest.importorskip("ziglang")

# Each kind on the chips that differ in how they multiply it.
CHIPS = {
    "int8": "gfx90a gfx942 gfx950 gfx1100 gfx1201 gfx936 gfx938",
    "float32": "gfx942 gfx1100 gfx928 gfx938",
    "tf32": "gfx942",
    "float64": "gfx90a gfx1201 gfx936",
    "e4m3": "gfx950 gfx1201 gfx942",
    "e5m2": "gfx950 gfx1201",
    "mixed": "gfx950 gfx1201 gfx1100",
    "fnuz": "gfx942 gfx950 gfx936",
    "blocks": "gfx950 gfx1201 gfx90a",
    "int8-blocks": "gfx942 gfx1100",
    "blocks-by-rows": "gfx942",
    "blocks-of-32": "gfx950",
    "odd-blocks": "gfx942 gfx1201",
    "weights": "gfx942 gfx950 gfx1100 gfx1201 gfx936",
    "weights-blocks": "gfx90a gfx1201",
    "weights-odd-blocks": "gfx936",
    "float16": "gfx942 gfx1100",
}
CASES = [(name, arch) for name, archs in CHIPS.items() for arch in archs.split()]


def sim(arch):
    return find_device(f"sim:{arch}")


@pytest.mark.parametrize(("name", "arch"), CASES)
def test_every_tile(name, arch, monkeypatch):
    turn = CASES.index((name, arch))
    monkeypatch.setenv("XKERN_SIM_ORDER", ["forward", "reverse", "shuffle"][turn % 3])
    check_every_tile(sim(arch), KINDS[name], turn)


@pytest.mark.parametrize("order", [ROWS.order, COLUMNS.order], ids=["rows", "columns"])
@pytest.mark.parametrize("n", [75, 76])
def test_a_narrow_ragged_result_passes_through_shared_memory(n, order):
    a, b = integers((69, 40), "bfloat16", seed=1), integers((40, n), "bfloat16", seed=2)
    multiply(sim("gfx942"), a, b, out=TIGHT._replace(order=order), tile=(64, 64, 64))


@pytest.mark.parametrize("name", UNTILED)
@pytest.mark.parametrize("arch", ["gfx942", "gfx1100"])
def test_ragged_patches_with_no_tile(name, arch):
    check_untiled(sim(arch), name)


@pytest.mark.parametrize("sums_of", "ab")
@pytest.mark.parametrize("name", ["int8", "float64", "blocks", "weights-blocks"])
def test_splits_of_an_exchanged_and_relaid_product(name, sums_of):
    kind, device = KINDS[name], sim(CHIPS[name].split()[0])
    call = Call(kind, 70, 21, 700, [ROWS._replace(pitch="odd"), ROWS], sums_of)
    tile = call.tiles(device.target, chunked=True)[-1]
    call.check(device, Config(tile, splits=2, relaid=(True, True), transposed=True))


@pytest.mark.parametrize("arch", ["gfx942", "gfx1201"])
@pytest.mark.parametrize("activations", [None, "float16"])
@pytest.mark.parametrize("dtype", [*(each.name for each in FP8_TYPES), "int8"])
def test_every_code_keeps_its_value(dtype, activations, arch):
    check_every_code(sim(arch), activations or dtype, dtype)


@pytest.mark.parametrize(("fast", "expected"), [(False, 64.046875), (True, 64.0625)])
def test_tf32_is_rounded_and_the_sums_are_not(fast, expected):
    call = Call(Kind("float32", "float32", fast=fast), 4, 4, 64, sums_of="a")
    call.arrays["a"][...], call.arrays["b"][...] = 1 + 3 / 4096, 1
    assert (call.run(sim("gfx942")) == expected).all()
    assert (call.arrays["sums"] == 64.046875).all()


@pytest.mark.parametrize("name", ["float16", "float32", "weights-blocks"])
def test_invariant_rows_keep_their_bits(name):
    kind, device = KINDS[name], sim(CHIPS[name].split()[0])
    row = np.random.default_rng(1).standard_normal(1100)
    found = set()
    for m, placement in [(1, ROWS), (37, COLUMNS._replace(pitch="odd")), (200, ROWS)]:
        call = Call(kind, m, 24, len(row), [placement, COLUMNS], "a", batch_invariant=True)
        call.arrays["a"][-1] = row
        call.arrays["b"][...] = 30 * np.random.default_rng(2).standard_normal((len(row), 24))
        found.add((call.run(device)[-1].tobytes(), call.arrays["sums"][-1].tobytes()))
    assert len(found) == 1


def test_a_tile_that_the_target_cannot_hold_names_those_that_it_can():
    call = Call(Kind("float16", "float16"), 8, 8, 64, tile=(256, 256, 64))
    with pytest.raises(ValueError, match=r"tile is \(256, 256, 64\).*gfx1100.*\(128, 128, 32\)"):
        call.run(sim("gfx1100"))
    assert (call.arrays["out"] == -77).all()


@pytest.mark.parametrize("k", [0, 5, 200])
def test_a_chosen_tile_and_split_serve_any_operands(k):
    odd = [ROWS._replace(pitch="odd")] * 2
    call = Call(Kind("int8", "int8"), 9, 7, k, odd, "b", tile=(64, 64, 128), split_k=3)
    call.check(sim("gfx942"))


@pytest.mark.parametrize("target", ["cuda:sm_80", "cuda:sm_90a", "hip:gfx942", "hip:gfx1201"])
@pytest.mark.parametrize("name", ["weights", "weights-blocks", "weights-odd-blocks"])
@pytest.mark.parametrize("m", [1, 17, 64])
def test_a_few_rows_by_narrow_weights_take_one_launch(m, name, target):
    problem = Call(KINDS[name], m, 256, 2048, [ROWS, COLUMNS]).problem
    assert len(choose_plan("matmul", problem, find_target(target)).steps) == 1
