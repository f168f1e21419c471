"""xk.Kernel as its users call it: what it takes, what it refuses, and what it says."""

import copy
import enum
import pickle
import sys
import threading

import numpy as np
import pytest

import xkern as xk
from tests.rmsnorm import FOLDER, check_rmsnorm
from xkern.bench import kernels, measure
from xkern.bench.arenas import OwnArena
from xkern.runtime import launch
from xkern.testing.suite import device_fixture
from xkern.testing.suite.test_kernel import TestKernel  # noqa: F401

pytestmark = pytest.mark.usefixtures("device")
device = device_fixture("sim:gfx942")

SOURCE = """
#include <xk/primitives.h>
#include <xk/view.h>
typedef const float* __restrict__ Input;
__global__ void axpy(Input x, float* y, float factor, short count) {
  if (xk::thread_index() < count) y[xk::thread_index()] += factor * x[xk::thread_index()];
}
__global__ void add(xk::View<const float, 1> x, xk::View<float, 1> y) {
  y(xk::thread_index()) += x(xk::thread_index());
}
struct Point { float x, y; };
enum class Mode : unsigned char { Off, On };
__global__ void odd(const xk::Vector<float, 4>*, void*, Point, Mode, bool, xk::bfloat16) {}
"""
AXPY, ADD, ODD = (xk.Kernel(SOURCE, name) for name in ("axpy", "add", "odd"))
ONE_WAVE = {"grid": 1, "block": 8}


def floats(count=8):
    return np.arange(count, dtype=np.float32)


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize("arch", ["gfx942", "gfx1100"])
def test_the_rmsnorm_example(arch):
    with xk.use(f"sim:{arch}"):
        check_rmsnorm(3, 2056)
    assert len((FOLDER / "rmsnorm_fp8.py").read_text().splitlines()) < 40


@pytest.mark.thorough
def test_the_examples_timer_and_the_benchmarks_case_run(python, device):
    script = f"""
        import runpy, sys
        sys.path[0], sys.argv[1:] = {str(FOLDER)!r}, ["2x64"]
        runpy.run_module("time_rmsnorm_fp8")
    """
    assert python(script, XKERN_DEVICE=device.name).endswith("of copy")
    assert measure(kernels.launch_case(), OwnArena(device), 1).right


@pytest.mark.parametrize("target", ["cuda:sm_75", "cuda:sm_90a", "hip:gfx942"])
def test_each_vendors_compiler_gives_the_same_signatures(device, target, monkeypatch):
    pytest.importorskip("cuda.bindings.nvrtc")
    monkeypatch.setenv("XKERN_HIP_COMPILER", "ziglang")
    for kernel in (AXPY, ADD, ODD):
        ours, theirs = kernel.signature(device.target), kernel.signature(target)
        assert ours.parameters == theirs.parameters
        assert theirs.symbol.startswith(f"_Z{len(kernel.name)}{kernel.name}")


def test_parameters_of_one_type_are_each_counted(device):
    kernel = xk.Kernel("__global__ void same(int, float*, int, float*, int) {}", "same")
    listed = " ".join(map(str, kernel.signature(device.target).parameters))
    assert listed == "int32 float32* int32 float32* int32"


def test_a_later_call_brings_its_own_arrays_and_numbers():
    for factor, count in [(2.0, 8), (3.0, 4), (np.float16(4), np.int64(2)), (5, True)]:
        x, y = xk.asarray(floats() + 1), xk.asarray(np.zeros(8, np.float32))
        AXPY(x, y, factor, count, **ONE_WAVE)
        assert y.numpy().tolist() == [factor * (i + 1) * (i < count) for i in range(8)]


@pytest.mark.parametrize("grid", [1, (1,), [1, 1], np.int32(1), (np.int64(1), 1, 1)])
def test_a_grid_may_be_a_number_or_a_sequence(grid):
    y = floats()
    AXPY(read_only(floats()), y, 1.0, 8, grid=grid, block=[8])
    assert (y == 2 * floats()).all()


def test_an_empty_grid_launches_nothing():
    y = floats()
    AXPY(floats(), y, 1.0, 8, grid=(4, 0), block=8)
    AXPY(floats(0), floats(0), 1.0, 0, grid=0, block=8)
    assert (y == floats()).all()


