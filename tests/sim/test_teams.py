"""Teams that the cost model might pick on another chip or at another size give right results."""

import functools
import random

import numpy as np
import pytest

import xkern as xk
from tests.sweeps import sweep
from xkern.dtypes import DTYPES, bfloat16
from xkern.plans import fold_axes, fold_bands, fold_strips, team_costs, team_options
from xkern.runtime import dispatch
from xkern.testing import TIGHT, check_softmax, has_own_memory, integers, normal, place
from xkern.testing.suite import device_fixture
from xkern.testing.suite.test_quantize import quantize, varied
from xkern.testing.suite.test_reduce import DENSE, allreduce, reduce
from xkern.testing.suite.test_softmax import mostly_masked, softmax

device = device_fixture(*sweep(["sim:gfx950", "sim:gfx1100"], always=["sim:gfx1100"]))


def a_few_of_each_kind(candidates, count):
    kinds = {}
    for team in candidates:
        ways = (
            team.runs > 1,
            team.packed_lines > 0,
            team.stashed > 0,
            team.relayed,
            team.parts > 0,
            team.short_lines > 0,
        )
        kind = (team.width, team.steps, team.cluster, *ways)
        kinds.setdefault(kind, []).append(team)
    choose = random.Random(0).sample
    return [team for kind in kinds.values() for team in choose(kind, min(count, len(kind)))]


@pytest.fixture
def with_each_team(device, without_boxes, monkeypatch):
    """Runs a call once for each of some teams that could take its first launch."""
    fastest = team_costs.fastest

    def run_with(call, choose):
        choices = iter([choose])
        monkeypatch.setattr(dispatch, "_calls", {})
        monkeypatch.setattr(team_costs, "fastest", lambda *work: next(choices, fastest)(*work))
        call()

    def run(call, is_wanted=lambda team: True):
        found = []
        run_with(call, lambda *work: found.extend(team_options.candidates(*work)) or fastest(*work))
        found = list(filter(is_wanted, found))
        assert found
        for team in a_few_of_each_kind(found, 4 if has_own_memory(device) else 2):
            print(team)
            run_with(call, lambda *work, team=team: team)

    return run


def _stashes(team):
    return team.stashed and not team.parts


each_problem = pytest.mark.parametrize(
    ("shape", "axis"),
    [((3, 9001), 1), ((70, 45), 1), ((2, 700, 24), 1), ((1100, 7), 0)],
    ids=["ragged-rows", "short-rows", "columns", "odd-columns"],
)


@each_problem
def test_sums(device, with_each_team, shape, axis):
    x = integers(shape, "float32")
    with_each_team(lambda: reduce(device, x, "sum", axis, DENSE))


@each_problem
def test_softmax(device, with_each_team, shape, axis):
    x = mostly_masked(shape, axis)
    with_each_team(lambda: softmax(device, x, DENSE, DENSE, axis=axis))


@pytest.mark.parametrize(
    ("dtype", "shape", "axis", "options"),
    [
        ("bfloat16", (2, 9001), 1, {"softcap": 3}),
        ("float32", (2, 5001), 1, {"softcap": 3, "log": True}),
        ("float64", (2, 2501), 1, {}),
        ("float64", (700, 6), 0, {}),
    ],
)
def test_softmax_that_keeps_its_values(device, with_each_team, dtype, shape, axis, options):
    x = mostly_masked(shape, axis).astype(DTYPES[dtype].numpy)
    with_each_team(lambda: softmax(device, x, DENSE, DENSE, axis=axis, **options), _stashes)


@pytest.mark.parametrize("cache_bytes", [2**18, 2**30], ids=["interleaved", "in-turn"])
class TestRelay:
    @pytest.fixture
    def relayed(self, device, monkeypatch, with_each_team, cache_bytes):
        monkeypatch.setattr(device, "target", device.target._replace(cache_bytes=cache_bytes))
        return lambda call: with_each_team(call, lambda team: team.relayed)

    def test_softmax_of_spoilt_and_masked_rows(self, device, relayed):
        x = mostly_masked((2, 3, 9001), 2)
        x[0, 1], x[1, 0, 5000] = -np.inf, np.nan
        x[1, 1].view(np.int32)[:] = -1  # A NaN with the bits of a state that is not there yet.
        relayed(lambda: softmax(device, x, TIGHT, TIGHT))

    def test_softmax_in_place(self, device, relayed):
        x = mostly_masked((5, 9001), 1)

        def in_place():
            array = place(x, device, DENSE)
            check_softmax(xk.softmax(array, out=array).numpy(), x)

        relayed(in_place)

    @pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
    def test_capped_softmax_of_rows_that_no_team_holds(self, device, relayed, monkeypatch, dtype):
        monkeypatch.setattr(team_options, "_MOST_STASHED", 0)
        x = mostly_masked((3, 20001), 1).astype(DTYPES[dtype].numpy)
        relayed(lambda: softmax(device, x, TIGHT, TIGHT, softcap=3))

    def test_quantize(self, device, relayed):
        x = varied((5, 20001))
        x[1].view(f"i{x.itemsize}")[:] = -1
        relayed(lambda: quantize(device, x, (1, None), TIGHT, TIGHT))


