"""`xkern bench --sweep` at a tiny size on the host, and the chart."""

import collections
import json
import statistics
from contextlib import suppress

import pytest

import xkern as xk
from xkern.bench.case import Result
from xkern.bench.sweep.draws import MIX, drawn_cases, is_huge
from xkern.bench.sweep.summary import summary
from xkern.cli import main
from xkern.dtypes import DTYPES
from xkern.runtime.devices import find_device

FEATURES = """bias residual gelu silu tf32 float64 int8 e5m2 fnuz weight-block stepped offset sliced
transposed window softcap mask packed ragged log absmax int32 lengths multiplied 128x128"""


@pytest.fixture
def arena(torch):
    from xkern.bench.torch_arena import EagerArena

    return EagerArena(find_device("cpu"))


def one_of_each(count):
    by_op = collections.defaultdict(list)
    for op, case in drawn_cases(0, large=False):
        by_op[op].append(case)
    return [case for cases in by_op.values() for case in cases[:count]]


def test_a_seed_picks_the_shapes_and_leaves_the_mix():
    first, again, other = (drawn_cases(seed, large=True) for seed in (0, 0, 1))
    names = [[case.name for _, case in cases] for cases in (first, again, other)]
    assert names[0] == names[1] and len(set(names[0]) & set(names[2])) < 20
    assert len(set(names[0])) == len(names[0]) > sum(count for _, count, _ in MIX) >= 300
    assert sorted(op for op, _ in first) == sorted(op for op, _ in other)
    assert [word for word in FEATURES.split() if word not in " ".join(names[0])] == []


@pytest.mark.parametrize("seed", [0, 1, 9])
def test_every_type_is_drawn_and_six_ops_are_huge(seed):
    cases = drawn_cases(seed, large=True)
    assert set(DTYPES) <= {word for _, case in cases for word in case.name.split()}
    huge = {op: case.bytes for op, case in cases if is_huge(case)}
    assert len(huge) == 6 and all(1e9 <= size <= 4e9 for size in huge.values())


def test_a_huge_case_is_checked_to_its_last_row_but_not_timed_through_numpy(arena):
    from xkern.bench.sweep.run import Sweep

    (case,) = (case for op, case in drawn_cases(0, False) if op == "reduce" and "huge" in case.name)
    inputs = case.inputs(arena)
    result = case.ours(*inputs)
    result[-1] += 1
    assert not case.is_right(arena, inputs, result)
    sweep = Sweep(arena.device, ["torch", "numpy"], pairs=1)
    results = sweep.results([("reduce", case._replace(input_bytes=2**30))], jobs=1)
    assert [each.interface for each in results if each.speedup] == ["torch"]


def test_the_peer_of_tf32_is_timed_in_tf32(torch):
    from xkern.bench.sweep.run import Sweep

    case, seen = next(case for _, case in drawn_cases(0, False) if "tf32" in case.name), []
    peers = {"eager": {"spy": lambda a, b: seen.append(torch.get_float32_matmul_precision())}}
    list(Sweep(find_device("cpu"), ["torch"], 1).results([("any", case._replace(peers=peers))], 1))
    assert seen[-1] == "high" and torch.get_float32_matmul_precision() == "highest"


@pytest.mark.usefixtures("torch")
def test_each_interface_is_checked_and_timed(tmp_path, capsys):
    file = tmp_path / "sweep.json"
    arguments = ["--seed", "2", "--first", "40", "--pairs", "1", "--json", str(file)]
    assert main(["bench", "--sweep", *arguments]) == 0
    document, printed = json.loads(file.read_text()), capsys.readouterr()
    assert document["seed"] == 2 and "not timed through graph" in printed.err
    for interface in ("torch", "xk.Array", "numpy"):
        speedups = [r["speedup"] for r in document["results"] if r["interface"] == interface]
        (means,) = (line for line in printed.out.splitlines() if "geometric mean" in line)
        assert len(speedups) == 40 and f"{statistics.geometric_mean(speedups):.2f}" in means


def values_of(arena, result):
    """As float64. A quantized result, ours or a peer's, is its codes."""
    while isinstance(result, tuple):
        result = result[0]
    return arena.wide(result.data).flatten()