def test_numpy_views_of_any_kind_go_there_and_back():
    whole = np.zeros(20, ">f4")
    ADD(np.broadcast_to(np.float32(3), 8), whole[17:1:-2], **ONE_WAVE)
    assert whole.tolist() == [0] * 3 + [3, 0] * 8 + [0]
    unaligned = np.zeros(33, np.uint8)[1:].view(np.float32)
    AXPY(floats(), unaligned, 1.0, 8, **ONE_WAVE)
    assert (unaligned == floats()).all()


def test_an_array_that_is_passed_twice_is_one_memory():
    y = floats()
    ADD(y, y, **ONE_WAVE)
    assert (y == 2 * floats()).all()
    with pytest.raises(ValueError, match="argument 2 overlaps argument 1"):
        ADD(y[1:], y[:-1], grid=1, block=7)


def test_cpu_tensors_go_to_the_device_in_use():
    torch = pytest.importorskip("torch")
    y = torch.zeros(8, 2)
    ADD(torch.arange(8.0), y[:, 1], **ONE_WAVE)
    assert y.tolist() == [[0, index] for index in range(8)]
    with pytest.raises(TypeError, match=r"argument 3 is a Tensor; .* a real number"):
        AXPY(y, y, torch.tensor(1.0), 8, **ONE_WAVE)


@pytest.mark.thorough
@pytest.mark.filterwarnings("error:.*Dynamo does not know")
def test_torch_compile_runs_a_kernel_between_its_graphs():
    torch = pytest.importorskip("torch")

    @torch.compile(backend="aot_eager")
    def function(x):
        AXPY(x + 1, y := x * 10, 2.0, 8, **ONE_WAVE)
        return y + 1

    assert [function(torch.full([8], value))[0] for value in (1.0, 2.0)] == [15, 27]


BAD_ARGUMENTS = [
    (0, np.zeros(8), TypeError, r"argument 1 is an array of float64; .* const float32\*"),
    (0, floats(16)[::2], ValueError, "argument 1 has .* contiguous"),
    (0, floats().reshape(2, 4).T, ValueError, "argument 1 has .* xk::View"),
    (0, [1.0] * 8, TypeError, "argument 1 is a list"),
    (0, 4096, TypeError, "argument 1 is a int"),
    (1, read_only(floats()), ValueError, "argument 2 is read-only"),
    (2, floats(1), TypeError, "argument 3 is a ndarray"),
    (2, "2", TypeError, "argument 3 is a str"),
    (2, 1j, TypeError, "argument 3 is a complex"),
    (2, None, TypeError, "argument 3 is a NoneType"),
    (2, 1e39, ValueError, "argument 3 is 1e.39, which is outside the range of float32"),
    (3, 8.0, TypeError, "argument 4 is a float; its parameter is int16"),
    (3, 2**15, ValueError, "argument 4 is 32768, which is outside the range of int16"),
]


@pytest.mark.parametrize(("slot", "value", "error", "words"), BAD_ARGUMENTS)
def test_a_bad_argument_is_refused_even_after_a_good_call(slot, value, error, words):
    arguments = [floats(), y := floats(), 0.0, 8]
    AXPY(*arguments, **ONE_WAVE)
    arguments[2] = 1.0
    arguments[slot] = value
    with pytest.raises(error, match=words):
        AXPY(*arguments, **ONE_WAVE)
    assert (y == floats()).all()


def test_the_number_of_arguments_is_checked():
    with pytest.raises(
        TypeError, match=r"axpy\(const float32\*, float32\*, float32, int16\) takes 4"
    ):
        AXPY(floats(), floats(), 1.0, **ONE_WAVE)


def test_arrays_must_share_a_library_and_suit_their_view():
    with pytest.raises(TypeError, match="one library"):
        ADD(floats(), xk.asarray(floats()), **ONE_WAVE)
    with pytest.raises(ValueError, match=r"shape \(2, 4\); .* View<const float32, 1>"):
        ADD(floats().reshape(2, 4), floats(), **ONE_WAVE)
    with pytest.raises(ValueError, match="elements that share memory"):
        ADD(floats(), np.lib.stride_tricks.as_strided(floats(), (8,), (0,)), **ONE_WAVE)


