"""Each tile class of the portable product on the simulator, at sizes too small to choose it."""

import itertools
import re

import pytest

from tests.products import LAYOUTS, Call, Kind, float16_tiles
from xkern.commands.inspect import plan_call
from xkern.dtypes import float16
from xkern.layout import Layout
from xkern.plans import matmul_untiled
from xkern.plans.matmul import Config
from xkern.runtime.devices import find_device, find_target

pytest.importorskip("ziglang")

# One architecture for each way to load fragments.
CASES = [
    pytest.param(
        arch,
        tile,
        chunked,
        id=f"{arch}-{'x'.join(map(str, tile[:3]))}",
        marks=[] if arch in ("gfx942", "gfx1201") else pytest.mark.thorough,
    )
    for arch in ("gfx942", "gfx950", "gfx936", "gfx1100", "gfx1201")
    for chunked in (True, False)
    for tile in float16_tiles(arch, chunked)
]


@pytest.mark.parametrize("layouts", LAYOUTS, ids=["rr", "rc", "cr", "cc"])
@pytest.mark.parametrize(("arch", "tile", "chunked"), CASES)
def test_every_way_through_the_loops(arch, tile, chunked, layouts, monkeypatch):
    placements = [each if chunked else each._replace(pitch="odd") for each in layouts]
    depths = [tile.k - 3, 2 * tile.k, 2 * tile.k + 2, 5 * tile.k - 9]
    for k, order in itertools.product(depths, ["forward", "reverse"]):
        monkeypatch.setenv("XKERN_SIM_ORDER", order)
        call = Call(Kind("float16", "float16"), tile.m + 11, tile.n + 21, k, placements)
        call.check(find_device(f"sim:{arch}"), Config(tile))


@pytest.mark.parametrize(
    ("shape", "strides", "access"),
    [
        ((256, 4096), (2**23 - 8, 1), "K, 16"),
        ((256, 4096), (2**23, 1), "K, 2"),
        ((2, 4096), (2**29, 1), "K, 16"),
        ((1, 4096), (2**40, 1), "K, 16"),
        ((4096, 4096), (1, 2**25 - 8), "Row, 16"),
        ((4096, 4096), (1, 2**25), "Row, 2"),
    ],
)
def test_lines_too_far_apart_for_32_bits_are_read_by_element(monkeypatch, shape, strides, access):
    monkeypatch.setattr(matmul_untiled, "estimates", lambda *_: ())  # Its offsets have 64 bits.
    a, b = Layout(shape, strides, float16, 16), Layout.dense((4096, 4096), float16)
    recipe = plan_call("matmul", [a, b], find_target("hip:gfx942"))
    assert re.findall(r"Major::(\w+, \d+)", recipe.steps[0].kernel.source)[0] == access
