"""Every way that the Hopper product can be configured, since the cost model shows each rarely."""

import ast
import itertools

import numpy as np
import pytest
from xkern.backends.cuda.sm90 import matmul
from xkern.backends.cuda.sm90.config import Block, Config, Shape, resident_clusters
from xkern.backends.cuda.sm90.launch import build
from xkern.backends.cuda.sm90.method import Method
from xkern.backends.cuda.sm90.search import Search, candidates, quickest

import xkern as xk
from xkern.dtypes import bfloat16, float32
from xkern.layout import Layout
from xkern.plans.product import Product
from xkern.plugin import MatmulProblem
from xkern.runtime import dispatch
from xkern.runtime.choice import choose_plan
from xkern.runtime.devices import find_target
from xkern.testing import COLUMNS, ROWS, TIGHT, Placement, integers, normal, place
from xkern.testing.products import multiply, with_scales

TARGET = find_target("cuda:sm_90a")
E4M3, E5M2 = "float8_e4m3fn", "float8_e5m2"


@pytest.fixture
def check(hopper, monkeypatch):
    """Runs and checks a product of small integers in a given configuration."""

    def run(config, shape, types=("bfloat16",) * 2, blocks=(), out_dtype="bfloat16", **options):
        planned = []

        def plan(problem, target):
            planned.append(problem)
            return build(Product.of(problem), config, target)

        monkeypatch.setattr(matmul, "plan", plan)
        monkeypatch.setattr(dispatch, "_calls", {})
        *batch, m, n, k = shape
        a = integers((*batch, m, k), types[0], seed=1)
        b = integers((*batch, k, n), types[1], seed=2)
        if blocks:
            a = a if blocks[0] == () else with_scales(a, blocks[0], seed=1)
            b = with_scales(b, blocks[1], seed=2)
        multiply(hopper, a, b, out_dtype=out_dtype, **options)
        assert planned

    return run


@pytest.mark.parametrize("tile", matmul.TILES, ids=str)
def test_each_tile_on_ragged_shapes_in_each_cluster(check, tile):
    shape = (2 * tile[0] + 12, 2 * tile[1] + 20, 601)
    for cluster, order in itertools.product([(1, 1), (2, 1), (1, 2), (2, 2)], [ROWS, COLUMNS]):
        check(Config(*tile, *cluster), shape, layout=(order, order))
    check(Config(*tile, transposed=True, in_squares=True), shape)


@pytest.mark.parametrize("config", [Config(64, 64, 2, 2), Config(64, 96, transposed=True)], ids=str)
def test_ragged_last_tiles_move_back_to_the_edge(check, config):
    for orders in itertools.product([ROWS, COLUMNS], repeat=2):
        check(config, (2, 136, 168, 200), layout=orders, out=TIGHT)


def test_no_tile_moves_back_over_a_result_that_it_adds_to():
    a, b, out = (Layout.dense(shape, bfloat16) for shape in [(136, 64), (64, 168), (136, 168)])
    plain = MatmulProblem(a, b, out)
    adding = plain._replace(c=out, slots=(*plain.slots, "c"))
    assert Shape.of(Product.of(plain)).moves_back == (True, True)
    assert Shape.of(Product.of(adding)).moves_back == (False, False)


@pytest.mark.parametrize("in_squares", [False, True])
def test_squares_wait_for_an_idle_chip(in_squares):
    problem = MatmulProblem(*[Layout.dense((1024, 1024), bfloat16)] * 3)
    (step,) = build(Product.of(problem), Config(64, 128, in_squares=in_squares), TARGET).steps
    assert step.geometry.starts_early != in_squares


@pytest.mark.parametrize(("size", "expected"), [(1, 132), (2, 66), (3, 37), (4, 30), (8, 15)])
def test_no_cluster_spans_two_groups_of_units(size, expected):
    assert resident_clusters(size, TARGET) == expected


def test_near_lengths_share_a_search():
    def choice(m):
        return quickest(
            Search(Shape(1, m, 4096, 4096, Method(bfloat16, bfloat16)), matmul.TILES), TARGET
        )

    assert choice(1009) is choice(1024)
    assert choice(1025) is not choice(1024)


@pytest.mark.parametrize("cluster", [(4, 1), (1, 4), (4, 2), (2, 4)], ids=str)
def test_ragged_shapes_in_large_clusters(check, cluster):
    for tile, order in itertools.product([(64, 96), (128, 176), (192, 64)], [ROWS, COLUMNS]):
        check(Config(*tile, *cluster), (5 * tile[0] + 9, 700, 330), layout=(order, order))
    check(Config(64, 64, *cluster), (20, 700, 330))
    for name in ("blocks", "split"):
        check(Config(128, 128, *cluster), (600, 700, 330), **METHODS[name])
    check(Config(128, 128, *cluster), (600, 700, 330), operand="a")


