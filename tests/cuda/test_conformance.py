"""The suite on the GPU's own kernels, and on those of older architectures, built as PTX."""

import pytest

from tests.cuda.architectures import built_for
from tests.products import (
    KINDS,
    LAYOUTS,
    UNTILED,
    WORDS,
    Call,
    calls_in_words,
    check_every_code,
    check_every_tile,
    check_untiled,
)
from xkern.dtypes import FP8_TYPES
from xkern.plans.matmul import Config
from xkern.testing.suite import *
from xkern.testing.suite.test_accumulator import TestAccumulator  # noqa: F401

pytestmark = pytest.mark.usefixtures("gpu")


device = device_fixture("native", "sm_75", "sm_80", "sm_89", find=built_for)

TestAttention = TestFp8Attention = TestPackedAttention = None  # In test_attention.py.
TestPagedAttention = TestMlaDecode = None


def test_the_setting_builds_ptx_for_its_architecture():
    target = built_for("sm_75").target
    assert (target.arch, target.async_copy) == ("sm_75", False)
    assert "compute_75" in target.compiler.identity()


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize(("turn", "arch"), list(enumerate(["native", "sm_75", "sm_80", "sm_89"])))
def test_every_portable_tile(name, turn, arch):
    check_every_tile(built_for(arch), KINDS[name], turn)


@pytest.mark.parametrize(("name", "read_bytes"), WORDS)
def test_lines_that_are_aligned_to_words(name, read_bytes):
    device = built_for("native")
    for call, config in calls_in_words(name, read_bytes, device.target):
        call.check(device, config)


@pytest.mark.parametrize("layouts", [LAYOUTS[1], LAYOUTS[2]], ids=["nt", "tn"])
def test_doubles_are_summed_across_many_turns_of_the_loop(layouts):
    """A compiler has left out the wait between one turn's last product and the next one's first."""
    device = built_for("native")
    kind = KINDS["float64"]
    for tile in Call(kind, 8, 8, 8).tiles(device.target, chunked=True):
        Call(kind, 72, 58, 441, layouts).check(device, Config(tile))


@pytest.mark.parametrize("name", UNTILED)
def test_ragged_patches_with_no_tile(name):
    check_untiled(built_for("native"), name)


@pytest.mark.parametrize("dtype", [*(each.name for each in FP8_TYPES), "int8"])
@pytest.mark.parametrize(("arch", "activations"), [("native", "bfloat16"), ("sm_80", "float16")])
def test_widened_weights_keep_their_values(arch, activations, dtype):
    check_every_code(built_for(arch), activations, dtype)
