"""Verdicts on arrays too large to allocate. Their views are only address arithmetic."""

import numpy as np
import pytest

from xkern.dtypes import float32
from xkern.layout import Layout
from xkern.runtime.overlap import overlap_check


def check(x, out):
    layouts = [Layout.of_numpy(each, float32) for each in (x, out)]
    overlap_check(["x", "out"], layouts, [1])([x.ctypes.data, out.ctypes.data])


def test_large_slices_with_different_steps_are_told_apart():
    whole = Layout.dense((776, 993, 1155), float32).view(1 << 40)
    out = whole[1:, 1::2, ::5]
    for _ in range(2):
        check(whole[:, ::14], out)
        with pytest.raises(ValueError, match="out overlaps x"):
            check(whole[:, ::7], out)


def test_strides_too_irregular_to_judge_are_named_as_the_cause():
    strides = np.random.default_rng(0).integers(10**12, 2 * 10**12, (2, 4)).tolist()
    x, out = (Layout((40,) * 4, tuple(each), float32) for each in strides)
    with pytest.raises(ValueError, match=r"out and x .* too irregular to tell"):
        overlap_check(["x", "out"], [x, out], [1])([4, 0])
