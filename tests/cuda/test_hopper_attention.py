"""Hopper's attention kernels, at the sizes where their blocks go from one job to the next."""

import functools
import itertools
from typing import NamedTuple

import numpy as np
import pytest
from xkern.backends.cuda.sm90 import attention as hopper_attention
from xkern.backends.cuda.sm90.attention_tiles import SHAPES

import xkern as xk
from tests.attention import TYPES, problem
from tests.cuda.hopper_attention import force, plan_with
from tests.sweeps import sweep
from xkern.dtypes import DTYPES
from xkern.plugin import Declined
from xkern.runtime import dispatch
from xkern.runtime.devices import find_target
from xkern.testing import TIGHT, assert_same_bits, check_attention, normal, place
from xkern.testing.suite.test_attention import (
    HEADS_FIRST,
    PER_HEAD,
    attention,
    call,
    operands,
    quantized,
)
from xkern.testing.suite.test_attention_sequences import (
    WILD,
    Cache,
    check_packed,
    mla,
    offsets_of,
    paged,
    tokens_of,
)

TARGET = find_target("cuda:sm_90a")
FLOAT16, BFLOAT16, FP8_KEYS, FP8 = TYPES


class Shape(NamedTuple):
    depth: int
    width: int
    groups: int
    keys: int

    @property
    def rows(self):
        return 64 * self.groups

    def __str__(self):
        return "x".join(map(str, self))


TILES = [Shape(*dims, *each) for dims, listed in SHAPES.items() for each in listed]
# For the tests that need kernels of their own.
SOME_TILES = [
    Shape(32, 32, 1, 64),
    Shape(64, 64, 3, 96),
    Shape(128, 128, 2, 128),
    Shape(256, 256, 2, 64),
]
on_some_tiles = pytest.mark.parametrize("tile", SOME_TILES, indirect=True, ids=str)


@pytest.fixture
def device(hopper, monkeypatch):
    """The GPU, on which a call that falls to the portable kernel fails."""
    plan = hopper_attention.plan

    def insisting(*arguments):
        try:
            return plan(*arguments)
        except Declined as reason:
            pytest.fail(f"declined: {reason}")

    monkeypatch.setattr(hopper_attention, "plan", insisting)
    monkeypatch.setattr(dispatch, "_calls", {})
    return hopper


@pytest.fixture(params=TILES, ids=str)
def tile(request, device, monkeypatch):
    """Each tile, whatever the size of the problem."""
    force(monkeypatch, **request.param._asdict())
    return request.param


def test_ragged_lengths_at_the_edges_of_each_tile(device, tile):
    for step, causal in itertools.product((-1, 0, 1), (False, True)):
        arrays = operands(1, tile.rows + step, 6 * tile.keys - step, dims=tile[:2])
        attention(device, *arrays, TIGHT, causal=causal)


@pytest.mark.parametrize("window", [(400, 0), (250, None), (129, 300)], ids=str)
def test_windows_that_hide_a_first_block_from_some_rows(device, tile, window):
    attention(device, *operands(1, 400, 900, (1, 1), tile[:2]), window=window)


@pytest.mark.parametrize("jump", [12, 200, np.nan])
def test_a_late_score_far_above_the_rest(device, tile, jump):
    """The kernel guesses that there is none, and 200 overflows the weights of that guess."""
    q, k, v = operands(1, 100, 20 * tile.keys, (1, 1), tile[:2])
    q[..., :3] = k[..., :3] = 0
    q[0, 37, 0, 0] = q[0, 90, 0, 1] = tile.depth**0.5
    q[0, 60, 0, 2] = tile.depth**0.5
    k[0, tile.keys, 0, 2] = k[0, 2 * tile.keys + 5, 0, 0] = k[0, 15 * tile.keys, 0, 1] = jump
    attention(device, q, k, v)


@on_some_tiles
@pytest.mark.parametrize("scale", [1e6, 1e9, -1e15])
def test_huge_scores_pick_the_best_key(device, tile, scale):
    q, k, v = operands(1, 100, 12 * tile.keys, (1, 1), tile[:2], dtype="float16")
    attention(device, q, k, v, scale=scale, causal=True)


