"""Discovery: a stranger's plugin has a built-in one's rights, and a broken one harms no other."""

import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import xkern as xk
from tests.core import toy as toy_module
from xkern.plugin import Declined, Implementation, hookimpl
from xkern.runtime.discovery import registry

ONES = np.ones((2, 2), np.float16)


def plugin(**hooks):
    return SimpleNamespace(**{name: hookimpl(hook) for name, hook in hooks.items()})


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
    "wrong arguments": (plugin(xkern_implementations=lambda chip: []), "chip"),
    "name is taken": (toy_module.Plugin(), "'toy' is taken"),
}


@pytest.mark.parametrize(("broken", "reason"), BROKEN.values(), ids=BROKEN)
def test_a_broken_plugin_is_set_aside_with_its_reason(install, broken, reason):
    install(toy=toy_module.Plugin(), broken=broken)
    assert [device.name for device in xk.devices()] == ["toy:0", "toy:1", "cpu"]
    assert (xk.matmul(ONES, ONES) == 2).all()
    with pytest.raises(xk.BackendUnavailable, match=f"(?s)broken failed to load: .*{reason}"):
        xk.use("broken:0")


@pytest.mark.parametrize("hook", [lambda: 1 / 0, lambda: [None]], ids=["raises", "nonsense"])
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
