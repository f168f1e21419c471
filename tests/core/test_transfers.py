"""Device memory that is kept for reuse, and the copies to and from it."""

import ctypes
import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import xkern as xk
from xkern.arrays import reserve
from xkern.plans import staging
from xkern.testing import assert_same_bits, check_matmul, integers


@pytest.fixture
def device(toy):
    """It notes the size of each copy, and of each block of its memory that is still in use."""
    device = xk.devices()[0]
    allocate, upload = device.allocate, device.upload
    device.uploads, device.blocks, device.capacity = [], weakref.WeakValueDictionary(), 2**40
    device.in_use = lambda: sum(block.nbytes for block in device.blocks.values())

    def counted(nbytes):
        if device.in_use() + nbytes > device.capacity:
            raise xk.DeviceError("out of memory")
        pointer, device.blocks[pointer] = allocation = allocate(nbytes)
        return allocation

    device.allocate = counted
    device.upload = lambda *copy: (device.uploads.append(copy), upload(*copy))
    return device


def test_a_block_is_used_again_only_once_its_last_view_has_gone(device):
    first = xk.asarray(np.ones(100, np.float32))
    pointer, view = first.pointer, first[50:]
    del first
    second = xk.asarray(np.zeros(100, np.float32))
    assert second.pointer != pointer and (view.numpy() == 1).all()
    del view
    assert xk.asarray(np.zeros(100, np.float32)).pointer == pointer


def test_a_block_that_was_in_a_cycle_is_still_there_for_its_next_user(device):
    cycle = [xk.asarray(np.ones(100, np.float32))]
    cycle.append(cycle)
    del cycle
    gc.collect()
    array = xk.asarray(np.ones(100, np.float32))
    assert array.pointer in device.blocks


def test_what_is_kept_is_bounded_and_goes_back_when_memory_runs_out(device):
    for size in range(2**22, 2**22 + 40):
        arrays = [reserve.allocator(device, size)() for _ in range(6)]
    del arrays
    assert 0 < device.in_use() <= reserve.MOST_BYTES
    device.capacity = device.in_use()
    assert reserve.allocator(device, device.capacity)()
    with pytest.raises(xk.DeviceError, match="out of memory"):
        reserve.allocator(device, device.capacity + 1)()


def test_a_permuted_array_goes_up_as_it_lies_and_a_broadcast_one_once(device):
    a = integers((3, 5, 7), "float16").swapaxes(0, 1)
    b = np.broadcast_to(integers((7, 8), "float16")[:, ::2], (5, 7, 4))
    check_matmul(xk.matmul(a, b), a, b)
    (_, source, _), (_, _, nbytes), *_ = device.uploads
    assert source == a.ctypes.data and nbytes == b[0].nbytes


@pytest.mark.parametrize("nbytes", [999, 1000, 4096, 4097, 10_001])
def test_staged_copies_move_every_byte_and_no_other(monkeypatch, nbytes):
    for name, size in {"LEAST_BYTES": 1000, "BUFFER_BYTES": 4096, "_LEAST_PART": 256}.items():
        monkeypatch.setattr(staging, name, size)
    pinned = np.empty(staging.BUFFER_BYTES, np.uint8)
    copies = staging.Staging(lambda _: pinned.ctypes.data, ctypes.memmove, ctypes.memmove)

    def there_and_back(seed):
        values = integers([nbytes + 1], "int8", seed, limit=100)
        there, back = np.zeros((2, nbytes + 1), np.int8)
        copies.upload(there.ctypes.data, values.ctypes.data, nbytes)
        there[-1] += 1
        copies.download(back.ctypes.data, there.ctypes.data, nbytes)
        assert_same_bits(back[:-1], values[:-1])
        assert (there[-1], back[-1]) == (1, 0)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(there_and_back, range(8)))


def test_a_staged_copy_outlasts_the_main_thread(python):
    script = """
        import ctypes, threading, numpy as np
        from xkern.plans import staging

        pinned, back = np.zeros((2, staging.LEAST_BYTES), np.uint8)
        there, begun = np.ones_like(back), threading.Event()

        def download(*copy):
            begun.set()
            threading.main_thread().join()
            ctypes.memmove(*copy)

        def work():
            copies = staging.Staging(lambda _: pinned.ctypes.data, ctypes.memmove, download)
            copies.download(back.ctypes.data, there.ctypes.data, there.nbytes)
            print(back.all())

        threading.Thread(target=work).start()
        begun.wait()
    """
    assert python(script) == "True"