@pytest.mark.parametrize(
    ("keys", "options"), [(7, {}), (600, {"causal": True}), (300, {"window": (40, 9)})], ids=str
)
def test_a_block_takes_job_after_job(device, tile, keys, options):
    q, k, v = operands(17, 200, keys, (8, 2), (tile.depth - 8, tile.width - 8))
    out, lse = call(xk.attention, device, (q, k, v), v.shape[-1], HEADS_FIRST, **options)
    assert not np.isnan(out).any()
    check_attention(out[::8], lse[::8], q[::8], k[::8], v[::8], **options)


@on_some_tiles
@pytest.mark.parametrize("group", [2, 7, 64])
def test_ragged_tiles_of_packed_heads(device, tile, monkeypatch, group):
    force(monkeypatch, packs=True, **tile._asdict())
    attention(device, *operands(2, 37, 300, (2 * group, 2), tile[:2]), TIGHT, causal=True)


@pytest.mark.parametrize("tile", SOME_TILES[:1] + SOME_TILES[2:], indirect=True, ids=str)
@pytest.mark.parametrize("packs", [False, True])
@pytest.mark.parametrize("options", [{"causal": True}, {"window": (700, 10)}], ids=str)
def test_ragged_splits(device, tile, monkeypatch, packs, options):
    force(monkeypatch, packs=packs, splits=True, **tile._asdict())
    for queries, keys in ((50, 3000), (700, 900)):
        attention(device, *operands(1, queries, keys, (3, 1), tile[:2]), TIGHT, **options)


@pytest.mark.parametrize("groups", [1, 2])
def test_ragged_splits_of_packed_queries_over_pages(device, monkeypatch, groups):
    force(monkeypatch, packs=True, splits=True, groups=groups)
    cache = Cache([3000, 77, 0, 190], 16, (2, 128), (2, 128))
    q, offsets = normal((80, 10, 128), "bfloat16"), offsets_of([1, 70, 2, 0], 3)
    out, lse = cache.call(xk.paged_attention, device, q, 128, TIGHT, q_offsets=offsets, causal=True)
    check_packed(out, lse, q, offsets, cache.keys_of, causal=True)
    assert not out[np.r_[:3, 76:80]].any()


def test_one_query_in_each_of_many_short_sequences(device):
    attention(device, *operands(100, 1, 70, (8, 4)), TIGHT)
    cache = Cache(np.arange(0, 300, 3), 16, (4, 64), (4, 64))
    paged(device, cache, normal((100, 1, 8, 64), "bfloat16"), TIGHT, sequences=range(0, 100, 9))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("softcap", [None, 30.0])
def test_scores_that_keep_rising(device, dtype, softcap):
    q, k, v = operands(1, 130, 1700, dims=(128, 128), dtype=dtype)
    rising = (k * np.linspace(0, 12, 1700)[:, None, None]).astype(dtype)
    attention(device, q, rising, v, softcap=softcap)


def test_16_bit_queries_over_fp8_keys(device):
    q, k, v = operands(2, 150, 600, (4, 2), (128, 128), "float16")
    attention(device, q, quantized(k, block=PER_HEAD), quantized(v), HEADS_FIRST, causal=True)


@on_some_tiles
def test_fp8_with_scales_of_any_sign(device, tile):
    q, k, v = (quantized(x, block=PER_HEAD) for x in operands(2, 150, 600, (3, 3), tile[:2]))
    k.scale[..., 0, :], k.scale[..., 1, :] = 0, -k.scale[..., 1, :]
    attention(device, q, k, v, TIGHT)


def test_128k_tokens(device):
    q, k, v = operands(1, 2**17, 2**17, (1, 1), (128, 128))
    out, lse = call(xk.attention, device, (q, k, v), 128, TIGHT, causal=True)
    for end in (130, 70001, 2**17):
        rows = slice(end - 4, end)
        check_attention(
            out[:, rows], lse[..., rows], q[:, rows], k[:, :end], v[:, :end], causal=True
        )