def test_the_rarer_parameters_are_checked_too():
    x = xk.asarray(floats())
    good = [x, xk.asarray(np.zeros(3, np.int8)), bytes(8), enum.IntEnum("Mode", "On").On, True, 1]
    ODD(*good, **ONE_WAVE)
    for slot, value, error, words in [
        (0, x[1:], ValueError, "aligned to 4 bytes, and its parameter needs 16"),
        (2, bytes(4), ValueError, "has 4 bytes; its parameter is a struct of 8 bytes"),
        (2, (1.0, 2.0), TypeError, "structured NumPy scalar"),
        (3, -1, ValueError, "range of uint8"),
        (4, 1, TypeError, "True or False"),
        (5, 10**39, ValueError, "range of bfloat16"),
    ]:
        with pytest.raises(error, match=words):
            ODD(*good[:slot], value, *good[slot + 1 :], **ONE_WAVE)


def test_an_fp8_number_that_would_saturate_is_refused():
    source = """#include <xk/convert.h>
    __global__ void widen(xk::float8_e4m3fn x, float* y) { *y = xk::to_float(x); }"""
    widen, y = xk.Kernel(source, "widen"), xk.asarray(floats(1))
    widen(-448.0, y, grid=1, block=1)
    for value in (1000.0, -np.inf):
        with pytest.raises(ValueError, match="outside the range of float8_e4m3fn"):
            widen(value, y, grid=1, block=1)
    assert y.numpy()[0] == -448


def test_structured_and_complex_arrays_stand_behind_pointers_to_structs():
    source = """struct Body { int count; double mass; };
    struct Complex { float real, imag; };
    __global__ void weigh(Body* bodies, const Complex* z, Body more) {
      bodies[threadIdx.x].mass += bodies[threadIdx.x].count * z[threadIdx.x].imag + more.mass;
    }"""
    weigh, fields = xk.Kernel(source, "weigh"), [("count", "i4"), ("mass", "f8")]
    bodies = np.array([(2, 0.5), (3, 0.25)], np.dtype(fields, align=True))
    good = [bodies, read_only(np.array([1j, 10j], np.complex64)), bodies.copy()[0]]
    weigh(*good, grid=1, block=2)
    swapped = bodies.astype(bodies.dtype.newbyteorder())
    for slot, value, error, words in [
        (0, bodies.astype(fields), TypeError, "elements of 12 bytes, .* have 16; .*align=True"),
        (0, bodies[::-1], ValueError, "not contiguous"),
        (0, read_only(bodies.copy()), ValueError, "read-only"),
        (0, swapped, TypeError, "byte order"),
        (1, np.zeros(2, np.complex128), TypeError, "elements of 16 bytes"),
        (2, swapped[0], TypeError, "byte order"),
        (2, np.zeros(1, [("count", "i8"), ("mass", "O")])[0], TypeError, "must hold numbers"),
    ]:
        with pytest.raises(error, match=f"argument {slot + 1} .*{words}"):
            weigh(*good[:slot], value, *good[slot + 1 :], grid=1, block=2)
    assert bodies.tolist() == [(2, 3.0), (3, 30.75)]


@pytest.mark.parametrize(
    ("shape", "error", "words"),
    [
        ({"grid": 1.0}, TypeError, "grid is 1.0"),
        ({"grid": (1, 2.5)}, TypeError, r"grid\[1\] is 2.5"),
        ({"grid": -1}, ValueError, "grid is -1"),
        ({"grid": (1, 1, 1, 1)}, ValueError, "three extents"),
        ({"grid": (1, 65536)}, ValueError, r"grid\[1\] is 65536"),
        ({"grid": 2**30}, ValueError, r"grid\[0\] \* block\[0\]"),
        ({"block": 0}, ValueError, "block is 0"),
        ({"block": (32, 33)}, ValueError, "threads in a block is 1056"),
        ({"shared_bytes": -4}, ValueError, "shared_bytes is -4"),
    ],
)
def test_a_bad_launch_is_refused(shape, error, words):
    with pytest.raises(error, match=words):
        xk.Kernel(SOURCE, "add")(floats(), floats(), **{**ONE_WAVE, **shape})


