"""The cases reach every kernel in the tree. If one of these fails, add a case to cases.py."""

import ast
import functools
import re
from collections import defaultdict
from pathlib import Path

import pytest

from tests.stress.cases import CASES
from xkern.runtime.devices import find_target
from xkern.testing.coverage import instance

ROOT = Path(__file__).parents[2]


def texts(pattern, *folders):
    return [path.read_text("utf-8") for each in folders for path in (ROOT / each).rglob(pattern)]


HEADERS = texts("*.h", "xkern/kernels", "csrc_cuda")


@functools.cache
def steps():
    """Of the cases that all four tools run."""
    targets = {"native": "cuda:sm_90a"}
    plans = (
        case.plan(find_target(targets.get(case.arch, f"cuda:{case.arch}")))
        for case in CASES.values()
        if not case.loads_padding
    )
    return [step for plan in plans for step in plan.steps]


def reached():
    return " ".join(step.kernel.source for step in steps())


def template_of(step):
    return instance(step.kernel).partition("<")[0]


def spelled_by_planners():
    """All their strings but the docstrings."""
    nodes = [
        node
        for text in texts("*.py", "xkern/plans", "backends/cuda")
        for node in ast.walk(ast.parse(text))
    ]
    prose = {node.value for node in nodes if isinstance(node, ast.Expr)}
    strings = (node.value for node in nodes if isinstance(node, ast.Constant) and node not in prose)
    return " ".join(each for each in strings if isinstance(each, str))


def test_every_entry_point_is_launched():
    entries = set()
    for header in HEADERS:
        space = re.search(r"^namespace ([\w:]+) \{", header, re.M)
        for name, body in re.findall(r"^struct (\w+)[^;\n]*\{\n(.*?)^\};", header, re.M | re.S):
            if "XK_DEVICE static void run(" in body:
                entries.add(f"{space[1]}::{name}")
    joined = set(re.findall(r"xk::Both<([\w:]+)<", reached()))
    assert entries == set(map(template_of, steps())) | joined


def test_every_part_that_a_planner_names_is_built_in():
    """Main loops, stores, folds, and the like."""
    defined = {name for header in HEADERS for name in re.findall(r"^struct (\w+)", header, re.M)}
    named = defined & set(re.findall(r"\w+", spelled_by_planners())) - {"Element"}  # An enum's.
    assert {"FewRows", "ClusterSum", "Softmax"} <= named
    assert named - set(re.findall(r"\w+", reached())) == set()


def test_every_value_of_an_enum_that_a_planner_names_is_built_in():
    spelled, values = spelled_by_planners(), set()
    for name, body in re.findall(r"enum class (\w+)[^{]*\{(.*?)\};", "".join(HEADERS), re.S):
        if f"::{name}::" in spelled:
            values |= {f"{name}::{each}" for each in re.findall(r"\w+", re.sub("//.*", "", body))}
    assert "Pass::Stash" in values
    assert {each for each in values if not re.search(rf"::{each}\b", reached())} == set()


def test_every_switch_of_an_entry_point_is_both_on_and_off():
    seen = defaultdict(set)
    for step in steps():
        arguments = instance(step.kernel).partition("<")[2][:-1]
        while "<" in arguments:
            arguments = re.sub("<[^<>]*>", "", arguments)
        for place, argument in enumerate(arguments.split(", ")):
            if argument in ("true", "false"):
                seen[template_of(step), place].add(argument)
    assert {switch: values for switch, values in seen.items() if len(values) < 2} == {}


@pytest.mark.parametrize("template", ["xk::FoldLines", "xk::Matmul", "xk::sm90::Matmul"])
def test_kernels_that_have_clusters_run_with_and_without(template):
    sizes = {step.geometry.cluster for step in steps() if template_of(step) == template}
    assert {1} < sizes
