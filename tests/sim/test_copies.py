"""Copies and quantization on a chip of each lane count."""

import numpy as np
import pytest

import xkern as xk
from tests.stress.steering import boxes, planned_by
from tests.sweeps import sweep
from xkern.plans import quantize_tiles
from xkern.plugin import Memory
from xkern.runtime import dispatch
from xkern.testing import TIGHT, assert_same_bits, check_quantized, normal, place
from xkern.testing.suite import (
    TestConvert,
    TestCopy,
    TestDequantize,
    TestMaskedCopy,
    TestQuantize,
    TestQuantizeWithTranspose,
    device_fixture,
)
from xkern.testing.suite.test_copy import ODD, ODD_COLUMNS, coins, copy, counted
from xkern.testing.suite.test_quantize import dequantized, quantize, varied

__all__ = [
    "TestConvert",
    "TestCopy",
    "TestDequantize",
    "TestMaskedCopy",
    "TestQuantize",
    "TestQuantizeWithTranspose",
]

device = device_fixture(*sweep(["sim:gfx942", "sim:gfx1201"], always=["sim:gfx942"]))


def test_64_bit_indices(device, monkeypatch):
    """Only arrays of 2^31 runs get them."""
    for module in ("copy_lines", "copy_tiles"):
        monkeypatch.setattr(f"xkern.plans.{module}.index_bits", lambda *counts: 64)
    src, lengths = counted((3, 41, 43)), np.array([40, 0, 7])
    for view in (ODD, ODD_COLUMNS):
        copy(device, src, (3, 42, 47), view, ODD, lengths=lengths, fill=1)
    copy(device, counted((3, 601, 43)), None, TIGHT, TIGHT, lengths=lengths, fill=1)


def test_short_lines_by_spans(device, monkeypatch):
    """Only arrays of megabytes get them, or the larger tiles."""
    monkeypatch.setattr("xkern.plans.copy._LARGE_BYTES", 0)
    monkeypatch.setattr("xkern.plans.copy_spans._STEPS", (8,))
    copy(device, counted((1400, 51)), view=ODD, out=TIGHT)
    copy(device, counted((151, 170, 3)), view=TIGHT._replace(order=(-2, -3, -1)), out=TIGHT)


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
@pytest.mark.parametrize(("given", "padded"), [(3, 4), (5, 8), (1, 3), (10, 11)])
def test_short_lines_that_are_padded_by_spans(device, monkeypatch, dtype, given, padded):
    monkeypatch.setattr("xkern.plans.copy._LARGE_BYTES", 0)
    src, shape = counted((23001, given), dtype), (23001, padded)
    assert "spans" in xk.explain(xk.copy, src, shape=shape).plan.summary
    for view in (TIGHT, TIGHT._replace(offset=1)):
        copy(device, src, shape, view, view, fill=7)


def test_a_result_that_is_mostly_padding_has_threads_to_match(device):
    plan = xk.explain(xk.copy, counted((2100, 2), "uint8"), shape=(2100, 2047)).plan
    assert "lines" in plan.summary


def test_padding_by_spans_is_not_converted(device, monkeypatch):
    monkeypatch.setattr("xkern.plans.copy._LARGE_BYTES", 0)
    src = normal((17001, 3), "float16")
    result = xk.copy(xk.asarray(src), shape=(17001, 4), fill=0.1, out_dtype="float32")
    assert_same_bits(result, np.pad(src.astype("float32"), [(0, 0), (0, 1)], constant_values=0.1))


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float64"])
@pytest.mark.parametrize(
    ("shape", "shared"),
    [
        ((2048, 33), (33,)),
        ((6001, 11), (11,)),
        ((3, 1001, 30), (3, 1, 30)),
        ((5, 3, 65, 71), (5, 1, 1, 71)),
        ((2, 3, 87, 129), (3, 1, 129)),
        ((5, 14336), (14336,)),
    ],
    ids=str,
)
def test_bands_of_rows_that_share_a_mask(device, shape, shared, dtype):
    src, where = counted(shape, dtype), coins(shared)
    assert "bands" in xk.explain(xk.copy, src, where=where).plan.summary
    for fill in (None, 7):
        copy(device, src, None, TIGHT, TIGHT, where=where, fill=fill)


