"""How wgmma computes a product of given types: what it reads, and where the sums are kept."""

from __future__ import annotations

from typing import NamedTuple

from xkern.plans.product import Product, Scales, is_row_major
from xkern.plugin import Declined, DType, bfloat16, float32

from .tensor_map import can_read
from .wgmma import PTX_TYPES

LINE_BYTES = 128  # Of k, in one step.
# Blocks of b that are this wide need no scale for each column.
_WIDE_BLOCK = 128
# In shorter sums, what the tensor cores truncate would outweigh float32's own rounding.
_LEAST_SPLIT_K = 256
_TERMS_OF_SPLIT = 6


class Method(NamedTuple):
    a_type: DType
    b_type: DType
    promotes: bool = False  # Whether each step's sums leave the tensor cores.
    splits_floats: bool = False
    scales_a: bool = False  # Whether the main loop applies scales of a.
    b_block_rows: int = 0  # The same for b, with the rows that share a scale.
    sums_rows: bool = False
    transposes_a: bool = False  # Whether a is TF32 whose k is strided.

    @classmethod
    def of(cls, product: Product) -> Method:
        a_type, b_type = product.a.layout.dtype, product.b.layout.dtype
        # The sums over k pass through the tensor cores too, and are to be exact terms' sums.
        fast, k = product.problem.fast and product.sums is None, product.sizes[3]
        if a_type.name == "float64":
            raise Declined("wgmma has no float64")
        splits_floats = a_type == float32 and not fast
        if splits_floats and k < _LEAST_SPLIT_K:
            raise Declined(f"split float32 is as accurate only from k = {_LEAST_SPLIT_K} on")
        a = product.a.layout
        if a_type == float32 and fast and not is_row_major(a) and can_read(a.swapped):
            return cls(a_type, b_type, transposes_a=True)
        if a_type.size == 1 and b_type.size == 2 and product.sums is None:
            return cls(a_type, b_type, scales_a=_along_k(product.a_scales, LINE_BYTES) is not None)
        if splits_floats or not {a_type.name, b_type.name} <= PTX_TYPES.keys():
            a_type = b_type = next((each for each in (a_type, b_type) if each.size == 2), bfloat16)
        elif a_type.size != b_type.size:
            a_type = b_type = max(a_type, b_type, key=lambda each: each.size)

        a_scales, b_scales = (
            _along_k(scales, LINE_BYTES // a_type.size)
            for scales in (product.a_scales, product.b_scales)
        )
        keeps_few_bits = a_type.name.startswith("float8") and not fast
        return cls(
            a_type,
            b_type,
            bool(keeps_few_bits or splits_floats or a_scales or b_scales),
            splits_floats,
            a_scales is not None,
            _rows_of_a_scale(b_scales),
            product.sums is not None,
        )

    @property
    def widens(self) -> bool:
        """Whether a is 8-bit weights."""
        return self.a_type.size < self.b_type.size

    @property
    def a_in_registers(self) -> bool:
        return self.widens or self.transposes_a

    @property
    def step_k(self) -> int:
        return LINE_BYTES // self.a_type.size

    @property
    def terms(self) -> int:
        return _TERMS_OF_SPLIT if self.splits_floats else 1

    def steps(self, k: int) -> int:
        return -(-k // self.step_k) * self.terms

    def scales_of_b(self, tile_n: int) -> int:
        """How many scales of b a stage holds."""
        if self.b_block_rows == _WIDE_BLOCK and tile_n in (64, _WIDE_BLOCK, 2 * _WIDE_BLOCK):
            return -(-tile_n // _WIDE_BLOCK)
        return tile_n if self.b_block_rows else 0


def _along_k(scales: Scales | None, step_k: int) -> Scales | None:
    if scales is None or not scales.vary_along_k:
        return None
    if scales.block_k % step_k:
        raise Declined(f"a block of scales must be whole steps of {step_k} along k")
    blocks, stride = scales.array.layout.axes[-2]
    if blocks * abs(stride) >= 2**31:
        raise Declined("the scales of one step must lie within 2^31 elements")
    return scales


def _rows_of_a_scale(scales: Scales | None) -> int:
    if scales is None:
        return 0
    is_wide = scales.block_rows % _WIDE_BLOCK == 0 or scales.array.layout.shape[-2] == 1
    return _WIDE_BLOCK if is_wide else 1
