"""How the portable product multiplies each kind of operand, and the tiles in which it can."""

from __future__ import annotations

from typing import NamedTuple

from ..dtypes import FP8_TYPES, DType, bfloat16, float16, float32, float64, int8
from ..layout import VECTOR_BYTES
from ..plugin import Target
from .product import Product, in_main_loop

WORD_BYTES = 4  # The least that can reach shared memory without registers.

# Only ever in registers, so no array has it.
TFLOAT32 = DType("tfloat32", 4, "xk::tfloat32", -1)
# The speed of plain arithmetic, as a share of that of 16-bit matrix instructions.
_SCALAR_RATE, _SCALAR_DOUBLE_RATE = 1 / 20, 1 / 256
# How far the constant offset in an instruction reaches. Stages past it cost address arithmetic.
_NEAR_SHARED_BYTES = 1 << 16
_STAGES, _STREAMING_STAGES = 4, 8
_LONG_STAGE_BYTES = 24 << 10
_INBOX_BYTES = 16
_SMALL_TILE = 4096


class Tile(NamedTuple):
    """`teams` of waves share out each step's depth, and the `blocks` of a cluster the steps."""

    m: int
    n: int
    k: int
    waves_m: int
    waves_n: int
    teams: int = 1
    blocks: int = 1

    @property
    def waves(self) -> int:
        return self.waves_m * self.waves_n * self.teams

    @property
    def is_small(self) -> bool:
        return self.m * self.n <= _SMALL_TILE

    @property
    def can_stage(self) -> bool:
        """Its store. Large tiles have no room for that, and long sums to hide behind."""
        return self.is_small and self.teams * self.blocks == 1


class Family(NamedTuple):
    """Tile classes. Of those with one shape, the first that a target can hold counts."""

    chunk_tiles: tuple[Tile, ...]
    # Elements that are read one by one take a register each, so these are small, and of one depth.
    element_tiles: tuple[Tile, ...]
    # More of each, for products that are too small or too narrow for those. They were chosen by
    # timing, on a chip that copies asynchronously, and only such chips take them.
    small_chunk_tiles: tuple[Tile, ...] = ()
    small_element_tiles: tuple[Tile, ...] = ()
    # Lines that are copied a word or two at a time take these, beside the small ones of each kind.
    word_tiles: tuple[Tile, ...] = ()

    @property
    def least_depth(self) -> int:
        return self.element_tiles[0].k


_NATIVE = {
    1: Family(
        (
            Tile(128, 256, 64, 2, 4),
            Tile(128, 128, 64, 2, 4),
            Tile(64, 64, 128, 2, 2),
            Tile(16, 128, 128, 1, 4),
        ),
        (Tile(64, 64, 64, 2, 4), Tile(16, 64, 64, 1, 4)),
    ),
    2: Family(
        (
            Tile(256, 256, 64, 2, 4),
            Tile(128, 256, 32, 2, 4),
            Tile(128, 128, 32, 2, 2),
            Tile(128, 128, 32, 2, 4),
            Tile(64, 64, 64, 2, 2),
            Tile(16, 128, 64, 1, 4),
        ),
        (Tile(64, 64, 32, 2, 2), Tile(16, 128, 32, 1, 4)),
        (
            Tile(64, 64, 32, 2, 2),
            Tile(64, 32, 64, 2, 2),
            Tile(32, 32, 64, 2, 2),
            Tile(32, 32, 32, 1, 1),
            Tile(16, 128, 32, 1, 4),
        ),
        (Tile(32, 32, 32, 2, 2), Tile(32, 32, 128, 2, 2, 2)),
        (Tile(128, 128, 32, 2, 4), Tile(64, 128, 64, 2, 4)),
    ),
    4: Family(
        (
            Tile(128, 128, 16, 2, 4),
            Tile(64, 64, 32, 2, 2),
            Tile(16, 128, 32, 1, 4),
        ),
        (Tile(64, 64, 16, 2, 2), Tile(16, 128, 16, 1, 4)),
        (Tile(32, 32, 32, 2, 2),),
        (),
        (Tile(128, 128, 16, 2, 4),),
    ),
    8: Family(
        (
            Tile(128, 64, 16, 2, 2),
            Tile(64, 64, 16, 2, 2),
            Tile(64, 64, 16, 2, 4),
            Tile(16, 64, 16, 1, 4),
        ),
        (Tile(32, 64, 8, 2, 2),),
        (
            Tile(64, 64, 32, 2, 2),
            Tile(32, 64, 32, 2, 2),
            Tile(32, 32, 32, 2, 2),
            Tile(16, 16, 64, 1, 1, 4),
        ),
    ),
}
# For a few rows by 8-bit weights. These share out k with no second launch.
_STREAMING_TILES = (
    Tile(16, 32, 256, 1, 1, 8),
    Tile(32, 32, 256, 1, 1, 8),
    Tile(16, 128, 128, 1, 4, 2, 4),
    Tile(32, 128, 128, 1, 4, 2, 4),
    Tile(64, 128, 128, 1, 4, 2, 4),
)
_WIDENED = Family(
    (Tile(128, 128, 32, 2, 4), Tile(64, 64, 64, 2, 2), Tile(16, 128, 64, 1, 4), *_STREAMING_TILES),
    _NATIVE[2].element_tiles,
)
_AS_DOUBLES = Family(
    (Tile(64, 64, 16, 2, 2), Tile(32, 64, 32, 2, 2), Tile(16, 128, 32, 1, 4)),
    (Tile(32, 64, 32, 2, 2),),
    (Tile(64, 64, 32, 2, 2), Tile(32, 32, 32, 2, 2), Tile(16, 16, 64, 1, 1, 4)),
)
_DEQUANTIZED = Family((), _NATIVE[4].element_tiles[:1])