@pytest.mark.parametrize("shape", [(2048, 33), (6001, 11), (3, 1001, 30)], ids=str)
def test_bands_are_widened_and_multiplied(device, shape):
    x, multiplier = normal(shape, "float16"), normal(shape[-1:], "float32", seed=1)
    result = xk.convert(xk.asarray(x), "float32", multiplier=xk.asarray(multiplier))
    assert_same_bits(result, x * multiplier)


def test_bands_are_converted_in_place(device):
    x, multiplier = normal((3, 1001, 23), "float32"), normal((3, 1, 23), "float32", seed=1)
    array, given = place(x, device, TIGHT), {"multiplier": place(multiplier, device, TIGHT)}
    assert "bands" in xk.explain(xk.convert, array, "float32", **given).plan.summary
    assert_same_bits(xk.convert(array, "float32", out=array, **given), x * multiplier)


@pytest.mark.parametrize(
    ("shape", "block", "way"),
    [
        ((7, 5001, 2), (None, 1), "bands"),
        ((2, 3, 301, 51), (128, 1), "bands"),
        ((9, 257, 31), (128, 1), "bands"),
        ((5, 3, 199, 23), (2, 2, 67, 3), "bands"),
        ((27, 5128), (8, 1), "bands"),
        ((50, 704, 2), (128, 128), "bands"),
        ((51, 7, 188), (128, 1), "bands"),
        ((35001, 2), (1, None), "pieces"),
        ((3301, 21), (3, 5), "pieces"),
    ],
    ids=str,
)
def test_dense_lines_in_which_a_run_meets_many_scales(device, without_boxes, shape, block, way):
    x = varied(shape)
    with xk.use("cpu"):
        q = xk.quantize(x, block=block)
    scale = place(q.scale, device, TIGHT)
    given = xk.Quantized(place(q.data, device, TIGHT), scale, block)
    assert way in xk.explain(xk.dequantize, given).plan.summary
    assert_same_bits(xk.dequantize(given), dequantized(q))
    assert_same_bits(xk.quantize(place(x, device, TIGHT), block=block, scale=scale).data, q.data)


@pytest.mark.parametrize(
    ("given", "padded"),
    [
        ((1001, 2), (1008, 2)),
        ((2, 999, 2, 3), (3, 1000, 2, 3)),
        ((1, 3), (999, 3)),
        ((5, 1, 2), (6, 9, 2)),
    ],
    ids=str,
)
def test_whole_lines_of_padding_are_the_end_of_one_line(device, given, padded):
    for view in (TIGHT, ODD, TIGHT._replace(steps=(-1, -1)), TIGHT._replace(order=(-1, -2))):
        copy(device, counted(given), padded, view, view, fill=7)
    (step,) = xk.explain(xk.copy, counted(given), shape=padded).plan.steps
    assert step.geometry.grid[0] <= 1 + np.prod(padded) // 1000


def test_an_axis_of_one_element_does_not_keep_padded_lines_apart(device):
    src, out = (np.zeros((count, 1000, 8, 1), np.uint8).swapaxes(2, 3) for count in (2, 10))
    assert "aligned lines" in xk.explain(xk.copy, src, out=out, fill=0).plan.summary


@pytest.mark.parametrize("shape", [(20001, 3), (3, 20001)], ids=str)
def test_both_results_of_a_matrix_that_would_leave_tiles_empty(device, monkeypatch, shape):
    monkeypatch.setattr("xkern.plans.quantize_tiling._WASTED_TILES", 0)
    x = varied(shape)
    assert "then" in xk.explain(xk.quantize_with_transpose, x).plan.summary
    for result, values in zip(xk.quantize_with_transpose(x), (x, x.T), strict=True):
        check_quantized(result, values)


