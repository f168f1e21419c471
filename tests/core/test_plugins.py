"""Discovery: a stranger's plugin has a built-in one's rights, and a broken one harms no other."""

import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest

import xkern as xk
from tests.core import toy as toy_module
from xkern.cli import main
from xkern.plugin import (
    PROTOCOL,
    Backend,
    Capabilities,
    Declined,
    Device,
    HostPlan,
    Implementation,
    Target,
    float16,
    hookimpl,
    register,
)
from xkern.runtime.discovery import registry

ONES = np.ones((2, 2), np.float16)
ODD = Target("odd", "host")


def plugin(protocol=PROTOCOL, **hooks):
    marked = {name: hookimpl(hook) for name, hook in hooks.items()}
    return SimpleNamespace(XKERN_PROTOCOL=protocol, **marked)


def backend(name="odd", **methods):
    """A plugin whose backend has these methods, and comes first."""
    own = {"name": name, "priority": 2000, "detect": list, **methods}
    members = {key: staticmethod(each) if callable(each) else each for key, each in own.items()}
    return plugin(xkern_backend=lambda: type("Odd", (Backend,), members)())


def declaring(**capabilities):
    target = ODD._replace(capabilities=Capabilities(**capabilities))
    return backend(detect=lambda: [Device("odd", "a device", target)])


def offering(*implementations):
    return plugin(xkern_implementations=lambda: implementations)


def decline(problem, target):
    raise Declined("not on Sundays")


BROKEN = {
    "import fails": (lambda: __import__("no_such_driver"), "ModuleNotFoundError"),
    "import exits": (lambda: sys.exit("no licence"), "SystemExit: no licence"),
    "hook raises": (plugin(xkern_backend=lambda: 1 / 0), "ZeroDivisionError"),
    "not a backend": (plugin(xkern_backend=lambda: "toy"), "AttributeError"),
    "misspelt hook": (plugin(xkern_backends=lambda: None), "xkern_backends"),
    "unmarked hook": (SimpleNamespace(XKERN_PROTOCOL=1, xkern_backend=list), "@hookimpl"),
    "wrong arguments": (plugin(xkern_implementations=lambda chip: []), "chip"),
    "name is taken": (toy_module.Plugin(), "'toy' is taken"),
    "name is not a word": (backend("a:b"), "must be one word"),
    "other protocol": (plugin(PROTOCOL + 1), f"is {PROTOCOL + 1}, and this xkern has protocol"),
    "no protocol": (SimpleNamespace(), "XKERN_PROTOCOL is None"),
}


@pytest.mark.parametrize(("broken", "reason"), BROKEN.values(), ids=BROKEN)
def test_a_broken_plugin_is_set_aside_with_its_reason(install, broken, reason):
    install(toy=toy_module.Plugin(), broken=broken)
    assert [device.name for device in xk.devices()] == ["toy:0", "toy:1", "cpu"]
    assert (xk.matmul(ONES, ONES) == 2).all()
    with pytest.raises(xk.BackendUnavailable, match=f"(?s)broken failed to load: .*{reason}"):
        xk.use("broken:0")


FAILS_LATER = {
    "probe raises": (backend(detect=lambda: 1 / 0), "ZeroDivisionError"),
    "probe exits": (backend(detect=lambda: sys.exit(3)), "SystemExit"),
    "not devices": (backend(detect=lambda: ["odd:0"]), "AttributeError"),
    "another's name": (backend(detect=lambda: [toy_module.ToyDevice(0)]), "must start with 'odd'"),
    "unknown op": (declaring(ops=["gemm"]), "Capabilities.ops has 'gemm'"),
    "unknown field": (declaring(without=["matmul.gelu"]), "has 'matmul.gelu'"),
    "unknown dtype": (declaring(dtypes=["fp4"]), "Capabilities.dtypes is 'fp4'"),
    "used once": (declaring(ops=iter(["matmul"])), "a tuple of names"),
    "bare offer": (
        plugin(xkern_implementations=lambda: Implementation("one", decline)),
        "a list of Implementation",
    ),
    "bare name": (declaring(dtypes="float32"), "a tuple of names"),
    "offer raises": (plugin(xkern_implementations=lambda: 1 / 0), "ZeroDivisionError"),
}


