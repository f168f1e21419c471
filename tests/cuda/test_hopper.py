"""Every way that the Hopper product can be configured, since the cost model shows each rarely."""

import itertools

import pytest
from xkern.backends.cuda.sm90 import matmul
from xkern.backends.cuda.sm90.config import Config, Shape, Stages
from xkern.backends.cuda.sm90.launch import build

from xkern.dtypes import bfloat16
from xkern.layout import Layout
from xkern.ops.matmul import resolve
from xkern.plans.product import Product
from xkern.runtime.devices import find_target
from xkern.runtime.prepare import choose_plan
from xkern.testing import COLUMNS, ROWS, TIGHT, Output, Placement, check_matmul, integers, place

TARGET = find_target("cuda:sm_90a")


@pytest.fixture
def hopper(gpu):
    if gpu.arch != "sm_90a":
        pytest.skip("no GPU with wgmma")
    return gpu


def check(device, config, shape, a_order=ROWS, b_order=ROWS, out_order=ROWS, result="bfloat16"):
    *batch, m, n, k = shape
    a, b = (
        integers((*batch, m, k), "bfloat16", seed=1),
        integers((*batch, k, n), "bfloat16", seed=2),
    )
    output = Output((*batch, m, n), result, device, out_order)
    arrays = place(a, device, a_order), place(b, device, b_order), output.array
    product = Product.of(resolve(*(array.layout for array in arrays), None).problem)
    facts = Shape.of(product.transposed if config.transposed else product)
    assert Stages.of(facts, config, device.target).suffice(facts.m, config)
    plan = build(product, config, device.target)
    scratch = device.allocate(plan.scratch_bytes)
    plan.load(device)(0, [*(array.pointer for array in arrays), scratch.pointer])
    check_matmul(output.read(), a, b)


@pytest.mark.parametrize("tile", matmul.TILES, ids=str)
def test_each_tile_on_ragged_shapes_in_each_cluster(hopper, tile):
    shape = (2 * tile[0] + 12, 2 * tile[1] + 20, 601)
    for cluster, order in itertools.product([(1, 1), (2, 1), (1, 2), (2, 2)], [ROWS, COLUMNS]):
        check(hopper, Config(*tile, *cluster), shape, order, order)
    check(hopper, Config(*tile, transposed=True), shape)


@pytest.mark.parametrize("k", [8, 200, 520])
@pytest.mark.parametrize(
    "out_order", [ROWS, TIGHT, Placement(offset=3)], ids=["aligned", "odd", "offset"]
)
def test_a_block_stores_one_ragged_tile_while_it_computes_the_next(hopper, k, out_order):
    for tile in [(128, 256), (192, 176), (64, 64)]:
        check(
            hopper,
            Config(*tile, 2, 1),
            (3, 12 * tile[0] - 5, 9 * tile[1] - 3, k),
            out_order=out_order,
        )


@pytest.mark.parametrize("splits", [2, 3, 4, 8])
@pytest.mark.parametrize("tile", [(64, 64), (64, 96), (128, 128)], ids=str)
def test_ragged_splits_that_a_cluster_adds(hopper, tile, splits):
    for m, result in [(1, "bfloat16"), (23, "float32"), (tile[0] + 50, "bfloat16")]:
        config = Config(*tile, cluster_splits=splits, overlaps=m == 1 and tile[0] == 64)
        check(hopper, config, (2, m, 203, 1100), b_order=COLUMNS, out_order=TIGHT, result=result)


@pytest.mark.parametrize("splits", [2, 9, 17, 70])
def test_ragged_splits_that_a_second_launch_adds(hopper, splits):
    check(
        hopper, Config(128, 128, 2, 2, splits=splits), (2, 150, 141, 64 * 70 + 3), out_order=TIGHT
    )


def test_no_split_is_empty_and_every_ring_fits():
    sizes = [1, 33, 100, 1000, 5000]
    for m, n, k in itertools.product(sizes, sizes, [8, 130, 1000, 70000]):
        shape = Shape(1, m, n, k, True, True, 2, True, False)
        configs = [
            each
            for each in matmul.candidates(shape, TARGET)
            if Stages.of(shape, each, TARGET).suffice(m, each)
        ]
        assert configs
        for config in configs:
            assert config.splits * config.cluster_splits <= -(-k // 64)
            assert Stages.of(shape, config, TARGET).shared_bytes <= TARGET.shared_bytes


@pytest.mark.parametrize(
    ("m", "n", "k", "launches"),
    [
        (33, 65, 17, ["xk_matmul"]),
        (1, 50257, 768, ["xk_matmul"]),
        (4096, 50257, 768, ["xk_copy", "xk_matmul_sm90"]),
        (16, 4096, 4096, ["xk_matmul_sm90"]),
    ],
)
def test_an_odd_pitch_is_copied_only_where_that_pays(m, n, k, launches):
    problem = resolve(
        Layout.dense((m, k), bfloat16), Layout.dense((k, n), bfloat16), None, None
    ).problem
    assert [step.kernel.name for step in choose_plan("matmul", problem, TARGET).steps] == launches
