"""10,000 seeded calls, each against the reference."""

import pytest

from tests.stress.random_calls import FORMS
from tests.stress.walk import Draw, Walk
from xkern.runtime.devices import find_target

CALLS_OF_A_FORM = 50
FORMS_OF_A_TEST = 5  # They share the kernels that they compile.


def pytest_generate_tests(metafunc):
    if "forms" in metafunc.fixturenames:
        in_full = metafunc.config.getoption("stress")
        shares = [
            pytest.param(call, range(first, first + FORMS_OF_A_TEST), id=f"{call.__name__}-{first}")
            for call, count in FORMS.items()
            for first in range(0, count if in_full else 1, FORMS_OF_A_TEST)
        ]
        metafunc.parametrize(("call", "forms"), shares)


def test_calls_give_the_reference(device, in_full, pytestconfig, call, forms):
    # With no GPU, the calls are planned for one, and then computed on the host.
    target = device.target if in_full else find_target("cuda:sm_90a")
    walk = Walk(call, device, pytestconfig.getoption("stress_seed"), target)
    calls = CALLS_OF_A_FORM if in_full else 2
    for form in forms:
        assert len(list(walk.through(form, calls))) == calls


def test_there_are_ten_thousand():
    assert sum(FORMS.values()) * CALLS_OF_A_FORM >= 10_000


def test_successive_forms_take_every_value():
    assert {Draw(0, form, 0, {}).form("name", "abcde") for form in range(5)} == set("abcde")
