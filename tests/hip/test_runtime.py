"""The backend's own Python, through the real hip-python, against a stand-in HIP runtime."""

import shutil
import textwrap
from pathlib import Path

import pytest

from tests.hip.toolchains import target_for

pytest.importorskip("rocm.bindings.hip")
pytest.importorskip("ziglang")

MI300 = "gfx942:sramecc+:xnack-"
PRELUDE = f"""
import gc, os, pathlib, sys, warnings
import numpy as np, pytest, xkern as xk
from xkern.backends.hip import installation
sys.path.append({str(Path(__file__).parents[2])!r})
from tests.hip import stand_in
warnings.simplefilter("error", RuntimeWarning)
installation.DRIVER_NODE = pathlib.Path("kfd")  # So that this machine's own GPU does not count.
library = os.environ["STAND_IN"]

def hip_devices():
    return [(device.name, device.arch) for device in xk.devices() if device.backend == "hip"]

def multiply(m, n, k, device):
    a, b = (np.random.default_rng(0).integers(-4, 5, shape) for shape in ((m, k), (k, n)))
    on_device = (xk.asarray(each.astype("f2"), device=device) for each in (a, b))
    np.testing.assert_array_equal(xk.matmul(*on_device, out_dtype="float32").numpy(), a @ b)
"""


@pytest.fixture(scope="session")
def rocm(tmp_path_factory):
    from tests.hip import stand_in

    folder = tmp_path_factory.mktemp("rocm")
    stand_in.build(folder / "lib" / "libamdhip64.so")
    return folder


@pytest.fixture
def run(python, rocm):
    """Runs a script after the prelude. ziglang compiles, so that no ROCm is needed."""

    def run_script(script, **environment):
        defaults = {
            "ROCM_PATH": rocm,
            "STAND_IN": rocm / "lib" / "libamdhip64.so",
            "XKERN_HIP_COMPILER": "ziglang",
            "CUDA_VISIBLE_DEVICES": "",
        }
        return python(PRELUDE + textwrap.dedent(script), **{**defaults, **environment})

    return run_script


class TestDetection:
    def test_an_amd_card_alone_is_the_default_device(self, run):
        described = run(f"""
            runtime = stand_in.Runtime(library, {MI300!r})
            card, cpu = xk.devices()
            print(card.name, card.description, card.arch, card.lanes, card.fp8, card.target.units)
            ones = np.ones((3, 5), "f2")
            print(xk.matmul(xk.asarray(ones), xk.asarray(ones.T)).numpy()[0], runtime.launches)
        """)
        assert described == "hip:0 Stand-in gfx942 64 fnuz 38\n[5. 5. 5.] [('xk_matmul', 0, 0)]"

    def test_a_card_asks_for_what_is_precompiled_under_the_name_that_info_gives(self, run):
        name = run(f"""
            import contextlib, io, xkern.cli
            from xkern.runtime.devices import find_target
            runtime = stand_in.Runtime(library, {MI300!r})
            with contextlib.redirect_stdout(io.StringIO()) as info:
                xkern.cli.main(["info"])
            name = info.getvalue().partition("--target: ")[2].split()[0]
            own, named = xk.devices()[0].target, find_target(name)
            kernel = xk.Kernel("__global__ void empty();", "empty")
            assert named._replace(compiler=None) == own._replace(compiler=None)
            assert kernel.cache_key(own) == kernel.cache_key(named)
            print(name)
        """)
        assert name.startswith("hip:gfx942,units=38,")

    def test_a_card_without_kernels_leaves_the_others(self, run):
        found = run("""
            runtime = stand_in.Runtime(library, "gfx1036", "gfx1201", "gfx936:sramecc+:xnack-")
            print(hip_devices())
        """)
        assert found == "[('hip:1', 'gfx1201'), ('hip:2', 'gfx936')]"

    @pytest.mark.parametrize(
        ("arguments", "message"),
        [
            ("'gfx906'", "no kernels for the architecture 'gfx906'"),
            ("'gfx942', status=stand_in.INSUFFICIENT_DRIVER", "InsufficientDriver.*rocminfo"),
        ],
    )
    def test_a_card_that_cannot_be_used_warns(self, run, arguments, message):
        assert (
            run(f"""
            runtime = stand_in.Runtime(library, {arguments})
            with pytest.warns(RuntimeWarning, match={message!r}):
                print(hip_devices())
        """)
            == "[]"
        )

    def test_no_device_is_quiet_until_one_is_named(self, run):
        assert (
            run("""
            runtime = stand_in.Runtime(library)
            print(hip_devices())
            with pytest.raises(xk.BackendUnavailable, match="sees no GPU"):
                xk.use("hip")
        """)
            == "[]"
        )

    @pytest.mark.parametrize("has_driver", [False, True])
    @pytest.mark.parametrize(
        ("lack", "remedy"),
        [
            ("", "install ROCm 6 or later, and set ROCM_PATH"),
            ("sys.modules['rocm.bindings.util.paths'] = None", r"its extra \[hip\]"),
        ],
        ids=["rocm", "hip-python"],
    )
    def test_missing_software_warns_only_beside_a_driver(
        self, run, tmp_path, lack, remedy, has_driver
    ):
        if has_driver:
            (tmp_path / "kfd").touch()
        (tmp_path / "lib").mkdir()
        (tmp_path / "lib" / "libamdhip64.so").touch()  # Keeps the loader from a real one.
        script = f"""
            {lack}
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                print(hip_devices(), len(caught))
            with pytest.raises(xk.BackendUnavailable, match={remedy!r}):
                xk.use("hip:0")
        """
        assert run(script, ROCM_PATH=tmp_path) == f"[] {int(has_driver)}"

    def test_a_runtime_without_its_compiler(self, run):
        script = """
            runtime = stand_in.Runtime(library, "gfx942")
            with pytest.raises(xk.BackendUnavailable, match="libhiprtc.so, was not found; install"):
                multiply(8, 8, 8, "hip:0")
            print(runtime.launches)
        """
        assert run(script, XKERN_HIP_COMPILER="") == "[]"

    def test_the_real_runtime_with_no_card(self, python):
        library = target_for("gfx942").compiler.files()[0].with_name("libamdhip64.so")
        script = f"""
            import ctypes
            ctypes.CDLL({str(library)!r})
            import xkern as xk
            try:
                xk.use("hip")
            except xk.BackendUnavailable as error:
                print(error)
        """
        assert "the HIP runtime sees no GPU" in python(script, HIP_VISIBLE_DEVICES="-1")


