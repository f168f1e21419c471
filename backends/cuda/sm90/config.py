"""A configuration of the Hopper matrix product, and what it takes of a unit."""

from __future__ import annotations

from typing import NamedTuple

from xkern.plans.arguments import round_up
from xkern.plans.product import Product, is_row_major
from xkern.plugin import DType, Target

TILE_K = 64
GROUP_ROWS = 64
WAVE_ROWS = 16
THIN_ROWS = 32  # So few rows are stored sooner with no detour.
LINE_BYTES = 128
# About what memory delivers between one kernel's last load and the next one's first.
PREFETCH_BYTES = 4_300_000
_SWIZZLE_LINES = 8
_MAX_STAGES = 32
_RING_BYTES = 16 * _MAX_STAGES
_RESERVED_BYTES = 1024  # Of a unit's shared memory, for each block on it.
# What a ring leaves of a unit, so that the kernel that adds the splits can wait beside it.
_ROOM_FOR_SUMS = 24 * 1024


class Config(NamedTuple):
    m: int
    n: int
    cluster_m: int = 1
    cluster_n: int = 1
    cluster_splits: int = 1  # Splits of k that a cluster adds up itself.
    splits: int = 1  # Splits of k that a second launch adds up.
    transposed: bool = False
    # Takes half of a unit, so that the next kernel's block can get ready in the other half.
    overlaps: bool = False

    @property
    def cluster(self) -> int:
        return self.cluster_m * self.cluster_n * self.cluster_splits

    @property
    def threads(self) -> int:
        trades_registers = self.m * self.n > 128 * 128 and self.m > GROUP_ROWS
        return 2 * self.m + (128 if trades_registers else 32)

    @property
    def can_overlap(self) -> bool:
        """Whether two blocks' registers fit in a unit."""
        return self.m * self.n <= 64 * 128


def resident_clusters(size: int, target: Target) -> int:
    """How many clusters run at once. Larger ones leave units over in each group of the chip."""
    return max(1, (target.units if size <= 2 else target.units * 10 // 11) // size)


class Shape(NamedTuple):
    """What of a product the choice of a configuration depends on."""

    matrices: int
    m: int
    n: int
    k: int
    a_k_major: bool
    b_k_major: bool
    out_size: int
    out_has_rows: bool  # Whether the result's rows are contiguous.
    out_has_columns: bool  # Whether its columns are, in aligned runs of four.

    @classmethod
    def of(cls, product: Product) -> Shape:
        a, b, out = (operand.layout for operand in product[:3])
        *batch, (m, row_stride), (_, column_stride) = out.axes
        steps = (m, column_stride, out.alignment // out.dtype.size, *(step for _, step in batch))
        return cls(
            *product.sizes,
            is_row_major(a),
            is_row_major(b),
            out.dtype.size,
            column_stride == 1,
            row_stride == 1 and all(step % 4 == 0 for step in steps),
        )


class Tile(NamedTuple):
    """One operand's xk::sm90::BoxedTile."""

    rows: int
    k_major: bool
    loaded_rows: int  # Those after them feed sums that are never stored.

    @property
    def panel(self) -> int:
        return 32 if not self.k_major and self.rows % 64 == 32 else 64

    @property
    def nbytes(self) -> int:
        return LINE_BYTES * (self.loaded_rows if self.k_major else round_up(self.rows, self.panel))

    def cpp(self, dtype: DType) -> str:
        major = "xk::Major::K" if self.k_major else "xk::Major::Row"
        return f"xk::sm90::BoxedTile<{dtype.cpp}, {self.rows}, {TILE_K}, {major}, {self.panel}>"


class Stages(NamedTuple):
    """How a block divides its shared memory."""

    a: Tile
    b: Tile
    epilogue: str
    epilogue_bytes: int
    length: int
    stage_bytes: int

    @classmethod
    def of(cls, shape: Shape, config: Config, target: Target) -> Stages:
        thin = min(config.m, round_up(shape.m, _SWIZZLE_LINES * config.cluster_n))
        a = Tile(config.m, shape.a_k_major, thin)
        b = Tile(config.n, shape.b_k_major, config.n)
        epilogue, epilogue_bytes = _epilogue(shape, config)
        room = target.shared_bytes - (_ROOM_FOR_SUMS if config.splits > 1 else 0)
        if config.overlaps:
            room = target.unit_shared_bytes // 2 - _RESERVED_BYTES
        # wgmma reads a whole tile of a, loaded or not.
        stage_bytes = max(a.nbytes + b.nbytes, config.m * LINE_BYTES)
        length = min(_MAX_STAGES, (room - epilogue_bytes - _RING_BYTES) // stage_bytes)
        return cls(a, b, epilogue, epilogue_bytes, length, stage_bytes)

    @property
    def shared_bytes(self) -> int:
        return self.length * self.stage_bytes + self.epilogue_bytes + _RING_BYTES

    def suffice(self, m: int, config: Config) -> bool:
        """Whether the ring can run ahead, and can hold the sums that a cluster exchanges."""
        inbox = (
            4
            * min(config.m, round_up(m, WAVE_ROWS))
            * round_up(config.n, 16 * config.cluster_splits)
        )
        return self.length >= 3 and (
            config.cluster_splits == 1 or inbox <= self.length * self.stage_bytes
        )


def _epilogue(shape: Shape, config: Config) -> tuple[str, int]:
    """The epilogue that suits a result, and the shared memory that it needs."""
    if config.cluster_splits > 1:
        return "ClusterSum", 16
    if config.splits == 1 and shape.out_size == 2 and shape.m > THIN_ROWS:
        if shape.out_has_rows:
            return "RowStore", config.m * (config.n + 8)
        if shape.out_has_columns:
            return "ColumnStore", 0
    return "DirectStore", 0