def test_defines_and_template_arguments_reach_the_code_and_spare_the_library():
    source = """\ufeff#include "xk/convert.h"
    #if 0
    #include <xk/missing.h>
    #include "mine.h"
    #endif
    static_assert(Least < 0 && sizeof(Least) == 8);
    struct Double { static constexpr int Factor = 2; };
    template <class Op, int Term, bool Flag> __global__ void fill(double* y) {
      y[0] = Op::Factor * Term + Flag, y[1] = 1 - Count, y[2] = Small, y[3] = Single;
      y[4] = sizeof(T);
    }
    template __global__ void fill<Double, 1, false>(double*);"""
    defines = {"T": np.float16, "Count": -5, "Small": 1e-300, "Single": np.float32(0.1)}
    defines["Least"] = -(2**63)
    y = np.zeros(5)
    xk.Kernel(source, "fill", template=["Double", -3, True], defines=defines)(y, grid=1, block=1)
    assert y.tolist() == [-5, 6, 1e-300, float(np.float32(0.1)), 2]


@pytest.mark.parametrize(
    ("declaration", "template", "expected"),
    [
        ("template <int N = (3 > 2), class = void> static", [7], 7),
        ("template <class T = xk::Vector<float, 2>, int N = sizeof(T)>", ["int16"], 2),
        ("template <unsigned long long N, class... More>", [5, "float32", "float32"], 5),
        ("constexpr int N = 3; static", [], 3),
    ],
)
def test_kernels_are_found_however_they_are_declared(declaration, template, expected):
    source = f"{declaration} __global__ void put(long* y) {{ *y = N; }}"
    xk.Kernel(source, "put", template=template)(y := np.zeros(1, np.int64), grid=1, block=1)
    assert y[0] == expected


def test_arrays_of_a_library_that_has_only_dlpack_are_borrowed():
    class Producer:
        def __init__(self, array):
            self.lend, self.array = array.__dlpack__, array

        def __dlpack__(self, **options):
            return self.lend(**options)

        def __dlpack_device__(self):
            return self.array.__dlpack_device__()

    AXPY(Producer(floats()), Producer(y := floats()), 2.0, 8, **ONE_WAVE)
    assert (y == 3 * floats()).all()


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"name": "axpy); int x = (0"}, ValueError, "must be a C.. name"),
        ({"name": "axpy\n"}, ValueError, "must be a C.. name"),
        ({"name": "../axpy"}, ValueError, "must be a C.. name"),
        ({"name": "axpy<float>"}, ValueError, "template="),
        ({"name": None}, TypeError, "name is a NoneType"),
        ({"source": b"text"}, TypeError, "source is a bytes"),
        ({"source": ""}, ValueError, "source is empty"),
        ({"source": "my kernels/axpy.cu"}, ValueError, "pathlib.Path"),
        ({"template": "float32"}, TypeError, "tuple or a list"),
        ({"template": ["int>; //"]}, ValueError, r"template\[0\]"),
        ({"template": [1.5]}, TypeError, r"template\[0\] is 1.5"),
        ({"template": [2**64]}, ValueError, "past 64 bits"),
        ({"defines": ["N=1"]}, TypeError, "must be a dict"),
        ({"defines": {"N 1\n#define M": 1}}, ValueError, "identifier"),
        ({"defines": {"N": "1\n#error"}}, ValueError, r"defines\['N'\]"),
        ({"defines": {"N": float("nan")}}, ValueError, "finite"),
        ({"defines": {"N": None}}, TypeError, r"defines\['N'\] is None"),
        ({"defines": {"N": 1}, "checked": False}, ValueError, "need checked=True"),
    ],
)
def test_names_and_values_are_checked_before_they_become_source(options, error, words):
    with pytest.raises(error, match=words):
        xk.Kernel(**{"source": SOURCE, "name": "axpy", **options})