@pytest.mark.parametrize("is_tall", [True, False], ids=["tall", "wide"])
@pytest.mark.parametrize(
    ("shape", "dtype", "block", "transposed_block"),
    [
        ((9001, 2), "bfloat16", 128, 128),
        ((1031, 39), "float16", 128, 16),
        ((1024, 20), "float32", 32, 64),
        ((513, 100), "bfloat16", 64, 32),
        ((301, 100), "bfloat16", 128, 128),
        ((531, 65), "bfloat16", 128, 128),  # Its teams skip lines, for the banks' sake.
        ((301, 97), "float16", 128, 128),
    ],
    ids=str,
)
def test_both_results_of_a_matrix_with_one_short_side(
    device, monkeypatch, shape, dtype, block, transposed_block, is_tall
):
    """Only arrays of megabytes get such tiles."""
    monkeypatch.setattr("xkern.plans.quantize_narrow._LEAST_ELEMENTS", 0)
    x = varied(shape if is_tall else shape[::-1], dtype)
    x[0, :9], x[1, -1], x[-1, 0] = 0, np.nan, -np.inf
    array = place(x, device, TIGHT._replace(offset=3))
    blocks = {"block": (1, block), "transposed_block": (1, transposed_block)}
    assert "narrow" in xk.explain(xk.quantize_with_transpose, array, **blocks).plan.summary
    for result, values in zip(xk.quantize_with_transpose(array, **blocks), (x, x.T), strict=True):
        check_quantized(result, values)


@pytest.mark.parametrize("length", [128, 384, 640, 4096])
def test_a_narrow_matrix_that_one_tile_could_hold(device, monkeypatch, length):
    monkeypatch.setattr("xkern.plans.quantize_narrow._LEAST_ELEMENTS", 0)
    for x in (varied((14, length)), varied((length, 14))):
        for result, values in zip(xk.quantize_with_transpose(x), (x, x.T), strict=True):
            check_quantized(result, values)


@pytest.mark.parametrize("short", range(3, 33, 4))
def test_short_lines_of_each_number_of_words(device, monkeypatch, short):
    monkeypatch.setattr("xkern.plans.quantize_narrow._LEAST_ELEMENTS", 0)
    x = varied((4200, short))
    for result, values in zip(xk.quantize_with_transpose(x), (x, x.T), strict=True):
        check_quantized(result, values)


@pytest.mark.parametrize("data", ["float8_e5m2fnuz", "float8_e4m3fn", "int8"])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_every_code_of_a_narrow_transpose_is_scaled_in_boxes(device, data, dtype):
    codes = np.arange(256, dtype=np.uint8).view(normal((), data).dtype)
    codes = np.resize(codes[~np.isnan(codes.astype(np.float32))], (5301, 13))
    scale = abs(normal((5301, 1), "float32"))
    q = xk.Quantized(place(codes, device, TIGHT), place(scale, device, TIGHT), (1, 128)).T
    with xk.use("cpu"):
        expected = xk.dequantize(xk.Quantized(codes, scale, (1, 128)).T, dtype)
    with planned_by(boxes()):
        result = xk.dequantize(q, dtype)
    assert_same_bits(result, expected)


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@pytest.mark.parametrize("shape", [(2, 5, 2304), (3, 12, 774), (25, 214)], ids=str)
def test_square_blocks_of_a_few_rows_get_tiles_as_low(device, without_boxes, shape, dtype):
    x = varied(shape, dtype)
    assert xk.explain(xk.quantize, x, block=(128, 128)).tile[0] < 2 * shape[-2]
    quantize(device, x, (128, 128), TIGHT, TIGHT)


@pytest.mark.parametrize("block", [(128, 128), (128, 1), (1, 32), (16, 16), (None, 2)], ids=str)
@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((18, 2101), "bfloat16"),
        ((39, 1024), "float16"),
        ((46, 1013), "float32"),
        ((53, 760), "float32"),
        ((48, 384), "float32"),  # One block, and three waves.
    ],
    ids=str,
)
def test_low_tiles_of_any_number_of_patches(
    device, without_boxes, monkeypatch, shape, dtype, block
):
    monkeypatch.setattr("xkern.plans.quantize._folds_best", lambda *job: False)
    monkeypatch.setattr("xkern.plans.quantize.is_best_flat", lambda *arrays: False)
    x = varied(shape, dtype)
    assert xk.explain(xk.quantize, x, block=block).tile[0] < shape[-2] + 16
    quantize(device, x, block, TIGHT, TIGHT)


