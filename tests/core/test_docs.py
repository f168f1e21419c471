"""Every block of the README and the docs is run or held to the code, and every link leads on."""

import ast
import inspect
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from xkern.backends import sim

import xkern as xk

ROOT = Path(__file__).parents[2]
PAGES = {page: page.read_text("utf-8") for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}
BLOCK = re.compile(r"(?ms)^```(\w*)\n(.*?)^```")


def blocks(language):
    return {
        f"{page.name}-{number}": text
        for page in sorted(PAGES)
        for number, (own, text) in enumerate(BLOCK.findall(PAGES[page]), 1)
        if own == language
    }


def each_of(samples):
    return pytest.mark.parametrize("sample", samples.values(), ids=samples)


def test_no_block_is_of_a_kind_that_nothing_here_reads():
    languages = {language for text in PAGES.values() for language, _ in BLOCK.findall(text)}
    assert languages == {"python", "sh", "cpp", "toml", "text"}


@each_of(blocks("python"))
def test_python_runs_by_itself(python, sample):
    for framework in ("torch", "jax"):
        if f"import {framework}" in sample:
            pytest.importorskip(framework)
    assert python(f"{sample}\nprint('the end')").endswith("the end")


# CI runs the README's commands, and test_wheel.py the suite on the example plugin.
RUN_ELSEWHERE = r"python3 -m venv |.* --device wide$"
NEEDS_A_GPU = r"compiled peer|stress|--device (cuda|hip)"
# What is added to a command that would take minutes.
SHORTENED = {
    "xkern bench": "--list",
    "xkern precompile examples/server_workload.py": "1",
    "--pyargs xkern.testing": "-q -k test_grids_and_blocks",
}
# Those of this environment, which need not be on the PATH.
OWN_PROGRAMS = """
python() { "$PYTHON" "$@"; }
pytest() { python -m pytest "$@"; }
xkern() { python -m xkern "$@"; }
"""
COMMANDS = [
    pytest.param(line, id=f"{name}-{number}", marks=[] if "cache" in line else pytest.mark.thorough)
    for name, text in blocks("sh").items()
    for number, line in enumerate(re.sub(r"(?m) +# .*", "", text).splitlines(), 1)
    if not re.match(RUN_ELSEWHERE, line) and not re.search(NEEDS_A_GPU, line)
]


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_succeeds(command, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    settings = {"PYTHON": sys.executable, "PYTEST_ADDOPTS": "", "XKERN_HIP_COMPILER": "ziglang"}
    if command.startswith("xkern cache"):
        settings["XKERN_CACHE_DIR"] = str(tmp_path / "cache")
    added = [ending for part, ending in SHORTENED.items() if part in command]
    done = subprocess.run(
        ["bash", "-c", OWN_PROGRAMS + " ".join([command, *added])],
        cwd=tmp_path,
        env={**os.environ, **settings},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0 and done.stdout, done.stdout + done.stderr


# Declares the names that the fragments of C++ use.
AROUND_A_FRAGMENT = """
#include <xk/xk.h>
using namespace xk;
using Mma = BlockMma<half, half, 64, 64, 4>;
constexpr int Stages = 2, Held = 0;

__global__ void fragment(Matrix<const half> matrix) {
  SharedPool pool;
  const auto queries = pool.take<Mma::TileA<64>>();
  const auto next_keys = pool.take<Mma::TileB<64>>(), values = next_keys;
  const Mma::StreamA<64> stream_of_a(matrix);
  const Mma::StreamB<64> stream_of_b(matrix);
  Mma mma, scores, mixed;
"""


@each_of(blocks("cpp"))
def test_cpp_compiles(install, sample):
    pytest.importorskip("ziglang")
    install(sim=sim)
    assert xk.Kernel(f"{AROUND_A_FRAGMENT}{sample}}}", "fragment").compile("sim:gfx942")


@each_of(blocks("toml"))
def test_toml_is_the_example_plugins(sample):
    assert sample in (ROOT / "examples/plugin/pyproject.toml").read_text("utf-8")


SIGNATURE = re.compile(r"(?m)^(?:[\w, ]+ = )?((?:xk|xkern\.torch)\.\w+)\(((?:[^()]|\(.*?\))*)\)")
SIGNATURES = dict(SIGNATURE.findall("".join(blocks("text").values())))


@pytest.mark.parametrize("name", SIGNATURES)
def test_a_signature_is_the_real_one(name):
    """One that ends with `...` leaves the rest of its parameters out."""
    module, _, attribute = name.rpartition(".")
    function = getattr(xk if module == "xk" else pytest.importorskip(module), attribute)
    real = inspect.signature(function)
    bare = [each.replace(annotation=each.empty) for each in real.parameters.values()]
    listed = SIGNATURES[name].removesuffix(", ...")
    written = ast.unparse(ast.parse(f"def f({listed}): pass").body[0].args)
    expected = str(inspect.Signature(bare))[1:-1].replace("Ellipsis", "...")
    assert written == expected if listed == SIGNATURES[name] else expected.startswith(written)


def test_every_op_has_its_signature_in_the_docs():
    assert {f"xk.{name}" for name in xk.ops.explain.public_ops()} <= SIGNATURES.keys()


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", BLOCK.sub("", PAGES[page]))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    prose = BLOCK.sub("", PAGES[page])  # A C++ lambda looks like a link.
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = Path(os.path.normpath(page.parent / path)) if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    listed = re.findall(r"(?m)^\| \[.*?\]\((docs/.*?)\)", PAGES[ROOT / "README.md"])
    assert {ROOT / each for each in listed} == set(ROOT.glob("docs/*.md"))
