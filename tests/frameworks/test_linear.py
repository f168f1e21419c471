"""xkern.torch.Linear beside nn.Linear."""

import copy
import gc
import pickle
import weakref

import pytest

torch = pytest.importorskip("torch")

from torch import nn
from torch.utils.checkpoint import checkpoint

import xkern as xk
from tests.frameworks.calls import Recorder, assert_equal
from xkern.torch import Linear, convert_model

MODES = [None, "training", "inference"]
# Relative errors, as root mean squares. Rounding to e4m3 costs an operand about 2.7%.
ERRORS = {None: 0.004, "training": 0.045, "inference": 0.045}
each_mode = pytest.mark.parametrize("fp8", MODES)


def pair(fp8, device="cpu", dtype=torch.bfloat16, bias=True):
    torch.manual_seed(0)
    peer = nn.Linear(200, 136, bias, device, dtype)
    ours = convert_model(copy.deepcopy(peer), fp8=fp8)
    ours.weight_only_rows = 64  # As in a large layer, so that both products are reached.
    return ours, peer


def sample(*shape, device="cpu", dtype=torch.bfloat16):
    return torch.randn(*shape, 200, device=device, dtype=dtype, requires_grad=True)


def step(layer, x, call=None):
    """The result, and the gradients of the input and of the parameters by name."""
    y = (layer if call is None else call)(x)
    grad = torch.randn(y.shape, generator=torch.Generator().manual_seed(1)).bfloat16().to(y)
    inputs = {"x": x, **dict(layer.named_parameters())}
    inputs = {name: each for name, each in inputs.items() if each.requires_grad}
    grads = torch.autograd.grad(y, list(inputs.values()), grad)
    return {"y": y.detach(), **dict(zip(inputs, grads, strict=True))}


def assert_near(ours, theirs, error):
    for name, value in ours.items():
        assert (value.dtype, value.shape) == (theirs[name].dtype, theirs[name].shape)
        # The bias's gradient never passes through FP8.
        bound = (ERRORS[None] if name == "bias" else error) * theirs[name].double().norm()
        assert (value.double() - theirs[name].double()).norm() <= bound, name


@each_mode
@pytest.mark.parametrize("batch", [(3, 50), (), (0,)], ids=str)
def test_results_and_gradients_follow_nn_linear(device, fp8, batch):
    ours, peer = pair(fp8, device)
    x = sample(*batch, device=device)
    assert_near(step(ours, x), step(peer, x), ERRORS[fp8])


@each_mode
def test_autocast(device, fp8):
    ours, peer = pair(fp8, device, torch.float32)
    x = sample(150, device=device, dtype=torch.float32)
    cast = torch.autocast(device, torch.bfloat16)
    results = step(ours, x, cast(ours.forward))
    assert results["y"].dtype == torch.bfloat16
    assert_near(results, step(peer, x, cast(peer.forward)), ERRORS[fp8])
    assert ours(x).dtype == torch.float32


@pytest.mark.parametrize("frozen", ["x", "weight", "bias", "x weight"])
@pytest.mark.parametrize("fp8", MODES[:2])
def test_freezing_a_tensor_leaves_the_other_gradients(fp8, frozen):
    (layer, _), x = pair(fp8), sample(150)
    whole = step(layer, x)
    for name in frozen.split():
        getattr(layer, name, x).requires_grad_(False)
    rest = step(layer, x)
    assert rest.keys() == whole.keys() - set(frozen.split())
    assert_equal(list(rest.values()), [whole[name] for name in rest])


@pytest.mark.parametrize(
    ("fp8", "expected"),
    [
        (None, "fused_matmul matmul_reduce_k"),
        ("training", "quantize_with_transpose reduce scaled_matmul scaled_matmul"),
    ],
)
def test_the_ops_of_the_backward_pass(fp8, expected):
    loss = pair(fp8)[0](sample(9)).sum()
    with Recorder() as recorder:
        loss.backward()
    names = [operator.name().removeprefix("xkern::") for operator, _ in recorder.calls]
    assert names == expected.split()


@pytest.mark.parametrize("fp8", MODES[:2])
def test_gradients_accumulate_in_float32(device, fp8):
    layer = Linear(8, 8, device=device, fp8=fp8)
    for _ in range(2):
        layer(torch.ones(257, 8, device=device)).sum().backward()
    assert (layer.bias.grad == 514).all()
    torch.testing.assert_close(layer.weight.grad, torch.full_like(layer.weight, 514))


@each_mode
def test_compiled_steps_are_the_eager_ones(compiled, device, fp8):
    layer, _ = pair(fp8, device)
    function = compiled(layer, dynamic=True)
    for rows in (150, 7):
        x = sample(rows, device=device)
        assert_equal(*(list(step(layer, x, call).values()) for call in (function, layer)))
        with torch.no_grad():
            assert_equal(function(x), layer(x))