class Factor(NamedTuple):
    """What becomes of an operand on its way to the matrix instruction."""

    stored: DType
    input: DType
    scaled: str  # An xk::Scaled.

    @property
    def shared_size(self) -> int:
        return float32.size if self.scaled == "ByElements" else self.stored.size

    @property
    def widens(self) -> bool:
        return self.shared_size == 1 < self.input.size


class Method(NamedTuple):
    """All that a product's types, scales and options mean for its main loop on a target."""

    a: Factor
    b: Factor
    family: Family
    rate: float  # As a share of Target.flops.
    is_scalar: bool
    promoted: bool
    block_depths: tuple[int, ...]  # Of the scales that are applied by steps.
    sums_rows: bool
    copies_words: bool  # Whether they too, like chunks, reach shared memory without registers.

    @classmethod
    def of(cls, product: Product, target: Target) -> Method:
        rates = dict(target.matrix_rates)
        stored = product.a.layout.dtype, product.b.layout.dtype
        scales = in_main_loop(product.a_scales), in_main_loop(product.b_scales)
        depths = tuple(each.block_k for each in scales if each)
        inputs, family = next(
            (
                (inputs, family)
                for inputs, family in _ways(*stored, product.problem.fast, target)
                if all(depth % family.least_depth == 0 for depth in depths)
            ),
            ((float32, float32), _DEQUANTIZED),
        )
        how, depths = ("ByElements", ()) if family is _DEQUANTIZED else ("BySteps", depths)
        a, b = map(Factor, stored, inputs, (how if each else "Never" for each in scales))
        is_fp8 = a.input in FP8_TYPES
        rate = rates.get("float8" if is_fp8 else a.input.name)
        return cls(
            a,
            b,
            family,
            rate or (_SCALAR_DOUBLE_RATE if a.input == float64 else _SCALAR_RATE),
            rate is None,
            bool(depths) or (is_fp8 and target.short_fp8_sums and not product.problem.fast),
            depths,
            product.sums is not None,
            target.async_copy and min(each.size for each in stored) > 1,
        )

    @property
    def is_plain(self) -> bool:
        """Whether it only multiplies 16-bit operands."""
        return self.family is _NATIVE[2] and not (self.promoted or self.sums_rows)

    def tiles(self, target: Target, read_bytes: int) -> list[Tile]:
        """The tile classes that a target can hold, if lanes read at least so much at once."""
        chunked = read_bytes == VECTOR_BYTES
        tiles, others, small, small_others, for_words = self.family
        if target.async_copy:
            tiles, others = tiles + small, others + small_others
        if not chunked:
            is_copied = self.copies_words and read_bytes >= WORD_BYTES
            copied = (*for_words, *(tile for tile in tiles if tile.is_small))
            tiles = (*copied, *others) if is_copied else others
        found: dict[tuple[int, ...], Tile] = {}
        for tile in tiles:
            if self._fits(tile, chunked, target):
                found.setdefault((*tile[:3], tile.waves == 1), tile)
        return list(found.values())

    def sum_registers(self, tile: Tile, target: Target) -> int:
        """Those that a lane's sums take."""
        words = 2 if self.promoted or self.a.input == float64 else 1
        return words * tile.m * tile.n // (tile.waves_m * tile.waves_n * target.lanes)

    def stages(self, tile: Tile, is_direct: bool, target: Target) -> int:
        """`is_direct` means that both operands could reach shared memory without registers."""
        if not (target.async_copy and is_direct):
            # What travels through registers is only ever one tile ahead.
            most, room = 2, min(target.shared_bytes, _NEAR_SHARED_BYTES)
        elif tile.teams > 1 and self.family is _WIDENED:
            # The other half of the unit is for the next launch, which can then start early.
            most, room = _STREAMING_STAGES, target.shared_bytes - target.unit_shared_bytes // 2
        else:
            # A long step hides as much with a stage less, which leaves room for another block.
            is_long = self._stage_bytes(tile) >= _LONG_STAGE_BYTES and tile.k * tile.waves > 64
            most, room = _STAGES - is_long, target.shared_bytes
        return min(most, room // self._stage_bytes(tile))

    def shared_bytes(self, tile: Tile, stages: int) -> int:
        """The ring, or where they take more, the sums that then pass through its place."""
        ring = stages * self._stage_bytes(tile)
        if tile.teams * tile.blocks == 1:
            return ring
        sums = tile.teams * tile.m * tile.n * max(self.a.input.size, float32.size)
        return max(ring, sums + _INBOX_BYTES)

    def _stage_bytes(self, tile: Tile) -> int:
        return sum(
            rows * (tile.k * each.shared_size + (each.scaled == "BySteps") * tile.teams * 4)
            for rows, each in ((tile.m, self.a), (tile.n, self.b))
        )

    def _room_for_sums(self, target: Target) -> int:
        """A lane's registers for them, beside all else that it holds."""
        if self.is_scalar:
            return 32 if self.a.input == float64 else 64
        if self.is_plain:
            return target.lane_sums
        # Few lanes leave each more to hold of the tiles that travel through registers.
        is_crowded = target.lanes == 32 and not target.async_copy
        return min(target.lane_sums, 64) if is_crowded else target.lane_sums

    def _fits(self, tile: Tile, chunked: bool, target: Target) -> bool:
        least_stages = 1 if self.is_plain and not target.async_copy else 2
        return (
            self.sum_registers(tile, target) <= self._room_for_sums(target)
            and tile.blocks <= target.cluster
            and all(depth % (tile.k // tile.teams) == 0 for depth in self.block_depths)
            and min(self.stages(tile, each, target) for each in (chunked, False)) >= least_stages
        )


def has_fp8(target: Target, dtype: DType) -> bool:
    """Whether `dtype` is of the FP8 family that the hardware knows."""
    return dtype in FP8_TYPES and target.fp8 == ("fnuz" if dtype.name.endswith("fnuz") else "ocp")


def _ways(
    a: DType, b: DType, fast: bool, target: Target
) -> list[tuple[tuple[DType, DType], Family]]:
    """The types as which a target can multiply these, the best first."""
    rates = dict(target.matrix_rates)
    if a.size > 1 and b.size > 1:
        both = TFLOAT32 if a == float32 and fast and TFLOAT32.name in rates else a
        # Where only doubles have a matrix instruction, it outruns plain arithmetic on floats.
        if both == float32 and rates.get("float32", _SCALAR_RATE) < rates.get("float64", 0):
            return [((float64, float64), _AS_DOUBLES)]
        return [((both, both), _NATIVE[a.size])]
    # In bfloat16 no FP8 value is subnormal, and some chips flush those.
    wide = a if a.size > 1 else b if b.size > 1 else bfloat16 if "bfloat16" in rates else float16
    is_fp8 = has_fp8(target, a) and has_fp8(target, b) and "float8" in rates
    native = [((a, b), _NATIVE[1])] if is_fp8 or a == b == int8 else []
    return [*native, ((wide, wide), _WIDENED)]