@pytest.mark.parametrize(("step", "travels"), [(2, 2), (64, 1)])
def test_gaps_travel_only_where_that_is_quicker_than_packing(device, step, travels):
    x = integers((64, 1024 * step), "float16")[:, ::step]
    assert_same_bits(xk.copy(x), x)
    ((_, _, nbytes), *_) = device.uploads
    assert round(nbytes / x.nbytes) == travels


CACHES = {
    "dense": lambda cache: cache,
    "heads before slots": lambda cache: cache.swapaxes(1, 2).copy().swapaxes(1, 2),
    "heads first": lambda cache: cache.swapaxes(0, 2).copy().swapaxes(0, 2),
    "half of a wider array": lambda cache: np.stack([cache, cache], 1)[:, 1],
    "reversed": lambda cache: cache[::-1].copy()[::-1],
    "one page repeated": lambda cache: np.broadcast_to(cache[0], cache.shape),
}
# Shared pages, pages that do not exist, and lengths below 0 and past the table.
TABLE = np.array([[30, 2, 17], [30, 99, -1], [9, -7, 2**31 - 1], [5, 5, 5], [39, 0, 12]])
LENGTHS = np.array([130, 3, 100, -4, 2**31 - 1])


@pytest.fixture
def spoiled(device):
    """Its new memory is all NaN."""
    allocate = device.allocate

    def allocate_nan(nbytes):
        allocation = allocate(nbytes)
        ctypes.memset(allocation.pointer, 0xFF, nbytes)
        return allocation

    device.allocate = allocate_nan
    return device


@pytest.mark.parametrize("integer", [np.int32, np.int64])
@pytest.mark.parametrize("layout", CACHES)
def test_only_the_slots_in_use_of_a_paged_cache_go_up(spoiled, layout, integer):
    q = integers((5, 1, 4, 256), "float16")
    k, v = (CACHES[layout](integers((40, 64, 4, 256), "float16", seed)) for seed in (1, 2))
    arrays = q, k, v, TABLE.astype(integer), LENGTHS.astype(integer)
    result = xk.paged_attention(*arrays)
    with xk.use("cpu"):
        assert_same_bits(result, xk.paged_attention(*arrays))
    if layout != "heads first":
        assert sum(nbytes for *_, nbytes in spoiled.uploads) < k.nbytes / 2


@pytest.mark.parametrize("keys", [0, 70, 640])
def test_a_latent_cache_goes_up_in_one_copy_if_its_slots_in_use_adjoin(spoiled, keys):
    q, cache = integers((1, 1, 2, 576), "float16"), integers((10, 64, 576), "float16", 1)
    arrays = q, cache, np.arange(10)[None], np.array([keys])
    result = xk.mla_decode(*arrays, scale=0.01)
    with xk.use("cpu"):
        assert_same_bits(result, xk.mla_decode(*arrays, scale=0.01))
    copies = [nbytes for _, source, nbytes in spoiled.uploads if source == cache.ctypes.data]
    assert copies == [keys * cache[0, 0].nbytes] * bool(keys)


def test_pages_are_not_counted_for_unused_ends_that_would_travel_anyway(device):
    q, cache = integers((64, 1, 8, 64), "float16"), integers((128, 16, 8, 64), "float16", 1)
    table = np.arange(128).reshape(64, 2)
    xk.paged_attention(q, cache, cache.copy(), table, np.full(64, 17))
    copies = [nbytes for _, source, nbytes in device.uploads if source == cache.ctypes.data]
    assert copies == [cache.nbytes]


@pytest.mark.parametrize(
    ("mebibytes", "step", "count", "is_joined"),
    [(3, 4, 20, True), (1, 4, 20, False), (3, 4, 4, False), (30, 40, 3, False), (1, 1, 0, False)],
    ids=["mostly used", "mostly gaps", "too small to stage", "each is staged", "none"],
)
def test_parts_go_up_as_one_where_staging_gains_more_than_the_gaps_cost(
    mebibytes, step, count, is_joined
):
    parts = [(at << 20, at + mebibytes << 20) for at in range(step, step * (count + 1), step)]
    joined = staging.Staging(None, None, None).joined(parts)
    assert joined == ([(step << 20, step * count + mebibytes << 20)] if is_joined else parts)
