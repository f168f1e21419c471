"""Arrays that lie in any way, cut into pieces."""

import numpy as np
import pytest

import xkern as xk
from tests.sim.test_any_boxes import any_block, any_padding_and_mask, drawn
from tests.sim.test_copy_boxes import dequantize
from xkern.testing import integers, normal
from xkern.testing.suite import device_fixture
from xkern.testing.suite.test_copy import coins, copy, counted
from xkern.testing.suite.test_quantize import quantize, varied
from xkern.testing.suite.test_reduce import allreduce, reduce
from xkern.testing.suite.test_softmax import softmax

pytestmark = pytest.mark.usefixtures("small_pieces")

device = device_fixture("cpu")
each_seed = pytest.mark.parametrize("seed", range(24))
FLOATS = ["float16", "bfloat16", "float32", "float64"]
OPERATORS = ["sum", "max", "min", "absmax"]


@each_seed
def test_softmax(device, seed):
    draw, shape, views = drawn(seed)
    options = {
        "axis": draw.randrange(len(shape)),
        "scale": draw.choice([1.0, 0.3, -2.0, 0.0]),
        "softcap": draw.choice([None, 5.0]),
        "log": draw.choice([False, True]),
    }
    x = normal(shape, draw.choice(FLOATS))
    x[coins(shape)] = -np.inf
    softmax(device, x, *views[:2], **options)


@each_seed
def test_allreduce(device, seed):
    draw, shape, views = drawn(100 + seed)
    x = integers(shape, draw.choice(FLOATS))
    allreduce(device, x, draw.choice(OPERATORS), draw.choice([None, 1, 7, 32]), *views[:2])


@each_seed
def test_reduce(device, seed):
    draw, shape, views = drawn(200 + seed)
    axes = tuple(draw.sample(range(len(shape)), draw.randint(1, len(shape))))
    x = integers(shape, draw.choice(FLOATS))
    reduce(device, x, draw.choice(OPERATORS), axes, *views[:2])


@each_seed
def test_quantize(device, seed):
    draw, shape, views = drawn(300 + seed)
    quantize(device, varied(shape), any_block(draw), *views)


@each_seed
def test_dequantize(device, seed):
    draw, shape, views = drawn(400 + seed)
    dequantize(device, shape, any_block(draw), *views)


@each_seed
def test_masked_and_padded_copy(device, seed):
    draw, shape, views = drawn(500 + seed)
    padded, where = any_padding_and_mask(draw, shape)
    axis = draw.randrange(len(shape))
    lengths = np.random.default_rng(seed).integers(-1, shape[axis] + 2, padded[:axis])
    masks = draw.choice(
        [{"where": where}, {"lengths": lengths}, {"where": where, "lengths": lengths}]
    )
    copy(device, counted(shape), padded, *views, fill=draw.choice([None, 0, 3]), **masks)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "int64", "uint64"])
def test_the_extremes_of_any_type_of_lengths_are_clamped_in_every_piece(device, dtype):
    lengths = np.array([np.iinfo(dtype).min, 100, np.iinfo(dtype).max], dtype)
    kept = xk.copy(np.ones((3, 9000), np.float32), lengths=lengths)
    expected = [min(max(length, 0), 9000) for length in lengths.tolist()]
    assert (kept == (np.arange(9000) < np.array(expected)[:, None])).all()


@pytest.mark.parametrize("call", [xk.softmax, xk.quantize, lambda x: xk.reduce(x, "absmax")])
@pytest.mark.parametrize("shape", [(50, 100), (2, 9000)], ids=["held", "reread"])
def test_an_input_that_needs_no_widening_is_left_as_it_was(device, call, shape):
    x = normal(shape, "float32")
    call(x)
    assert (x == normal(shape, "float32")).all()


@pytest.mark.parametrize("shape", [(513, 64), (5000, 1), (2, 9000)], ids=str)
def test_a_sum_of_negative_zeros_is_zero(device, shape):
    x = np.full(shape, -0.0, np.float32)
    assert not np.signbit(xk.reduce(x)).any() and not np.signbit(xk.allreduce(x)).any()
    assert np.signbit(x).all()


def test_a_sum_of_many_parts_does_not_drift(device, monkeypatch):
    monkeypatch.setattr("xkern.backends.cpu.pieces.PIECE_ELEMENTS", 64)
    total = xk.reduce(np.full(400_000, 0.1, np.float32))
    np.testing.assert_allclose(total, 40_000, 1e-6)
