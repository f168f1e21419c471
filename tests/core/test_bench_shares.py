"""The benchmark's cases that are timed beside a plain copy, and `xkern bench --shares`."""

import itertools
import json
import math
import re
import threading

import numpy as np
import pytest

from xkern.bench import copies, reductions, report, shares
from xkern.bench.arenas import Arena
from xkern.bench.case import Result
from xkern.bench.sweep.shares import MOST_BYTES, drawn_cases, summary
from xkern.bench.views import Permuted, random_view
from xkern.cli import main
from xkern.dtypes import float32
from xkern.runtime.devices import find_device


@pytest.mark.parametrize(
    "case",
    [
        reductions.softmax_case((20, 300), 1, softcap=2),
        shares.with_gaps(reductions.reduce_case((100, 67), 1), (100, 67), 80),
        copies.with_transpose_case((255, 383)),
    ],
    ids=lambda case: case.name,
)
def test_the_peer_moves_as_many_bytes_and_results_are_checked(case):
    arena, timed = Arena(find_device("cpu")), shares.beside_a_copy(case)
    inputs = timed.inputs(arena)
    copied = timed.peers["numpy"]["copy"](*inputs)
    assert 0 <= case.input_bytes + case.output_bytes - 2 * copied.nbytes < 8
    assert timed.is_right(arena, inputs, timed.ours(*inputs))
    assert not timed.is_right(arena, inputs, timed.ours(*timed.inputs(arena)))


@pytest.fixture
def arena(torch):
    from xkern.bench.torch_arena import EagerArena

    return EagerArena(find_device("cpu"))


def shape_in(name):
    return tuple(map(int, re.search(r" (\d+(x\d+)+)", name)[1].split("x")))


def test_a_seed_picks_the_calls_and_leaves_the_mix():
    first, again, other = (drawn_cases(seed, large=True) for seed in (0, 0, 1))
    names = [[case.name for _, case in cases] for cases in (first, again, other)]
    assert names[0] == names[1] and len({*names[0], *names[2]}) == 800
    assert sorted(group for group, _ in first) == sorted(group for group, _ in other)
    assert all(("permuted" in group) == ("permuted" in case.name) for group, case in first)
    assert sum("permuted" in name for name in names[0]) == 140
    assert 20 < sum("permuted" in name for name in names[0][:100]) < 50
    shapes = [shape_in(name) for name in names[0]]
    assert {len(shape) for shape in shapes} == {2, 3, 4}
    assert all(40e6 <= math.prod(shape) <= 160e6 for shape in shapes)
    assert all(case.bytes <= MOST_BYTES for _, case in first)


@pytest.mark.parametrize("axes", list(itertools.permutations(range(3))))
def test_a_permuted_view_is_numpys_transpose(axes):
    view = random_view(Arena(find_device("cpu")), (2, 3, 4), float32, Permuted(axes))
    assert view.shape == (2, 3, 4) and view.transpose(np.argsort(axes)).flags.c_contiguous


def test_every_array_counts_once_and_lies_as_its_name_says(arena):
    from xkern.bench.sweep.interfaces import each_array

    for _, case in drawn_cases(0, large=False):
        inputs, read, written = case.inputs(arena), [], []
        each_array(read.append, inputs[:-1])
        each_array(written.append, case.ours(*inputs))
        assert case.input_bytes == sum(array.nbytes for array in read), case.name
        assert case.output_bytes == sum(array.nbytes for array in written), case.name
        axes = re.search(r"(permuted|to axes) ([\d,]+)|$", case.name)[2]
        stored = read[0].permute(*np.argsort(axes.split(","))) if axes else read[0]
        assert stored.is_contiguous(), case.name
        named = stored if case.name.startswith("transpose") else read[0]
        assert named.shape == shape_in(case.name), case.name


def test_every_drawn_call_is_right_but_not_with_a_wrong_last_element(arena):
    from xkern.bench.sweep.interfaces import each_array

    for _, case in drawn_cases(1, large=False):
        inputs, arrays = case.inputs(arena), []
        result = case.ours(*inputs)
        assert case.is_right(arena, inputs, result), case.name
        each_array(arrays.append, result)
        last = (-1,) * arrays[-1].ndim
        arrays[-1][last] = -8 if float(arrays[-1][last]) > 0 else 8
        assert not case.is_right(arena, inputs, result), case.name


@pytest.mark.parametrize("block", [(128, 128), (1, 32), (128, 1), (None, 1), (1, None), None])
def test_each_corner_of_short_blocks_is_checked(block):
    arena, shape, view = Arena(find_device("cpu")), (2, 131, 261), Permuted((2, 0, 1))
    for make in (copies.quantize_case, copies.dequantize_case):
        case = make(shape, block, view=view)
        inputs = case.inputs(arena)
        result = case.ours(*inputs)
        assert case.is_right(arena, inputs, result)
        values = result if make is copies.dequantize_case else result.data
        for corner in itertools.product((0, -1), repeat=3):
            right = values[corner]
            values[corner] = -8 if right > 0 else 8
            assert not case.is_right(arena, inputs, result)
            values[corner] = right


def rows_of(table):
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines()]


def test_the_summary_counts_the_calls_that_fall_short():
    shares_of = {
        "softmax (row-major)": [0.5, 0.85, 1.0],
        "softmax with a cap (row-major)": [0.6],
        "reduce (permuted)": [0.9],
    }
    results = [Result("a", speedup=x, op=op) for op, each in shares_of.items() for x in each]
    wrong = Result("b", right=False, op="reduce (permuted)")
    text = summary([*results, wrong, Result("c", op="reduce (permuted)")])
    assert ["softmax", "1 of 3", "85%", "50%", "0 of 0", "", ""] in rows_of(text)
    assert ["All", "2 of 4", "72%", "50%", "0 of 1", "90%", "90%"] in rows_of(text)
    assert text.endswith("\nWRONG: b\nnot compared: c")


@pytest.mark.usefixtures("torch")
def test_the_json_rebuilds_the_summary(tmp_path, capsys):
    file = tmp_path / "shares.json"
    arguments = ["--seed", "2", "--first", "40", "--jobs", "2", "--pairs", "1", "--json", str(file)]
    assert main(["bench", "--shares", "--device", "cpu", *arguments]) == 0
    results, _ = report.from_json(file)
    assert json.loads(file.read_text())["seed"] == 2
    assert [(each.op, each.name) for each in results] == [
        (group, case.name) for group, case in drawn_cases(2, large=False)[:40]
    ]
    assert all(each.speedup and each.peer in ("copy", "negated copy") for each in results)
    assert capsys.readouterr().out.endswith(f"\n\n{summary(results)}\n")


def test_calls_that_are_huge_only_in_a_sweep_compile_at_once(torch):
    from xkern.bench.sweep.run import Sweep

    group, case = drawn_cases(0, large=False)[0]
    both, met = threading.Barrier(2), []

    def inputs(arena):
        if not met:
            met.append(both.wait(timeout=30))
        return case.inputs(arena)

    large = case._replace(inputs=inputs, input_bytes=10**9)
    sweep = Sweep(find_device("cpu"), ["torch"], 1, MOST_BYTES)
    assert all(result.speedup for result in sweep.results([(group, large)] * 2, jobs=2))
    assert sorted(met) == [0, 1]
