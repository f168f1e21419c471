"""A configuration of the Hopper matrix product, and what it takes of a unit."""

from __future__ import annotations

import math
from typing import NamedTuple

from xkern.plans.arguments import round_up
from xkern.plans.epilogue import Epilogue
from xkern.plans.product import Product, is_row_major
from xkern.plugin import VECTOR_BYTES, DType, Layout, Target

from .method import LINE_BYTES, Method
from .tensor_map import can_read

GROUP_ROWS = 64
WAVE_ROWS = 16
GROUP_UNITS = 16  # In most of the chip's groups.
SQUARE_ROWS = 4  # Of the tiles that one takes. Heights that do not divide it are much slower.
THIN_ROWS = 32  # So few rows are stored sooner with no detour.
# About what memory can deliver while one kernel drains and the next one starts.
PREFETCH_BYTES = 8_600_000
# Operands smaller than this push nothing of value out of the cache.
STREAMED_BYTES = 12_000_000
MAX_SUMMING_COLUMNS = 8  # Of tiles, which take turns at the sums of a's rows.
_SWIZZLE_LINES = 8
_ALIGNED_ROWS = 8  # A multiple of this starts a chunk in any operand whose k is strided.
_MIN_STAGES, _MAX_STAGES = 3, 32
_LAPS_OF_SCALES = 2
BARRIER_BYTES = 16  # A stage's two.
_RESERVED_BYTES = 1024  # Of a unit's shared memory, for each block on it.
# What a ring leaves of a unit, so that the kernel that adds the splits can wait beside it.
_ROOM_FOR_SUMS = 24 * 1024
# What a lane needs besides its sums: for addresses, and for the chunks that it is storing.
_WORKING_REGISTERS = 36
_WIDEST_TURN, _WIDEST_BARE_TURN = 128, 160
_SMALL_SIDES = 128  # The sum of a tile's, up to which two lanes feed it.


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
    # Starts on an idle chip, where neighbouring blocks land in one group of units. They then take a
    # square of tiles, since a group asks L2 just once for what several of its units need.
    in_squares: bool = False

    @property
    def plane(self) -> int:
        """How many blocks share tiles."""
        return self.cluster_m * self.cluster_n

    @property
    def cluster(self) -> int:
        return self.plane * self.cluster_splits