@pytest.mark.parametrize(
    "view",
    [TIGHT, TIGHT._replace(steps=(2, 1, 1)), TIGHT._replace(steps=(-1, 1, 1))],
    ids=["dense", "apart", "reversed"],
)
@pytest.mark.parametrize("shape", [(3, 131, 133), (4, 5, 261), (3, 150, 5)], ids=str)
def test_tiles_read_past_a_row_only_into_the_array(device, without_boxes, monkeypatch, shape, view):
    monkeypatch.setattr("xkern.plans.quantize._with_narrow_rows_joined", lambda *given: given)
    x = varied(shape)
    assert xk.explain(xk.quantize, place(x, device, view), block=(128, 128)).tile
    quantize(device, x, (128, 128), view, TIGHT)


@pytest.mark.parametrize("rows", [2048, 2101])
@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_both_results_of_many_rows_of_16(device, monkeypatch, rows, dtype):
    monkeypatch.setattr("xkern.plans.quantize_tiling._MANY_ROWS", 0)
    x = varied((rows, 16), dtype)
    array = place(x, device, TIGHT)
    assert xk.explain(xk.quantize_with_transpose, array).tile == (1024, 16)
    for result, values in zip(xk.quantize_with_transpose(array), (x, x.T), strict=True):
        check_quantized(result, values)


@pytest.mark.parametrize("block", [(None, 1), (16, 1)], ids=str)
def test_blocks_along_the_fastest_axis_of_neither_array(device, without_boxes, monkeypatch, block):
    """Their multipliers get aligned lines, for the transpose that follows."""
    monkeypatch.setattr("xkern.plans.quantize._folds_best", lambda *job: False)
    quantize(device, varied((37, 19, 150)), block, TIGHT._replace(order=(-2, -1, -3)), TIGHT)


@pytest.mark.parametrize("columns", [272, 261])
@pytest.mark.parametrize("transposes", [False, True])
def test_scales_that_are_relaid_along_the_lines(
    device, without_boxes, monkeypatch, columns, transposes
):
    """Only arrays of megabytes get them."""
    monkeypatch.setattr("xkern.plans.copy._LEAST_RELAID_ELEMENTS", 0)
    with xk.use("cpu"):
        q = xk.quantize(varied((2, 150, columns)), block=(64, 1))
    given = xk.Quantized(place(q.data, device, TIGHT), place(q.scale, device, ODD_COLUMNS), q.block)
    given, q = (each.mT if transposes else each for each in (given, q))
    assert xk.explain(xk.dequantize, given).plan.scratch_bytes == q.scale.nbytes
    assert_same_bits(xk.dequantize(given), dequantized(q))


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_transposes_of_tall_matrices_that_go_across_first(device, monkeypatch, dtype):
    monkeypatch.setattr("xkern.plans.copy_spans._FAR_MORE", 1)
    src, turned = counted((2, 391, 901), dtype), TIGHT._replace(order=(-1, -2))
    assert "spans" in xk.explain(xk.copy, place(src, device, turned)).plan.summary
    copy(device, src, None, turned, TIGHT)


@pytest.mark.parametrize("shape", [(144, 272), (131, 261), (70, 3, 90)], ids=str)
def test_both_results_of_one_scale_in_one_read(device, monkeypatch, shape):
    """Only arrays that outgrow the cache are made so."""
    monkeypatch.setattr("xkern.plans.quantize._streams", lambda *sizes: True)
    x = varied(shape, "float16")
    for result, values in zip(xk.quantize_with_transpose(x, block=None), (x, x.T), strict=True):
        check_quantized(result, values)


