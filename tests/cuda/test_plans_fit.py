"""Plans keep to the memory that they may have. Nothing here is compiled."""

import itertools
import random

import pytest

from xkern.commands.inspect import plan_call
from xkern.dtypes import DTYPES
from xkern.layout import Layout
from xkern.runtime.devices import find_target

pytestmark = pytest.mark.parametrize(
    "name", ["cuda:sm_75", "cuda:sm_89", "cuda:sm_90a", "cuda:sm_120", "hip:gfx942", "hip:gfx1100"]
)


def require_fit(op, layouts, name, **options):
    target = find_target(name)
    plan = plan_call(op, layouts, target, options)
    most = max(step.geometry.shared_bytes for step in plan.steps)
    assert most <= target.shared_bytes, (layouts, plan.summary)


def test_deep_products(name):
    sizes = itertools.product(["float16", "float32", "float64", "int8"], (128, 768), (1024, 3072))
    for dtype, m, n in sizes:
        a, b = (Layout.dense((rows, 8192), DTYPES[dtype]) for rows in (m, n))
        require_fit("matmul", [a, b.swapped], name)


def test_transposes_and_columns(name):
    choose = random.Random(0)
    shapes = [(224, 50257), (100001, 233), (64, 3136, 255), (43, 200, 240)]
    shapes += [(choose.randint(2, 330), choose.randint(300, 10**5)) for _ in range(20)]
    for shape, dtype in itertools.product(shapes, ["uint8", "bfloat16", "float32"]):
        x = Layout.in_order(shape, DTYPES[dtype], range(len(shape))[::-1])
        require_fit("copy", [x], name)
        if dtype != "uint8":
            require_fit("softmax", [x], name, axis=-1)


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_tiles_of_each_shape_with_the_smallest_blocks(name, dtype):
    shapes = [(2**18 + 1, 16), (70001, 32), (70001, 64), (1001, 1001), (32, 70001), (46, 70001)]
    for shape, block in itertools.product(shapes, [(1, 4), (1, 8), (1, 16), (8, 1), (2, 4)]):
        x = Layout.dense(shape, DTYPES[dtype])
        require_fit("quantize", [x], name, block=block)
        require_fit("quantize_with_transpose", [x], name, block=block, transposed_block=(1, 128))


def test_short_lines_of_matrices_that_lie_apart_need_no_scratch(name):
    x = Layout.dense((100000, 8, 70), DTYPES["bfloat16"])
    sliced = x.with_axes([(100000, 560), (69, 1), (8, 70)])
    assert plan_call("softmax", [sliced], find_target(name)).scratch_bytes == 0


def test_blocks_of_a_huge_prime_size_are_planned_with_no_search_for_their_divisors(name):
    block = 2**31 - 1  # A search up to it would take minutes.
    data = Layout.dense((3 * block, 4), DTYPES["float8_e4m3fn"]).swapped
    out = Layout.dense(data.shape, DTYPES["float16"])
    assert plan_call("dequantize", [data, out], find_target(name), {"q.block": (1, block)}).steps


def test_a_quantization_that_transposes_long_sides_goes_through_shared_memory(name):
    x = Layout.dense((8, 4096, 4096), DTYPES["bfloat16"]).swapped
    plan = plan_call("quantize", [x], find_target(name), {"block": (None, 1, 1)})
    assert "tiles" in plan.summary or "boxes" in plan.summary
