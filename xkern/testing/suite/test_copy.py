"""xk.copy. Most cases are 16 bits wide: each size of element costs a device more compiles."""

import numpy as np
import pytest
from hypothesis import strategies as st

import xkern as xk
from xkern import reference
from xkern.testing import (
    COLUMNS,
    ROWS,
    TIGHT,
    Output,
    Placement,
    assert_same_bits,
    has_own_memory,
    normal,
    place,
)
from xkern.testing.strategies import extents, for_all, placements

from .test_matmul import each_view
from .test_reduce import each_shape, rows_far_apart

ODD = Placement(pitch="odd", offset=3)
ODD_COLUMNS = COLUMNS._replace(pitch="odd", offset=1)


def counted(shape, dtype="uint16"):
    """Neighbours differ in every byte, and none is all ones as an unwritten element is."""
    size = np.dtype(dtype).itemsize
    codes = np.arange(np.prod(shape, dtype=int) * size) * 7 % 251
    return codes.astype(np.uint8).view(dtype).reshape(shape)


def coins(shape, seed=0):
    return np.asarray(np.random.default_rng(seed).random(shape) < 0.5)


def copy(device, src, shape=None, view=ROWS, out=ROWS, masks=ROWS, **options):
    """The checked copy of an array that lies amid NaN, stored amid guards."""
    output = Output(src.shape if shape is None else shape, src.dtype, device, out)
    expected = output.read()
    inside = tuple(map(slice, np.minimum(src.shape, expected.shape).tolist()))
    where, lengths = options.get("where"), options.get("lengths")
    reference.copy_into(
        expected,
        src,
        None if where is None else np.broadcast_to(where, expected.shape)[inside],
        None if lengths is None else lengths[(*inside[: lengths.ndim], ...)],
        options.get("fill"),
    )
    for name in {"where", "lengths"} & {name for name in options if options[name] is not None}:
        options[name] = place(options[name], device, masks)
    assert xk.copy(place(src, device, view), out=output.array, **options) is output.array
    assert_same_bits(output.read(), expected)
    return expected


