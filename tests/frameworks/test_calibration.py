"""Weights that are rounded to FP8 for the inputs that they will meet."""

import copy

import pytest

torch = pytest.importorskip("torch")

from torch import nn

from tests.frameworks.calls import assert_equal
from xkern.torch import Linear, convert_model, rounding


def converted(model, calibration):
    return convert_model(copy.deepcopy(model), fp8="inference", calibration=calibration)


def correlated(device="cpu"):
    """A layer, and two batches that lie near one subspace."""
    torch.manual_seed(0)
    x = torch.randn(2, 300, 12) @ torch.randn(12, 200) + torch.randn(2, 300, 200) / 4
    return nn.Linear(200, 136).to(device), *x.to(device)


@pytest.mark.parametrize("pieces", [None, (100, 150)], ids=str)
def test_errors_cancel_on_inputs_that_were_not_shown(device, monkeypatch, pieces):
    if pieces:
        monkeypatch.setattr(rounding, "_ROWS", pieces[0])
        monkeypatch.setattr(rounding, "_COLUMNS", pieces[1])
    layer, shown, unseen = correlated(device)
    shown[0] *= 1e4
    shown[1, 0] = torch.inf
    ours, nearest = converted(layer, shown), converted(layer, False)
    error, plain = ((unseen @ (each.weight - layer.weight).T).norm() for each in (ours, nearest))
    assert error < 0.6 * plain
    assert_equal(ours.weight_scale_inv, nearest.weight_scale_inv)


@pytest.mark.parametrize("rows", [1, 20, 100, 400])
def test_correlations_that_few_rows_show_by_chance_do_no_harm(rows):
    layer, *_ = correlated()
    ours, nearest = converted(layer, torch.randn(rows, 200).relu() - 0.4), converted(layer, False)
    assert (ours.weight - layer.weight).norm() < 1.01 * (nearest.weight - layer.weight).norm()


def test_a_batch_is_a_tensor_or_arguments_or_keywords():
    layer, x, _ = correlated()
    expected = converted(layer, x).weight
    for batch in ((x,), {"input": x}, x.view(3, 100, 200)):
        assert_equal(converted(layer, batch).weight, expected)
    with pytest.raises(TypeError, match="calibration is a str"):
        converted(layer, "some text")
    with pytest.raises(ValueError, match="calibration is for fp8='inference'"):
        convert_model(layer, calibration=x)


def test_inputs_that_say_nothing_give_the_nearest_values():
    layer, x, _ = correlated()
    for batch in (None, x[:0], x * 0):
        assert_equal(converted(layer, batch).weight, converted(layer, False).weight)


def test_the_run_leaves_no_trace_and_layers_that_it_misses_are_converted():
    layer, x, _ = correlated()
    model = nn.Sequential(layer, nn.BatchNorm1d(136), nn.Dropout().eval())
    model[1].unused = nn.Linear(3, 3)
    ours = converted(model, x)
    assert isinstance(ours[1].unused, Linear)
    assert [each.training for each in ours] == [True, True, False]
    assert not ours[1].num_batches_tracked
    assert not any(each._forward_hooks for each in ours.modules())


def test_a_model_that_draws_random_numbers_uses_none_of_the_callers():
    layer, x, _ = correlated()
    layer.register_forward_pre_hook(lambda _, inputs: inputs[0] + torch.randn(200))
    before = torch.get_rng_state()
    converted(layer, x)
    assert_equal(torch.get_rng_state(), before)


def test_a_batch_that_fails_changes_no_layer():
    layer, x, _ = correlated()
    with pytest.raises(RuntimeError, match="don't multiply up"):
        convert_model(nn.Sequential(layer, nn.Unflatten(0, (7, 7))), fp8="inference", calibration=x)
    assert type(layer) is nn.Linear


def test_a_model_with_no_memory_takes_a_batch():
    layer, x, _ = correlated("meta")
    assert converted(layer, x).weight_scale_inv.is_meta
