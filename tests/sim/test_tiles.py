"""Every tile class of the product, since the cost model keeps the largest for large problems."""

import numpy as np
import pytest

import xkern as xk
from tests.products import Call, Kind, float16_tiles
from tests.sim.harness import ARCHITECTURES
from xkern.plans import matmul
from xkern.plans.matmul_lines import is_chunked
from xkern.plans.matmul_tiles import Method
from xkern.plans.product import Product
from xkern.plugin import MatmulProblem
from xkern.runtime.devices import find_device
from xkern.testing import ROWS, Output, check_matmul, integers, place

CASES = {
    f"{arch}-{tile.m}x{tile.n}x{tile.k}": (arch, tile)
    for arch in ARCHITECTURES
    for tile in float16_tiles(arch, chunked=True)
}


@pytest.mark.parametrize(("arch", "tile"), CASES.values(), ids=CASES)
def test_whole_and_ragged_tiles_in_any_order_of_waves(monkeypatch, arch, tile):
    device = find_device(f"sim:{arch}")
    m, n, k = tile.m + 9, tile.n + 19, 3 * tile.k + 5
    a, b = integers((m, k), "float16", seed=1), integers((k, n), "float16", seed=2)
    # The operands have different major axes, so both ways to load a fragment run.
    operands = place(a, device, ROWS), place(b, device, ROWS)
    for order in ("forward", "reverse", "shuffle"):
        monkeypatch.setenv("XKERN_SIM_ORDER", order)
        output = Output((m, n), "float32", device)
        arrays = (*operands, output.array)
        product = Product.of(MatmulProblem(*(array.layout for array in arrays)))
        plan = matmul.build(product, matmul.Config(tile), device.target)
        plan.load(device)(0, [array.pointer for array in arrays])
        check_matmul(output.read(), a, b)


@pytest.mark.parametrize(("rows", "in_chunks"), [(9, False), (16, True)])
def test_a_column_that_repeats_along_k_is_not_read_past_its_end(rows, in_chunks):
    device = find_device("sim:gfx942")
    a = np.broadcast_to(integers((rows, 1), "float16", seed=1), (rows, 200))
    b = integers((200, 24), "float16", seed=2)
    operand = xk.asarray(a, device)
    method = Method.of(Product.of(Call(Kind("float16", "float16"), 8, 8, 8).problem), device.target)
    assert is_chunked(operand.layout, method) == in_chunks
    check_matmul(xk.matmul(operand, xk.asarray(b, device)).numpy(), a, b)