@pytest.mark.parametrize("target", ["sim:gfx942", "cuda:sm_80"])
def test_a_compile_error_names_the_line_of_the_users_file(target, tmp_path):
    pytest.importorskip("cuda.bindings.nvrtc")
    source = """#include <xk/types.h>
    __global__ void broken() { no_such_thing(N); }"""
    line = sys._getframe().f_lineno - 1
    file = tmp_path / "my kernel.cu"
    file.write_text(source, encoding="utf-8-sig", newline="\r\n")
    for given, place in [(source, f"{__file__}:{line}:"), (file, f"{file}:2:")]:
        with pytest.raises(xk.CompileError) as caught:
            xk.Kernel(given, "broken", defines={"N": 1}).compile(target)
        assert place in caught.value.log


@pytest.mark.parametrize("target", ["sim:gfx942", "cuda:sm_80"])
def test_a_header_on_disk_is_refused_since_no_cache_would_see_it_change(
    target, tmp_path, monkeypatch
):
    pytest.importorskip("cuda.bindings.nvrtc")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.h").write_text("__global__ void mine() {}")
    for header in ('"mine.h"', f"<{tmp_path}/mine.h>"):
        with pytest.raises(xk.CompileError, match=r"source\W2\b.*reads no header from disk"):
            xk.Kernel(f"\n#include {header}", "mine").compile(target)


@pytest.mark.parametrize("target", ["sim:gfx942", "cuda:sm_80"])
def test_a_source_that_ends_too_soon_is_not_said_to_lack_its_kernel(target):
    pytest.importorskip("cuda.bindings.nvrtc")
    with pytest.raises(xk.CompileError, match="may lack a brace"):
        xk.Kernel("__global__ void open() { if (true) {}", "open").compile(target)


def test_a_misspelt_header_is_placed_in_the_source_whatever_the_defines(device):
    with pytest.raises(xk.CompileError, match=r"source:2:.*xk/primitive\.h"):
        xk.Kernel("\n#include <xk/primitive.h>", "any", defines={"N": 1}).compile(device)


def test_a_name_that_the_source_lacks_is_said_to_be_at_fault():
    with pytest.raises(xk.CompileError, match="the source has no kernel axpi"):
        xk.Kernel(SOURCE, "axpi")(grid=1, block=1)


def test_a_fault_on_the_simulator_names_the_line_of_the_users_file():
    source = """__global__ void stray(int* y) {
      y[0] = 1;
    }"""
    line = sys._getframe().f_lineno - 2
    with pytest.raises(xk.DeviceError, match=rf"test_user_kernels\.py:{line}\b"):
        xk.Kernel(source, "stray")(None, grid=1, block=1)


def test_a_kernel_is_compiled_once_and_then_comes_from_the_caches(device, monkeypatch, python):
    AXPY(floats(), floats(), 1.0, 8, **ONE_WAVE)
    monkeypatch.setattr(xk.Kernel, "compile", None)
    for same in (xk.Kernel(SOURCE, "axpy"), copy.deepcopy(AXPY), pickle.loads(pickle.dumps(AXPY))):
        same(floats(), y := floats(), 1.0, 8, **ONE_WAVE)
        assert y[1] == 2
    script = f"""
        import numpy as np, xkern as xk
        xk.use({device.name!r}).__enter__().target.compiler.compile = None
        y = np.ones(1, np.float32)
        xk.Kernel({SOURCE!r}, "axpy")(y, y, 2.0, 1, grid=1, block=1)
        print(y[0])
    """
    assert python(script) == "3.0"


def test_threads_share_a_kernel_and_old_launches_make_room(monkeypatch):
    monkeypatch.setattr(launch, "MAX_LAUNCHES", 3)
    x, totals = xk.asarray(floats()), [xk.asarray(0 * floats()) for _ in range(4)]

    def work(number):
        for turn in range(30):
            AXPY(x, totals[number], float(number), 8, grid=1, block=8 + turn % 2)

    threads = [threading.Thread(target=work, args=[number]) for number in range(4)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    assert [total.numpy()[1] for total in totals] == [0, 30, 60, 90]


def test_a_device_with_no_compiler_says_what_to_use():
    with xk.use("cpu"), pytest.raises(xk.BackendUnavailable, match="sim:gfx942"):
        AXPY(floats(), floats(), 1.0, 8, **ONE_WAVE)
