"""The wheel holds every source, and works away from the checkout."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
# Where each folder of the checkout is installed.
FOLDERS = {
    "xkern": "xkern",
    "backends": "xkern/backends",
    "csrc_cuda": "xkern/csrc_cuda",
    "csrc_hip": "xkern/csrc_hip",
}


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from a copy, so that what an earlier build left behind cannot fill a gap."""
    copy = tmp_path_factory.mktemp("source")
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, copy)
    for folder in FOLDERS:
        shutil.copytree(ROOT / folder, copy / folder, ignore=shutil.ignore_patterns("__pycache__"))
    build = "import setuptools.build_meta as backend; backend.build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=copy, check=True)
    (built,) = copy.glob("dist/*.whl")
    return built


def test_the_wheel_is_pure_python_and_holds_every_source(wheel):
    assert wheel.name.endswith("-py3-none-any.whl")
    sources = {
        f"{installed}/{path.relative_to(ROOT / folder).as_posix()}"
        for folder, installed in FOLDERS.items()
        for path in (ROOT / folder).rglob("[!.]*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == sources


def test_the_wheel_runs_the_demo_and_compiles_from_its_own_files(wheel, python, tmp_path):
    pytest.importorskip("cuda.bindings.nvrtc")
    site = tmp_path / "site packages"
    shutil.unpack_archive(wheel, site, "zip")
    script = """
        import os, sys, xkern.cli
        from xkern.runtime.devices import find_target
        from xkern.testing.coverage import chosen_kernels
        assert xkern.cli.main(["demo", "--device", "cpu"]) == 0
        target = find_target("cuda:sm_90a")
        hopper = [kernel for kernel in chosen_kernels(target) if "sm90" in kernel.name]
        assert hopper[0].compile(target).startswith(b"\\x7fELF")
        files = [module.__file__ for name, module in sys.modules.items() if name[:6] == "xkern."]
        print(os.path.commonpath(files))
    """
    output = python(script, PYTHONPATH=site, XKERN_CACHE_DIR=tmp_path / "cache")
    assert output.splitlines()[-1] == str(site / "xkern")
