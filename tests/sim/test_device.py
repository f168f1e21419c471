"""The simulated device in a process: choosing it, threads, signals and forks."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from xkern.backends.sim import toolchain

import xkern as xk
from tests.sim.harness import ARCHITECTURES, kernel, launch
from tests.stress.steering import plan_of
from xkern.bench import products
from xkern.bench.arenas import Arena
from xkern.dtypes import as_dtype, float16

# What the scripts below start with.
PRELUDE = f"""
        import os, signal, sys, threading, time
        import numpy as np
        sys.path.insert(0, {str(Path(__file__).parents[2])!r})
        from tests.sim.harness import kernel, launch
        def works():
            out = np.zeros(64, np.int32)
            launch(kernel("int* out", "out[t] = t;"), out)
            return out.tolist() == [*range(64)]
        def spin(flags):
            launch(kernel("volatile int* flags", "flags[0] = 1; while (!flags[1]);"), flags)
        def wait_for_spin(flags):
            while not flags[0]:
                time.sleep(0.01)
"""


def test_it_is_never_detected():
    assert "sim" not in {device.backend for device in xk.devices()}


def test_any_spelling_is_the_same_device():
    with xk.use("sim:gfx90a") as one, xk.use(" SIM:GFX90A:sramecc+:xnack-") as other:
        assert one is other
        assert (one.name, one.lanes) == ("sim:gfx90a", 64)


@pytest.mark.parametrize(
    ("name", "expected"), [("sim", "as in sim:gfx942"), ("sim:gfx803", "it has them for gfx90a")]
)
def test_a_name_without_a_known_architecture(name, expected):
    with pytest.raises(xk.BackendUnavailable, match=expected):
        xk.use(name)


def test_without_the_compiler(python):
    script = """
        import sys, xkern as xk
        sys.modules["ziglang"] = None
        try:
            xk.use("sim:gfx942")
        except xk.BackendUnavailable as error:
            print(error)
    """
    assert "with its extra [sim]" in python(script)


def test_on_another_system(monkeypatch):
    monkeypatch.setattr("platform.system", lambda: "Darwin")
    with pytest.raises(xk.BackendUnavailable, match="runs on x86-64 and Arm Linux"):
        toolchain.require_host.__wrapped__()


def test_a_dropped_plan_does_not_wait_for_the_collector():
    """Or those that left the cache would pile up, at some 15 kB each."""
    x = xk.asarray(np.ones((3, 5), np.float16), "sim:gfx942")
    plan = plan_of(lambda _: xk.copy(x.numpy()), x.device.target)
    gc.disable()
    try:
        runner = plan.load(x.device)
        params = weakref.ref(plan.steps[0].params)
        del plan, runner
        assert params() is None
    finally:
        gc.enable()


def test_threads_get_their_own_results_and_errors():
    source = kernel(
        "int* out, int value",
        """__shared__ int lds[128];
        lds[t] = value;
        if (value % 5 || t) __syncthreads();
        out[blockIdx.x * 128 + t] = lds[127 - t];""",
    )

    def work(value):
        out = np.zeros(20 * 128, np.int32)
        try:
            launch(source, out, np.int32(value), arch=ARCHITECTURES[value % 4], grid=20, block=128)
        except xk.DeviceError:
            return None
        return set(out.tolist())

    with ThreadPoolExecutor(4) as pool:
        assert [*pool.map(work, range(40))] == [{i} if i % 5 else None for i in range(40)]


# A signal that another thread takes does not wake the caller. Neither does one that comes just as
# the caller goes to sleep, but a test cannot choose that moment.
SENDERS = pytest.mark.parametrize(
    "send",
    ["os.kill(os.getpid(), {})", "signal.raise_signal({})"],
    ids=["to the process", "to another thread"],
)


@SENDERS
def test_ctrl_c_stops_an_endless_kernel(python, send):
    script = f"""
        signal.signal(signal.SIGINT, signal.default_int_handler)
        flags = np.zeros(2, np.int32)
        def interrupt():
            wait_for_spin(flags)
            {send.format("signal.SIGINT")}
        threading.Thread(target=interrupt).start()
        try:
            spin(flags)
        except KeyboardInterrupt:
            print("interrupted", works())
    """
    assert python(PRELUDE + script) == "interrupted True"


@SENDERS
def test_a_signal_that_raises_nothing_lets_the_kernel_go_on(python, send):
    script = f"""
        flags = np.zeros(2, np.int32)
        signal.signal(signal.SIGUSR1, lambda *_: flags.put(1, 1))
        def poke():
            wait_for_spin(flags)
            {send.format("signal.SIGUSR1")}
        threading.Thread(target=poke).start()
        spin(flags)
        print(flags)
    """
    assert python(PRELUDE + script) == "[1 1]"


def test_a_child_forked_during_a_launch_can_launch(python):
    script = """
        flags = np.zeros(2, np.int32)
        threading.Thread(target=spin, args=[flags]).start()
        wait_for_spin(flags)
        if not os.fork():
            os._exit(7 if works() else 1)
        print(os.waitstatus_to_exitcode(os.wait()[1]))
        flags[1] = 1
    """
    assert python(PRELUDE + script) == "7"


def test_a_thread_that_outlives_the_main_one_can_launch(python):
    script = """
        def late():
            threading.main_thread().join()
            print(works())
        works()
        threading.Thread(target=late).start()
    """
    assert python(PRELUDE + script) == "True"


def test_the_process_keeps_its_own_signal_handlers(python):
    script = """
        signal.signal(signal.SIGSEGV, lambda *_: print("handled"))
        works()
        signal.raise_signal(signal.SIGSEGV)
    """
    assert python(PRELUDE + script) == "handled"


@pytest.mark.parametrize("arch", ["gfx90a", "gfx942"])
@pytest.mark.parametrize(("dtype", "smallest_normal"), [("float16", 2**-14), ("bfloat16", 2**-126)])
def test_only_gfx90a_takes_subnormal_operands_as_zero(arch, dtype, smallest_normal):
    dtype = as_dtype(dtype, "dtype").numpy
    a = np.array([[smallest_normal], [smallest_normal / 2]]).astype(dtype)
    with xk.use(f"sim:{arch}"):
        product = xk.matmul(a, np.full((1, 1), 4, dtype), out_dtype="float32")
    assert (product[:, 0] / smallest_normal).tolist() == [4, 0 if arch == "gfx90a" else 2]


def test_the_benchmark_passes_a_chip_that_flushes_subnormal_operands():
    case = products.product((50000, 2, 2), "nn", float16)
    with xk.use("sim:gfx90a") as device:
        arena = Arena(device)
        inputs = case.inputs(arena)
        assert case.is_right(arena, inputs, case.ours(*inputs))