@pytest.mark.filterwarnings("ignore:xkern cannot use")
@pytest.mark.parametrize(
    ("broken", "reason"), {**BROKEN, **FAILS_LATER}.values(), ids={**BROKEN, **FAILS_LATER}
)
def test_info_shows_each_plugin_that_is_set_aside(install, capsys, broken, reason):
    install(toy=toy_module.Plugin(), broken=broken)
    assert main(["info"]) == 0
    printed = capsys.readouterr().out
    assert reason in printed.partition("broken: set aside: ")[2]
    assert "default device: toy:0" in printed
    assert (xk.matmul(ONES, ONES) == 2).all()


def test_a_device_that_fails_to_open_says_why(install):
    install(odd=backend(open=lambda which: {}[which]))
    with pytest.raises(xk.BackendUnavailable, match="odd:7 failed to open with KeyError"):
        xk.use("odd:7")


@pytest.mark.parametrize(
    "hook",
    [
        lambda: 1 / 0,
        lambda: [None],
        lambda: [Implementation("a", None)],
        lambda: [Implementation("a", decline, "high")],
    ],
    ids=["raises", "nonsense", "no plan", "no priority"],
)
def test_a_plugin_that_fails_to_offer_warns_once_and_the_rest_work(install, hook):
    install(broken=plugin(xkern_implementations=hook))
    with pytest.warns(RuntimeWarning, match="plugin broken failed") as caught:
        assert (xk.matmul(ONES, ONES) == 2).all()
        assert xk.matmul(ONES[0], ONES[0]) == 2
    assert len(caught) == 1
    assert "broken" in registry().set_aside


def test_the_highest_priority_that_accepts_gets_the_problem(install):
    asked = []

    def candidate(name, plan, priority):
        return Implementation(name, lambda *given: asked.append(name) or plan(*given), priority)

    own, other = toy_module.Plugin(), toy_module.Plugin()
    extra = offering(
        candidate("low", decline, -1),
        candidate("mid", other.plan, 5),
        candidate("top", decline, 9),
    )
    install(toy=own, extra=extra)
    assert (xk.matmul(ONES, ONES) == 2).all()
    assert (asked, own.planned) == (["top", "mid"], [])


def test_an_op_that_nothing_implements_is_an_error_with_the_reasons(install):
    bare = plugin(xkern_backend=lambda: toy_module.ToyBackend())
    install(toy=bare, extra=offering(Implementation("picky", decline)))
    out = ONES.copy()
    with pytest.raises(xk.BackendUnavailable, match="on toy:t1; picky: not on Sundays"):
        xk.matmul(ONES, ONES, out=out)
    assert (out == 1).all()


@pytest.mark.parametrize("when", ["planning", "running"])
def test_an_error_in_an_implementation_is_raised_and_nothing_else_is_tried(install, when):
    def fail(*_):
        raise OSError("the chip is on fire")

    plan = fail if when == "planning" else lambda *_: HostPlan(fail)
    own = toy_module.Plugin()
    install(toy=own, extra=offering(Implementation("eager", plan, 1)))
    for _ in range(2):
        with pytest.raises(OSError, match="on fire"):
            xk.matmul(ONES, ONES)
    assert own.planned == []


@pytest.mark.parametrize("given", [None, print], ids=["nothing", "a bare function"])
def test_a_plan_that_is_missing_is_not_taken_for_a_refusal(install, given):
    install(extra=offering(Implementation("forgetful", lambda *_: given, 1)))
    with pytest.raises(TypeError, match="forgetful gave no plan"):
        xk.matmul(ONES, ONES)


def test_a_plugin_that_is_registered_late_gets_problems_that_were_planned_before():
    ran = []
    xk.matmul(ONES, ONES)
    register(
        "late", offering(Implementation("late", lambda *_: HostPlan(lambda *_: ran.append(1))))
    )
    xk.matmul(ONES, ONES)
    assert ran == [1]
    with pytest.raises(ValueError, match="'late' is taken"):
        register("late", offering())


def test_a_runner_is_called_whatever_else_it_has(install):
    runner = Mock()
    install(extra=offering(Implementation("own", lambda *_: HostPlan(runner), 1)))
    xk.matmul(ONES, ONES)
    assert [name for name, _, _ in runner.mock_calls] == [""]


