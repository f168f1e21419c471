"""The ops as operators of torch.library: checked, compiled, exported and captured."""

import gc
import io

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from torch._subclasses import FakeTensor, FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx

import xkern as xk
from tests.frameworks.calls import (
    CALLS,
    DIFFERENTIABLE,
    Recorder,
    assert_equal,
    flat,
    gpu_if_thorough,
    matrix,
)
from xkern.runtime.op import Op
from xkern.torch.operators import OPERATORS

each_call = pytest.mark.parametrize("name", CALLS)


def test_every_op_has_an_operator():
    ops = [each for each in gc.get_objects() if type(each) is Op]
    ours = {each.resolve for each in ops if each.resolve.__module__.startswith("xkern.ops.")}
    assert ours == {op.resolve for op in OPERATORS}


@each_call
def test_opcheck(name, monkeypatch):
    # The check for writes to inputs compares them with allclose, which PyTorch lacks for FP8.
    allclose = torch.allclose
    monkeypatch.setattr(
        torch, "allclose", lambda a, b, **rest: allclose(a.float(), b.float(), **rest)
    )
    with Recorder() as recorder:
        CALLS[name](matrix(5, "cpu").requires_grad_(name in DIFFERENTIABLE))
    assert recorder.calls
    for operator, arguments in recorder.calls:
        torch.library.opcheck(operator, arguments)


@each_call
@gpu_if_thorough
def test_one_graph_serves_every_height(compiled, device, name):
    function = compiled(CALLS[name], dynamic=True)
    for rows in (7, 64, 3):
        x = matrix(rows, device)
        with torch._dynamo.config.patch(error_on_recompile=rows != 7):
            assert_equal(function(x), CALLS[name](x))
    assert_equal(function(x[:1]), CALLS[name](x[:1]))


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_compiled_gradients_are_the_eager_ones(compiled, name):
    def gradient(function, rows):
        x = matrix(rows, "cpu").requires_grad_()
        return torch.autograd.grad(sum(each.sin().sum() for each in flat(function(x))), x)

    function = compiled(CALLS[name], dynamic=True)
    for rows in (7, 64):
        with torch._dynamo.config.patch(error_on_recompile=rows != 7):
            assert_equal(gradient(function, rows), gradient(CALLS[name], rows))


def test_inductor_keeps_strides_and_writes(compiled, device):
    names = ("scaled", "with transpose", "astype", "accumulated", "into a view", "quantize into")

    def several(x):
        return [each for name in names for each in flat(CALLS[name](x))]

    function = compiled(several, backend="inductor", dynamic=True)
    for rows in (130, 200):
        x = matrix(rows, device)
        assert_equal(function(x), several(x))


def test_numbers_that_change_between_compiled_calls(compiled):
    def call(x, alpha, axis):
        return xk.softmax(xk.matmul(x, x.T, alpha=alpha), axis=axis, scale=alpha)

    function, x = compiled(call, dynamic=True), matrix(5, "cpu") / 16
    for numbers in [(0.5, 0), (0.25, 1), (2.0, -1)]:
        assert_equal(function(x, *numbers), call(x, *numbers))


def test_numpy_scalars_are_options_of_a_whole_graph(compiled):
    def call(x, number, size, flag):
        q = x.bfloat16().view(1, -1, 4, 64)
        return (
            xk.softmax(x, scale=1 / np.sqrt(x.shape[0]), softcap=number, axis=size % 2, log=flag),
            xk.matmul(x, x.T, alpha=1 / number, split_k=size),
            xk.convert(x, "bfloat16", multiplier=number),
            xk.copy(x, shape=(size, 300), fill=number),
            xk.dequantize(xk.quantize(x, scale=number)),
            xk.dequantize(xk.quantize(x, block=size)),
            *xk.attention(q, q, q, scale=number, window=(size, None), return_lse=flag),
        )

    function = compiled(call, dynamic=True)
    # One thing changes at a time, and each must be noticed.
    for rows, number, size, flag in [
        (5, 0.3, 2, True),
        (6, 0.3, 2, True),
        (6, 4, 2, True),
        (6, 4, 3, True),
        (6, 4, 3, False),
    ]:
        arguments = matrix(rows, "cpu"), np.float32(number), np.int32(size), np.bool_(flag)
        assert_equal(function(*arguments), call(*arguments))
    with torch._dynamo.config.patch(error_on_recompile=True):
        function(arguments[0], np.float32(number), np.int32(size), np.bool_(flag))


def written(_):
    array = np.ones(2)
    array[0] = 5
    return array.sum()


def test_a_numpy_option_may_be_an_array_with_no_axes_or_be_updated(compiled):
    def call(x, array, number):
        number *= 2
        return xk.softmax(x, scale=array, softcap=number)

    x, array, function = matrix(5, "cpu"), np.array(2.0), compiled(call)
    for array[()], number in [(2, 1), (3, 1), (3, 2)]:
        assert_equal(function(x, array, np.float64(number)), call(x, array, np.float64(number)))


def test_a_numpy_option_that_cannot_be_made_a_constant_is_named(compiled, monkeypatch):
    x, refused = matrix(5, "cpu"), "the graph cannot hold as a constant"
    with pytest.raises(RuntimeError, match=refused):
        compiled(lambda: xk.softmax(x, scale=np.random.rand(3).sum()))()
    monkeypatch.delattr(torch._dynamo.utils, "get_real_value")  # As another release might.
    with pytest.raises(RuntimeError, match=refused):
        compiled(lambda: xk.softmax(x, scale=np.sqrt(2)))()