@pytest.mark.parametrize("result", ["bfloat16", "float32", E4M3])
@pytest.mark.parametrize("tile", [(128, 256), (192, 176), (64, 64)], ids=str)
def test_a_block_stores_one_ragged_tile_while_it_computes_the_next(check, tile, result):
    if (tile[0], result) == (192, E4M3):
        tile = (192, 128)  # The widest whose registers hold such a result.
    for k, out in [(8, ROWS), (200, TIGHT), (520, Placement(offset=3)), (520, ROWS)]:
        shape = (3, 8 * tile[0] - 5, 6 * tile[1] - 3 * (k != 520), k)
        check(Config(*tile, 2, 1), shape, out_dtype=result, out=out)


@pytest.mark.parametrize("splits", [2, 3, 4, 8])
@pytest.mark.parametrize("tile", [(64, 64), (64, 96), (128, 128)], ids=str)
def test_ragged_splits_that_a_cluster_adds(check, tile, splits):
    for m, result in [(1, "bfloat16"), (23, "float32"), (tile[0] + 50, "bfloat16")]:
        config = Config(*tile, cluster_splits=splits, overlaps=m == 1 and tile[0] == 64)
        check(config, (2, m, 203, 1100), layout=(ROWS, COLUMNS), out=TIGHT, out_dtype=result)


@pytest.mark.parametrize("splits", [2, 9, 17, 70])
def test_ragged_splits_that_a_second_launch_adds(check, splits):
    check(Config(128, 128, 2, 2, splits=splits), (2, 150, 141, 64 * 70 + 3), out=TIGHT)


METHODS = {
    "int8": {"types": ("int8", "int8"), "out_dtype": "int32"},
    "tf32": {"types": ("float32", "float32"), "out_dtype": "float32", "precision": "fast"},
    "split": {"types": ("float32", "float32"), "out_dtype": "float32"},
    "fp8-fast": {"types": (E5M2, E4M3), "precision": "fast"},
    "fp8": {"types": (E4M3, E5M2)},
    "fnuz": {"types": ("float8_e4m3fnuz", "float8_e5m2fnuz")},
    "rows": {"types": (E4M3, E4M3), "blocks": ((1, None), (None, 1))},
    "blocks": {"types": (E4M3, E4M3), "blocks": ((1, 128), (128, 128))},
    "columns": {"types": (E4M3, E4M3), "blocks": ((1, 128), (128, 1))},
    "int8-blocks": {"types": ("int8", "int8"), "blocks": ((3, 256), (128, 256))},
    "weights": {"types": ("bfloat16", "int8"), "blocks": ((), (128, 128))},
}


@pytest.mark.parametrize("name", METHODS)
def test_each_method_on_ragged_shapes(check, name):
    method = METHODS[name]
    wide = (128, 128) if name == "columns" else (128, 256)
    check(Config(*wide, 2, 1), (3, 1100, 1540, 400), layout=(ROWS, COLUMNS), **method)
    check(Config(*wide, 1, 2), (270, 531, 657), layout=(TIGHT, TIGHT), out=TIGHT, **method)
    check(Config(64, 64, cluster_splits=2, overlaps=True), (2, 19, 300, 1030), **method)
    check(Config(128, 128, splits=3, transposed=True), (150, 200, 900), **method)
    # A promoted 16-bit tile is halved at a panel's edge, which one of 160 columns lacks.
    check(Config(128, 128 if name in ("split", "weights") else 160), (140, 800, 520), **method)


@pytest.mark.parametrize("name", ["blocks", "columns"])
def test_ragged_scales_that_lie_side_by_side(check, name):
    """As xk.quantize leaves them, so that whole tiles take them in chunks."""
    for layout in [(COLUMNS, ROWS), (COLUMNS, COLUMNS), (ROWS, ROWS)]:
        check(Config(128, 128, 2, 1), (2, 270, 531, 657), layout=layout, **METHODS[name])
    check(Config(64, 96, splits=2), (150, 200, 900), layout=(COLUMNS, ROWS), **METHODS[name])


