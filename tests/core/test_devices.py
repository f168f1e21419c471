"""Which device a call runs on."""

import asyncio
import copy
import pickle
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from xkern.backends.cpu import CpuBackend

import xkern as xk
from tests.core.toy import Plugin
from xkern.plugin import NoHardware
from xkern.runtime.devices import find_device, find_target

ONES = np.ones((2, 2), np.float16)


def names():
    return [device.name for device in xk.devices()]


def runs_on(*operands):
    """The name of the device that computes a product."""
    before = {device: device.runs for device in xk.devices()[:-1]}
    assert (np.asarray(xk.matmul(*operands or (ONES, ONES))) == 2).all()
    return next((device.name for device in before if device.runs > before[device]), "cpu")


def test_cpu_is_the_default_with_no_gpu():
    assert names() == ["cpu"]
    assert xk.asarray(ONES).device.name == "cpu"


def test_devices_come_best_first_with_their_facts(toy):
    assert names() == ["toy:0", "toy:1", "cpu"]
    first = xk.devices()[0]
    assert (first.backend, first.arch, first.lanes, first.fp8) == ("toy", "t1", 8, None)
    assert runs_on() == "toy:0"


def test_use_nests_and_ends_even_on_an_error(toy):
    with xk.use("toy:1"):
        with pytest.raises(KeyError), xk.use("cpu"):
            assert runs_on() == "cpu"
            raise KeyError
        assert runs_on() == "toy:1"
    assert runs_on() == "toy:0"


def test_use_with_no_block_lasts_until_the_next(toy):
    xk.use("toy:1")
    assert runs_on() == "toy:1"
    with xk.use("toy:0"):
        assert runs_on() == "toy:0"
    assert runs_on() == "toy:1"
    with pytest.raises(ValueError, match="must start with"):
        xk.use("tpu")
    assert runs_on() == "toy:1"
    xk.use("cpu")
    assert runs_on() == "cpu"


def test_a_copied_device_is_the_same_device(toy):
    for device in xk.devices():
        assert copy.deepcopy(device) is device
        assert pickle.loads(pickle.dumps(device)) is device


def test_the_first_device_is_found_without_asking_later_backends(toy, monkeypatch):
    asked = []
    monkeypatch.setattr(CpuBackend, "detect", lambda backend: asked.append(backend) or [])
    assert xk.asarray(ONES).device.name == "toy:0"
    assert not asked


def test_a_target_needs_its_backend():
    with pytest.raises(ValueError, match="target is 'gfx942'; it must be BACKEND:ARCH"):
        find_target("gfx942")


@pytest.mark.parametrize(
    ("spelling", "name"), [("toy", "toy:0"), (" TOY:1 ", "toy:1"), ("CPU", "cpu"), ("cpu:0", "cpu")]
)
def test_spellings_of_a_device(toy, spelling, name):
    with xk.use(spelling) as device:
        assert device is find_device(name)
        assert runs_on() == name


def test_a_device_named_in_capitals_is_found(toy):
    xk.devices()[1].name = "Toy:Big"
    assert find_device("Toy:Big") is xk.devices()[1]


@pytest.mark.parametrize(
    ("name", "error", "message"),
    [
        ("tpu:0", ValueError, "'tpu:0'; it must start with one of toy, cpu"),
        ("", ValueError, "must start with"),
        (0, ValueError, "must start with"),
        ("toy:first", ValueError, "toy devices here are: toy:0, toy:1"),
        ("toy:2", xk.BackendUnavailable, "toy devices here are: toy:0, toy:1"),
    ],
)
def test_a_bad_name_is_refused_at_once(toy, name, error, message):
    with pytest.raises(error, match=message):
        xk.use(name)


def test_the_environment_chooses_and_use_overrules(toy, monkeypatch):
    monkeypatch.setenv("XKERN_DEVICE", "toy:1")
    assert runs_on() == "toy:1"
    with xk.use("cpu"):
        assert runs_on() == "cpu"


def test_a_bad_name_in_the_environment_says_where_it_is(monkeypatch):
    monkeypatch.setenv("XKERN_DEVICE", "tpu")
    for _ in range(2):
        with pytest.raises(ValueError, match="XKERN_DEVICE: device is 'tpu'"):
            xk.matmul(ONES, ONES)


def test_device_arrays_run_where_they_are(toy):
    array = xk.asarray(ONES, "toy:1")
    assert runs_on(array, array) == "toy:1"
    assert xk.matmul(array, array).device is array.device
    with xk.use("toy:0"), pytest.raises(ValueError, match=r"on toy:1, but .* in use is toy:0"):
        xk.matmul(array, array)


@pytest.mark.parametrize("stray", ["b", "out"])
def test_arrays_on_two_devices_are_refused(toy, stray):
    call = {name: xk.asarray(ONES, f"toy:{int(name == stray)}") for name in ("a", "b", "out")}
    with pytest.raises(ValueError, match=f"{stray} is on toy:1, but a is on toy:0"):
        xk.matmul(**call)
    assert (call["out"].numpy() == 1).all()


@pytest.mark.parametrize("failure", [xk.BackendUnavailable("install it"), OSError("install it")])
def test_an_unusable_gpu_warns_once_and_raises_when_named(install, failure):
    install(toy=Plugin(failure))
    with pytest.warns(RuntimeWarning, match="cannot use toy: .*install it") as caught:
        assert [runs_on(), runs_on(), *names()] == ["cpu"] * 3
    assert len(caught) == 1
    with pytest.raises(xk.BackendUnavailable, match="install it"):
        xk.use("toy:0")


def test_absent_hardware_is_silent_until_named(install):
    install(toy=Plugin(NoHardware("no toys here")))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert runs_on() == "cpu"
    with pytest.raises(xk.BackendUnavailable, match="no toys here; the devices here are: cpu"):
        xk.use("toy")


def test_use_holds_for_one_thread(toy):
    together = threading.Barrier(3, timeout=60)

    def work(name):
        together.wait()  # They also race to be the first call.
        with xk.use(name):
            together.wait()
            return xk.asarray(ONES).device

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(work, ["toy:0", "toy:1", "cpu"])) == xk.devices()


def test_use_holds_for_one_task(toy):
    async def work(name):
        with xk.use(name):
            await asyncio.sleep(0)
            return runs_on()

    async def together():
        return await asyncio.gather(work("toy:1"), work("cpu"))

    assert asyncio.run(together()) == ["toy:1", "cpu"]
