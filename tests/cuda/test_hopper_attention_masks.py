"""Masks on Hopper's attention kernel: surveyed booleans, and biases that TMA loads."""

import numpy as np
import pytest

import xkern as xk
from tests.cuda.hopper_attention import force
from xkern.testing import COLUMNS, ROWS, TIGHT, Placement, check_attention, normal, place
from xkern.testing.suite.test_attention import attention, operands
from xkern.testing.suite.test_attention_sequences import Cache, paged

QUERIES, KEYS = 203, 777
QUERY, KEY = np.arange(QUERIES)[:, None], np.arange(KEYS)
CENTRE = QUERY + KEYS - QUERIES
PATTERNS = {
    "right padding": np.reshape([KEYS, 0, 128, 300], (4, 1, 1, 1)) > KEY,
    "causal and left padding": (KEY <= CENTRE)
    & (np.reshape([0, 1, 256, 700], (4, 1, 1, 1)) <= KEY),
    "sinks and a window": (KEY < 130) | (abs(KEY - CENTRE) < 40),
    "one hole": (KEY != 400) | (QUERY != 77),
    "one key": (KEY == KEYS - 1) & (QUERY == QUERIES - 1),
}
WAYS = {
    "two groups": {"groups": 2, "keys": 128, "packs": False},
    "one group": {"groups": 1, "keys": 64},
    "packed and split": {"groups": 2, "keys": 128, "packs": True, "splits": True},
}


@pytest.fixture(params=WAYS)
def device(request, hopper, monkeypatch):
    force(monkeypatch, **WAYS[request.param])
    return hopper


def mask_of(visible, dtype):
    if dtype == "bool":
        return visible
    return np.where(visible, normal(visible.shape, "float32"), -np.inf).astype(dtype)


@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize("dtype", ["bool", "bfloat16"])
def test_ragged_patterns(device, pattern, dtype):
    mask = mask_of(PATTERNS[pattern], dtype)
    attention(device, *operands(4, QUERIES, KEYS, (6, 2)), TIGHT, mask=mask)


@pytest.mark.parametrize("dtype", ["bool", "bfloat16"])
@pytest.mark.parametrize(
    "view", [ROWS, COLUMNS, Placement(steps=(-1, -2))], ids=["rows", "columns", "backwards"]
)
def test_ragged_views_of_a_mask_within_a_window(device, dtype, view):
    q, k, v = operands(1, QUERIES, 768, (6, 2))
    visible = np.random.default_rng(0).random((QUERIES, 768)) < 0.7
    mask = mask_of(visible, dtype)
    arrays = (place(each, device) for each in (q, k, v))
    out = xk.attention(*arrays, mask=place(mask, device, view), window=(400, 3))
    check_attention(out.numpy(), None, q, k, v, mask=mask, window=(400, 3))


@pytest.mark.parametrize("dtype", ["bool", "bfloat16"])
@pytest.mark.parametrize("scale", [None, 0.0, -0.3])
def test_a_mask_hides_keys_that_are_not_numbers(device, dtype, scale):
    q, k, v = operands(1, QUERIES, KEYS, (6, 2))
    k[:, 5], k[:, 300], k[:, 500] = np.nan, np.inf, np.nan
    visible = (KEY != 5) & (KEY != 300) & ((KEY != 500) | (QUERY == 9))
    mask = mask_of(visible, dtype)
    out, _ = attention(device, q, k, v, mask=mask, scale=scale)
    assert np.isnan(out).any((0, 2, 3)).nonzero()[0].tolist() == [9]


@pytest.mark.parametrize("dtype", ["bool", "bfloat16"])
def test_ragged_masks_of_each_head(hopper, dtype):
    visible = np.random.default_rng(0).random((6, QUERIES, KEYS)) < 0.5
    mask = mask_of(visible, dtype)
    attention(hopper, *operands(2, QUERIES, KEYS, (6, 2)), TIGHT, mask=mask)


def test_rows_masked_by_the_least_float(device):
    mask = np.zeros((QUERIES, KEYS), np.float32)
    mask[::3] = mask[1::3, :500] = mask[2::3, 100:] = np.finfo(np.float32).min
    attention(device, *operands(2, QUERIES, KEYS, (6, 2)), mask=mask)


@pytest.mark.parametrize("dtype", ["bool", "float16", "float32"])
@pytest.mark.parametrize("dims", [(128, 128), (192, 128), (256, 256)], ids=str)
def test_ragged_wide_heads_with_a_cap(hopper, monkeypatch, dims, dtype):
    force(monkeypatch, groups=2, splits=False)
    visible = PATTERNS["causal and left padding"][2:]
    mask = mask_of(visible, dtype)
    arrays = operands(2, QUERIES, KEYS, (2, 1), dims, "float16")
    attention(hopper, *arrays, TIGHT, mask=mask, softcap=3.0)


@pytest.mark.parametrize("dtype", ["bool", "bfloat16"])
def test_a_block_takes_masked_job_after_job(hopper, monkeypatch, dtype):
    force(monkeypatch, **WAYS["two groups"])
    visible = np.arange(300) < np.arange(0, 320, 8).reshape(-1, 1, 1, 1)
    mask = mask_of(visible, dtype)
    attention(hopper, *operands(40, 40, 300, (8, 8)), mask=mask)


def test_ragged_masks_over_pages(hopper, monkeypatch):
    force(monkeypatch, **WAYS["one group"])
    cache = Cache([600, 0, 77], 16, (2, 64), (2, 64))
    mask = np.random.default_rng(0).random((3, 1, 70, 16 * cache.table.shape[1])) < 0.5
    paged(hopper, cache, normal((3, 70, 4, 64), "bfloat16"), TIGHT, mask=mask, causal=True)