def resident_clusters(size: int, target: Target) -> int:
    """How many clusters run at once. Larger ones leave units over in each group of the chip."""
    if size <= 2:
        return max(1, target.units // size)
    groups, rest = divmod(target.units * 10 // 11, GROUP_UNITS)
    return max(1, groups * (GROUP_UNITS // size) + rest // size)


def half_unit_bytes(target: Target) -> int:
    """The shared memory of a block that leaves room for the next kernel's."""
    return target.unit_shared_bytes // 2 - _RESERVED_BYTES


class Shape(NamedTuple):
    """What of a product the choice of a configuration depends on."""

    matrices: int
    m: int
    n: int
    k: int
    method: Method
    a_k_major: bool = True
    b_k_major: bool = True
    out_size: int = 2
    out_has_rows: bool = True  # Whether the result's rows are contiguous.
    out_has_columns: bool = False  # Whether its columns are, in aligned runs of four.
    has_epilogue: bool = False
    # The bytes that the lines of each operand are aligned to, up to a cache line's.
    a_alignment: int = LINE_BYTES
    b_alignment: int = LINE_BYTES
    # TMA is several times slower outside an array than inside. So where they may, the last tiles
    # along m and n move back to end at the edge, and compute some results a second time.
    moves_back: tuple[bool, bool] = (True, True)
    out_is_aligned: bool = True  # Whether its rows are whole chunks.
    has_c_in_pairs: bool = False  # Whether c is of the result's type, in aligned pairs along rows.

    @classmethod
    def of(cls, product: Product) -> Shape:
        method = Method.of(product)
        a, b, out = (operand.layout for operand in product[:3])
        *batch, (m, row_stride), (_, column_stride) = out.axes
        steps = (m, column_stride, out.alignment // out.dtype.size, *(step for _, step in batch))
        # wgmma transposes 16-bit types alone. Others are re-laid, or pass through registers.
        a_k_major, b_k_major = (is_row_major(each) or method.a_type.size != 2 for each in (a, b))
        a_k_major &= not method.transposes_a
        # `c` may be the result, and scales along k are loaded in aligned runs.
        may_repeat = not (product.c or product.sums or method.scales_a or method.b_block_rows)
        *_, rows, columns = out.shape
        return cls(
            *product.sizes,
            method,
            a_k_major,
            b_k_major,
            out.dtype.size,
            column_stride == 1,
            row_stride == 1 and all(step % 4 == 0 for step in steps),
            not Epilogue.of(product).is_plain,
            _line_alignment(a),
            _line_alignment(b),
            (
                may_repeat and (rows % _ALIGNED_ROWS == 0 or (a_k_major and column_stride == 1)),
                may_repeat and (columns % _ALIGNED_ROWS == 0 or (b_k_major and row_stride == 1)),
            ),
            math.gcd(out.alignment, row_stride * out.dtype.size) == VECTOR_BYTES,
            bool(product.c and _lies_in_pairs(product.c.layout, out.dtype)),
        )

    @property
    def operand_bytes(self) -> int:
        sizes = self.method.a_type.size, self.method.b_type.size
        return self.matrices * self.k * (self.m * sizes[0] + self.n * sizes[1])


def _lies_in_pairs(layout: Layout, dtype: DType) -> bool:
    *outer, (columns, stride) = layout.axes
    steps = (columns, layout.alignment // dtype.size, *(step for _, step in outer))
    return (
        layout.dtype == dtype and dtype.size in (2, 4) and stride == 1 and math.gcd(2, *steps) == 2
    )


def _line_alignment(operand: Layout) -> int:
    """What TMA cannot read is copied, into lines that are aligned if they are long."""
    lines = operand if is_row_major(operand) else operand.swapped
    pitch = lines.stride_along(lines.ndim - 2) * lines.dtype.size
    return math.gcd(pitch, LINE_BYTES) if can_read(lines) else LINE_BYTES


class Tile(NamedTuple):
    """One operand's xk::sm90::BoxedTile."""

    rows: int
    depth: int
    dtype: DType
    k_major: bool
    loaded_rows: int  # Those after them feed sums that are never stored.

    @property
    def panel(self) -> int:
        whole = LINE_BYTES // self.dtype.size
        return whole // 2 if not self.k_major and self.rows % 64 == 32 else whole

    @property
    def boxes(self) -> int:
        return -(-(self.depth if self.k_major else self.rows) // self.panel)

    @property
    def nbytes(self) -> int:
        rows = self.loaded_rows if self.k_major else round_up(self.rows, self.panel)
        return rows * self.depth * self.dtype.size

    @property
    def cpp(self) -> str:
        major = "xk::Major::K" if self.k_major else "xk::Major::Row"
        shape = f"{self.rows}, {self.depth}"
        return f"xk::sm90::BoxedTile<{self.dtype.cpp}, {shape}, {major}, {self.panel}>"


class Store(NamedTuple):
    """One of the ways in stores.h from sums to the result."""

    name: str
    nbytes: int = 0
    holds: bool = False
    registers: int = 0


class Block(NamedTuple):
    """How a block of some configuration uses its unit."""

    a: Tile
    b: Tile
    store: Store
    stages: int
    stage_bytes: int
    shared_bytes: int
    threads: int
    feeders: int  # The lanes that take turns at asking for tiles.
    trades_registers: bool
    turns: int  # The wgmmas side by side in a step.
    is_light: bool  # Whether it leaves half of the registers to another kernel.

    @classmethod
    def of(cls, shape: Shape, config: Config, target: Target) -> Block | None:
        """None if the unit cannot hold it."""
        method = shape.method
        thin = min(config.m, round_up(shape.m, _SWIZZLE_LINES * config.cluster_n))
        a = Tile(config.m, method.step_k, method.a_type, shape.a_k_major, thin)
        b = Tile(config.n, method.step_k, method.b_type, shape.b_k_major, config.n)
        turns = _turns(method, b)
        if not turns:
            return None
        # wgmma reads a whole tile of a, loaded or not.
        stage_bytes = max(a.nbytes + b.nbytes, config.m * LINE_BYTES)
        scales = 4 * (config.m * method.scales_a + method.scales_of_b(config.n))
        each_stage = stage_bytes + _LAPS_OF_SCALES * round_up(scales, VECTOR_BYTES) + BARRIER_BYTES
        room = target.shared_bytes - (_ROOM_FOR_SUMS if config.splits > 1 else 0)
        if config.overlaps:
            room = half_unit_bytes(target)

        groups = config.m // GROUP_ROWS
        packs_many_bytes = shape.out_size == 1 and config.n > _WIDEST_TURN
        if groups > 2 and (scales or turns > 1 or packs_many_bytes):  # Too few registers are left.
            return None
        alone, with_trade, light = _REGISTERS[groups]
        for store in _stores(shape, config):
            registers = (
                _sum_registers(method, config.n, turns) + store.registers + _WORKING_REGISTERS
            )
            # An epilogue works in the registers that narrowing its results frees, if it does.
            if (
                shape.has_epilogue
                and config.splits == 1
                and (shape.out_size != 2 or not store.nbytes)
            ):
                registers += max(32, config.n // 4)
            elif shape.has_epilogue and store.holds:
                registers += 8
            fixed_bytes = store.nbytes + method.sums_rows * _SWIZZLE_LINES * LINE_BYTES
            stages = min(_MAX_STAGES, (room - fixed_bytes) // each_stage)
            if registers <= with_trade and stages >= _MIN_STAGES:
                break
        else:
            return None
        # A cluster exchanges its sums through the rings.
        inbox = (
            4
            * min(config.m, round_up(shape.m, WAVE_ROWS))
            * round_up(config.n, 16 * config.cluster_splits)
        )
        if config.cluster_splits > 1 and inbox > stages * stage_bytes:
            return None
        # Those that are stored straight and as they are need the fewest.
        is_bare = store.name == "DirectStore" and (config.splits > 1 or not shape.has_epilogue)
        wanted = registers + (
            -4 if is_bare and not method.promotes else 10 + 16 * shape.has_epilogue
        )
        if config.overlaps and wanted > light:
            return None
        trades = groups > 1 and wanted + 16 > alone
        feeders = 2 if config.m + config.n <= _SMALL_SIDES and not scales else 1
        threads = 2 * config.m + (128 if trades else 32 * (feeders + (scales > 0)))
        shared_bytes = stages * each_stage + fixed_bytes
        return cls(
            a,
            b,
            store,
            stages,
            stage_bytes,
            shared_bytes,
            threads,
            feeders,
            trades,
            turns,
            wanted <= light,
        )


# By the number of warpgroups, the registers that a lane can have: as launched, with those that the
# loaders give up, and with room for a second block.
_REGISTERS = {1: (224, 224, 168), 2: (168, 232, 96), 3: (128, 160, 0)}


def _turns(method: Method, b: Tile) -> int:
    """0 if the tile is too wide for one and cannot be halved."""
    only_adds = b.dtype.size == 1 and not (
        method.scales_a or method.b_block_rows or method.sums_rows
    )
    if not method.promotes or b.rows <= (_WIDEST_BARE_TURN if only_adds else _WIDEST_TURN):
        return 1
    # A turn must start a panel, and have a width that wgmma takes.
    return 0 if b.rows // 2 % (16 if b.k_major else b.panel) else 2


def _sum_registers(method: Method, tile_n: int, turns: int) -> int:
    registers = tile_n // 2 + 4 * method.sums_rows
    if method.a_in_registers:  # A step's fragments.
        registers += (40 if method.widens else 28) + method.scales_a * tile_n // 2
    if method.promotes:
        registers += tile_n // turns // 2 + 4 * method.sums_rows
        registers += 16 * (method.scales_of_b(tile_n) > turns)
    return registers


def _stores(shape: Shape, config: Config) -> list[Store]:
    """Those that suit the result, the best first."""
    if config.cluster_splits > 1:
        return [Store("ClusterSum", VECTOR_BYTES)]
    direct, size = Store("DirectStore"), shape.out_size
    if config.splits > 1 or shape.m <= THIN_ROWS:
        return [direct]
    if shape.out_has_rows:
        staged = config.m * (config.n * size + max(VECTOR_BYTES, 8 * size))
        held = config.n // 8 * max(1, size // 2)
        return [Store("RowStore", staged // 2, True, held), Store("RowStore", staged), direct]
    return [Store("ColumnStore")] if shape.out_has_columns and size == 2 else [direct]
