"""The command line. Its timings are only checked to be there."""

import json

import numpy as np
import pytest

from xkern.bench import products, report, timing
from xkern.bench.arenas import Arena, OwnArena
from xkern.cli import main
from xkern.runtime.devices import find_device


def broken():
    raise ImportError("no such driver")


def test_info_names_devices_and_why_a_plugin_is_set_aside(install, capsys):
    install(broken=broken)
    assert main(["info"]) == 0
    printed = capsys.readouterr().out
    assert "default device: cpu" in printed
    assert "broken: set aside: ImportError: no such driver" in printed


def test_demo_checks_and_times_each_case(capsys):
    assert main(["demo"]) == 0
    heading, *lines = capsys.readouterr().out.splitlines()
    assert heading.startswith("xkern on cpu")
    assert any("matmul" in line for line in lines)
    assert all(" ok " in line for line in lines)


def test_bench_times_a_users_shapes_beside_the_peer(capsys):
    arguments = ["--shape", "2X9x17x33", "--layout", "TN", "--dtype", "Float16", "--pairs", "1"]
    assert main(["bench", *arguments, "--json"]) == 0
    printed = capsys.readouterr()
    (result,) = json.loads(printed.out)["results"]
    assert result["name"] == "matmul float16 2x9x17x33 tn"
    assert result["right"] and result["peer"] == "NumPy" and result["flops"] == 2 * 2 * 9 * 17 * 33
    assert result["speedup"] == pytest.approx(result["peer_microseconds"] / result["microseconds"])
    assert printed.err == "[1/1] matmul float16 2x9x17x33 tn\n"


def test_bench_filters_cases_and_writes_both_reports(tmp_path, capsys):
    file = tmp_path / "results.json"
    assert main(["bench", "BFLOAT16 255x257", "import", "--pairs", "1", "--json", str(file)]) == 0
    names = [result["name"] for result in json.loads(file.read_text())["results"]]
    assert names == ["matmul bfloat16 255x257x259 nn", "startup: import xkern"]
    table = capsys.readouterr().out
    assert all(f"| {name}" in table for name in names)


def test_bench_lists_and_filters_the_calls_of_shares(capsys):
    def listed(*arguments):
        assert main(["bench", "--shares", "--list", *arguments]) == 0
        return capsys.readouterr().out.splitlines()

    names = listed()
    assert len(set(names)) == 400 and listed("--first", "7") == names[:7]
    assert len(listed("Permuted")) == 140 and listed("--seed", "1") != names


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["bench", "no such case"], "no case matches"),
        (["bench", "--shape", "4x4"], "must be MxNxK"),
        (["bench", "--shape", "4x4x4", "--dtype", "float99"], "--dtype is 'float99'"),
        (["bench", "--dtype", "float16"], "describe the products of --shape"),
        (["bench", "--shape", "4x4x4", "--scales", "row", "--dtype", "half"], "dtype is float16"),
        (["bench", "--pairs", "0"], "--pairs is 0"),
        (["bench", "--shares", "--sweep"], "give one of them"),
        (["bench", "--shares", "--shape", "4x4x4"], "--shares draws its own shapes"),
        (["bench", "--shares", "--through", "torch"], "leave out --through"),
        (["bench", "--shares", "--load", "x.json", "--chart", "x.svg"], "nothing to time"),
        (["bench", "--shares", "--first", "0"], "--first is 0"),
        (["bench", "--shares", "matmul"], "no case matches"),
        (["bench", "--shape", "4x4x4", "--json", "no/such/folder/x.json"], "No such file"),
        (["demo", "--device", "tpu"], "device is 'tpu'"),
    ],
)
def test_a_bad_argument_gets_a_sentence(arguments, words, capsys):
    assert main(arguments) == 1
    assert words in capsys.readouterr().err


def test_one_wrong_element_leaves_a_result_with_no_time():
    case = products.product((40, 40, 2000), "nn")

    def nearly(a, b):
        result = case.ours(a, b)
        result[-1, -1] += 2
        return result

    arena = Arena(find_device("cpu"))
    assert timing.measure(case, arena, pairs=1).right
    wrong = timing.measure(case._replace(ours=nearly), arena, pairs=1)
    assert not wrong.right and wrong.microseconds is None


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        (["--dtype", "TF32", "--layout", "nn"], "tf32 2x9x17x200 nn"),
        (["--dtype", "int8", "--layout", "tt"], "int8 2x9x17x200 tt"),
        (["--dtype", "float64", "--layout", "nt"], "float64 2x9x17x200 nt"),
        (["--dtype", "float8_e5m2", "--layout", "nt"], "float8_e5m2 2x9x17x200 nt"),
        (["--scales", "Block-Column"], "float8_e4m3fn 2x9x17x200 nt scales block-column"),
        (["--scales", "weight-block", "--dtype", "int8"], "int8 2x9x17x200 nt scales weight-block"),
    ],
)
def test_bench_takes_shapes_in_every_type(arguments, name, capsys):
    assert main(["bench", "--shape", "2x9x17x200", *arguments, "--pairs", "1", "--json"]) == 0
    (result,) = json.loads(capsys.readouterr().out)["results"]
    assert (result["name"], result["right"], result["peer"]) == (f"matmul {name}", True, "NumPy")


def test_a_peer_that_refuses_leaves_a_note_and_the_other_times():
    case, arena = products.product((8, 8, 8), "nn"), Arena(find_device("cpu"))
    peers = {"numpy": {"fussy": lambda a, b: broken(), **case.peers["numpy"]}}
    result = timing.measure(case._replace(peers=peers), arena, pairs=1)
    assert result.microseconds and result.peer == "NumPy"
    assert report.as_table([result], arena).endswith("fussy failed: ImportError: no such driver")


def test_the_sides_swap_their_order_from_turn_to_turn():
    order = []

    def side(name, seconds):
        return timing.Series(lambda: order.append(name) or (lambda: seconds), calls=2)

    times = timing.alternate([side("a", 2.0), side("b", 6.0)], pairs=2)
    assert np.array_equal(times, [[1, 1], [3, 3]])
    assert "".join(order[::3]) == "abbaabba"


def test_inputs_that_rotate_have_memory_of_their_own():
    arena, case = OwnArena(find_device("cpu")), products.product((300, 500, 400), "nt")
    arena.rotation_bytes = 2 * case.input_bytes
    sets = timing.input_sets(case, arena)
    assert len({array.pointer for inputs in sets for array in inputs}) == 6
    for inputs in sets:
        assert [array.layout for array in inputs] == [array.layout for array in sets[0]]
        assert 0.9 < arena.wide(inputs[1]).std() < 1.1
