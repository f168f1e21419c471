"""What an implementation is asked to do: a validated call, without its addresses."""

from __future__ import annotations

import math
from typing import NamedTuple

from .dtypes import DType
from .layout import Layout, Shape


class BlockScales(NamedTuple):
    """The float32 scales of an operand: (*batch, blocks down, blocks across), and a block's shape.

    No block is larger than the operand, so one that spans an axis has that axis's extent.
    """

    layout: Layout
    block: tuple[int, int]


class MatmulProblem(NamedTuple):
    """`out = activation(alpha * a @ b + beta * c + bias)`, where a scaled operand is data * scales.

    `a`, `b` and `out` have shapes (*batch, m, k), (*batch, k, n) and (*batch, m, n), with one batch
    shape, which may be (). `bias` and `c` are broadcast to the shape of `out`. An axis that is
    broadcast or has one element has stride 0. `out` is never empty, but k may be 0.

    `slots` names the values that a plan gets, in order: pointers by the names of these fields,
    then "alpha" and "beta". Where those two are absent, they are 1.
    """

    a: Layout
    b: Layout
    out: Layout
    a_scales: BlockScales | None = None
    b_scales: BlockScales | None = None
    bias: Layout | None = None
    c: Layout | None = None  # May be `out` itself.
    activation: str | None = None
    sums: Layout | None = None  # Of "a" (*batch, m) or "b" (*batch, n), over k.
    sums_of: str = "a"
    adds_sums: bool = False  # To what `sums` holds.
    fast: bool = False
    batch_invariant: bool = False
    tile: tuple[int, int, int] | None = None
    split_k: int | None = None
    slots: tuple[str, ...] = ("a", "b", "out")

    @property
    def m(self) -> int:
        return self.out.shape[-2]

    @property
    def n(self) -> int:
        return self.out.shape[-1]

    @property
    def k(self) -> int:
        return self.a.shape[-1]

    @property
    def batch(self) -> Shape:
        return self.out.shape[:-2]

    @property
    def batch_size(self) -> int:
        return math.prod(self.batch)


class ReduceProblem(NamedTuple):
    """`out` is `x` reduced over the axes that it has beyond `out`'s, which are its last.

    There is at least one such axis. `out` is never empty, but the `x` of a sum may be. `op` is
    "sum", "max", "min" or "absmax". A plan gets the pointers of `x` and `out`.
    """

    x: Layout
    out: Layout
    op: str
    accumulator: DType


class AllreduceProblem(NamedTuple):
    """Each run of `width` along the last axis of `x` is reduced, and fills that run of `out`.

    The last run may be short. The arrays are never empty, and may be one and the same.
    """

    x: Layout
    out: Layout
    op: str
    accumulator: DType
    width: int


class SoftmaxProblem(NamedTuple):
    """`out` is the softmax of `x` along their last axis. They may be the same, and are not empty.

    After their pointers, a plan gets the scale and the softcap, which counts only if `capped`.
    """

    x: Layout
    out: Layout
    accumulator: DType
    positive_scale: bool
    capped: bool
    log: bool


class CopyProblem(NamedTuple):
    """Each element of `out` becomes that of `src`, if it has one there that no mask takes away.

    The others become the bits `fill`, or stay as they are if that is None, in which case the
    shapes are equal. Otherwise `src` may be smaller along any axis, or empty. `where` has the shape
    of `src`, and `lengths` the start of it. `out` may be `src` itself.

    The bits are moved as they are unless the types differ or there is a factor: the call's
    multiplier if `multiplies`, or else the `scales`, or their reciprocals, of blocks of `block`.
    With reciprocals and an FP8 result, an infinite element gives NaN. A problem has masks or
    scales, never both.

    A plan gets the pointers of `src`, `where`, `lengths`, `scales` and `out`, and any multiplier.
    """

    src: Layout
    out: Layout
    where: Layout | None = None
    lengths: Layout | None = None
    fill: int | None = None
    multiplies: bool = False
    scales: Layout | None = None
    block: Shape = ()
    reciprocal: bool = False
    saturate: bool = True

    @property
    def converts(self) -> bool:
        return self.src.dtype != self.out.dtype or self.multiplies or self.scales is not None


class Quantization(NamedTuple):
    """All three have the axes of the array that is quantized. No block is larger than it is."""

    data: Layout
    scales: Layout
    block: Shape


class QuantizeProblem(NamedTuple):
    """One or two quantizations of `x`, to one type. `x` may be empty, and still have scales.

    A plan gets the pointer of `x`, and then those of each result's data and scales.
    """

    x: Layout
    results: tuple[Quantization, ...]


class AttentionProblem(NamedTuple):
    """Attention of `q` over `k` and `v`, which like `out` are (batch, tokens, heads, dim).

    With `q_offsets`, the batch stride of `q`, `out` and `lse` is 0 and sequence b has their tokens
    from offsets[b] to offsets[b + 1]. Tokens outside every sequence see no key. `kv_offsets` does
    the same for `k` and `v`. With a `page_table`, those two are (pages, page size, heads, dim), and
    sequence b has the first lengths[b] slots of its pages. These four arrays are int32, and may
    hold anything. An axis that is broadcast or has one element has stride 0.

    Of n queries and m keys, query i sees the keys from i + m - n - left to i + m - n + right.
    `out` has tokens, but the batch of packed ones may be 0, and `k` and `v` may be empty. `slots`
    names the pointers that a plan gets.
    """

    q: Layout
    k: Layout
    v: Layout
    out: Layout
    scale: float
    softcap: float | None = None
    left: int | None = None
    right: int | None = None
    lse: Layout | None = None  # (batch, tokens, heads)
    # Each is (batch, key heads, query heads of a key head). Those of k and v repeat along the last.
    q_scales: Layout | None = None
    k_scales: Layout | None = None
    v_scales: Layout | None = None
    mask: Layout | None = None  # (batch, queries, heads, keys), and never beside offsets.
    q_offsets: Layout | None = None
    kv_offsets: Layout | None = None
    page_table: Layout | None = None
    lengths: Layout | None = None
    values_are_keys: bool = False  # `v` is the first columns of `k`, and has no pointer of its own.
    slots: tuple[str, ...] = ("q", "k", "v", "out")

    @property
    def batch(self) -> int:
        return self.q.shape[0]

    @property
    def queries(self) -> int:
        """The most that a sequence can have."""
        return self.q.shape[1]

    @property
    def keys(self) -> int:
        """The most that a sequence can have."""
        return self.k.shape[1] * (self.page_table.shape[1] if self.page_table else 1)

    @property
    def heads(self) -> int:
        return self.q.shape[2]

    @property
    def kv_heads(self) -> int:
        return self.k.shape[2]

    @property
    def group(self) -> int:
        return self.heads // self.kv_heads

    @property
    def dim(self) -> int:
        return self.q.shape[3]

    @property
    def value_dim(self) -> int:
        return self.v.shape[3]

    def slot(self, name: str) -> int:
        """Where the pointer of one of the arrays is among a plan's values."""
        is_shared = self.values_are_keys and name in ("v", "v_scales")
        return self.slots.index(f"k{name[1:]}" if is_shared else name)
