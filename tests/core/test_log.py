"""XKERN_LOG and the logger "xkern"."""

import logging
import re

import numpy as np
import pytest

import xkern as xk

SCRIPT = """
    import sys, numpy as np, xkern as xk
    from tests.core.toy import Compiler
    from xkern.plugin import Target
    sys.stderr = sys.stdout
    for _ in range(2):
        xk.Kernel("source", "scale", checked=False).compile(Target("toy", "t1", Compiler()))
        with xk.use("cpu"):
            xk.reduce(np.ones(7, np.float16))
    print("logging" in sys.modules)
"""
COMPILED = r"xkern: compiled scale for toy:t1 in \d+\.\d s\n"
CHOSEN = r"xkern: reduce on cpu:host: .*\n  \w+ accepted\n  for ReduceProblem\(.*shape=\(7,\).*\n"


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("", "False"),
        ("WARNING", "False"),
        ("info", f"{COMPILED}True"),
        ("Debug", f"{COMPILED}{CHOSEN}xkern: read scale for toy:t1 from disk\nTrue"),
    ],
    ids=["unset", "warning", "info", "debug"],
)
def test_each_level(python, pytestconfig, tmp_path, setting, expected):
    settings = {"PYTHONPATH": pytestconfig.rootpath, "XKERN_CACHE_DIR": tmp_path}
    assert re.fullmatch(expected, python(SCRIPT, XKERN_LOG=setting, **settings))


def test_a_programs_own_logging_hears_of_each_plan_once(caplog):
    with caplog.at_level(logging.DEBUG, "xkern"):
        for length in (3, 3, 4):
            xk.softmax(np.ones(length, np.float32))
    assert [record.getMessage()[:14] for record in caplog.records] == ["softmax on cpu"] * 2


def test_a_bad_level_is_named(monkeypatch):
    monkeypatch.setenv("XKERN_LOG", "loud")
    with pytest.raises(ValueError, match="XKERN_LOG is 'loud'; it must be info, debug or off"):
        xk.softmax(np.ones(3, np.float32))
