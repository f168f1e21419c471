"""xk.quantize and its relatives. Every device must give the reference's very bytes."""

import numpy as np
import pytest
from hypothesis import strategies as st

import xkern as xk
from xkern import reference
from xkern.dtypes import LARGEST
from xkern.ops import blocks
from xkern.testing import (
    COLUMNS,
    ROWS,
    TIGHT,
    Output,
    assert_same_bits,
    assert_same_values,
    check_quantized,
    has_own_memory,
    normal,
    place,
)
from xkern.testing.strategies import extents, for_all, placements

from .test_convert import every_value
from .test_copy import ODD, ODD_COLUMNS
from .test_reduce import each_shape, rows_far_apart

E4M3 = "float8_e4m3fn"
USUAL_BLOCKS = [None, (1, None), (None, 1), (1, 128), (128, 128)]
OTHER_BLOCKS = [(1, 32), (128, 1), (16, 2), (2, 64), (1, 100), (3, 5), (1, 1), (200, None)]


def each_block(listed):
    return pytest.mark.parametrize("block", listed, ids=lambda block: str(block).replace(" ", ""))


def varied(shape, dtype="bfloat16"):
    """Magnitudes that differ enough for every block to have a scale of its own."""
    spread = np.exp(normal(shape, "float32", seed=1))
    return np.asarray(normal(shape, "float32") * spread).astype(normal((), dtype).dtype)


def quantize(device, x, block, view=ROWS, out=ROWS, scales=ROWS, dtype=E4M3):
    """The checked quantization of an array that lies amid NaN, stored amid guards."""
    data = Output(x.shape, dtype, device, out)
    scale = Output(
        () if block is None else blocks.counts(block, x.shape), "float32", device, scales
    )
    q = xk.Quantized(data.array, scale.array, block)
    assert xk.quantize(place(x, device, view), out=q) is q
    result = xk.Quantized(data.read(), scale.read(), block)
    check_quantized(result, x)
    return result


def dequantized(q):
    """By the reference, in float32."""
    sizes, scale = blocks.sizes(q.block, q.shape), np.asarray(q.scale)
    scale = scale.reshape(blocks.counts(q.block, q.shape))
    factors = reference.multipliers(scale, sizes, q.shape)
    return reference.convert(np.asarray(q.data), np.float32, factors)