@each_mode
@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_a_step_replays_in_a_graph(device, fp8):
    (layer, _), x = pair(fp8, device), sample(150, device=device)
    eager = copy.deepcopy(layer)
    graphed = torch.cuda.make_graphed_callables(layer, (sample(150, device=device),))
    assert_equal(list(step(graphed, x).values()), list(step(eager, x).values()))


@each_mode
def test_activation_checkpointing(fp8):
    (layer, _), x = pair(fp8), sample(9)
    again = step(layer, x, lambda x: checkpoint(layer, x, use_reentrant=False))
    assert_equal(list(again.values()), list(step(layer, x).values()))


def test_a_rank_keeps_no_copy_of_the_weight_and_gets_the_same_gradients(monkeypatch):
    (layer, _), x, kept = pair("training"), sample(9), []
    alone = step(layer, x)
    monkeypatch.setattr(torch.distributed, "is_initialized", lambda: True)
    assert_equal(list(step(layer, x).values()), list(alone.values()))
    with torch.autograd.graph.saved_tensors_hooks(kept.append, lambda _: None):
        layer(x)
    assert [each.data_ptr() for each in kept if each.numel() > x.numel()] == [
        layer.weight.data_ptr()
    ]


def test_fp8_training_has_no_second_derivative():
    x = sample(9)
    with pytest.raises(RuntimeError, match="no second derivative"):
        torch.autograd.grad(pair("training")[0](x).sum(), x, create_graph=True)


@each_mode
def test_a_tangent_is_refused(fp8):
    layer, x = pair(fp8)[0], sample(9).detach()
    refusal = pytest.raises((ValueError, NotImplementedError), match=r"forward.mode")
    with torch.autograd.forward_ad.dual_level(), refusal:
        layer(torch.autograd.forward_ad.make_dual(x, x))


def test_inference_quantizes_the_input_only_past_a_few_rows(device):
    layer, _ = pair("inference", device, bias=False)
    weight = xk.Quantized(layer.state_dict()["weight"], layer.weight_scale_inv, (128, 128)).T
    few, many = (sample(2, rows, device=device).detach() for rows in (32, 33))
    assert_equal(layer(few), xk.matmul(few, weight))
    assert_equal(layer(many), xk.matmul(xk.quantize(many, block=(1, 128)), weight))
    convert_model(layer, fp8="inference", weight_only=True)
    assert_equal(layer(many), xk.matmul(many, weight))
    with pytest.raises(ValueError, match="weight_only is for fp8='inference'"):
        convert_model(layer, weight_only=True)


def test_a_small_layer_needs_more_rows_to_pay_for_quantizing_them():
    for size, rows in [(1024, 1024), (4096, 64), (8192, 64)]:
        assert Linear(size, size, device="meta", fp8="inference").weight_only_rows == rows


def test_inference_keeps_no_16_bit_weight():
    layer = nn.Linear(256, 256, bias=False, dtype=torch.bfloat16)
    before = weakref.ref(layer.weight.untyped_storage())
    convert_model(layer, fp8="inference")(torch.ones(1, 256))
    gc.collect()
    assert before() is None
    assert sum(each.nbytes for each in (*layer.parameters(), *layer.buffers())) == 256 * 256 + 16


def test_casts_and_copies_leave_an_fp8_weight_as_it_is(device):
    layer, _ = pair("inference")
    expected = list(layer.buffers())
    for change in (
        lambda layer: layer.to(device, torch.float16),
        lambda layer: layer.type(torch.float64),
        lambda layer: copy.deepcopy(layer.float().requires_grad_()),
    ):
        changed = change(copy.deepcopy(layer))
        assert changed.weight.dtype == changed.bias.dtype != torch.bfloat16
        assert changed.weight.device == changed.bias.device
        assert_equal([each.cpu() for each in changed.buffers()], expected)


@each_mode
def test_a_layer_is_pickled(fp8):
    layer, _ = pair(fp8)
    loaded = pickle.loads(pickle.dumps(layer))
    assert loaded.fp8 == fp8
    assert_equal(*(list(each.state_dict().values()) for each in (loaded, layer)))


@each_mode
def test_a_layer_is_made_on_the_meta_device(fp8):
    layer = Linear(200, 136, device="meta", fp8=fp8).to_empty(device="cpu")
    torch.manual_seed(0)
    layer.reset_parameters()
    _, peer = pair(None, dtype=torch.float32)
    x = sample(5, dtype=torch.float32)
    assert_near(step(layer, x), step(peer, x), ERRORS[fp8])


@each_mode
def test_bad_input(fp8):
    layer, _ = pair(fp8)
    for x, error, message in [
        (torch.ones(200, 3).bfloat16(), ValueError, "its last axis must be 200"),
        (sample(3).to("meta"), TypeError, "meta tensor"),
        (sample(3).to_sparse(), TypeError, "sparse_coo; it must be a dense tensor"),
        (sample(3).long(), TypeError, "int64"),
    ]:
        with pytest.raises(error, match=message):
            layer(x)
    with pytest.raises(TypeError, match="fp8 is True; it must be 'training' or 'inference'"):
        Linear(2, 2, fp8=True)
