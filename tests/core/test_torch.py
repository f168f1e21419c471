"""PyTorch's tensors on the host."""

import numpy as np
import pytest

import xkern as xk
from xkern.runtime.devices import find_device


@pytest.fixture
def pair(torch):
    generator = torch.Generator().manual_seed(0)
    return [torch.randint(-3, 4, size, generator=generator).bfloat16() for size in [(5, 7), (7, 3)]]


def test_the_result_is_a_tensor(torch, pair):
    a, b = pair
    result = xk.matmul(a, b)
    assert (type(result), result.dtype, result.stride()) == (torch.Tensor, a.dtype, (3, 1))
    assert result.equal(a @ b)
    assert xk.matmul(a, b, out_dtype=torch.float32).dtype == torch.float32
    assert xk.matmul(a, b, out_dtype=np.float16).dtype == torch.float16


@pytest.mark.parametrize("device", ["cpu", "toy"])
def test_views(torch, toy, pair, device):
    a, b = pair
    with xk.use(device):
        for left, right in [
            (b.T, a.T),
            (a[1::2, 1:], b[1:]),
            (a.expand(2, 5, 7), b[:, :1].expand(7, 4)),
            (a[0], b[:, 0]),
            (a[:0], b),
            (a[:, :0], b[:0]),
            (torch._neg_view(a), b),
        ]:
            assert xk.matmul(left, right).equal(left @ right)
        for out in (torch.empty(3, 5).T, torch._neg_view(torch.empty(5, 3))):
            assert xk.matmul(a, b, out=out) is out
            assert out.equal(a.float() @ b.float())


def test_a_host_tensor_stays_on_the_host_unless_a_device_is_in_use(toy, pair):
    xk.matmul(*pair)
    assert find_device("toy").runs == 0
    with xk.use("toy") as device:
        assert xk.matmul(*pair).is_cpu
    assert device.runs == 1


@pytest.mark.parametrize("name", ["a", "b", "out"])
def test_a_tensor_that_needs_gradients_is_refused(torch, pair, name):
    call = {"a": pair[0], "b": pair[1], "out": torch.zeros(5, 3)}
    call[name] = torch.nn.Parameter(call[name])
    with torch.no_grad():
        assert xk.matmul(**call).equal((pair[0] @ pair[1]).float())
        call["out"].zero_()
    with pytest.raises(ValueError, match=f"{name} requires gradients"):
        xk.matmul(**call)
    assert not call["out"].any()


def test_inference_mode(torch, pair):
    with torch.inference_mode():
        a, b = (each.clone() for each in pair)
        assert xk.matmul(a, b, out=torch.empty(5, 3)).equal((a @ b).float())


def test_autograd_notices_that_out_was_overwritten(torch, pair):
    saved, weight = torch.ones(5, 3), torch.ones(5, 3, requires_grad=True)
    loss = (saved * weight).sum()
    xk.matmul(*pair, out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_tensors_with_no_plain_values_are_refused(torch, pair):
    a, b = pair
    xk.matmul(a, b)
    for tensor, message in [
        (a.to("meta"), "a is a meta tensor"),
        (a.to_sparse(), "a is a torch.sparse_coo tensor"),
        (torch.nested.nested_tensor([a, a[1:]]), "a is a nested tensor"),
        (a.to(torch.complex64), "dtype of a is torch.complex64"),
    ]:
        with pytest.raises(TypeError, match=message):
            xk.matmul(tensor, b)
    with pytest.raises(TypeError, match="no memory of its own"):
        torch.vmap(lambda row: xk.matmul(row, b))(a)


def test_a_bad_out_is_refused(torch, pair):
    a, b = pair
    with pytest.raises(ValueError, match="share memory"):
        xk.matmul(a, b, out=torch.empty(3).expand(5, 3))
    with pytest.raises(ValueError, match="out overlaps a"):
        xk.matmul(a, b, out=a[:, :3])
    with pytest.raises(TypeError, match="out is a NumPy array, but a is a PyTorch tensor"):
        xk.matmul(a, b, out=np.empty((5, 3), np.float32))


def test_dlpack_shares_memory_both_ways(torch, pair):
    view = pair[0].T[1:]
    array = xk.asarray(view)
    back = torch.from_dlpack(array[::2])
    assert array.pointer == back.data_ptr() == view.data_ptr()
    assert (back.dtype, back.stride()) == (view.dtype, view[::2].stride())


def test_a_device_object_names_a_device(torch):
    with xk.use(torch.device("cpu")) as device:
        assert device.name == "cpu"


def test_tensors_of_one_size_never_share_a_plan(torch):
    values = torch.arange(-8.0, 8)
    square = values.view(4, 4)
    alike = [square, square.T, values.view(2, 8), square.int(), torch._neg_view(square)]
    for x in alike * 2:
        assert xk.reduce(x, "max").equal(x.amax(-1))
    for x in (square, square[:0]):
        xk.reduce(x)
        with pytest.raises(TypeError, match="meta tensor"):
            xk.reduce(x.to("meta"))


def test_a_tensor_whose_memory_was_given_up_is_refused(torch):
    x = torch.ones(4, 4)
    xk.reduce(x)
    x.untyped_storage().resize_(0)
    with pytest.raises(TypeError, match="no memory of its own"):
        xk.reduce(x)


def test_a_dispatch_mode_sees_a_call_that_was_made_before_it(torch):
    seen = []

    class Watching(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, arguments=(), options=None):
            seen.append(operator.namespace)
            return operator(*arguments, **options or {})

    x = torch.ones(4, 4)
    xk.softmax(x)
    with Watching():
        xk.softmax(x)
    assert seen == ["xkern"]
