"""A model's own code that uses the `weight` of a layer for FP8 inference."""

import copy
import functools
import io
import pickle

import pytest

torch = pytest.importorskip("torch")

from torch import nn
from torch.nn import functional

import xkern as xk
from tests.frameworks.calls import assert_equal
from xkern.torch import convert_model


def twins(device="cpu"):
    """A layer in FP8, and an nn.Linear whose weight has the same values."""
    torch.manual_seed(0)
    peer = nn.Linear(200, 136, False, device, torch.bfloat16).requires_grad_(False)
    layer = convert_model(copy.deepcopy(peer), fp8="inference")
    peer.weight.copy_(xk.dequantize(xk.Quantized(*layer.buffers(), (128, 128))))
    return layer, peer


def uses(layer, x):
    return [
        functional.linear(x.float(), layer.weight.float()),
        x.to(layer.weight.dtype) @ layer.weight.T,
        x.type_as(layer.weight) * layer.weight[3],
        functional.embedding(torch.arange(3, device=layer.weight.device), layer.weight.detach()),
        torch.cat(layer.weight.view(2, 68, 200).transpose(1, 2).split(100, dim=1)),
        xk.matmul(x.bfloat16(), layer.weight.T),
        layer.weight.new_ones(layer.weight.shape[0]).add_(layer.weight[:, 0]),
    ]


class Reader(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x):
        return [*uses(self.layer, x), self.layer(x.bfloat16())]


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_the_weight_has_its_values(device, mode):
    (layer, peer), x = twins(device), torch.randn(5, 200, device=device)
    with mode():
        assert_equal(uses(layer, x), uses(peer, x))
    assert layer.weight.tolist() == peer.weight.tolist()
    for copied in (copy.deepcopy(layer.weight), pickle.loads(pickle.dumps(layer.weight))):
        assert_equal(copied.add_(0), peer.weight)


def test_gradients_pass_the_weight(compiled):
    (layer, peer), x = twins(), torch.randn(5, 200, requires_grad=True)

    def gradient(results):
        return torch.autograd.grad(sum(each.sum() for each in results), x)

    for run in (uses, compiled(uses)):
        assert_equal(gradient(run(layer, x)), gradient(uses(peer, x)))


def test_a_model_that_reads_the_weight_is_compiled_and_exported(compiled, device):
    model, x = Reader(twins(device)[0]), torch.randn(5, 200, device=device)
    assert_equal(compiled(model)(x), model(x))
    for strict in (False, True):
        torch.export.save(torch.export.export(model, (x,), strict=strict), file := io.BytesIO())
        file.seek(0)
        assert_equal(torch.export.load(file).module()(x), model(x))


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_write_that_would_be_lost_is_refused(mode):
    layer, peer = twins()
    for write in (
        lambda weight: nn.init.normal_(weight),
        lambda weight: weight.data.add_(1),
        lambda weight: weight.T[0].zero_(),
        lambda weight: weight.__setitem__(0, 1),
        lambda weight: weight.chunk(2)[1].mul_(2),
        lambda weight: torch.neg(peer.weight, out=weight),
        lambda weight: setattr(weight, "data", peer.weight),
        lambda weight: weight.requires_grad_(),
        lambda weight: setattr(weight, "requires_grad", True),
        nn.Parameter,
    ):
        with mode(), pytest.raises(RuntimeError, match="cannot be changed in place"):
            write(layer.weight)
    with pytest.raises(RuntimeError, match="has no memory"):
        layer.weight.data_ptr()


def after_a_break(weight):
    torch._dynamo.graph_break()
    return weight


def set_data(weight):
    weight.data = torch.ones_like(weight)


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_write_in_compiled_code_is_refused(compiled, mode, backend):
    layer, peer = twins()
    compiled = functools.partial(compiled, backend=backend, fullgraph=False)
    with mode():
        for write in (
            lambda: layer.weight.data.mul_(2),
            lambda: layer.weight.T[0].zero_(),
            lambda: set_data(layer.weight),
            lambda: after_a_break(layer.weight.T).mul_(2),
        ):
            with pytest.raises(RuntimeError, match="cannot be changed in place"):
                compiled(write)()
        doubled = compiled(lambda: after_a_break(layer.weight).float().mul_(2))()
        assert_equal(doubled, peer.weight.float() * 2)


def test_a_write_in_exported_code_is_refused():
    model = Reader(twins()[0])
    model.forward = lambda x: model.layer.weight.mul_(x)
    with pytest.raises(RuntimeError, match="cannot be changed in place"):
        torch.export.export(model, (torch.ones(200),))


def test_a_weight_is_assigned_or_tied():
    (layer, peer), (other, _), x = twins(), twins(), torch.randn(5, 200).bfloat16()
    before = layer(x)
    layer.weight = layer.weight * 2
    assert (layer(x) - 2 * before).norm() < 0.01 * before.norm()
    other.weight = layer.weight
    assert [each.data_ptr() for each in other.buffers()] == [
        each.data_ptr() for each in layer.buffers()
    ]
    with pytest.raises(ValueError, match="the layer's is"):
        layer.weight = torch.ones(3, 3)
    with pytest.raises(TypeError, match="as parameter 'weight'"):
        peer.weight = layer.weight

    layer.weight = peer.weight
    assert layer.weight is peer.weight
    assert layer.state_dict().keys() == {"weight"}
    assert_equal(layer(x), xk.matmul(x, peer.weight.T))