class TestCopy:
    @each_shape((), (1,), (1001,), (3, 7), (17, 64), (130, 257), (2, 3, 40), (0, 5), (5, 0))
    @pytest.mark.parametrize("view", [TIGHT, TIGHT._replace(order=(-1, -2))], ids=["rows", "T"])
    def test_ragged_arrays_that_fill_their_allocations(self, device, shape, view):
        copy(device, counted(shape), view=view, out=TIGHT)

    @each_view
    def test_ragged_views_on_either_side(self, device, view):
        src = counted((2, 35, 139))
        copy(device, src, view=view)
        copy(device, src, out=view)
        copy(device, src, view=COLUMNS, out=view)

    @pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32", "int64"])
    def test_ragged_lines_at_every_pair_of_alignments(self, device, dtype):
        # Line after line, an odd pitch goes through every alignment.
        src = counted((17, 50), dtype)
        for offset in range(16 // src.itemsize):
            copy(device, src, view=Placement(pitch="odd", offset=offset), out=ODD)
        copy(device, counted((150, 131), dtype), (151, 131), ODD_COLUMNS, ODD, fill=7)

    @each_shape((128, 128), (264, 136), (2, 32, 1200), (1200, 32))
    def test_transposes_of_aligned_lines(self, device, shape):
        copy(device, counted(shape), view=COLUMNS)

    @pytest.mark.parametrize("length", [32, 33, 127, 128, 129, 240, 241, 353])
    def test_ragged_transposes_whose_lines_end_at_the_edge_of_a_tile(self, device, length):
        src = counted((33, length))
        copy(device, src, (34, length), COLUMNS, ODD, fill=7)  # Padding keeps it to square tiles.

    @pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "float64"])
    def test_ragged_transposes_with_one_short_side(self, device, dtype):
        for shape in [(3, 2049), (1025, 15), (31, 600), (2, 3, 130, 8), (3, 12, 5)]:
            src = counted(shape, dtype)
            copy(device, src, view=ODD_COLUMNS, out=TIGHT)
            copy(device, src, view=TIGHT, out=COLUMNS)
        mirrored = place(src, device)[:, ::-1, ::-1].transpose((0, 2, 1))
        assert_same_bits(xk.copy(mirrored).numpy(), src[:, ::-1, ::-1].transpose(0, 2, 1).copy())

    @pytest.mark.parametrize("dtype", ["uint8", "uint16"])
    @each_shape((33, 4100), (1100, 130), (301, 517), (2, 40, 1701), (130, 33, 31))
    def test_ragged_transposes_by_spans(self, device, shape, dtype):
        src = counted(shape, dtype)
        copy(device, src, view=TIGHT._replace(order=(-1, -2), offset=1), out=TIGHT)
        copy(device, src, view=ODD_COLUMNS, out=ODD)

    @pytest.mark.parametrize("length", [1023, 1024, 1025, 1040, 1041])
    def test_ragged_spans_that_end_at_the_edge_of_a_tile(self, device, length):
        copy(device, counted((65, length)), view=TIGHT._replace(order=(-1, -2)), out=ODD)

    @pytest.mark.parametrize("dtype", ["uint16", "int64"])
    def test_ragged_short_lines_by_spans(self, device, dtype):
        src = counted((1500 if has_own_memory(device) else 50, 510, 3), dtype)
        copy(device, src.reshape(-1, 51), view=ODD, out=TIGHT)
        mirrored = place(src, device, TIGHT)[::-1].transpose((1, 0, 2))
        assert_same_bits(xk.copy(mirrored).numpy(), src[::-1].transpose(1, 0, 2).copy())

    def test_eight_axes_that_do_not_merge(self, device):
        src = counted((2, 3) * 4)
        order = (3, 1, 7, 5, 0, 6, 4, 2)
        assert_same_bits(xk.copy(place(src, device).transpose(order)), src.transpose(order).copy())

    def test_a_broadcast_source(self, device):
        copy(device, np.broadcast_to(counted((40, 1)), (3, 40, 33)))
        copy(device, np.broadcast_to(counted((33,)), (40, 33)), out=COLUMNS)

    def test_the_tail_of_a_vector(self, device):
        src = normal((3, 9), "float16")
        result = copy(device, src, (4, 16), TIGHT, TIGHT, fill=-np.inf)
        assert (result[:3, :9] == src).all()
        assert np.isneginf(result).sum() == 37

    @each_shape((40, 48), (20, 70), (50, 21), (33, 41), (1, 1))
    @pytest.mark.parametrize("fill", [None, 7], ids=["keep", "fill"])
    @pytest.mark.parametrize("view", [ROWS, TIGHT, COLUMNS], ids=["rows", "tight", "columns"])
    def test_ragged_pads_and_crops(self, device, shape, fill, view):
        copy(device, counted((33, 40)), shape, view, fill=fill)

    def test_a_new_array_is_padded_with_zeros(self, device):
        src = counted((3, 5))
        assert_same_bits(xk.copy(xk.asarray(src), shape=(4, 8)), np.pad(src, [(0, 1), (0, 3)]))
        assert_same_bits(xk.copy(src[:0], shape=[2, 2], fill=9), np.full((2, 2), 9, np.uint16))

    def test_offsets_past_32_bits(self, device):
        x = normal((3, 128), "float16")
        far = rows_far_apart(device, x)
        assert_same_bits(xk.copy(far), x)
        assert_same_bits(xk.copy(far.T), x.T.copy())
        xk.copy(xk.asarray(-x), out=far)
        assert_same_bits(far[2], -x[2])


