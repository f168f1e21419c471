"""What every test shares: a clean environment, the rule on skips, and new processes."""

import os
import subprocess
import sys
import textwrap

import pytest

NO_GPU = "no GPU"  # What the reason of a skip starts with, if --strict-skips is to allow it.


def pytest_addoption(parser):
    parser.addoption(
        "--strict-skips",
        action="store_true",
        help="fail a test that skips for any reason but a missing GPU",
    )
    parser.addoption(
        "--thorough", action="store_true", help="also repeat tests on further chips, as CI does"
    )
    parser.addoption("--stress", action="store_true", help="run tests/stress in full, on the GPU")
    parser.addoption("--stress-seed", type=int, default=0, help="of its random calls")


def pytest_configure(config):
    for setting in ("DEVICE", "CUDA_ARCH", "HIP_COMPILER", "PRECOMPILED", "CACHE_SIZE", "LOG"):
        os.environ.pop(f"XKERN_{setting}", None)
    # Workers share what they compile, and the user's own cache is left alone.
    os.environ.setdefault("XKERN_CACHE_DIR", str(config.rootpath / ".pytest_cache" / "kernels"))
    # Each worker has one core, so NumPy's and PyTorch's own threads would only contend.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    config.addinivalue_line("markers", "thorough: runs only with --thorough")
    if config.getoption("strict_skips"):
        config.pluginmanager.register(StrictSkips())


def pytest_collection_modifyitems(config, items):
    if not (config.getoption("thorough") or config.getoption("stress")):
        config.hook.pytest_deselected(items=list(filter(is_thorough, items)))
        items[:] = [item for item in items if not is_thorough(item)]


def is_thorough(item):
    return item.get_closest_marker("thorough") is not None


class StrictSkips:
    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self):
        return self._judge((yield))

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self):
        return self._judge((yield))

    @staticmethod
    def _judge(report):
        if report.skipped and isinstance(report.longrepr, tuple):
            reason = report.longrepr[2].removeprefix("Skipped: ")
            if not reason.startswith(NO_GPU):
                report.outcome, report.longrepr = "failed", f"skipped, but must run: {reason}"
        return report


@pytest.fixture
def without_boxes(monkeypatch):
    """For tests of the other kernels. On a simulator's few units, boxes suit small arrays too."""
    monkeypatch.setattr("xkern.plans.box_search.fastest", lambda *job: None)


@pytest.fixture
def python(tmp_path):
    """Runs a script in a new process with more environment variables, and gives what it prints."""

    def run(script, **environment):
        process = subprocess.run(
            [sys.executable, "-c", textwrap.dedent(script)],
            env={**os.environ, **{name: str(value) for name, value in environment.items()}},
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert process.returncode == 0, process.stderr
        return process.stdout.strip()

    return run
