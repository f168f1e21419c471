"""Each tile class of the portable product on the simulator, at sizes too small to choose it."""

import itertools
import re

import numpy as np
import pytest

from xkern.commands.inspect import plan_call
from xkern.dtypes import float16, float32
from xkern.layout import Layout
from xkern.ops.matmul import resolve
from xkern.plans import matmul as plans
from xkern.plans.product import Product
from xkern.runtime.devices import find_device, find_target
from xkern.testing.placement import COLUMNS, ROWS

pytest.importorskip("ziglang")

LAYOUTS = dict(
    zip(["rr", "rc", "cr", "cc"], itertools.product([ROWS, COLUMNS], repeat=2), strict=True)
)
# One architecture for each way to load fragments.
CASES = [
    pytest.param(arch, tile, chunked, id=f"{arch}-{'x'.join(map(str, tile[:3]))}")
    for arch in ("gfx942", "gfx950", "gfx936", "gfx1100", "gfx1201")
    for chunked in (True, False)
    for tile in plans.tiles(find_target(f"hip:{arch}"), chunked)
]


def placed(values, placement):
    """`values` amid NaN, so that a stray read shows."""
    view = placement.view(placement.allocation(values.shape, values.dtype, 0xFF), values.shape)
    view[...] = values
    return view


def layout_of(array, dtype):
    return Layout(array.shape, tuple(step // array.itemsize for step in array.strides), dtype, 16)


@pytest.mark.parametrize("layouts", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize(("arch", "tile", "chunked"), CASES)
def test_every_way_through_the_loops(arch, tile, chunked, layouts, monkeypatch):
    device, random = find_device(f"sim:{arch}"), np.random.default_rng(0)
    m, n = tile.m + 11, tile.n + 21
    depths = [tile.k - 3, 2 * tile.k, 2 * tile.k + 2, 5 * tile.k - 9]
    for k, order in itertools.product(depths, ["forward", "reverse"]):
        monkeypatch.setenv("XKERN_SIM_ORDER", order)
        # Sums of small integers are exact in any order.
        a, b = (
            placed(
                random.integers(-8, 9, shape).astype(np.float16),
                placement if chunked else placement._replace(pitch="odd"),
            )
            for shape, placement in zip([(m, k), (k, n)], layouts, strict=True)
        )
        out = np.full((m, n), np.nan, np.float32)
        call = resolve(layout_of(a, float16), layout_of(b, float16), layout_of(out, float32), None)
        recipe = plans.build(Product.of(call.problem), plans.Config(tile), device.target)
        recipe.load(device)(0, [array.ctypes.data for array in (a, b, out)])
        np.testing.assert_array_equal(out, a.astype(np.float32) @ b.astype(np.float32))


@pytest.mark.parametrize(
    ("shape", "strides", "access"),
    [
        ((256, 4096), (2**23 - 8, 1), "K, 1"),
        ((256, 4096), (2**23, 1), "K, 0"),
        ((2, 4096), (2**29, 1), "K, 1"),
        ((1, 4096), (2**40, 1), "K, 1"),
        ((4096, 4096), (1, 2**25 - 8), "Row, 1"),
        ((4096, 4096), (1, 2**25), "Row, 0"),
    ],
)
def test_lines_too_far_apart_for_32_bits_are_read_by_element(shape, strides, access):
    a, b = Layout(shape, strides, float16, 16), Layout.dense((4096, 4096), float16)
    recipe = plan_call("matmul", [a, b], find_target("hip:gfx942"))
    assert re.findall(r"Major::(\w+, \d)", recipe.steps[0].kernel.source)[0] == access