@pytest.mark.parametrize("fill", [None, 7], ids=["keep", "fill"])
class TestMaskedCopy:
    @each_shape((2, 20, 72), (20, 1), (72,), (2, 1, 1), ())
    @pytest.mark.parametrize("view", [ROWS, ODD, COLUMNS], ids=["rows", "odd", "columns"])
    def test_ragged_masks(self, device, shape, view, fill):
        copy(device, counted((2, 20, 72)), None, view, masks=view, where=coins(shape), fill=fill)

    @pytest.mark.parametrize("dtype", ["uint8", "int64"])
    def test_masks_of_other_elements(self, device, dtype, fill):
        copy(device, counted((9, 37), dtype), where=coins((9, 37)), fill=fill)

    @each_shape((3, 331, 67), (7, 3203, 3), (2, 5, 7001))
    def test_ragged_lines_of_large_dense_arrays(self, device, shape, fill):
        src, generator = counted(shape), np.random.default_rng(0)
        for masks in [
            {"lengths": generator.integers(-1, shape[2] + 2, shape[:2])},
            {"lengths": generator.integers(0, shape[1], shape[0]), "where": coins((shape[1], 1))},
            {"where": coins((shape[0], 1, shape[2]))},
        ]:
            copy(device, src, None, TIGHT, TIGHT, TIGHT, fill=fill, **masks)

    def test_any_byte_but_zero_is_true(self, device, fill):
        where = np.arange(256, dtype=np.uint8).view(bool)
        result = copy(device, counted((256,)), masks=TIGHT, where=where, fill=fill)
        assert (result[1:] == counted((256,))[1:]).all()

    @pytest.mark.parametrize("ndim", [0, 1, 2])
    @pytest.mark.parametrize("view", [ROWS, ODD, COLUMNS], ids=["rows", "odd", "columns"])
    def test_ragged_lengths(self, device, ndim, view, fill):
        shape = (3, 20, 40)
        lengths = np.asarray(np.random.default_rng(0).integers(0, shape[ndim], shape[:ndim]))
        copy(device, counted(shape), None, view, lengths=lengths, fill=fill)
        copy(device, counted(shape), None, view, view, lengths=lengths, fill=fill)

    @pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "int32", "uint32", "int64"])
    def test_lengths_out_of_range_are_clamped(self, device, dtype, fill):
        limits = np.iinfo(dtype)
        lengths = np.array([limits.min, 0, 5, 12, limits.max, limits.max // 2 + 1], dtype)
        src = counted((6, 11))
        result = copy(device, src, None, TIGHT, TIGHT, TIGHT, lengths=lengths, fill=fill)
        assert (result == src).sum(1).tolist() == [0, 0, 5, 11, 11, 11]

    def test_every_predicate_at_once(self, device, fill):
        masks = {"where": coins((4, 1, 50)), "lengths": np.array([9, 0, 3, 20])}
        copy(device, counted((3, 10, 45)), (4, 8, 50), ODD, ODD, fill=fill, **masks)

    def test_in_place(self, device, fill):
        src, where = counted((20, 75)), coins((20, 75))
        x = place(src, device, ODD)
        xk.copy(x, where=xk.asarray(where), fill=fill, out=x)
        assert_same_bits(x, src if fill is None else np.where(where, src, np.uint16(fill)))

    def test_numpy_arrays(self, device, fill):
        src, where, out = counted((6, 9)), coins((6, 9)), np.full((14, 9), 5, np.uint16)
        xk.copy(src, where=where, fill=fill, out=out[::2])
        expected = np.full((14, 9), 5, np.uint16)
        expected[::2] = fill or 5
        np.copyto(expected[:12:2], src, where=where)
        assert_same_bits(out, expected)
        assert_same_bits(
            xk.copy(src, where=where, fill=fill), np.where(where, src, np.uint16(fill or 0))
        )

    def test_any_shapes_views_and_masks(self, device, fill):
        shapes = st.tuples(st.integers(1, 3), extents, extents)

        @for_all(
            device,
            shapes=st.tuples(shapes, shapes),
            views=st.tuples(placements, placements, placements),
            varies=st.none() | st.tuples(*[st.booleans()] * 3),
            axis=st.none() | st.integers(0, 2),
        )
        def check(shapes, views, varies, axis):
            src, shape = counted(shapes[0]), shapes[1]
            where = varies and coins(np.where(varies, shape, 1))
            lengths = None
            if axis is not None:
                lengths = np.asarray(np.random.default_rng(1).integers(-2, 70, shape[:axis]))
            copy(device, src, shape, *views, where=where, lengths=lengths, fill=fill)
