"""Tiles that hand each other parts of sectors. The simulator has no clusters."""

import numpy as np
import pytest

import xkern as xk
from tests.stress.steering import planned_by, with_facts
from xkern.testing import COLUMNS, TIGHT, check_quantized, place
from xkern.testing.suite import device_fixture
from xkern.testing.suite.test_copy import ODD
from xkern.testing.suite.test_quantize import each_block, quantize, varied

pytestmark = pytest.mark.usefixtures("gpu")

device = device_fixture("cuda:0")


@pytest.fixture
def in_clusters(device, without_boxes):
    """Only arrays of megabytes get them otherwise."""
    if device.target.cluster == 1:
        pytest.skip("this GPU has no clusters")

    def plan(*problem):
        made = with_facts(cache_bytes=0)(*problem)
        assert "in clusters" in made.summary
        return made

    return lambda: planned_by(plan)


# Last tiles of one line, of less than a sector and of nearly all; clusters that the matrix fills,
# and that it does not; pitches of half a sector; narrow and wide matrices.
@pytest.mark.parametrize(
    "shape",
    [
        (897, 1025),
        (1023, 255),
        (1940, 276),
        (300, 2560),
        (1008, 1008),
        (512, 1160),
        (2047, 29),
        (2040, 61),
        (23, 2041),
        (129, 2049),
    ],
    ids=str,
)
@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_both_results(device, in_clusters, shape, dtype):
    rows, columns = shape
    if dtype == "float32":  # It gets clusters only if it is read in whole chunks.
        columns += -columns % 4
    x = varied((rows, columns), dtype)
    array = place(x, device, TIGHT)
    with in_clusters():
        results = xk.quantize_with_transpose(array)
    for result, values in zip(results, (x, x.T), strict=True):
        check_quantized(result, values)


@pytest.mark.parametrize("shape", [(256, 381), (160, 515), (384, 891)], ids=str)
def test_a_cluster_that_takes_whole_rows_of_an_odd_number_of_tiles(device, in_clusters, shape):
    x = varied(shape)
    with in_clusters():
        results = xk.quantize_with_transpose(place(x, device, TIGHT))
    for result, values in zip(results, (x, x.T), strict=True):
        check_quantized(result, values)


@each_block([None, (128, 128), (16, 16)])
def test_both_results_with_other_blocks(device, in_clusters, block):
    x = varied((901, 1001))
    x[5, 127], x[128, 300] = np.nan, np.inf
    x = x if block else np.nan_to_num(x.astype(np.float32), posinf=1).astype(x.dtype)
    with in_clusters():
        results = xk.quantize_with_transpose(xk.asarray(x), block=block)
    for result, values in zip(results, (x, x.T), strict=True):
        check_quantized(result, values)


@each_block([(128, 128), (2, 32)])
@pytest.mark.parametrize("view", [TIGHT, COLUMNS], ids=["straight", "transposed"])
@pytest.mark.parametrize("out", [TIGHT, ODD, TIGHT._replace(offset=8)], ids=["dense", "odd", "8"])
@pytest.mark.parametrize("shape", [(2, 897, 1000), (1024, 2017), (641, 601)], ids=str)
def test_one_result_amid_guards(device, in_clusters, shape, out, view, block):
    with in_clusters():
        quantize(device, varied(shape), block, view, out)


@each_block([(128, 128), (128, 1), (1, 32)])
@pytest.mark.parametrize("shape", [(18, 4001), (39, 3071), (46, 4087)], ids=str)
def test_low_tiles_amid_guards(device, in_clusters, monkeypatch, shape, block):
    monkeypatch.setattr("xkern.plans.quantize._folds_best", lambda *job: False)
    with in_clusters():
        quantize(device, varied(shape), block, TIGHT, TIGHT)