class TestOneRuntimeInAProcess:
    """ROCM_PATH names a second copy, which would crash at its first call: nothing serves it."""

    @pytest.fixture
    def bundled(self, rocm, tmp_path):
        shutil.copytree(rocm, tmp_path / "site" / "torch")
        (tmp_path / "site" / "torch" / "__init__.py").write_text("raise SystemExit('imported')")
        return tmp_path / "site" / "torch" / "lib" / "libamdhip64.so"

    def test_the_one_that_another_library_loaded(self, run, bundled):
        script = 'runtime = stand_in.Runtime(library, "gfx90a"); print(hip_devices())'
        assert run(script, STAND_IN=bundled) == "[('hip:0', 'gfx90a')]"

    def test_the_one_that_pytorch_will_load_with_its_compiler(self, run, bundled):
        bundled.with_name("libhiprtc.so").touch()
        script = "print(installation.runtime_path().parent, installation.hiprtc_path().parent)"
        found = run(script, PYTHONPATH=bundled.parents[2])
        assert found == f"{bundled.parent} {bundled.parent.resolve()}"


class TestLaunches:
    @pytest.mark.parametrize("arch", [MI300, "gfx1100"])
    def test_every_kernel_family_gets_what_its_code_object_declares(self, run, arch):
        launched = run(f"""
            runtime = stand_in.Runtime(library, {arch!r})
            for size in [(33, 65, 17), (16, 16, 16384), (1024, 1024, 1025)]:
                multiply(*size, "hip:0")
            gc.collect()
            xk.arrays.reserve.release(xk.devices()[0])
            print(sorted({{name for name, *_ in runtime.launches}}), runtime.allocations)
        """)
        assert launched == "['xk_copy', 'xk_matmul', 'xk_matmul_untiled', 'xk_sum_splits'] {}"

    def test_what_hiprtc_builds(self, run, rocm, tmp_path):
        shutil.copytree(rocm, tmp_path / "rocm")
        library = tmp_path / "rocm" / "lib" / "libamdhip64.so"
        library.with_name("libhiprtc.so").symlink_to(target_for("gfx942").compiler.files()[0])
        script = f"""
            runtime = stand_in.Runtime(library, {MI300!r})
            multiply(130, 72, 200, "hip:0")
            print(runtime.launches)
        """
        assert run(script, STAND_IN=library, XKERN_HIP_COMPILER="") == "[('xk_matmul', 0, 0)]"

    def test_two_devices_each_get_their_own_work(self, run):
        seen = run(f"""
            runtime = stand_in.Runtime(library, {MI300!r}, "gfx1201")
            for device in ("hip:1", "hip:0", "hip:1"):
                multiply(33, 65, 17, device)
            print([device for _, device, _ in runtime.launches], runtime.device)
        """)
        assert seen == "[1, 0, 1] 0"

    def test_streams(self, run):
        seen = run("""
            runtime = stand_in.Runtime(library, "gfx942")
            from xkern.commands.inspect import parse_array, plan_call
            from xkern.dtypes import float16
            device = xk.devices()[0]
            plan = plan_call("matmul", [parse_array("8x8", float16)] * 2, device.target)
            memory = [device.allocate(128) for _ in ("a", "b", "out")]
            plan.load(device)(2**40, [each.pointer for each in memory])
            array = xk.asarray(np.ones(3, "f2"))
            array.__dlpack__(stream=2**41)
            print(runtime.launches, (2**41, 0) in runtime.waits, runtime.events)
            print(*array.__dlpack_device__())
        """)
        assert seen == f"[('xk_matmul', 0, {2**40})] True {{}}\n10 0"

    @pytest.mark.parametrize(
        ("geometry", "size", "error", "message"),
        [
            ("(1, 1, 1), (64, 1, 1)", 4, "xk.DeviceError", "launch of empty failed"),
            ("(1, 1, 1), (128, 1, 1)", 8, "xk.DeviceError", "launch of empty failed"),
            ("(1, 1, 1), (64, 1, 1), 65537", 8, "xk.DeviceError", "launch of empty failed"),
            ("(2**26, 1, 1), (64, 1, 1)", 8, "ValueError", "limit is 4294967295 threads"),
            ("(2, 1, 1), (64, 1, 1), 0, 2", 8, "ValueError", "clusters"),
        ],
        ids=["arguments", "block", "lds", "grid", "cluster"],
    )
    def test_a_bad_launch_is_refused(self, run, geometry, size, error, message):
        assert (
            run(f"""
            from xkern.plugin import Arguments, Geometry
            runtime = stand_in.Runtime(library, "gfx942")
            source = 'extern "C" __global__ void __launch_bounds__(64, 1) empty(long) {{}}'
            function, buffer = xk.Kernel(source, "empty").load(xk.devices()[0]), np.zeros(1)
            with pytest.raises({error}, match={message!r}):
                function.bind(Geometry({geometry}), Arguments(buffer.ctypes.data, {size}, [0]))(0)
            function.bind(Geometry((1, 1, 1), (64, 1, 1)), Arguments(buffer.ctypes.data, 8, [0]))(0)
            print(len(runtime.launches))
        """)
            == "1"
        )

    def test_a_users_kernel_is_held_to_its_code_objects_limits(self, run):
        launches = run("""
            runtime = stand_in.Runtime(library, "gfx942")
            source = '''#include <xk/primitives.h>
            template <class T> __global__ void __launch_bounds__(64, 1) mirror(T* y, short term) {
              __shared__ T shared[64];
              shared[xk::thread_index()] = xk::thread_index() + term;
              xk::sync_block();
              y[xk::thread_index()] = shared[63 - xk::thread_index()];
            }'''
            mirror, y = xk.Kernel(source, "mirror", template=["int32"]), np.zeros(64, "i4")
            with pytest.raises(ValueError, match="the limit .* is 64"):
                mirror(y, 1, grid=1, block=65)
            with pytest.raises(ValueError, match="the limit .* is 65280"):
                mirror(y, 1, grid=1, block=64, shared_bytes=65281)
            mirror(y, 1, grid=1, block=64)
            print(y[0], y[-1], runtime.launches)
        """)
        assert launches == "64 1 [('mirror', 0, 0)]"

    def test_a_failure_has_the_runtimes_words_and_is_not_left_for_others(self, run):
        assert (
            run("""
            runtime = stand_in.Runtime(library, "gfx942")
            with pytest.raises(xk.DeviceError, match="hipErrorOutOfMemory: the stand-in said no"):
                xk.devices()[0].allocate(2 * stand_in.MEMORY_BYTES)
            print(runtime.last_error)
        """)
            == "0"
        )


def test_a_failed_assertion_is_raised_by_the_next_wait_or_else_at_exit(run):
    heard = run(f"""
        import atexit, ctypes
        from xkern.plans.assertions import Failure
        atexit.register(lambda: print(caught[0].message))
        runtime = stand_in.Runtime(library, {MI300!r})
        card = xk.devices()[0]
        source = "#include <xk/assert.h>\\n__global__ void check(int x) {{ XK_ASSERT(x); }}"
        xk.Kernel(source, "check").load(card)
        record = Failure.from_address(stand_in.word(runtime.globals["xk_failure_hook"]))
        assert ctypes.addressof(record) == runtime.pinned[0].ctypes.data
        card.synchronize()
        record.count, record.thread, record.text = 1, 7, b"file:2: x\\nwords"
        with pytest.raises(xk.DeviceError, match="hip:0, in block 0, thread 7: file:2: x: words"):
            card.synchronize()
        card.synchronize()
        record.count, record.text = 1, b"file:3: y\\n"
        catcher = warnings.catch_warnings(record=True)
        caught = catcher.__enter__()
        warnings.simplefilter("always")
    """)
    assert heard == "check: an assertion failed on hip:0, in block 0, thread 0: file:3: y"
