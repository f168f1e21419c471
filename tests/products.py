"""The portable product with a chosen tile: its kernels, and exact checks of what they give."""

import itertools
from typing import NamedTuple

import numpy as np

from xkern.dtypes import DTYPES, as_dtype
from xkern.layout import Layout
from xkern.plans import matmul as plans
from xkern.plans import matmul_untiled as untiled
from xkern.plans.matmul_tiles import Method
from xkern.plans.product import Product
from xkern.problems import BlockScales, MatmulProblem
from xkern.runtime.devices import find_target
from xkern.testing.coverage import representatives
from xkern.testing.placement import COLUMNS, ROWS, place


class Kind(NamedTuple):
    """Operand types, and the blocks of their scales."""

    a: str
    b: str
    a_block: tuple | None = None
    b_block: tuple | None = None
    fast: bool = False

    @property
    def result(self):
        if self.a == self.b == "int8" and not (self.a_block or self.b_block):
            return "int32"
        return "float64" if self.a == "float64" else "float32"


E4M3, E5M2 = "float8_e4m3fn", "float8_e5m2"
FNUZ = "float8_e4m3fnuz", "float8_e5m2fnuz"
BLOCKS = (1, 128), (128, 128)
LAYOUTS = list(itertools.product([ROWS, COLUMNS], repeat=2))
KINDS = {
    "int8": Kind("int8", "int8"),
    "float32": Kind("float32", "float32"),
    "tf32": Kind("float32", "float32", fast=True),
    "float64": Kind("float64", "float64"),
    "e4m3": Kind(E4M3, E4M3),
    "e5m2": Kind(E5M2, E5M2, fast=True),
    "mixed": Kind(E4M3, E5M2),
    "fnuz": Kind(*FNUZ[::-1]),
    "blocks": Kind(E5M2, E4M3, *BLOCKS),
    "int8-blocks": Kind("int8", "int8", (1, 128), (128, 1)),
    "blocks-by-rows": Kind(*FNUZ, (1, 64), (2**20, 1)),
    "blocks-of-32": Kind(E4M3, E4M3, (3, 32), (96, 5)),
    "odd-blocks": Kind(E4M3, "int8", (2, 7), (50, 3)),
    "weights": Kind("bfloat16", E4M3),
    "weights-blocks": Kind("float16", "int8", None, (128, 1)),
    "weights-odd-blocks": Kind("bfloat16", E5M2, None, (24, 24)),
    "float16": Kind("float16", "float16"),
}


def placed(values, placement=ROWS):
    """`values` amid bytes that are NaN in most types, so that a stray read shows."""
    view = placement.view(placement.allocation(values.shape, values.dtype, 0xFF), values.shape)
    view[...] = values
    return view


def layout_of(array):
    strides = [
        step // array.itemsize * (n > 1) for n, step in zip(array.shape, array.strides, strict=True)
    ]
    address = array.ctypes.data | 16
    return Layout(array.shape, tuple(strides), as_dtype(array.dtype, "array"), address & -address)