class TestStrips:
    """The simulator runs one block at a time, so each strip's first stands in for the others."""

    @pytest.fixture
    def in_strips(self, device, monkeypatch, with_each_team):
        # Strips are planned only if two fit on the chip, and one of bytes may need eight parts.
        units = max(8, device.target.units)
        monkeypatch.setattr(device, "target", device.target._replace(units=units))
        monkeypatch.setattr(fold_strips, "_PATIENCE", 1)
        return lambda call: with_each_team(call, lambda team: team.parts)

    # With 136 columns rows are whole chunks, and with 144 whole sectors. The last of 127 is cut.
    @pytest.mark.parametrize(
        "shape", [(700, 301), (2, 333, 136), (700, 144), (3, 127), (41, 9)], ids=str
    )
    @pytest.mark.parametrize("offset", [0, 8])
    def test_softmax_of_spoilt_and_masked_columns(self, device, in_strips, shape, offset):
        x = mostly_masked(shape, -2).astype(bfloat16.numpy)
        x[..., 0], x[..., 1, -1] = -np.inf, np.nan
        x[..., 7].view(np.int16)[:] = -1  # A NaN with the bits of a state that is not there yet.
        out = DENSE._replace(offset=offset)
        in_strips(lambda: softmax(device, x, TIGHT, out, axis=-2))

    @pytest.mark.parametrize(("dtype", "softcap"), [("float32", 5), ("float64", None)])
    def test_softmaxes_that_keep_their_values_elsewhere(self, device, in_strips, dtype, softcap):
        x = mostly_masked((700, 75), 0).astype(dtype)
        x[:, 0] = -np.inf
        x[:, 7].view(f"i{x.itemsize}")[:] = -1
        in_strips(lambda: softmax(device, x, TIGHT, DENSE, axis=0, softcap=softcap))

    @pytest.mark.parametrize(("softcap", "log"), [(5, False), (5, True), (100, False)])
    @pytest.mark.parametrize("shape", [(700, 75), (301, 144)], ids=str)
    def test_capped_softmaxes_that_keep_their_values(self, device, in_strips, shape, softcap, log):
        x = mostly_masked(shape, 0).astype(bfloat16.numpy)
        x[:, 0], x[1, -1] = -np.inf, np.nan
        in_strips(lambda: softmax(device, x, TIGHT, DENSE, axis=0, softcap=softcap, log=log))

    def test_scores_on_both_sides_of_where_a_series_ends(self, device, in_strips):
        x = normal((300, 75), "float32")
        x[::37, ::5] *= 9
        in_strips(lambda: softmax(device, x, TIGHT, DENSE, axis=0, softcap=6))

    @pytest.mark.parametrize("library", ["numpy", "torch"])
    def test_new_arrays_on_the_host_get_the_same_bits_each_time(self, device, in_strips, library):
        x = pytest.importorskip(library).asarray(normal((300, 75), "float32"))

        def repeats():
            kept = [xk.softmax(x, axis=0) for _ in range(8)]  # So that each lies elsewhere.
            assert all((each == kept[0]).all() for each in kept)

        in_strips(repeats)

    def test_softmax_in_place(self, device, in_strips):
        x = mostly_masked((700, 99), 0)

        def in_place():
            array = place(x, device, DENSE)
            check_softmax(xk.softmax(array, axis=0, out=array).numpy(), x, axis=0)

        in_strips(in_place)

    def test_rows_with_gaps_keep_them(self, device, in_strips):
        x, view = normal((300, 70), "float32"), DENSE._replace(pitch="odd")
        in_strips(lambda: softmax(device, x, view, view, axis=0, log=True))

    @pytest.mark.parametrize("seed", range(16))
    def test_any_pitch_address_and_alignment(self, device, without_boxes, monkeypatch, seed):
        """With chunks in registers too, which only chips with asynchronous copies get unasked."""
        draw = random.Random(seed)
        grain = draw.choice([1, 1, 2, 4, 8, 16, 128])
        shape = (
            draw.choice([1, 3]),
            draw.randint(2, 700),
            (draw.randint(16, 300) // grain | 1) * grain,
        )
        dtype = draw.choice(["bfloat16", "float32"])
        out = TIGHT._replace(offset=16 * draw.randrange(16))

        def any_strips(work, target):
            roomy = target._replace(async_copy=True, units=132)
            found = [team for team in team_options.candidates(work, roomy) if team.parts]
            alignment = draw.choice(sorted({team.alignment for team in found}))
            return draw.choice([team for team in found if team.alignment == alignment])

        monkeypatch.setattr(dispatch, "_calls", {})
        monkeypatch.setattr(team_costs, "fastest", any_strips)
        monkeypatch.setattr("xkern.plans.quantize._folds_best", lambda *job: True)
        monkeypatch.setattr(fold_strips, "_PATIENCE", 1)
        if seed % 2:
            softmax(device, mostly_masked(shape, 1).astype(DTYPES[dtype].numpy), TIGHT, out, axis=1)
        else:
            quantize(device, varied(shape).astype(DTYPES[dtype].numpy), (None, 1), TIGHT, out)

    def test_quantize(self, device, in_strips):
        x = varied((704, 203))
        x[:, 1].view(f"i{x.itemsize}")[:] = -1
        in_strips(lambda: quantize(device, x, (None, 1), TIGHT, TIGHT))


@pytest.mark.parametrize(
    "view", [TIGHT, DENSE._replace(pitch="odd", offset=3)], ids=["dense", "odd"]
)
class TestOddReductions:
    @pytest.mark.parametrize(
        ("shape", "axis"),
        [((2, 2, 801), 1), ((23, 131), 0), ((3, 5, 70, 3, 7), 3), ((41, 45, 3), 2), ((3,), 0)],
        ids=str,
    )
    def test_short_lines_of_which_a_thread_takes_several(
        self, device, with_each_team, shape, axis, view
    ):
        x = integers(shape, "int32")
        with_each_team(lambda: reduce(device, x, "min", axis, view), lambda team: team.short_lines)

    def test_short_runs_that_are_reduced_for_their_scales(self, device, with_each_team, view):
        x = varied((40, 603))
        with_each_team(lambda: quantize(device, x, (5, 3), view), lambda team: team.short_lines)

    @pytest.mark.parametrize("dtype", ["float16", "int32", "float64"])
    @pytest.mark.parametrize("shape", [(150, 9), (3, 37, 71), (1, 2, 17)], ids=str)
    def test_reductions_that_read_chunks(self, device, with_each_team, shape, dtype, view):
        """Their neighbours in a chunk are NaN, or outside the allocation."""
        x = integers(shape, dtype)
        with_each_team(lambda: reduce(device, x, "max", -2, view), lambda team: team.width > 1)


@pytest.mark.parametrize("pitch", ["dense", "odd"])
def test_short_rows_whose_results_lie_in_another_order(device, with_each_team, pitch):
    x, view = integers((31, 45, 21), "float16"), TIGHT._replace(order=(-2, -3, -1), pitch=pitch)
    with_each_team(lambda: reduce(device, x, "sum", 2, view), lambda team: team.packed_lines)
    y, scales = varied((31, 45, 21)), TIGHT._replace(order=(-2, -3, -1))
    quantized = functools.partial(quantize, device, y, (1, None), TIGHT._replace(pitch=pitch))
    with_each_team(lambda: quantized(TIGHT, scales), lambda team: team.packed_lines)


def test_columns_that_are_quantized_from_shared_memory(device, with_each_team):
    x = varied((1100, 24))
    with_each_team(lambda: quantize(device, x, (None, 1), DENSE, DENSE), _stashes)


@pytest.mark.parametrize("most_per_unit", [0, 2**20], ids=["two-launches", "one"])
@pytest.mark.parametrize("op", ["sum", "min"])
@pytest.mark.parametrize(
    ("shape", "axis"),
    [((2, 70, 3), (0, 2)), ((301, 2, 47), (0, 2)), ((3, 4, 5, 6, 7), (0, 2, 4)), ((90, 9), None)],
    ids=str,
)
def test_axes_that_make_no_line(device, monkeypatch, shape, axis, op, most_per_unit):
    monkeypatch.setattr(fold_axes, "_MOST_PER_UNIT", most_per_unit)
    monkeypatch.setattr(dispatch, "_calls", {})
    reduce(device, integers(shape, "float32"), op, axis, TIGHT._replace(pitch="odd", steps=(-1, 1)))


@pytest.mark.parametrize("width", [45, 4000])
def test_runs_of_which_the_last_is_short(device, with_each_team, width):
    x = integers((2, 9001), "float32")
    with_each_team(lambda: allreduce(device, x, "sum", width, DENSE, DENSE))


@pytest.mark.parametrize("offset", [0, 3])
@pytest.mark.parametrize("pitch", ["dense", "odd"])
def test_short_rows_wherever_they_start(device, with_each_team, pitch, offset):
    x, view = normal((700, 21), "bfloat16"), DENSE._replace(pitch=pitch, offset=offset)
    with_each_team(lambda: softmax(device, x, view, DENSE))


@pytest.mark.parametrize("direction", [1, -1], ids=["down", "up"])
@pytest.mark.parametrize("pitch", [48, 101])
def test_short_rows_that_lie_far_apart(device, with_each_team, pitch, direction):
    """The first starts inside a chunk, and the last ends where the allocation does."""
    rows, columns = 700, 21
    x, wide = normal((rows, columns), "bfloat16"), np.full((rows, pitch), np.nan, bfloat16.numpy)
    wide[:, -columns:] = x
    view = place(wide, device, TIGHT)[::direction, -columns:]
    with_each_team(
        lambda: check_softmax(xk.softmax(view), x[::direction]), lambda team: team.packed_lines
    )


class TestBands:
    @pytest.fixture(autouse=True)
    def of_any_size(self, monkeypatch):
        monkeypatch.setattr(fold_bands, "_LEAST_BYTES", 0)
        monkeypatch.setattr(fold_bands, "_FEWEST_CHUNKS", 0)
        monkeypatch.setattr(dispatch, "_calls", {})

    @pytest.mark.parametrize("dtype", ["float16", "int32", "float64"])
    @pytest.mark.parametrize(
        "shape",
        [(1, 5001, 3), (7, 333, 5), (50, 27, 7), (3, 101, 67), (2, 53, 1031), (1, 333, 255)],
        ids=str,
    )
    def test_columns_meet_none_of_their_neighbours(self, device, shape, dtype):
        x = integers(shape, dtype)
        assert "bands" in xk.explain(xk.reduce, place(x, device, TIGHT), axis=1).plan.summary
        reduce(device, x, "sum", 1, TIGHT, out_dtype="int64" if dtype == "int32" else "float64")
        reduce(device, -abs(x) - 1, "max", 1, TIGHT)

    def test_each_team_that_could_take_a_matrix(self, device, monkeypatch):
        x, listed = integers((3, 149, 141), "float16"), fold_bands._teams
        for start in range(7):
            monkeypatch.setattr(dispatch, "_calls", {})
            monkeypatch.setattr(
                fold_bands, "_teams", lambda *arrays, at=start: list(listed(*arrays))[at::7]
            )
            reduce(device, x, "sum", 1, TIGHT, out_dtype="float32")

    def test_a_transposed_matrix_is_reduced_along_its_rows(self, device):
        turned = TIGHT._replace(order=(-1, -2))
        reduce(device, integers((31, 1001), "float16"), "min", 1, turned)

    def test_a_nan_spoils_its_own_column_alone(self, device):
        x = normal((2, 301, 13), "bfloat16")
        x[0, -1, -1] = x[1, 0, 0] = np.nan
        reduce(device, x, "absmax", 1, TIGHT)

    @pytest.mark.parametrize("offset", [0, 3])
    @pytest.mark.parametrize("shape", [(4096, 3), (5001, 3), (4099, 30), (4103, 33)], ids=str)
    def test_columns_that_are_quantized_in_two_reads(
        self, device, without_boxes, monkeypatch, shape, offset
    ):
        monkeypatch.setattr("xkern.plans.quantize._folds_best", lambda *arguments: False)
        monkeypatch.setattr("xkern.plans.copy._FEW_ELEMENTS", 0)
        x = varied(shape)
        summary = xk.explain(xk.quantize, place(x, device, TIGHT), block=(None, 1)).plan.summary
        assert "bands of rows" in summary and "as one line" in summary
        quantize(device, x, (None, 1), TIGHT, DENSE._replace(offset=offset))
