"""PyTorch's tensors on the GPU: their streams, graphs and memory."""

import gc
import pickle

import numpy as np
import pytest

import xkern as xk

# One launch; partial sums in scratch; operands that are copied to scratch first.
SIZES = {"plain": (256, 384, 128), "split": (64, 64, 65536), "relaid": (1023, 1025, 1027)}
each_path = pytest.mark.parametrize("size", SIZES.values(), ids=SIZES)
BUSY_CYCLES = 50_000_000


@pytest.fixture
def integers(torch):
    generator = torch.Generator("cuda").manual_seed(0)

    def make(*shape, dtype=torch.bfloat16):
        return torch.randint(-3, 4, shape, generator=generator, device="cuda", dtype=dtype)

    return make


@pytest.fixture
def operands(integers):
    return lambda m, n, k: (integers(m, k), integers(k, n))


def product(a, b):
    """Exact for small integers, and rounded once."""
    return (a.double() @ b.double()).to(a.dtype)


def require_memory(torch, gibibytes):
    if torch.cuda.mem_get_info()[0] < 2 * gibibytes << 30:
        pytest.skip(f"no GPU with {gibibytes} GiB to spare")


def capture(torch, function):
    gc.collect()  # An earlier test's xk.Array must not be freed in the middle of the capture.
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = function()
    return graph, result


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_the_result_is_a_tensor_beside_the_operands(torch, integers, dtype):
    dtype = getattr(torch, dtype)
    a, b = integers(3, 70, 200, dtype=dtype), integers(90, 200, dtype=dtype).T
    result = xk.matmul(a, b)
    assert (type(result), result.device, result.dtype) == (torch.Tensor, a.device, dtype)
    assert result.is_contiguous()
    assert result.equal(product(a, b))
    assert xk.matmul(a, b, out_dtype=torch.float32).equal(a.double().matmul(b.double()).float())


def test_host_tensors_stay_on_the_host_unless_a_device_is_in_use(torch, gpu, operands):
    a, b = (each.cpu() for each in operands(40, 48, 56))
    assert xk.matmul(a, b).equal(product(a, b))
    with xk.use(gpu):
        assert xk.matmul(a, b).equal(product(a, b))


def test_operands_on_two_devices_are_refused(torch, operands):
    a, b = operands(8, 8, 8)
    with pytest.raises(ValueError, match="b is on cpu, but a is on cuda:0"):
        xk.matmul(a, b.cpu())
    with xk.use("cpu"), pytest.raises(ValueError, match=r"on cuda:0, but .* in use is cpu"):
        xk.matmul(a, b)


@each_path
def test_work_follows_the_current_stream(torch, operands, size):
    a, b = operands(*size)
    late = torch.zeros_like(a)
    xk.matmul(late, b)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(BUSY_CYCLES)
        late.copy_(a)
        result = xk.matmul(late, b).clone()
    torch.cuda.synchronize()
    assert result.equal(product(a, b))


@each_path
def test_a_replay_reads_the_input_as_it_is_then(torch, operands, size):
    a, b = operands(*size)
    xk.matmul(a, b)
    graph, result = capture(torch, lambda: xk.matmul(a, b))
    for _ in range(2):
        a.copy_(operands(*size)[0])
        graph.replay()
        assert result.equal(product(a, b))


def test_the_first_call_of_a_process_can_be_captured(torch, python):
    script = """
        import torch, xkern as xk
        a = torch.ones(64, 4096, device="cuda", dtype=torch.bfloat16)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            result = xk.matmul(a, a.T)
        graph.replay()
        print(set(result.flatten().tolist()))
    """
    assert python(script) == "{4096.0}"


@each_path
def test_graphs_share_no_scratch(torch, operands, size):
    pairs = [operands(*size) for _ in range(2)]
    expected = [xk.matmul(*pair) for pair in pairs]
    captured = [capture(torch, lambda pair=pair: xk.matmul(*pair)) for pair in pairs]
    wrong = 0
    for turn in range(1, 102):
        graph, result = captured[turn % 2]
        result.zero_()
        graph.replay()
        wrong += (result != expected[turn % 2]).sum()
    assert wrong == 0
    assert all(each.equal(product(*pair)) for each, pair in zip(expected, pairs, strict=True))


@each_path
def test_streams_share_no_scratch(torch, operands, size):
    work = {torch.cuda.Stream(): operands(*size) for _ in range(2)}
    expected = {stream: product(*pair) for stream, pair in work.items()}
    xk.matmul(*operands(*size))
    torch.cuda.synchronize()
    for stream in work:
        with torch.cuda.stream(stream):
            torch.cuda._sleep(BUSY_CYCLES)  # So that both queues are full when they start.
    results = []
    for _ in range(20):
        for stream, pair in work.items():
            with torch.cuda.stream(stream):
                results.append((xk.matmul(*pair), expected[stream]))
    torch.cuda.synchronize()
    assert all(result.equal(right) for result, right in results)


