"""What a server does: threads on their own streams, children, and a million calls."""

import contextlib
import gc
import mmap
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import xkern as xk
from xkern.arrays import reserve
from xkern.runtime import dispatch
from xkern.testing import integers, normal

pytestmark = pytest.mark.thorough

THREADS = 8


def calls_with_scratch(x, table, lengths):
    """On a GPU most of these take scratch, a cluster or a tensor map."""
    heads, pages = x.reshape(1, -1, 32, 128), x.reshape(-1, 16, 2, 128)
    latent = x.reshape(-1, 16, 576)
    q, qt = xk.quantize_with_transpose(x)
    return [
        xk.matmul(x, x.T),
        *xk.matmul_reduce_k(x[:40], x.T, split_k=16),
        xk.matmul(q, q.T),
        xk.dequantize(qt),
        xk.reduce(x, axis=None),
        xk.allreduce(x, width=100),
        xk.softmax(x.reshape(2, -1)),
        xk.copy(x.T[1:]),
        xk.convert(x, "int8"),
        xk.dequantize(xk.quantize(x)),
        xk.attention(heads, heads, heads, causal=True),
        xk.paged_attention(pages[:1, :1], pages, pages, table, lengths),
        xk.mla_decode(latent[None, :1], latent, table, lengths, scale=0.1),
    ]


def test_eight_threads_on_their_own_streams_get_what_one_gets(torch, device, in_full):
    rounds, shape, pages = (100, (256, 9216), 200) if in_full else (3, (16, 2304), 4)
    generator, together = torch.Generator(device.name).manual_seed(0), threading.Barrier(THREADS)
    inputs = torch.randn(THREADS, 2, *shape, generator=generator, dtype=torch.bfloat16)
    sequence = torch.arange(pages)[None], torch.tensor([16 * pages - 5])
    device.synchronize()

    def work(pair):
        """Its first calls meet the others' in the compiler and in the plan cache."""
        stream = torch.cuda.stream(torch.cuda.Stream()) if in_full else contextlib.nullcontext()
        with stream, xk.use(device):
            x, firsts, differences = torch.empty_like(pair[0]), [], 0
            together.wait()
            for turn in range(rounds):
                results = calls_with_scratch(x.copy_(pair[turn % 2]), *sequence)
                firsts += [results] * (turn < 2)
                pairs = zip(results, firsts[turn % 2], strict=True)
                differences += sum((ours != first).any() for ours, first in pairs)
            return firsts, int(differences)

    dispatch.forget_plans()
    with ThreadPoolExecutor(THREADS) as pool:
        outcomes = list(pool.map(work, inputs))
    for pair, (firsts, differences) in zip(inputs, outcomes, strict=True):
        assert differences == 0
        for x, results in zip(pair, firsts, strict=True):
            assert all(map(torch.equal, results, calls_with_scratch(x, *sequence)))


CHILDREN = """
import multiprocessing, numpy as np, xkern as xk

def total(x, device):
    try:
        with xk.use(device):
            return float(xk.reduce(x))
    except xk.DeviceError as error:
        return "spawn" if "start it with spawn" in str(error) else repr(error)

def drop_the_parents_array():
    global held
    del held

if __name__ == "__main__":
    ones, device = np.ones(7, np.float32), {device!r}
    with multiprocessing.get_context("fork").Pool(1) as pool:
        print(pool.apply(total, (ones, device)))
    held = xk.asarray(ones, device)
    print(total(held, device))
    with multiprocessing.get_context("fork").Pool(1) as pool:
        print(pool.apply(total, (ones, device)), pool.apply(total, (ones, "cpu")))
        pool.apply(drop_the_parents_array)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.apply(total, (held, device)))
    print(total(held, device))
"""


def test_children_work_or_say_why_not_and_the_parent_is_unharmed(python, tmp_path, device, in_full):
    (tmp_path / "children.py").write_text(CHILDREN.format(device=device.name))
    printed = python("import runpy; runpy.run_path('children.py', run_name='__main__')")
    assert printed.split() == ["7.0", "7.0", "spawn" if in_full else "7.0", "7.0", "7.0", "7.0"]


def host_bytes():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE


def pool_bytes(device):
    """Those in use, and those that the driver holds."""
    from xkern.backends.cuda.driver import call, cu

    names = (f"CU_MEMPOOL_ATTR_{each}_MEM_CURRENT" for each in ("USED", "RESERVED"))
    attributes = (getattr(cu.CUmemPool_attribute, name) for name in names)
    return [int(call(cu.cuMemPoolGetAttribute, device._pool, each)) for each in attributes]


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_memory_is_flat_over_a_million_calls(device, in_full, monkeypatch):
    """No shape comes back once it is left. The first of three laps fills the plan cache."""
    shapes, repeats = (520, 81) if in_full else (3, 1)
    if not in_full:
        monkeypatch.setattr(dispatch, "MAX_PLANS", 16)
        monkeypatch.setattr(dispatch, "_calls", {})  # Earlier tests may have left more.
    whole = xk.asarray(normal((3 * shapes, 256), "bfloat16"))
    weights = xk.asarray(integers((256, 64), "bfloat16"))
    at_first = in_full and pool_bytes(device)[0]

    def lap(first):
        calls = 0
        for rows in range(first, 3 * shapes + 1, 3):
            x = whole[:rows]
            turned, heads = x.T, x.reshape(1, rows, 4, 64)
            keys = heads[:, :64]
            for _ in range(repeats):
                results = [
                    xk.matmul(x, weights),
                    xk.reduce(x, axis=0),
                    xk.allreduce(x, width=32),
                    xk.softmax(x),
                    xk.copy(turned),
                    xk.convert(x, "float8_e4m3fn"),
                    xk.quantize(x, block=(1, None)),
                    xk.attention(heads, keys, keys),
                ]
                calls += len(results)
        assert np.isfinite(results[3].numpy()).all()
        del results
        assert not in_full or pool_bytes(device)[0] - at_first <= reserve.MOST_BYTES
        reserve.release(device)
        device.synchronize()
        return calls, host_bytes(), sys.getallocatedblocks(), pool_bytes(device) if in_full else []

    calls, host, objects, pools = zip(*map(lap, (1, 2, 3)), strict=True)
    print(f"calls {calls}, host bytes {host}, objects {objects}, the pool's bytes {pools}")
    assert sum(calls) >= 10**6 or not in_full
    assert len(dispatch._calls) == dispatch.MAX_PLANS
    assert host[2] - host[0] < 16 * 2**20
    assert objects[2] - objects[0] < 2 * shapes * 8 + 500  # The planners' own caches are not full.
    if in_full:
        (used, held), _, (used_at_last, held_at_last) = pools
        assert used_at_last <= used
        assert held_at_last - held <= reserve.MOST_BYTES  # It follows the fullest the reserve was.