@pytest.mark.parametrize("scale", [lambda x: x.numpy().max(), written], ids=["read", "written"])
def test_an_option_that_is_computed_from_an_array_breaks_the_graph_or_is_named(compiled, scale):
    def call(x):
        return xk.softmax(x, scale=scale(x))

    x = matrix(5, "cpu")
    with pytest.raises(RuntimeError, match="the graph cannot hold as a constant"):
        compiled(call)(x)
    torch.compiler.reset()
    function = compiled(call, fullgraph=False)
    assert_equal([function(x), function(x / 2)], [call(x), call(x / 2)])


@pytest.mark.parametrize("operand", "aB")
def test_the_sums_beside_an_empty_product_are_compiled(compiled, operand):
    def call(a, b):
        return xk.matmul_reduce_k(a, b.T, operand=operand)

    function, x = compiled(call, dynamic=True), matrix(5, "cpu")
    for a, b in [(x, x[:0]), (x[:0], x)]:
        assert_equal(function(a, b), call(a, b))


def test_a_quantized_array_goes_in_and_comes_out_of_a_graph(compiled):
    def call(a, b):
        return xk.quantize(xk.matmul(a, b.T), block=a.block)

    a, b = (xk.quantize(matrix(rows, "cpu"), block=(1, 128)) for rows in (5, 300))
    result = compiled(call, dynamic=True)(a, b)
    assert_equal(xk.dequantize(result), xk.dequantize(call(a, b)))


def test_a_height_that_depends_on_the_data(compiled):
    def call(x):
        some = x[x[:, 0] > 0]
        return xk.reduce(xk.softmax(xk.matmul(some, x.T)), axis=0), *xk.matmul_reduce_k(some, x.T)

    x = matrix(9, "cpu")
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        assert_equal(compiled(call)(x), call(x))


def test_a_compiled_call_writes_to_the_callers_tensor(compiled):
    x, out = matrix(5, "cpu"), torch.zeros(5, 5)
    compiled(lambda x, out: xk.matmul(x, x.T, out=out))(x, out)
    assert_equal(out, xk.matmul(x, x.T))
    assert out._version > 0


def test_a_bad_compiled_call_names_its_fault(compiled):
    with pytest.raises(RuntimeError, match="with 5 rows; it needs 256"):
        compiled(lambda x: xk.matmul(x, x))(matrix(5, "cpu"))
    with pytest.raises(RuntimeError, match="x requires gradients"):
        compiled(lambda x: xk.quantize(x).data)(matrix(5, "cpu").requires_grad_())


def test_other_arrays_in_compiled_code_run_outside_the_graph(compiled):
    ones = np.ones((3, 3), np.float32)
    function = compiled(lambda x: x + torch.from_numpy(xk.matmul(ones, ones)), fullgraph=False)
    assert (function(torch.ones(3, 3)) == 4).all()
    function = compiled(lambda x: torch.from_dlpack(xk.reduce(xk.asarray(x + 1))), fullgraph=False)
    assert function(torch.ones(2, 3)).tolist() == [6, 6]


def test_an_exported_program_is_saved_and_loaded():
    class Model(torch.nn.Module):
        def forward(self, x):
            return [
                each for name in ("fused", "copy", "dequantize") for each in flat(CALLS[name](x))
            ]

    rows = {0: torch.export.Dim("rows", max=1000)}
    file = io.BytesIO()
    torch.export.save(
        torch.export.export(Model(), (matrix(5, "cpu"),), dynamic_shapes=[rows]), file
    )
    file.seek(0)
    x = matrix(9, "cpu")
    assert_equal(torch.export.load(file).module()(x), Model()(x))


@pytest.mark.filterwarnings("ignore")
def test_tracers_of_real_tensors_record_a_call_that_was_made_before_or_refuse():
    first, second = matrix(5, "cpu"), -matrix(5, "cpu")
    for pre_dispatch in (False, True):
        expected, _ = xk.softmax(second), xk.softmax(first)
        graph = make_fx(lambda x: xk.softmax(x), pre_dispatch=pre_dispatch)(first)
        assert_equal(graph(second), expected)
    xk.softmax(first)
    with FakeTensorMode(allow_non_fake_inputs=True):
        assert isinstance(xk.softmax(first), FakeTensor)
    with pytest.raises(TypeError, match=r"torch\.jit\.trace cannot record"):
        torch.jit.trace(lambda x: xk.softmax(x), first)


@each_call
@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_a_graph_replays_on_new_input(device, name):
    x, new = matrix(70, device), matrix(71, device)[1:]
    expected = CALLS[name](new.clone())
    gc.collect()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = CALLS[name](x)
    x.copy_(new)
    graph.replay()
    assert_equal(result, expected)


def test_a_plain_call_loads_no_operator_and_no_tracer(python):
    script = """
        import sys, torch, xkern as xk
        x = torch.ones(2, 2)
        xk.softmax(x)
        print("xkern.torch" in sys.modules)
        xk.softmax(x.requires_grad_()).sum().backward()
        print("torch._dynamo" in sys.modules)
    """
    assert python(script).split() == ["False", "False"]


def test_the_first_call_of_a_process_can_be_compiled(python):
    script = """
        import torch, xkern as xk
        call = lambda x: xk.dequantize(xk.quantize(x, scale=0.5)).sum()
        print(torch.compile(call, fullgraph=True, backend="eager")(torch.ones(2, 3)).item())
    """
    assert python(script) == "6.0"