def test_calls_outside_the_declared_capabilities_reach_no_implementation(install):
    declared = declaring(ops=["matmul"], dtypes=[float16, np.int8], without=["matmul.bias"])
    ran = []
    install(odd=declared, extra=offering(Implementation("any", lambda *_: HostPlan(ran.insert))))
    xk.matmul(ONES, ONES)
    weights = xk.Quantized(ONES.astype(np.int8), np.array(1, np.float32), None)
    for lack, call in {
        "softmax": lambda: xk.softmax(ONES),
        "matmul.bias": lambda: xk.matmul(ONES, ONES, bias=ONES[0]),
        "float32": lambda: xk.matmul(ONES, weights),
    }.items():
        with pytest.raises(xk.Unsupported, match=f"the odd backend declares no {lack}"):
            call()
    assert len(ran) == 1


def test_a_backend_that_states_no_priority_takes_no_call_unasked(install):
    install(odd=backend(priority=Backend.priority, detect=lambda: [Device("odd", "", ODD)]))
    assert [device.name for device in xk.devices()] == ["cpu", "odd"]
    assert (xk.matmul(ONES, ONES) == 2).all()


def test_a_backend_may_ask_for_the_other_devices_while_it_detects(install):
    install(odd=backend(detect=lambda: [Device(f"odd:{d.name}", "", ODD) for d in xk.devices()]))
    assert [device.name for device in xk.devices()] == ["odd:cpu", "cpu"]
    assert not registry().set_aside


def test_a_plugin_may_use_xkern_while_it_is_imported(install):
    seen = []

    def load():
        seen.extend(xk.devices())
        register("second", offering())
        return offering(Implementation("first", decline, 1))

    install(toy=toy_module.Plugin(), first=load)
    assert "first" in xk.explain(xk.matmul, ONES, ONES).declined
    assert seen == xk.devices()[:2]
    with pytest.raises(ValueError, match="'second' is taken"):
        register("second", offering())


@pytest.mark.parametrize("when", ["importing", "detecting"])
def test_a_plugin_that_was_interrupted_is_tried_again(install, when):
    detect = Mock(
        side_effect=[KeyboardInterrupt] * (when == "detecting") + [[Device("odd", "", ODD)]]
    )
    odd = backend(detect=detect)
    install(odd=Mock(side_effect=[KeyboardInterrupt] * (when == "importing") + [odd]))
    with pytest.raises(KeyboardInterrupt):
        xk.devices()
    assert [device.name for device in xk.devices()] == ["odd", "cpu"]


def test_a_compiled_target_is_told_which_facts_the_planners_lack():
    target = ODD._replace(compiler=toy_module.Compiler(), shared_bytes=2**16, flops=1e12)
    reason = xk.explain(xk.matmul, ONES, ONES, target=target).declined["portable"]
    assert reason == "the Target must give unit_shared_bytes, unit_registers, bandwidth"


def test_a_plugin_cannot_take_the_name_of_a_built_in_one(python, tmp_path):
    (tmp_path / "aaa.py").write_text("XKERN_PROTOCOL = 1")
    (tmp_path / "aaa-1.0.dist-info").mkdir()
    (tmp_path / "aaa-1.0.dist-info/METADATA").write_text("Name: aaa\nVersion: 1.0\n")
    (tmp_path / "aaa-1.0.dist-info/entry_points.txt").write_text("[xkern]\ncpu = aaa\n")
    printed = python("import xkern.cli; xkern.cli.main(['info'])", XKERN_DEVICE="cpu")
    assert "cpu (aaa): set aside: ValueError: the plugin name 'cpu' is taken" in printed
    assert printed.endswith("default device: cpu")


def test_an_installed_package_is_found_through_its_entry_point(python, tmp_path):
    source = Path(toy_module.__file__).read_text()
    (tmp_path / "toy.py").write_text(f"{source}\nPLUGIN = Plugin()\n")
    metadata = tmp_path / "toy-1.0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: toy\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text("[xkern]\nbroken = missing\ntoy = toy:PLUGIN\n")
    script = """
        import numpy as np, xkern as xk
        print(xk.matmul(*np.ones((2, 3), np.float16)), xk.devices()[0].runs, xk.devices()[-1].name)
    """
    assert python(script) == "3.0 1 cpu"