def test_the_bits_do_not_depend_on_which_block_takes_a_job(device):
    arrays = [place(each, device) for each in operands(8, 700, 700, (16, 4), (128, 128))]
    first = xk.attention(*arrays, causal=True).numpy()
    for _ in range(5):
        assert_same_bits(xk.attention(*arrays, causal=True).numpy(), first)


def test_the_bits_of_a_row_do_not_depend_on_its_neighbours(device):
    q, k, v = operands(3, 128, 2000, (32, 1), (128, 128))
    wild = q.copy()
    wild[:, 1::2] *= 40
    first, second = (call(xk.attention, device, (x, k, v), 128)[0] for x in (q, wild))
    assert_same_bits(first[:, ::2], second[:, ::2])


def packed(device, x, q_offsets, kv_offsets, sequences, **options):
    offsets = {"q_offsets": q_offsets, "kv_offsets": kv_offsets}
    out, lse = call(xk.attention, device, (x, x, x), x.shape[-1], TIGHT, **offsets, **options)
    check_packed(
        out,
        lse,
        x,
        q_offsets,
        lambda index: [tokens_of(x, kv_offsets, index)] * 2,
        sequences,
        **options,
    )


@pytest.mark.parametrize("dim", [64, 128, 256])
def test_ragged_packed_sequences_between_others_of_nan(device, dim):
    offsets = offsets_of([300, 5, 0, 70, 1, 128, 128, 3, 193, 90] * 2, start=3)
    x = normal((offsets[-1] + 200, 8, dim), "bfloat16")
    for first, end in zip([0, *offsets[1::2]], [*offsets[:-1:2], None], strict=True):
        x[first:end] = np.nan
    packed(device, x, offsets, offsets, range(0, 20, 2), causal=True)


@pytest.mark.parametrize("wild", WILD)
def test_ragged_offsets_out_of_range_touch_nothing_outside(device, wild):
    good, x = offsets_of([140, 230, 20, 110]), normal((500, 2, 128), "bfloat16")
    for index in (0, 2, 4):
        bad = good.copy()
        bad[index] = wild
        packed(device, x, good, bad, {0, 1, 2, 3} - {index - 1, index})
        packed(device, x, bad, good, ())


@pytest.mark.parametrize("page_size", [8, 16, 64, 256])
@pytest.mark.parametrize("dim", [64, 128])
def test_ragged_prefill_over_pages(device, page_size, dim):
    cache = Cache([0, 70, 256, 333], page_size, (2, dim), (2, dim))
    paged(device, cache, normal((4, 70, 32, dim), "bfloat16"), TIGHT, causal=True)


@pytest.mark.parametrize("wild", WILD)
def test_ragged_pages_out_of_range_harm_no_other_sequence(device, wild):
    cache = Cache([300, 77, 130, 50], 16, (2, 128), (2, 128))
    cache.lengths[1] = cache.table[2, 1] = wild
    paged(device, cache, normal((4, 64, 32, 128), "bfloat16"), TIGHT, sequences=(0, 3))


@pytest.mark.parametrize("page_size", [8, 32, 256])
@pytest.mark.parametrize("options", [{"causal": True}, {"causal": True, "softcap": 5.0}], ids=str)
def test_ragged_mla_with_several_tiles_of_rows(device, page_size, options):
    cache = Cache([1, 64, 0, 1500, 129], page_size, (576,), dtype="float16")
    mla(device, cache, normal((5, 3, 48, 576), "float16"), TIGHT, **options)


@pytest.mark.parametrize("left", [60, 100, 171])
def test_pages_before_the_window_may_hold_nan(device, left):
    cache = Cache([700, 70, 256, 333], 16, (2, 128), (2, 128))
    cache.give_away(0, 700 - 70 - left)
    q = normal((4, 70, 32, 128), "bfloat16")
    paged(device, cache, q, sequences=(0,), window=(left, 0))
    latent = Cache([1500, 300], 16, (576,))
    latent.give_away(0, 1500 - 2 - left)
    mla(device, latent, normal((2, 2, 16, 576), "bfloat16"), sequences=(0,), window=(left, 0))


