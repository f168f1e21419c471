"""CuPy's arrays: their views, streams and graphs."""

import ml_dtypes
import numpy as np
import pytest

import xkern as xk

VALUES = np.random.default_rng(0).integers(-3, 4, (96, 256)).astype(np.float32)


@pytest.fixture
def cupy(gpu):
    return pytest.importorskip("cupy")


@pytest.fixture
def late(cupy):
    """Gives an array that gets VALUES only once the current stream has been busy for a while."""
    values = cupy.asarray(VALUES)
    wait = cupy.RawKernel(
        'extern "C" __global__ void wait() { for (auto t = clock64(); clock64() - t < 5e7;); }',
        "wait",
    )

    def make():
        array = cupy.zeros_like(values)
        wait((1,), (1,), ())
        array[...] = values
        return array

    xk.matmul(make(), values.T)  # Everything is compiled and loaded.
    cupy.cuda.Device().synchronize()
    return make


class Producer:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_views_go_in_and_arrays_come_out(cupy, dtype):
    x = xk.convert(cupy.asarray(VALUES), dtype)
    for index in (np.s_[:], np.s_[::-2, 1:], np.s_[:0]):
        result = xk.matmul(x[index], x[index].T, out_dtype=cupy.float32)
        assert type(result) is cupy.ndarray
        np.testing.assert_array_equal(result.get(), VALUES[index] @ VALUES[index].T)


def test_out_is_written_in_place(cupy):
    wide = cupy.zeros((96, 512), cupy.float32)
    view = wide[:, ::2]
    assert xk.copy(cupy.asarray(VALUES), out=view) is view
    np.testing.assert_array_equal(wide.get()[:, ::2], VALUES)


@pytest.mark.parametrize("options", [{"block": (1, 128)}, {"scale": 0.5}], ids=str)
def test_quantized_arrays(cupy, options):
    ours, expected = (xk.quantize(x[:7], **options) for x in (cupy.asarray(VALUES), VALUES))
    np.testing.assert_array_equal(ours.scale.get(), expected.scale)
    np.testing.assert_array_equal(xk.dequantize(ours.T).get(), xk.dequantize(expected.T))


def test_managed_memory(cupy):
    with cupy.cuda.using_allocator(cupy.cuda.malloc_managed):
        x = cupy.asarray(VALUES)
    np.testing.assert_array_equal(xk.reduce(x).get(), VALUES.sum(-1))


def test_work_follows_the_current_stream(cupy, late):
    with cupy.cuda.Stream(non_blocking=True):
        x = late()
        np.testing.assert_array_equal(xk.matmul(x, x.T).get(), VALUES @ VALUES.T)


def test_a_producer_is_read_after_its_writes_and_before_its_next(cupy, late):
    with cupy.cuda.Stream(non_blocking=True):
        x = late()
        result = xk.matmul(Producer(x), Producer(x.T))
        x.fill(0)
    np.testing.assert_array_equal(result.numpy(), VALUES @ VALUES.T)


def test_a_graph_replays_on_new_input(cupy):
    with cupy.cuda.Stream(non_blocking=True) as stream:
        x = cupy.zeros(VALUES.shape, cupy.float32)
        out = xk.reduce(x)
        stream.begin_capture()
        xk.reduce(x, out=out)
        graph = stream.end_capture()
        x.set(VALUES)
        graph.launch()
        np.testing.assert_array_equal(out.get(), VALUES.sum(-1))


def test_another_library_is_refused(cupy):
    with pytest.raises(TypeError, match="b is a NumPy array, but a is a CuPy array"):
        xk.matmul(cupy.asarray(VALUES), VALUES.T)


@pytest.mark.parametrize("is_known_release", [True, False])
@pytest.mark.parametrize("rows", [96, 0])
def test_results_may_be_of_a_type_that_cupy_cannot_allocate(
    cupy, monkeypatch, rows, is_known_release
):
    if not is_known_release:
        monkeypatch.setattr("xkern.arrays.cupy._IS_TESTED", False)
        monkeypatch.setattr("xkern.runtime.dispatch._calls", {})
    codes = xk.convert(cupy.asarray(VALUES[:rows]), ml_dtypes.float8_e4m3fn)
    assert codes.dtype == ml_dtypes.float8_e4m3fn
    assert np.array_equal(xk.convert(codes, "float32").get(), VALUES[:rows])