def test_every_case_is_right_and_its_peers_do_the_same_work(arena):
    for _, case in drawn_cases(0, large=False):
        inputs = case.inputs(arena)
        result = case.ours(*inputs)
        assert case.is_right(arena, inputs, result), case.name
        ours, theirs = values_of(arena, result), []
        for peer in case.peers["eager"].values():
            with suppress(RuntimeError, ValueError):  # Some exist on a GPU alone.
                theirs.append(values_of(arena, peer(*case.for_peers(*inputs)))[: len(ours)])
        assert theirs, case.name
        assert all((each - ours).norm() <= 0.1 * ours.norm() for each in theirs), case.name


def test_the_result_of_other_inputs_is_wrong(arena):
    for case in one_of_each(4):
        result = case.ours(*case.inputs(arena))
        if values_of(arena, result).numel() > 8:  # A few extremes of integers may well agree.
            assert not case.is_right(arena, case.inputs(arena), result), case.name


def test_a_result_that_is_wrong_through_one_interface_has_no_time_there(torch):
    from xkern.bench.sweep.run import Sweep

    case = next(case for case in one_of_each(1) if case.name.startswith("mla"))

    def ours(*inputs):
        return case.ours(*inputs) if torch.is_tensor(inputs[0]) else -case.ours(*inputs)

    sweep = Sweep(find_device("cpu"), ["torch", "numpy"], pairs=1)
    right, wrong = sweep.results([("mla", case._replace(ours=ours))], jobs=1)
    assert right.speedup and not wrong.right and wrong.microseconds is None
    assert f"WRONG: {case.name}, numpy" in summary([right, wrong])


def test_a_fault_of_the_device_that_pytorch_meets_first_is_wrong(torch, monkeypatch):
    from xkern.bench.sweep.run import Sweep

    def fail(error):
        raise error("an illegal memory access")

    device = find_device("cpu")
    sweep = Sweep(device, ["torch"], pairs=1)
    case = one_of_each(1)[0]._replace(is_right=lambda *_: fail(RuntimeError))
    monkeypatch.setattr(device, "synchronize", lambda: fail(xk.DeviceError))
    (result,) = sweep.results([("any", case)], jobs=1)
    assert not result.right and "xkern failed" in result.notes[0]


RESULTS = [
    Result(name, speedup=speedup, op=op, interface="graph")
    for name, op, speedup in [("a", "copy", 0.5), ("b", "copy", 8.0), ("c", "reduce", 0.9)]
]


def test_the_summary_counts_the_losses():
    rows = [line.replace("|", " ").split() for line in summary(RESULTS).splitlines()]
    assert [row[1] for row in rows if row[:1] == ["graph"]] == ["a", "c", "b"]
    for row in ["copy 2.00", "geometric mean 1.53", "cases under 1.0 2", "cases under 0.85 1"]:
        assert row.split() in rows


def test_a_chart_is_drawn_from_saved_results(tmp_path):
    pytest.importorskip("matplotlib")
    saved, chart = tmp_path / "saved.json", tmp_path / "chart.SVG"
    results = [result._asdict() for result in RESULTS]
    saved.write_text(json.dumps({"hardware": "a $toy$ <chip>", "results": results}))
    assert main(["bench", "--load", str(saved), "--chart", str(chart)]) == 0
    drawing = chart.read_text()
    assert all(words in drawing for words in ["a $toy$ &lt;chip&gt;", "1.53", "2 of 3", "1 of 2"])


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--seed 1", "describe --sweep"),
        ("--sweep --shape 4x4x4", "leave out --shape"),
        ("--sweep --first 0", "--first is 0"),
        ("--sweep --through graph", "PyTorch"),
        ("--sweep --chart chart.txt", "--chart is chart.txt"),
        ("--load saved.json", "give --chart"),
    ],
)
def test_a_bad_argument_gets_a_sentence(arguments, words, capsys):
    assert main(["bench", *arguments.split()]) == 1
    assert words in capsys.readouterr().err


def test_numpy_arrays_of_every_case_reach_a_device_with_memory_of_its_own(toy, arena):
    from xkern.bench.sweep.interfaces import as_host_tensor, as_numpy, each_array

    for case in one_of_each(8):
        inputs = case.inputs(arena)
        result = case.ours(*each_array(lambda each: as_numpy(each, arena.device), inputs))
        with xk.use("cpu"):
            assert case.is_right(arena, inputs, each_array(as_host_tensor, result)), case.name
    assert xk.devices()[0].runs >= len(one_of_each(8))