def test_huge_scores_in_mla(device):
    cache = Cache([700, 90], 64, (576,), dtype="float16")
    mla(device, cache, normal((2, 1, 20, 576), "float16"), TIGHT, scale=1e9)


def test_a_narrow_latent_cache_under_many_queries(device):
    q = normal((2, 64, 20, 192), "bfloat16")
    mla(device, Cache([300, 70], 64, (192,)), q, TIGHT, 96, causal=True)


@pytest.mark.parametrize("batch", [500, 1100], ids=["split", "too many to split"])
def test_ragged_mla_of_many_sequences(device, batch):
    lengths = np.random.default_rng(0).integers(0, 20, batch)
    lengths[::50] = 400
    q = normal((batch, 1, 5, 576), "bfloat16")
    mla(device, Cache(lengths, 16, (576,)), q, TIGHT, sequences=range(0, batch, 25))


def classes():
    """Each tile with some of the options that need registers, and MLA."""
    masks = itertools.cycle([DTYPES["bool"], DTYPES["float16"], None])
    for tile, mask in zip(TILES, masks, strict=False):
        has_room = tile.depth < (128 if tile.groups > 2 else 192)
        options = {"page": 16, "softcap": 30.0, "mask": mask if has_room else None}
        sizes = 1, 256, 8192, (8, 8), tile[:2]
        wanted = {"splits": tile.groups == 1, **tile._asdict()}
        yield functools.partial(plan_with, problem(*sizes, FLOAT16, **options), **wanted)
    for each in (
        problem(2, 8192, 8192, (16, 16), (128, 128)),
        problem(2, 8192, 8192, (16, 16), (128, 128), FP8),
        problem(2, 1, 4096, (16, 1), (576, 512), softcap=30.0),
        problem(4096, 1, 64, (128, 1), (576, 512), FLOAT16),
    ):
        yield functools.partial(hopper_attention.plan, each)


@pytest.mark.parametrize("turn", sweep(range(len(TILES) + 4), always=[len(TILES), len(TILES) + 2]))
def test_no_kernel_spills(turn):
    steps = list(classes())[turn](TARGET).steps
    (step,) = (each for each in steps if each.kernel.name.endswith("_sm90"))
    assert step.geometry.shared_bytes <= TARGET.shared_bytes
    assert step.kernel.inspect(TARGET).scratch_bytes == 0


@pytest.mark.parametrize(
    ("reason", "declined"),
    [
        ("takes no mask", problem(2, 1, 512, (16, 1), (576, 512), mask=DTYPES["bool"])),
        ("does not take", problem(2, 512, 512, (8, 8), (64, 64), (DTYPES["float8_e4m3fnuz"],) * 2)),
        ("do not pay", problem(2, 64, 512, (8, 8), (64, 64), FP8_KEYS)),
        ("widens", problem(2, 512, 512, (8, 8), (64, 64), FP8, page=16)),
        ("pages of fewer", problem(2, 512, 512, (8, 8), (64, 64), page=4)),
        ("rows are not aligned", problem(2, 512, 512, (8, 8), (64, 60))),
        ("cache's rows", problem(2, 512, 512, (8, 8), (60, 64), page=16)),
        ("few queries", problem(64, 4, 4096, (8, 8), (64, 64))),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_what_is_left_to_the_portable_kernel(reason, declined):
    with pytest.raises(Declined, match=reason):
        hopper_attention.plan(declined, TARGET)


@pytest.mark.parametrize(
    ("words", "sizes"),
    [
        ("hopper 64 rows by", (256, 32, 32, (12, 12), (64, 64))),
        ("of 4 heads", (32, 16, 4096, (32, 8), (128, 128))),
        ("keys split", (1, 128, 32768, (2, 2), (64, 64))),
        ("hopper", (1, 100, 1024, (12, 12), (64, 64), FP8)),
    ],
    ids=["short sequences", "few queries", "few tiles", "a chunk of FP8 queries"],
)
def test_the_plan_suits_the_shape(words, sizes):
    assert words in hopper_attention.plan(problem(*sizes), TARGET).summary