def test_a_sparse_view_is_packed_before_it_is_downloaded(device, monkeypatch):
    values = counted((300, 1000))
    array, sizes, download = xk.asarray(values), [], device.download
    monkeypatch.setattr(device, "memory", Memory(12, 0))
    monkeypatch.setattr(device, "download", lambda *copy: (sizes.append(copy[2]), download(*copy)))
    with xk.use("cpu"):
        assert_same_bits(array[::-1, 5:7].numpy(), values[::-1, 5:7])
    assert sizes == [300 * 2 * values.itemsize]


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize(
    ("shape", "order"),
    [
        ((901, 16, 11), (-1, -2, -3)),
        ((5, 23, 701), (-1, -2, -3)),
        ((17, 9, 5, 151), (-1, -3, -4, -2)),
        ((120, 21, 2, 18), (-1, -2, -3)),
    ],
    ids=str,
)
def test_permutations_whose_spans_lie_along_several_axes(device, monkeypatch, shape, order, dtype):
    """Only arrays of megabytes get them."""
    monkeypatch.setattr("xkern.plans.copy._LARGE_BYTES", 0)
    monkeypatch.setattr("xkern.plans.copy_spans._SMALL_BYTES", 0)
    monkeypatch.setattr("xkern.plans.copy_spans._STEPS", (2, 8))
    src, view = counted(shape, dtype), TIGHT._replace(order=order)
    assert "spans" in xk.explain(xk.copy, place(src, device, view)).plan.summary
    for offset in (0, 3):
        copy(device, src, None, view._replace(offset=offset), TIGHT._replace(offset=offset))


@pytest.mark.parametrize("shape", [(601, 21), (21, 601), (530, 64), (300, 301)], ids=str)
@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
def test_masked_transposes_in_tiles_of_each_shape(device, shape, dtype):
    turned = TIGHT._replace(order=(-1, -2))
    for mask in (shape, shape[1:]):
        copy(device, counted(shape, dtype), None, turned, TIGHT, where=coins(mask), fill=7)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_transposed_bytes_in_tiles_that_overlap(device, monkeypatch, dtype):
    monkeypatch.setattr("xkern.plans.copy._suits_spans", lambda *copy: False)
    x, multiplier = normal((601, 131), dtype), normal((601,), "float32", seed=1)
    for factors in (None, multiplier):
        given = None if factors is None else xk.asarray(factors)
        result = xk.convert(xk.asarray(x).T, "float8_e4m3fn", multiplier=given)
        with xk.use("cpu"):
            assert_same_bits(result, xk.convert(x.T, "float8_e4m3fn", multiplier=factors))


@pytest.mark.parametrize("block", [(1, 128), (128, 128), (16, 16)], ids=str)
@pytest.mark.parametrize(
    "shape", [(601, 23), (21, 601), (528, 64), (64, 528), (131, 1201)], ids=str
)
def test_both_results_of_a_narrow_or_wide_matrix(device, shape, block):
    x = varied(shape)
    for result, values in zip(xk.quantize_with_transpose(x, block=block), (x, x.T), strict=True):
        check_quantized(result, values)


@pytest.mark.parametrize("shape", [(136, 2304), (2, 131, 1101), (23, 4700)], ids=str)
def test_tiles_that_go_down_a_wide_matrix(device, without_boxes, monkeypatch, shape):
    orders, goes_down = [], quantize_tiles._Launch.goes_down.fget
    spy = property(lambda launch: orders.append(goes_down(launch)) or orders[-1])
    monkeypatch.setattr(quantize_tiles._Launch, "goes_down", spy)
    monkeypatch.setattr(dispatch, "_calls", {})
    x = varied(shape)
    quantize(device, x, (128, 128), TIGHT, TIGHT._replace(order=(-3, -1, -2)))
    matrix = x.reshape(-1, *shape[-2:])[0]
    results = xk.quantize_with_transpose(place(matrix, device, TIGHT))
    for result, values in zip(results, (matrix, matrix.T), strict=True):
        check_quantized(result, values)
    assert orders
    assert all(orders)