@pytest.mark.parametrize("tile", matmul.WIDENING_TILES, ids=str)
def test_ragged_weights_are_widened_in_registers(check, tile):
    config, shape = Config(*tile, transposed=True), (2, tile[1] + 4, 333, 1100)
    weights = [(E4M3, None), ("int8", (None, 1)), (E5M2, (128, 128)), ("float8_e4m3fnuz", (256, 1))]
    if tile[1] > 128:  # No registers are left for scales along k.
        weights = weights[:2]
    for index, (dtype, block) in enumerate(weights):
        types = ("float16" if (index + tile[1] // 32) % 2 else "bfloat16", dtype)
        cluster = [(1, 1, 2), (2, 1, 1), (1, 2, 1), (1, 1, 1)][index]
        clustered = config._replace(
            cluster_m=cluster[0], cluster_n=cluster[1], cluster_splits=cluster[2]
        )
        check(clustered, shape, types, ((), block), types[0], layout=(ROWS, COLUMNS))
    check(config, shape, types, ((), block), types[0], layout=(COLUMNS, COLUMNS))
    check(config, shape, types, ((), block), types[0], layout=(ROWS, COLUMNS), batch_invariant=True)


@pytest.mark.parametrize("tile", [(64, 64), (128, 256), (192, 96)], ids=str)
def test_ragged_tf32_is_transposed_in_registers(check, tile):
    shape, tf32 = (2, 2 * tile[0] + 13, 2 * tile[1] + 20, 203), METHODS["tf32"]
    for cluster in [(1, 1), (2, 1), (1, 2)]:
        check(Config(*tile, *cluster), shape, layout=(COLUMNS, COLUMNS), **tf32)
    check(Config(*tile, splits=2, transposed=True), shape, layout=(ROWS, ROWS), **tf32)


@pytest.mark.parametrize("name", ["16-bit", "int8", "split", "fp8", "blocks"])
def test_ragged_sums_over_k_by_turns(check, name):
    method = METHODS.get(name, {})
    check(
        Config(128, 128, 2, 1), (2, 300, 1400, 700), layout=(COLUMNS, ROWS), operand="a", **method
    )
    check(Config(128, 128, splits=2), (100, 130, 900), operand="a", **method)
    check(Config(64, 64, cluster_splits=2, transposed=True), (40, 150, 900), operand="b", **method)


@pytest.mark.parametrize("result", ["bfloat16", "float32"])
@pytest.mark.parametrize(
    "config",
    [Config(128, 192, 2, 1), Config(128, 96, transposed=True), Config(64, 64, cluster_splits=2)],
    ids=["rows", "columns", "cluster"],
)
def test_each_store_finishes_ragged_tiles(check, config, result):
    m, n = 300, 404
    bias, c = integers((n,), "bfloat16", seed=3), integers((m, n), "float32", seed=4)
    options = {"bias": bias, "c": c, "alpha": 0.5, "beta": -2, "activation": "relu"}
    check(config, (m, n, 300), out_dtype=result, **options)


@pytest.mark.parametrize("result", ["bfloat16", "float32"])
@pytest.mark.parametrize("tile", [(128, 256), (192, 112)], ids=str)
def test_ragged_c_of_the_results_type_is_read_ahead(check, tile, result):
    m, n = 7 * tile[0] + 3, 4 * tile[1] + 10
    c = integers((4, m, n), result, seed=4)
    for out, addend in [(ROWS, c), (TIGHT, c), (ROWS, c[0, :1])]:
        check(Config(*tile, 2, 2), (4, m, n, 200), out_dtype=result, out=out, c=addend, beta=-2)
    check(Config(*tile), (m, n, 8), out_dtype=result, c=c[0], bias=c[1, 0], activation="relu")


@pytest.mark.parametrize(
    ("c", "expected"),
    [
        (Layout.dense((136, 168), bfloat16), True),
        (Layout.dense((136, 168), float32), False),
        (Layout.dense((136, 168), bfloat16)._replace(alignment=2), False),
        (Layout.dense((136, 169), bfloat16)._replace(shape=(136, 168)), False),
        (Layout.dense((136, 168), bfloat16)._replace(shape=(136, 167)), False),
        (Layout.dense((168, 136), bfloat16).swapped, False),
    ],
)
def test_only_whole_and_aligned_pairs_of_c_are_read_ahead(c, expected):
    m, n = c.shape
    plain = MatmulProblem(*(Layout.dense(shape, bfloat16) for shape in [(m, 8), (8, n), (m, n)]))
    adding = plain._replace(c=c, slots=(*plain.slots, "c"))
    assert Shape.of(Product.of(adding)).has_c_in_pairs == expected


def plan_of(a, b):
    return xk.explain(xk.matmul, a, b, precision="fast", target=TARGET).plan


def test_tf32_copies_the_smaller_of_two_strided_operands():
    a, b = np.empty((4096, 64), np.float32).T, np.empty((4096, 8192), np.float32)
    plan = plan_of(a, b)
    assert "hopper" in plan.summary
    assert a.nbytes <= plan.scratch_bytes < b.nbytes // 2


def test_tf32_that_takes_its_operands_the_other_way_round(hopper):
    a, b = integers((3, 333, 1000), "float32"), integers((3, 1000, 2004), "float32", seed=1)
    multiply(hopper, a, b, (COLUMNS, ROWS), precision="fast")


def test_a_large_result_with_odd_rows_is_stored_in_chunks():
    plan = plan_of(np.empty((256, 9344), np.float32).T, np.empty((1519, 256), np.float32).T)
    assert "RowStore" in plan.steps[-1].kernel.type


def relative_error(result, a, b):
    exact = a.astype(np.float64) @ b.astype(np.float64)
    scale = np.sqrt((exact**2).mean(-1, keepdims=True))
    return np.sqrt((((result - exact) / scale) ** 2).mean())


@pytest.mark.parametrize("k", [256, 4096])
@pytest.mark.parametrize("data", ["normal", "positive", "tiny", "huge", "rows"])
def test_split_floats_are_as_accurate_as_sgemm(hopper, torch, data, k):
    a, b = normal((1024, k), "float32", seed=1), normal((k, 1024), "float32", seed=2)
    if data == "positive":
        a, b = abs(a), abs(b)
    elif data == "rows":
        a *= np.logspace(-30, 30, len(a), dtype=np.float32)[:, None]
    elif data != "normal":
        a, b = (a * 1e-30, b * 1e25) if data == "tiny" else (a * 1e30, b * 1e-36)
    tensors = [torch.from_numpy(each).cuda() for each in (a, b)]
    ours, theirs = xk.matmul(*tensors, tile=(128, 256, 64)), torch.matmul(*tensors)
    assert relative_error(ours.cpu().numpy(), a, b) <= relative_error(theirs.cpu().numpy(), a, b)


def test_split_floats_keep_every_bit_and_what_is_not_finite(hopper):
    """Each special value meets each other, amid zeros."""
    largest, least = np.finfo(np.float32).max, np.finfo(np.float32).smallest_subnormal
    values = np.float32(
        [0, 1, -1.0000001, 3e-37, least, largest, -largest, np.inf, -np.inf, np.nan]
    )
    a, b = np.zeros((len(values), 256), np.float32), np.zeros((256, len(values)), np.float32)
    a[:, 77] = b[77] = values
    result = xk.matmul(place(a, hopper), place(b, hopper), tile=(64, 64, 64)).numpy()
    with np.errstate(all="ignore"):
        expected = np.outer(values, values)
    np.testing.assert_array_equal(result[:, 1], values)
    np.testing.assert_array_equal(result[7:], expected[7:])
    np.testing.assert_array_equal(result[:, 7:], expected[:, 7:])
    np.testing.assert_array_equal(np.isnan(result), np.isnan(expected))
    np.testing.assert_array_equal(np.isinf(result[5:7, 5:7]), True)


def test_a_refused_tile_names_those_that_wgmma_holds():
    def explain(tile):
        a = np.ones((300, 300), np.float16)
        return xk.explain(xk.matmul, a, a, tile=tile, target="cuda:sm_90a")

    with pytest.raises(ValueError, match="with wgmma it holds") as refusal:
        explain((48, 48, 48))
    named = ast.literal_eval(str(refusal.value).partition("with wgmma it holds ")[2])
    assert set(named) == {(*tile, 64) for tile in matmul.TILES}
    assert all(explain(tile).tile == tile for tile in named)


def test_no_split_is_empty_and_every_ring_fits():
    sizes, method = [1, 33, 100, 1000, 5000], Method(bfloat16, bfloat16)
    for m, n, k in itertools.product(sizes, sizes, [8, 130, 1000, 70000]):
        search = Search(Shape(1, m, n, k, method), matmul.TILES)
        blocks = {
            config: block
            for tile in search.tiles
            for config in candidates(search, Config(*tile), TARGET)
            if (block := Block.of(search.shape, config, TARGET))
        }
        assert blocks
        for config, block in blocks.items():
            assert config.splits * config.cluster_splits <= -(-k // 64)
            assert block.shared_bytes <= TARGET.shared_bytes


@pytest.mark.parametrize(
    ("m", "n", "k", "dtype", "launches"),
    [
        (33, 65, 17, bfloat16, ["xk_matmul"]),
        (1, 50257, 768, bfloat16, ["xk_matmul_untiled"]),
        (50000, 4096, 2, bfloat16, ["xk_matmul_untiled"]),
        (4096, 50257, 768, bfloat16, ["xk_copy", "xk_matmul_sm90"]),
        (16, 4096, 4096, bfloat16, ["xk_matmul_sm90"]),
        (4096, 4096, 4096, float32, ["xk_split_floats", "xk_matmul_sm90"]),
    ],
)
def test_an_operand_is_copied_only_where_that_pays(m, n, k, dtype, launches):
    layouts = (Layout.dense(shape, dtype).broadcast_to(shape) for shape in [(m, k), (k, n), (m, n)])
    plan = choose_plan("matmul", MatmulProblem(*layouts), TARGET)
    assert [step.kernel.name for step in plan.steps] == launches
