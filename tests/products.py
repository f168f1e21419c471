"""The portable product with a chosen tile: its kernels, and exact checks on the simulator."""

import itertools
from typing import NamedTuple

import numpy as np

from xkern.dtypes import DTYPES, as_dtype
from xkern.layout import Layout
from xkern.plans import matmul as plans
from xkern.plans.matmul_tiles import Method
from xkern.plans.product import Product
from xkern.problems import BlockScales, MatmulProblem
from xkern.runtime.devices import find_device, find_target
from xkern.testing.coverage import representatives
from xkern.testing.placement import COLUMNS, ROWS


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
        self.arrays["out"] = np.full((m, n), -77, kind.result)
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

    def tiles(self, arch, chunked):
        target = find_target(f"hip:{arch}")
        return Method.of(Product.of(self.problem), target).tiles(target, chunked)

    def run(self, arch, config=None):
        device, product = find_device(f"sim:{arch}"), Product.of(self.problem)
        config = config or plans.fastest(product, device.target)[1]
        recipe = plans.build(product, config, device.target)
        scratch = placed(np.full((1, recipe.scratch_bytes + 1), 0xFF, np.uint8))
        recipe.load(device)(0, [each.ctypes.data for each in (*self.arrays.values(), scratch)])
        return self.arrays["out"]

    def values(self, name):
        values = self.arrays[name].astype(np.float64)
        if name not in self.blocks:
            return values
        rows, columns = (
            np.arange(n) // each for n, each in zip(values.shape, self.blocks[name], strict=True)
        )
        return values * self.arrays[f"{name}_scales"][np.ix_(rows, columns)]

    def check(self, arch, config=None):
        a, b = self.values("a"), self.values("b")
        with np.errstate(invalid="ignore"):
            np.testing.assert_array_equal(self.run(arch, config), a @ b)
        if "sums" in self.arrays:
            expected = a.sum(1) if self.problem.sums_of == "a" else b.sum(0)
            np.testing.assert_array_equal(self.arrays["sums"], expected)


def float16_tiles(arch, chunked):
    return Call(Kind("float16", "float16"), 8, 8, 8).tiles(arch, chunked)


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
        product = Product.of(Call(kind, 32, 32, 256, placements, sums_of).problem)
        method = Method.of(product, target)
        for tile in [] if method.is_plain else method.tiles(target, chunked):
            kernel = plans.build(product, plans.Config(tile), target).steps[0].kernel
            traits[kernel] = {
                kind,
                (method.family, tile, method.promoted),
                (method.family, layouts),
                (method.family, sums_of),
            }
    return representatives(list(traits), traits.get)
