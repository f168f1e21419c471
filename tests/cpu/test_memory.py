"""What large calls need beside their results, and that threads do not share it."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

import xkern as xk
from xkern.testing import assert_same_bits, normal

ELEMENTS = 1 << 24
MOST_BYTES = 24 << 20  # A float32 copy of the input would take 64 MiB.

CALLS = {
    "reduce": lambda x: xk.reduce(x, "absmax"),
    "allreduce": xk.allreduce,
    "softmax": lambda x: xk.softmax(x, softcap=30.0, log=True),
    "convert": lambda x: xk.convert(x, "float8_e4m3fn", multiplier=3.0),
    "copy": lambda x: xk.copy(x, lengths=np.array(5), out_dtype="float16"),
    "quantize": lambda x: xk.quantize(x, block=(1, None)),
    "dequantize": lambda x: xk.dequantize(xk.Quantized(x.view(np.int8)[:, ::2], 2.0), "float16"),
}


def on_the_cpu(call, *arguments):
    with xk.use("cpu"):
        return call(*arguments)


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
@pytest.mark.parametrize("length", [2, 4096, ELEMENTS])
def test_scratch_does_not_grow_with_the_array(call, length):
    x = np.ones((ELEMENTS // length, length), ml_dtypes.bfloat16)
    tracemalloc.start()
    try:
        with ThreadPoolExecutor(1) as new_thread:  # It has no workspace yet, and takes it away.
            result = new_thread.submit(on_the_cpu, call, x).result()
        kept, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    arrays = [result.data, result.scale] if isinstance(result, xk.Quantized) else [result]
    result_bytes = sum(array.nbytes for array in arrays)
    assert peak - result_bytes < MOST_BYTES
    assert kept - result_bytes < MOST_BYTES // 8


def test_blocks_that_are_ragged_along_many_axes_do_not_make_a_plan_for_each_corner():
    x = np.ones((3,) * 10, np.float32)
    tracemalloc.start()
    try:
        on_the_cpu(lambda: xk.dequantize(xk.quantize(x, block=(2,) * 10)))
        kept, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert kept < 8 * x.nbytes


def test_threads_that_share_a_plan_get_their_own_results():
    inputs = [normal((600, 1000), "float16", seed=seed) for seed in range(8)]
    expected = [on_the_cpu(xk.softmax, x) for x in inputs]
    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(lambda x: on_the_cpu(xk.softmax, x), inputs))
    assert_same_bits(results, expected)