class TestQuantize:
    @each_block(USUAL_BLOCKS + OTHER_BLOCKS)
    @each_shape((136, 272), (131, 261))
    def test_ragged_blocks(self, device, shape, block):
        quantize(device, varied(shape), block, TIGHT, TIGHT, TIGHT)

    @pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
    @pytest.mark.parametrize("length", [8, 9, 128, None])
    @pytest.mark.parametrize("columns", [33, 129, 134, 135, 301])
    def test_ragged_runs_of_dense_rows(self, device, columns, length, dtype):
        x = varied((20000 // columns, columns), dtype)
        x[0, :9], x[1, -1], x[-1, -1] = 0, np.nan, -np.inf
        quantize(device, x, (1, length), TIGHT, TIGHT)

    @each_block([(1, 128), (2, 16), (32, 16)])
    def test_long_misaligned_lines_of_a_transposed_array(self, device, block):
        quantize(device, varied((70, 1031)), block, COLUMNS, TIGHT, TIGHT)

    @each_block([None, (1, None), (1, 128), (128, 128)])
    @pytest.mark.parametrize("view", [ODD, COLUMNS, ODD_COLUMNS], ids=["odd", "T", "odd-T"])
    def test_ragged_views_on_either_side(self, device, view, block):
        x = varied((2, 70, 150))
        quantize(device, x, block, view=view)
        quantize(device, x, block, out=view, scales=view)

    @pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
    @pytest.mark.parametrize("pitch", [164, 168, 176])
    def test_ragged_results_whose_lines_are_aligned_to_less_than_a_sector(
        self, device, pitch, dtype
    ):
        for x in (varied((161, 161), dtype), varied((160, 160), dtype)):
            for turn in (lambda array: array, lambda array: array.T):
                wide = xk.asarray(np.zeros((len(x), pitch), E4M3))
                scale = xk.asarray(np.zeros((2, 2), np.float32))
                out = xk.Quantized(turn(wide[:, : len(x)]), scale, (128, 128))
                check_quantized(xk.quantize(xk.asarray(x), out=out), x)
                assert not wide.numpy()[:, len(x) :].view(np.uint8).any()

    @each_block([(1, None), (128, 128), (16, 1)])
    @pytest.mark.parametrize(
        "types", [("float32", "int8"), ("float16", "float8_e5m2fnuz")], ids=str
    )
    def test_other_types(self, device, types, block):
        quantize(device, varied((72, 144), types[0]), block, dtype=types[1])

    @each_block([(2, 16, 32), (None, 1, None), (3, 1, 1)])
    def test_blocks_over_a_batch(self, device, block):
        quantize(device, varied((5, 20, 40)), block)

    @each_block([None, (1, None), (128, 128)])
    def test_a_broadcast_array(self, device, block):
        for shape in [(70, 1), (144,)]:
            quantize(device, np.broadcast_to(varied(shape), (70, 144)), block)

    @each_block([(128, 128), (5, None)])
    def test_ragged_blocks_of_narrow_rows(self, device, block):
        x = varied((2, 70001, 3) if has_own_memory(device) else (2, 301, 3))
        for view in (TIGHT, ROWS):
            quantize(device, x, block, view, TIGHT)

    @pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
    def test_rows_that_outgrow_a_cluster(self, device, dtype):
        shape = (3, 2500001) if has_own_memory(device) else (2, 9001)
        quantize(device, varied(shape, dtype), (1, None), TIGHT, TIGHT)

    @each_block([None, (1, None), (None, 1)])
    def test_long_lines(self, device, block):
        shape = (3000, 4104) if has_own_memory(device) else (3, 70_000)
        x = varied(shape)
        quantize(device, x, block, TIGHT, TIGHT)
        quantize(device, x.T.copy(), block, TIGHT, TIGHT)

    @pytest.mark.parametrize(
        ("shape", "block", "scales"),
        [((), None, ()), ((0, 5), None, ()), ((3, 0), (1, None), (3, 1)), ((0, 5), (1, 2), (0, 3))],
    )
    def test_scalars_and_empty_arrays(self, device, shape, block, scales):
        q = xk.quantize(xk.asarray(np.zeros(shape, np.float32)), block=block)
        assert q.shape == shape
        assert_same_bits(q.scale, np.full(scales, 2.0**-126, np.float32))

    @each_block(USUAL_BLOCKS)
    def test_zeros_come_back(self, device, block):
        x = np.zeros((2, 128), normal((), "bfloat16").dtype)
        for _ in range(2):
            q = xk.quantize(x, block=block)
            assert ((q.scale > 0) & np.isfinite(q.scale)).all()
            assert (xk.dequantize(q) == x.astype(np.float32)).all()
            x[1] = 1

    def test_padding_does_not_leak(self, device):
        x = varied((64, 200))
        x[1:] = 0
        clean = xk.quantize(x, block=(1, None))
        x[1:] = np.nan
        padded = xk.quantize(x, block=(1, None))
        assert_same_bits(padded.data[0], clean.data[0])
        assert_same_bits(padded.scale[0], clean.scale[0])

    @each_block([(1, 128), (128, 128), (3, 5)])
    def test_nan_and_infinity_stay_so_and_in_their_blocks(self, device, block):
        x = varied((136, 272))
        x[0, 3], x[130, 140], x[135, 271] = np.nan, np.inf, -np.inf
        q = quantize(device, x, block)
        finite = np.isfinite(dequantized(q))
        assert not finite[[0, 130, 135], [3, 140, 271]].any()
        assert np.count_nonzero(~np.isfinite(q.scale)) == 3
        assert finite[64, 128:].all()

    def test_the_ends_of_float32(self, device):
        x = varied((4, 144), "float32") * np.float32([[1e-44], [1e-38], [1e-35], [1e36]])
        assert np.isfinite(dequantized(quantize(device, x, (1, None), dtype="int8"))).all()

    def test_a_new_scale_suits_the_product(self, device):
        x = varied((2, 5, 384))
        q = xk.quantize(xk.asarray(x), block=(1, 128))
        assert q.scale.layout.strides == (5, 1, 12)
        check_quantized(q, x)
        check_quantized(xk.quantize(x, block=(1, 128)), x)

    @each_block([None, (1, 128), (None, 1), (3, 5)])
    @pytest.mark.parametrize("view", [ROWS, ODD], ids=["rows", "odd"])
    def test_a_given_scale(self, device, view, block):
        x = varied((20, 272))
        counts = blocks.counts(block, x.shape)
        scale = abs(normal(counts, "float32", seed=3)) / 100
        output = Output(x.shape, E4M3, device, view)
        out = xk.Quantized(output.array, xk.asarray(np.zeros_like(scale)), block)
        xk.quantize(place(x, device, view), scale=place(scale, device, COLUMNS), out=out)
        factors = reference.multipliers(scale, blocks.sizes(block, x.shape), x.shape, True)
        assert_same_values(output.read(), reference.convert(x, output.array.dtype, factors))
        assert_same_bits(out.scale, scale)

    @each_block([None, (1, 3)])
    @pytest.mark.parametrize("dtype", [E4M3, "float8_e5m2fnuz"])
    def test_with_a_given_scale_only_finite_values_saturate(self, device, dtype, block):
        x = np.float32([[np.inf, -np.inf, np.nan, 3e38, -3e38, 1, -0.0, 0]]).repeat(34, 1)
        x = x.astype(normal((), "bfloat16").dtype)
        scale = np.full(blocks.counts(block, x.shape), 0.5, np.float32)
        q = xk.quantize(x, dtype, block=block, scale=scale)
        largest = LARGEST[xk.dtypes.DTYPES[dtype]]
        codes = np.float32([[np.nan, np.nan, np.nan, largest, -largest, 2, -0.0, 0]])
        assert_same_values(q.data, codes.repeat(34, 1).astype(q.data.dtype))

    def test_a_number_as_the_scale(self, device):
        q = xk.quantize(xk.asarray(np.float32([1, -3, np.inf])), "int8", scale=0.5)
        assert q.data.numpy().tolist() == [2, -6, 127]
        assert xk.dequantize(q).numpy().tolist() == [1, -3, 63.5]

    def test_offsets_past_32_bits(self, device):
        x = varied((3, 128), "float16")
        far = rows_far_apart(device, x)
        for q, values in zip(xk.quantize_with_transpose(far), (x, x.T), strict=True):
            check_quantized(q, values)
        check_quantized(xk.quantize(far, block=(1, None)), x)

    def test_any_shapes_views_and_blocks(self, device):
        size = st.sampled_from([1, 1, None, 128, 32, 8, 5])

        @for_all(
            device,
            shape=st.tuples(st.integers(1, 3), extents, extents),
            block=st.none() | st.tuples(size, size),
            views=st.tuples(placements, placements, placements),
        )
        def check(shape, block, views):
            quantize(device, varied(shape), block, *views)


class TestQuantizeWithTranspose:
    @each_block([(1, 128), (128, 128), (1, 32), (1, None), None])
    @pytest.mark.parametrize(
        ("shape", "view"),
        [((144, 272), TIGHT), ((131, 261), TIGHT), ((131, 261), ODD_COLUMNS), ((1, 40), ROWS)],
        ids=["aligned", "odd", "odd-T", "row"],
    )
    def test_ragged_arrays(self, device, shape, view, block):
        x = varied(shape)
        q, qt = xk.quantize_with_transpose(place(x, device, view), block=block)
        check_quantized(q, x)
        check_quantized(qt, x.T)
        assert qt.data.layout.strides == (shape[0], 1)

    def test_one_scale_of_an_array_that_outgrows_the_cache(self, device):
        x = varied((3001, 2901) if has_own_memory(device) else (301, 290))
        q, qt = xk.quantize_with_transpose(place(x, device, TIGHT), block=None)
        check_quantized(q, x)
        check_quantized(qt, x.T)

    @pytest.mark.parametrize("other", [(128, 128), None], ids=str)
    def test_the_transpose_has_blocks_of_its_own(self, device, other):
        x = varied((144, 272))
        q, qt = xk.quantize_with_transpose(x, transposed_block=other)
        assert (q.block, qt.block) == ((1, 128), other)
        check_quantized(q, x)
        check_quantized(qt, x.T)

    @each_shape((300,), (2, 20, 130), (0, 4))
    def test_other_ranks(self, device, shape):
        x = varied(shape)
        q, qt = xk.quantize_with_transpose(x, block=(128,))
        check_quantized(q, x)
        check_quantized(qt, x.T)


class TestDequantize:
    @each_block([*USUAL_BLOCKS, (1, 24), (3, 5)])
    @pytest.mark.parametrize("view", [TIGHT, ODD, COLUMNS], ids=["tight", "odd", "columns"])
    def test_ragged_blocks_and_scales_of_any_strides(self, device, view, block):
        data = normal((130, 272), E4M3)
        scale = normal(blocks.counts(block, data.shape), "float32", seed=1)
        q = xk.Quantized(place(data, device, view), place(scale, device, view), block)
        output = Output(data.shape, "bfloat16", device, TIGHT if view == COLUMNS else view)
        assert xk.dequantize(q, out=output.array) is output.array
        assert_same_values(output.read(), dequantized(q).astype(output.array.dtype))

    @each_block([(1, None), (1, 16), (128, 128)])
    @each_shape((517, 129), (6007, 11))
    def test_ragged_rows_of_large_dense_arrays(self, device, shape, block):
        data, scale = normal(shape, E4M3), abs(normal(blocks.counts(block, shape), "float32"))
        q = xk.Quantized(place(data, device, TIGHT), place(scale, device, TIGHT), block)
        output = Output(shape, "float32", device, TIGHT)
        xk.dequantize(q, out=output.array)
        assert_same_values(output.read(), dequantized(q))
        assert_same_values(xk.quantize(output.array, block=block, scale=q.scale).data, data)

    @each_block([None, (1, 128), (32,)])
    def test_the_transpose(self, device, block):
        q = xk.quantize(xk.asarray(varied((2, 5, 300))), block=block)
        assert_same_bits(xk.dequantize(q.T), dequantized(q).T)
        assert_same_bits(xk.dequantize(q.mT), dequantized(q).swapaxes(1, 2))

    @pytest.mark.parametrize("dtype", [E4M3, "float8_e5m2"])
    def test_the_fnuz_twin_keeps_every_finite_value(self, device, dtype):
        data, scale = every_value(dtype).reshape(16, 16), abs(normal((16, 1), "float32"))
        q = xk.Quantized(xk.asarray(data), xk.asarray(scale), (1, None)).T
        twin = q.astype(f"{dtype.removesuffix('fn')}fnuz")
        before, after = dequantized(q), dequantized(twin)
        finite = np.isfinite(before)
        assert (after[finite] == before[finite]).all()
        assert np.isnan(after[~finite]).all()
        assert twin.data.layout.strides == q.data.layout.strides

    def test_other_changes_of_format_round(self, device):
        q = xk.quantize(xk.asarray(varied((8, 144))), block=(1, None))
        changed = q.astype("int8")
        assert changed.dtype == np.int8
        check_quantized(changed, dequantized(q))
        assert abs(np.asarray(changed.data)).max() == LARGEST[xk.dtypes.int8]