class Call:
    """The arrays of a product of small integers, whose scales are powers of two."""

    def __init__(self, kind, m, n, k, placements=(ROWS, ROWS), sums_of=None, **options):
        random, of_scales = np.random.default_rng(0), np.random.default_rng(1)
        self.arrays = {
            name: placed(random.integers(-4, 5, shape).astype(DTYPES[dtype].numpy), placement)
            for name, shape, dtype, placement in zip(
                "ab", [(m, k), (k, n)], kind[:2], placements, strict=True
            )
        }
        self.arrays["out"] = placed(np.full((m, n), -77, kind.result))
        self.placements = dict(zip("ab", placements, strict=True))
        self.blocks = {}
        for name, block in zip("ab", kind[2:4], strict=True):
            if block:
                shape = self.arrays[name].shape
                self.blocks[name] = tuple(map(min, block, shape))
                counts = -(-np.array(shape) // block)
                scales = np.exp2(of_scales.integers(-1, 2, counts)).astype(np.float32)
                self.arrays[f"{name}_scales"] = placed(scales)
        if sums_of:
            self.arrays["sums"] = np.full(m if sums_of == "a" else n, -77, kind.result)
        fields = {name: layout_of(array) for name, array in self.arrays.items()}
        for name, block in self.blocks.items():
            fields[f"{name}_scales"] = BlockScales(fields[f"{name}_scales"], block)
        self.problem = MatmulProblem(
            **fields, sums_of=sums_of or "a", fast=kind.fast, slots=tuple(fields), **options
        )

    def tiles(self, target, chunked):
        read_bytes = 16 if chunked else self.problem.a.dtype.size
        return Method.of(Product.of(self.problem), target).tiles(target, read_bytes)

    def run(self, device, config=None):
        product = Product.of(self.problem)
        config = config or plans.fastest(product, device.target)[1]
        recipe = plans.build(product, config, device.target)
        scratch = np.full(recipe.scratch_bytes + 1, 0xFF, np.uint8)
        there = {
            name: place(array, device, self.placements.get(name, ROWS))
            for name, array in {**self.arrays, "scratch": scratch}.items()
        }
        recipe.load(device)(0, [each.pointer for each in there.values()])
        self.arrays.update({name: there[name].numpy() for name in ("out", "sums") if name in there})
        return self.arrays["out"]

    def values(self, name):
        values = self.arrays[name].astype(np.float64)
        if name not in self.blocks:
            return values
        rows, columns = (
            np.arange(n) // each for n, each in zip(values.shape, self.blocks[name], strict=True)
        )
        return values * self.arrays[f"{name}_scales"][np.ix_(rows, columns)]

    def check(self, device, config=None):
        a, b = self.values("a"), self.values("b")
        with np.errstate(invalid="ignore"):
            np.testing.assert_array_equal(self.run(device, config), a @ b)
        if "sums" in self.arrays:
            expected = a.sum(1) if self.problem.sums_of == "a" else b.sum(0)
            np.testing.assert_array_equal(self.arrays["sums"], expected)


def check_every_tile(device, kind, first_turn=0):
    """The tiles take turns at the layouts and at the sums."""
    probe = Call(kind, 8, 8, 300, sums_of="a")
    tiles = [
        (each, chunked) for chunked in (True, False) for each in probe.tiles(device.target, chunked)
    ]
    assert tiles
    for turn, (tile, chunked) in enumerate(tiles, first_turn):
        layouts = [each if chunked else each._replace(pitch="odd") for each in LAYOUTS[turn % 4]]
        k = max(3 * tile.k, 256) * tile.blocks + 5
        call = Call(kind, tile.m + 9, tile.n + 19, k, layouts, ["a", "b", None][turn % 3])
        call.check(device, plans.Config(tile))


# Types whose lines may be copied in pieces of several elements, and the bytes in one.
WORDS = [("float16", 4), ("float16", 8), ("float32", 8), ("tf32", 8)]


def calls_in_words(name, read_bytes, target):
    """Each tile with a call whose lines lie that far past a chunk. Some tiles are in clusters."""
    kind = KINDS[name]
    offset = read_bytes // DTYPES[kind.a].size
    tiles = Method.of(Product.of(Call(kind, 8, 8, 8).problem), target).tiles(target, read_bytes)
    for turn, tile in enumerate(tiles, read_bytes // 4):
        if tile.is_small and tile.waves_m * tile.waves_n == 4:
            tile = tile._replace(blocks=min([1, 2, 4][turn % 3], target.cluster))
        layouts = [each._replace(offset=offset) for each in LAYOUTS[turn % 4]]
        sizes = tile.m + 3 * offset, tile.n + 5 * offset, 5 * tile.k * tile.blocks + offset
        yield Call(kind, *sizes, layouts), plans.Config(tile)


# A type, the sizes, the layouts, and the patch. Between them they read in each way, and add up
# teams within a wave, across waves, and across blocks.
UNTILED = {
    "row": ("float32", (1, 280, 520), LAYOUTS[0], untiled.Config(1, 4, 4, 16, 16)),
    "dots": ("float16", (3, 37, 2056), LAYOUTS[1], untiled.Config(4, 4, 8, 8, splits=3)),
    "odd": ("bfloat16", (13, 21, 1001), LAYOUTS[3], untiled.Config(8, 1, 1, 128, 2)),
    "column": ("float64", (66, 2, 75), LAYOUTS[2], untiled.Config(2, 2, 1, 4, 8, transposed=True)),
    "outer": ("float16", (19, 40, 1), LAYOUTS[0], untiled.Config(2, 8, 1, 1, 4)),
}


def check_untiled(device, name):
    dtype, sizes, layouts, config = UNTILED[name]
    Call(Kind(dtype, dtype), *sizes, layouts).check(device, config)


def check_every_code(device, a_type, b_type):
    call = Call(Kind(a_type, b_type), 1, 256, 16, [ROWS, COLUMNS])
    a, b = call.arrays["a"], call.arrays["b"]
    a[...], b[...] = 1, 0
    columns = np.arange(256)
    b[columns % 15, columns] = columns.astype(np.uint8).view(b.dtype)
    call.check(device)


def float16_tiles(arch, chunked):
    return Call(Kind("float16", "float16"), 8, 8, 8).tiles(find_target(f"hip:{arch}"), chunked)


def typed_kernels(target):
    """Main loops beyond the plain 16-bit one: each tile of each kind that costs registers in its
    own way, and with each family of tiles every layout and both sums.
    """
    own = FNUZ if target.fp8 == "fnuz" else (E4M3, E5M2)
    kinds = [
        Kind("int8", "int8"),
        Kind("float32", "float32"),
        Kind("float32", "float32", fast=True),
        Kind("float64", "float64"),
        Kind(*own),
        Kind(*own[::-1], fast=True),
        Kind(own[0], own[0], *BLOCKS),
        Kind(FNUZ[0], E4M3),
        Kind("bfloat16", E4M3),
        Kind("float16", "int8", None, (128, 1)),
        Kind(E4M3, "int8", (2, 7), (50, 3)),
        Kind("float16", "float16"),
    ]
    traits = {}
    for kind, layouts, sums_of, chunked in itertools.product(
        kinds, LAYOUTS, ["a", "b", None], [True, False]
    ):
        placements = [each if chunked else each._replace(pitch="odd") for each in layouts]
        call = Call(kind, 32, 32, 256, placements, sums_of)
        product = Product.of(call.problem)
        method = Method.of(product, target)
        for tile in [] if method.is_plain else call.tiles(target, chunked):
            kernel = plans.build(product, plans.Config(tile), target).steps[0].kernel
            traits[kernel] = {
                kind,
                (method.family, tile, method.promoted),
                (method.family, layouts),
                (method.family, sums_of),
            }
    return representatives(list(traits), traits.get)
