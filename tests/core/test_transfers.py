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
