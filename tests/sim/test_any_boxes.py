"""Arrays that lie in any way, through any of the boxes and parts that a planner might pick."""

import math
import random

import pytest

from tests.sim.test_copy_boxes import dequantize
from tests.stress.steering import boxes, planned_by
from xkern.testing import Placement, integers, normal
from xkern.testing.suite import device_fixture
from xkern.testing.suite.test_copy import coins, copy, counted
from xkern.testing.suite.test_quantize import quantize, varied
from xkern.testing.suite.test_reduce import allreduce, reduce
from xkern.testing.suite.test_softmax import softmax

device = device_fixture("sim:gfx1100")
each_seed = pytest.mark.parametrize("seed", range(12))


def drawn(seed):
    """A source of further choices, a shape and three placements."""
    draw = random.Random(seed)
    weights = [draw.random() for _ in range(draw.randint(2, 5))]
    shape = tuple(max(2, math.ceil(20000 ** (each / sum(weights)))) for each in weights)

    def placement():
        return Placement(
            order=tuple(draw.sample(range(-len(shape), 0), len(shape))),
            steps=tuple(draw.choices([1, -1, 2], [14, 1, 1], k=len(shape))),
            pitch=draw.choice(["dense", "dense", "odd", "aligned"]),
            offset=draw.choice([0, 0, 1, 5]),
            margin=draw.choice([0, 1024]),
        )

    return draw, shape, [placement() for _ in range(3)]


def any_block(draw):
    return tuple(draw.choices([1, 1, None, 3, 32, 128], k=2))


def any_padding_and_mask(draw, shape):
    padded = tuple(extent + draw.choice([0, 0, 1, extent]) for extent in shape)
    return padded, coins([draw.choice([1, extent]) for extent in padded])


@each_seed
def test_softmax(device, seed):
    draw, shape, views = drawn(seed)
    with planned_by(boxes(whole_lines=seed % 3 > 0, seed=seed)):
        softmax(device, normal(shape, "bfloat16"), *views[:2], axis=draw.randrange(len(shape)))


@each_seed
def test_allreduce(device, seed):
    draw, shape, views = drawn(100 + seed)
    with planned_by(boxes(seed=seed)):
        allreduce(device, integers(shape, "float32"), "sum", draw.choice([None, 7, 32]), *views[:2])


@each_seed
def test_reduce(device, seed):
    draw, shape, views = drawn(500 + seed)
    with planned_by(boxes(seed=seed)):
        reduce(device, integers(shape, "float32"), "sum", draw.randrange(len(shape)), *views[:2])


@each_seed
def test_quantize(device, seed):
    draw, shape, views = drawn(200 + seed)
    with planned_by(boxes(seed=seed)):
        quantize(device, varied(shape), any_block(draw), *views)


@each_seed
def test_dequantize(device, seed):
    draw, shape, views = drawn(300 + seed)
    with planned_by(boxes(seed=seed)):
        dequantize(device, shape, any_block(draw), *views)


@each_seed
def test_masked_and_padded_copy(device, seed):
    draw, shape, views = drawn(400 + seed)
    padded, where = any_padding_and_mask(draw, shape)
    with planned_by(boxes(seed=seed)):
        copy(device, counted(shape), padded, *views, where=where, fill=3)
