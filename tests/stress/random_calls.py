"""For each op, a call whose arguments are drawn, and which is checked against the reference."""

import numpy as np

import xkern as xk
from tests.products import KINDS, Kind
from tests.stress import checked
from xkern.dtypes import FP8_TYPES
from xkern.ops import blocks
from xkern.ops.lines import OPERATORS
from xkern.ops.matmul_options import ACTIVATIONS
from xkern.testing import (
    check_attention,
    check_quantized,
    check_reduce,
    check_softmax,
    integers,
    multiply,
    normal,
    place,
    with_scales,
)
from xkern.testing.suite import test_attention as dense
from xkern.testing.suite import test_attention_sequences as sequences
from xkern.testing.suite import test_copy, test_quantize, test_reduce, test_softmax

HALVES = ["float16", "bfloat16"]
FLOATS = [*HALVES, "float32"]
FP8 = [each.name for each in FP8_TYPES]
BYTES = [*FP8, "int8"]
BLOCKS = [*test_quantize.USUAL_BLOCKS, *test_quantize.OTHER_BLOCKS]
PRODUCTS = [
    *(kind for name, kind in KINDS.items() if name != "odd-blocks"),  # The op refuses that pair.
    Kind(FP8[0], FP8[1], (2, 7), (50, 3)),
    *[Kind("bfloat16", "bfloat16")] * 4,
    Kind("float16", "float16"),
    Kind(FP8[0], FP8[0], (1, None), (None, 1)),
    Kind(FP8[0], FP8[0], (1, 128), (128, 128)),
    Kind("int8", "bfloat16", (1, None)),
]
_ELEMENTS = 40_000