@pytest.mark.parametrize("size", [(16, 1024), (2048, 2048)], ids=str)
def test_each_product_of_a_chain_waits_for_the_one_before(torch, integers, size):
    # In a graph nothing holds a kernel back but its own wait, and both buffers are reused.
    start = integers(*size)
    rotate = torch.eye(size[1], device="cuda", dtype=start.dtype).roll(1, 1)
    first, second = start.clone(), torch.empty_like(start)

    def chain():
        for _ in range(10):
            xk.matmul(xk.matmul(first, rotate, out=second), rotate, out=first)

    chain()
    graph, _ = capture(torch, chain)
    graph.replay()
    assert first.equal(start.roll(40, 1))


@each_path
def test_scratch_is_given_back(torch, operands, size):
    a, b = operands(*size)
    out = xk.matmul(a, b)
    before = torch.cuda.memory_allocated()
    xk.matmul(a, b, out=out)
    assert torch.cuda.memory_allocated() <= before


def test_running_out_of_memory_is_pytorchs_exception_and_harms_nothing(torch, operands):
    a, b = operands(*SIZES["split"])
    with pytest.raises(torch.OutOfMemoryError):
        xk.matmul(a[:1, :1].expand(2**20, 1), b[:1, :1].expand(1, 2**20))
    assert xk.matmul(a, b).equal(product(a, b))


def test_a_row_stride_past_32_bit_offsets(torch, integers):
    require_memory(torch, 5)
    storage = torch.empty(2**31 + 256, device="cuda", dtype=torch.float16)
    for offset in (0, 1):
        wide = storage.as_strided((3, 128), (2**30, 1), offset)
        values, b = integers(3, 128, dtype=wide.dtype), integers(128, 128, dtype=wide.dtype)
        for row, source in zip(wide, values, strict=True):
            row.copy_(source)
        assert xk.matmul(wide, b).equal(product(values, b))
        assert xk.matmul(b, wide.T).equal(product(b, values.T))
        assert xk.matmul(wide.T, values).equal(product(values.T, values))
        assert xk.matmul(wide[:, None], b.expand(3, -1, -1).clone())[:, 0].equal(product(values, b))
        xk.matmul(values, b, out=wide)
        assert torch.stack(list(wide)).equal(product(values, b))
    del storage, wide, row
    torch.cuda.empty_cache()


@pytest.mark.parametrize("large", ["operand", "result"])
def test_more_elements_than_32_bits_count(torch, integers, large):
    require_memory(torch, 8)
    # The rows repeat with an odd period, so an offset that wraps around meets other values.
    period, repeats = 1025, 1025
    k, n = (2048, 8) if large == "operand" else (8, 2048)
    rows, b = integers(period, k), integers(k, n)
    result = xk.matmul(rows.repeat(repeats, 1), b)
    assert period * repeats * max(k, n) > 2**31
    expected = product(rows, b)
    assert all((part == expected).all() for part in result.view(repeats, period, n).split(128))
    del result
    torch.cuda.empty_cache()


def test_asarray_shares_a_tensor_and_waits_for_its_stream(torch, gpu, integers):
    values = integers(30, 50)
    late = torch.zeros_like(values)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(BUSY_CYCLES)
        late.copy_(values)
        array = xk.asarray(late.T[1:])
    assert (array.device, array.pointer) == (gpu, late.T[1:].data_ptr())
    np.testing.assert_array_equal(array.numpy().astype(np.float32), values.T[1:].float().cpu())


def test_torch_shares_an_array_and_waits_for_its_stream(torch, operands):
    a, b = operands(256, 384, 128)
    arrays = xk.asarray(a), xk.asarray(b)
    xk.matmul(arrays[0], xk.asarray(-b))
    torch.cuda._sleep(BUSY_CYCLES)
    array = xk.matmul(*arrays)
    with torch.cuda.stream(torch.cuda.Stream()):
        tensor = torch.from_dlpack(array)
        copy = tensor.clone()
    assert (tensor.data_ptr(), tensor.dtype) == (array.pointer, a.dtype)
    del array
    torch.cuda.synchronize()
    assert copy.equal(product(a, b))
    assert tensor.equal(copy)


@pytest.mark.parametrize("fp8", [None, "training", "inference"])
def test_a_replay_uses_the_weights_that_were_loaded_since(torch, integers, fp8):
    from xkern.torch import Linear

    layer, other = (Linear(256, 384, True, "cuda", torch.bfloat16, fp8=fp8) for _ in range(2))
    x = integers(16, 256)
    with torch.no_grad():
        expected = pickle.loads(pickle.dumps(other))(x)
        assert not layer(x).equal(expected)
        graph, result = capture(torch, lambda: layer(x))
    layer.load_state_dict(other.state_dict())
    graph.replay()
    assert result.equal(expected)


def test_a_backward_pass_follows_the_stream_of_its_forward_pass(torch, integers):
    x, weight, bias = (
        integers(*shape).requires_grad_() for shape in [(256, 128), (384, 128), (384,)]
    )
    grad = integers(256, 384)

    def gradients(grad):
        return torch.autograd.grad(xk.matmul(x, weight.T, bias=bias), (x, weight, bias), grad)

    late = torch.zeros_like(grad)
    gradients(late)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(BUSY_CYCLES)
        late.copy_(grad)
        of_x, of_weight, of_bias = [each.clone() for each in gradients(late)]
    torch.cuda.synchronize()
    assert of_x.equal(product(grad, weight))
    assert of_weight.equal(product(grad.T, x))
    assert of_bias.equal(grad.double().sum(0).bfloat16())