def matmul(device, draw, operand=None):
    kind = draw.form("kind", PRODUCTS)
    batch = draw.often("batch", [(), (), (), (3,), (2, 1, 2)])
    m, n = draw.extents("mn", _ELEMENTS // (4 if batch else 1), least=0)
    (k,) = draw.extents("k", 2 * _ELEMENTS // max(m, n, 8), least=0)
    shapes = (*batch, m, k), (*batch * draw.often("b has the batch", [0, 1]), k, n)
    # Whole numbers are summed exactly, so one wrong term shows. Others show a wrong rounding.
    values = integers if "int8" in kind[:2] or draw.any([True, True, False]) else normal
    a, b = (values(shape, dtype, draw.seed()) for shape, dtype in zip(shapes, kind, strict=False))
    widest = max(a.itemsize, b.itemsize)
    a, b = (
        with_scales(x, block, draw.seed()) if block or x.itemsize < widest else x
        for x, block in zip((a, b), kind[2:4], strict=True)
    )
    result = draw.form("result", [kind.result, *FLOATS, *HALVES, "float64", *BYTES[::2]])
    options = {
        "precision": "fast" if kind.fast else "full",
        "batch_invariant": draw.form("batch_invariant", [False, False, False, True]),
        "split_k": draw.often("split_k", [None] * 6 + [1, 2, 5, 40]),
    }
    if draw.form("epilogue", [False, True]):
        is_whole = result == "int32"
        added = "int32" if is_whole else draw.form("added", FLOATS)
        activations = ["relu"] if is_whole else ACTIVATIONS
        options["activation"] = draw.form("activation", [None, *activations])
        options["alpha"] = draw.any([-2, 3] if is_whole else [0.125, -0.7])
        if bias := draw.form("bias", ["", "n", "n", "m1", "mn"]):
            shape = [{"m": m, "n": n, "1": 1}[axis] for axis in bias]
            options["bias"] = integers(shape, added, draw.seed())
        if draw.form("c", [False, True]):
            options.update(c=integers((m, n), added, draw.seed()), beta=draw.any([1, -2]))
    views = draw.view("a"), draw.view("b")
    multiply(device, a, b, views, draw.view("out"), result, operand, **options)


def matmul_reduce_k(device, draw):
    matmul(device, draw, draw.form("operand", "ab"))


def _folded(draw):
    dtype = draw.form("dtype", [*FLOATS, "float64", "int32"])
    op = draw.form("op", [*OPERATORS, "sum"])
    values = integers if dtype == "int32" or draw.any([True, False]) else normal
    x = values(draw.shape(_ELEMENTS, least=0 if op == "sum" else 1), dtype, draw.seed())
    return x, op, "int64" if (dtype, op) == ("int32", "sum") else dtype


def reduce(device, draw):
    x, op, result = _folded(draw)
    if x.dtype != np.int32 and draw.form("widens", [False, True]):
        result = "float32"
    axis = draw.often("axis", [-1, -1, 0, None, (0, -1)])
    axis = 0 if x.ndim == 1 and axis == (0, -1) else axis
    if draw.often("has out", [True, False]):
        return test_reduce.reduce(device, x, op, axis, draw.view("x"), draw.view("out"), result)
    placed = place(x, device, draw.view("x"))
    kept = xk.reduce(placed, op, axis=axis, keepdims=True, out_dtype=result)
    return check_reduce(kept.numpy().squeeze(axis), x, op, axis)


def allreduce(device, draw):
    x, op, result = _folded(draw)
    width = draw.often("width", [None, None, 1, 2, 8, 20, 32, 64, 45, 1000])
    test_reduce.allreduce(device, x, op, width, draw.view("x"), draw.view("out"), result)


def softmax(device, draw):
    x = normal(
        draw.shape(_ELEMENTS, least=0), draw.form("dtype", [*FLOATS, "float64"]), draw.seed()
    )
    x[~draw.coins(x.shape)] = -np.inf
    options = {
        "axis": draw.often("axis", [-1, -1, 0]),
        "scale": draw.form("sign", [1, 1, -1]) * draw.any([1.0, 0.3, 6.0]),
        "softcap": draw.form("softcap", [None, None, 2.5]),
        "log": draw.form("log", [False, True]),
    }
    if draw.often("in place", [False, False, True]):
        placed = place(x, device, draw.view("x"))
        return check_softmax(xk.softmax(placed, out=placed, **options).numpy(), x, **options)
    return test_softmax.softmax(device, x, draw.view("x"), draw.view("out"), **options)


def copy(device, draw):
    dtype = draw.form("dtype", ["uint8", "uint16", "uint32", "uint64"])
    src = test_copy.counted(draw.shape(_ELEMENTS, least=0), dtype)
    growth = draw.often("growth", [0, 0, 3, 16])
    shape = tuple(max(0, each + draw.any([-growth, 0, growth])) for each in src.shape[-2:])
    shape = (*src.shape[:-2], *shape)
    options = {"fill": draw.often("fill", [None, 0, 9])}
    masks = draw.form("masks", ["", "", "where", "lengths", "where lengths"])
    if "where" in masks:
        spans = [draw.often(f"where varies {axis}", [1, 1, 0]) for axis in range(-len(shape), 0)]
        options["where"] = draw.coins(
            [n if span else 1 for n, span in zip(shape, spans, strict=True)]
        )
    if "lengths" in masks:
        axis = draw.often("axis of lengths", range(12)) % len(shape)
        limit = min(shape[axis] + 2, 127)
        dtype = draw.any(["int32", "int64", "int8"])
        options["lengths"] = integers(shape[:axis], dtype, draw.seed(), limit)
    views = [draw.view(name) for name in ("src", "out", "masks")]
    test_copy.copy(device, src, shape, *views, **options)


def convert(device, draw):
    source = draw.form("from", [*FLOATS, *BYTES])
    shape = draw.shape(_ELEMENTS, least=0)
    # Any bits at all: NaN, infinities and subnormals among them.
    dtype = normal((), source).dtype
    codes = np.random.default_rng(draw.seed()).bytes(int(np.prod(shape)) * dtype.itemsize)
    x = np.frombuffer(codes, dtype).reshape(shape)
    multiplier = draw.form("multiplier", [None, 0.37, "columns"])
    if multiplier == "columns":
        multiplier = normal(shape[-1:], "float32", draw.seed())
    dtype, saturate = draw.form("to", [*FLOATS, *BYTES]), draw.any([True, False])
    if dtype not in FP8:
        saturate = True
    checked.convert(device, x, dtype, multiplier, saturate, draw.view("x"), draw.view("out"))


def _unquantized(draw):
    shape = draw.shape(_ELEMENTS, ranks=(2, 2, 3))
    spread = np.exp(normal(shape, "float32", draw.seed()))
    x = normal(shape, "float32", draw.seed()) * spread
    return x.astype(normal((), draw.form("from", FLOATS)).dtype), draw.form("to", BYTES)


def quantize(device, draw):
    (x, dtype), block = _unquantized(draw), draw.form("block", BLOCKS)
    if draw.often("has out", [True, False]):
        views = [draw.view(name) for name in ("x", "out", "scales")]
        return test_quantize.quantize(device, x, block, *views, dtype)
    return check_quantized(xk.quantize(place(x, device, draw.view("x")), dtype, block=block), x)


def quantize_with_transpose(device, draw):
    x, dtype = _unquantized(draw)
    block, other = (
        draw.form(name, [(1, 128), (1, 32), *BLOCKS[:5]]) for name in ("block", "other")
    )
    options = {"block": block, "transposed_block": draw.often("transposed", [block, other])}
    checked.quantize_with_transpose(device, x, draw.view("x"), dtype=dtype, **options)


def dequantize(device, draw):
    shape, block = draw.shape(_ELEMENTS, ranks=(2, 2, 3)), draw.often("block", BLOCKS)
    data = integers(shape, draw.form("from", BYTES), draw.seed(), limit=120)
    scales = normal(() if block is None else blocks.counts(block, shape), "float32", draw.seed())
    q = xk.Quantized(data, scales, block)
    checked.dequantize(device, q, draw.form("to", FLOATS), draw.view("q"), draw.view("out"))


def _attention_options(draw):
    return {
        "causal": draw.any([True, False]),
        "scale": draw.any([0.08, 0.2, -0.1]),
        "softcap": draw.form("softcap", [None, None, 3.0]),
        "window": draw.any([None, None, (40, 0), (150, None), (None, 9)]),
    }


def _heads(draw):
    """Of the queries and of the keys, and then the dims of the keys and of the values."""
    dims = draw.form("dims", [(64, 64), (128, 128), (128, 128), (96, 96), (192, 128), (256, 256)])
    less = draw.often("less", [0, 0, 0, 8, 24, 3])
    return draw.often("heads", [(1, 1), (2, 2), (4, 1), (6, 2)]), [dim - less for dim in dims]


def _lengths(draw, count, most):
    return [round(most * draw.random.random() ** 2) for _ in range(count)]


def attention(device, draw):
    heads, dims = _heads(draw)
    types = draw.form("types", ["16-bit", "16-bit", "fp8 keys", "fp8"])
    dtype, fp8 = draw.form("dtype", HALVES), draw.form("fp8", [FP8[0], *FP8])
    kind = draw.form("kind", ["dense", "dense", "packed", "bool", "added"])
    batch, options = draw.often("batch", [1, 1, 3]), _attention_options(draw)
    queries, keys = draw.extents("qk", _ELEMENTS // (heads[0] * batch))
    queries, keys = min(queries, 400), min(keys, 1500 // batch)
    tokens = [(batch, queries), (batch, keys)]
    if kind == "packed":
        offsets = [sequences.offsets_of(_lengths(draw, 3, most)) for most in (queries, keys)]
        tokens = [(each[-1] + 1,) for each in offsets]
    elif kind != "dense":
        shape = draw.any([(queries, keys), (batch, 1, 1, keys), (heads[0], queries, keys)])
        mask = draw.coins(shape) if kind == "bool" else normal(shape, dtype, draw.seed())
        options["mask"] = mask
    shapes = zip([tokens[0], *[tokens[1]] * 2], [*heads, heads[1]], [dims[0], *dims], strict=True)
    arrays = [normal((*outer, count, dim), dtype, draw.seed()) for outer, count, dim in shapes]
    block = draw.any([None, dense.PER_HEAD])
    for index in {"fp8": (0, 1, 2), "fp8 keys": (1, 2)}.get(types, ()):
        arrays[index] = dense.quantized(arrays[index], fp8, block)
    q, k, v = arrays
    if kind != "packed":
        out, lse = dense.call(xk.attention, device, arrays, dims[1], draw.view("all"), **options)
        return check_attention(out, lse, q, k, v, **options)
    given = {"q_offsets": offsets[0], "kv_offsets": offsets[1], **options}
    out, lse = dense.call(xk.attention, device, arrays, dims[1], draw.view("all"), **given)

    def keys_of(index):
        return [sequences.tokens_of(each, offsets[1], index) for each in (k, v)]

    return sequences.check_packed(out, lse, q, offsets[0], keys_of, **options)


def _cache(draw, most, *slots):
    lengths = _lengths(draw, draw.often("batch", [1, 2, 4]), draw.often("keys", [40, most]))
    dtype = draw.form("dtype", HALVES)
    stored = draw.form("cache", [dtype, dtype, FP8[0]])
    page = draw.often("page", [1, 4, 16, 16, 64])
    return sequences.Cache(lengths, page, *slots, dtype=stored), dtype


def paged_attention(device, draw):
    heads, dims = _heads(draw)
    cache, dtype = _cache(draw, 700 // heads[1], *((heads[1], dim) for dim in dims))
    tokens = draw.often("tokens", [1, 1, 3, 60])
    q = normal((len(cache.lengths), tokens, heads[0], dims[0]), dtype, draw.seed())
    sequences.paged(device, cache, q, draw.view("all"), **_attention_options(draw))


def mla_decode(device, draw):
    dim, value_dim = draw.form("dims", [(576, 512), (576, 512), (320, 256)])
    cache, dtype = _cache(draw, 300, (dim,))
    tokens, heads = draw.often("tokens", [1, 1, 2]), draw.often("heads", [1, 5, 16, 40])
    q = normal((len(cache.lengths), tokens, heads, dim), dtype, draw.seed())
    sequences.mla(device, cache, q, draw.view("all"), value_dim, **_attention_options(draw))


# How many forms each op gets in a full run.
FORMS = {
    matmul: 50,
    matmul_reduce_k: 15,
    reduce: 20,
    allreduce: 10,
    softmax: 15,
    copy: 15,
    convert: 15,
    quantize: 15,
    quantize_with_transpose: 10,
    dequantize: 5,
    attention: 15,
    paged_attention: 10,
    mla_decode: 5,
}
