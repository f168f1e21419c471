"""Plans of the product with no shared tiles, and what each would take."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from ..layout import VECTOR_BYTES, Layout
from ..plugin import Target
from .arguments import ceil_div, i32, log2, record
from .costs import slowest
from .epilogue import results, sum_seconds
from .product import Product, is_row_major, schedule, with_host_seconds
from .recipe import MAX_BLOCKS, Recipe, instantiate

_THREADS = 256
_MOST_ROWS = 8
_SUM_BYTES = 128  # Of a thread's registers, as is the next.
_READ_BYTES = 256
_MOST_IN_FLIGHT = 8
_LINE_BYTES = 128
_MANY_BLOCKS = 16  # For each unit.
# Tiles do better unless m or n is thin, k is shallow, or both m and n are small.
_THIN, _SHALLOW, _SMALL = 4, 8, 16
# Below both, any kernel takes little more than its launch, and tiles need fewer compiles.
_FEW_BYTES, _FEW_MATRICES = 2**16, 64
_LEAST_RUN = 4  # Shorter ones gain too little to compile a kernel for.


class Config(NamedTuple):
    """A thread's patch, and the `team` of threads that lie `spacing` apart and share its steps."""

    rows: int
    columns: int
    depth: int
    team: int = 1
    spacing: int = 1
    splits: int = 1
    transposed: bool = False


class Rates(NamedTuple):
    """In seconds, but for the ratios. Fitted to timings of an H100."""

    launch: float = 9.44e-7
    round: float = 8.36e-8  # A block's start and its stores.
    read: float = 7.6e-7  # The wait for the steps that are in flight together.
    instruction: float = 2.41e-10  # Of one wave, in a unit that is kept busy.
    setup: float = 115  # The instructions around the loop.
    line: float = 1.8e-10  # Each cache line that a wave's read touches,
    stored_line: float = 2.75e-9  # and that its store does.
    memory: float = 1.08  # Over the peak bandwidth.
    cache: float = 0.327  # The same for what is read again.
    cut: float = 9.9  # The bytes that it costs to start a piece of a line in memory,
    cached_cut: float = 24.0  # and in the cache.
    overlap: float = 2.46


RATES = Rates()


class Array(NamedTuple):
    """An operand or the result. Its runs are how many elements can always move together."""

    strides: tuple[int, ...]  # In bytes, of the last three axes.
    run_down: int
    run_across: int

    @classmethod
    def of(cls, layout: Layout) -> Array:
        strides = tuple(abs(each) * layout.dtype.size for each in (0, *layout.strides)[-3:])
        return cls(strides, _longest_run(layout.swapped), _longest_run(layout))

    def runs(self, rows: int, depth: int) -> tuple[str, int]:
        """An operand's xk::Runs, and the elements in one."""
        if 1 < depth <= self.run_across:
            return "AlongK", depth
        return ("AlongRows", rows) if 1 < rows <= self.run_down else ("None", 1)

    def lines(self, lanes: tuple[int, int, int], down: int, across: int) -> float:
        """The cache lines that a wave touches, with so many lanes along each axis."""
        matrix, row, column = self.strides
        lines, span = 1.0, 0
        for count, stride in zip(lanes, (matrix, row * down, column * across), strict=True):
            if count > 1:
                lines *= 1 + (count - 1) * min(1, stride / _LINE_BYTES)
                span += (count - 1) * stride
        return min(lines, 1 + span / _LINE_BYTES)


class Work(NamedTuple):
    """What of a product the choice depends on."""

    matrices: int
    m: int
    n: int
    k: int
    a: Array
    b: Array
    out: Array
    size: int  # Of an operand's element.
    along_k: bool  # Whether b's lines are.
    nbytes: int  # Of all three arrays.

    @classmethod
    def of(cls, product: Product) -> Work:
        a, b, out = layouts = [each.layout for each in product[:3]]
        along_k = is_row_major(b) and b.shape[-1] > 1
        nbytes = sum(each.stored.nbytes for each in layouts)
        arrays = Array.of(a), Array.of(b), Array.of(out)
        return cls(*product.sizes, *arrays, b.dtype.size, along_k, nbytes)

    def reads(self, config: Config) -> tuple[int, int, int]:
        """Those of a step of a and of b, and the bytes of registers that they fill."""
        rows, columns, depth = config[:3]
        a_run, b_run = self.a.runs(rows, depth)[1], self.b.runs(columns, depth)[1]
        of_a, of_b = rows * depth // a_run, columns * depth // b_run
        return of_a, of_b, of_a * max(4, a_run * self.size) + of_b * max(4, b_run * self.size)

    def in_flight(self, config: Config, step_bytes: int) -> int:
        """The steps that a thread reads at once. Two kernels serve all lengths."""
        if self.k <= config.depth * config.team * config.splits:
            return 1
        # Narrow elements also take registers as floats, and many rows take them for addresses.
        is_crowded = self.size < 4 or config.rows == _MOST_ROWS
        room = _READ_BYTES - is_crowded * 4 * config.rows * config.columns
        return 1 << log2(min(_MOST_IN_FLIGHT, max(1, room // step_bytes)))


def estimates(product: Product, target: Target) -> Iterator[tuple[float, Config]]:
    """The seconds of each configuration that is worth a look, if the kernel suits the product."""
    problem, (_, m, n, k) = product.problem, product.sizes
    if (
        min(each.layout.dtype.size for each in product[:2]) == 1
        or product.sums
        or problem.tile
        or problem.split_k
        or problem.batch_invariant
        or not k
        or (min(m, n) > _THIN and k > _SHALLOW and max(m, n) > _SMALL)
    ):
        return
    # Neighbouring lanes take neighbouring columns, so those are of the largest array.
    transposed = n < m if k >= min(m, n) else not is_row_major(product.out.layout)
    work = Work.of(product.transposed if transposed else product)
    if work.nbytes < _FEW_BYTES and work.matrices < _FEW_MATRICES:
        return
    for config in _choices(work, transposed, target):
        total = seconds(work, config, target) + sum_seconds(product, config.splits, target)
        yield with_host_seconds(total, config.splits > 1), config


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


def _longest_run(lines: Layout) -> int:
    *outer, (length, stride) = lines.axes
    aligned = max(1, lines.alignment // lines.dtype.size)
    run = math.gcd(length, aligned, *(step for _, step in outer)) if stride == 1 else 1
    return run if run >= min(_LEAST_RUN, VECTOR_BYTES // lines.dtype.size) else 1


def _patches(work: Work) -> Iterator[Config]:
    """Large ones read least, and small ones give a small product more threads."""
    most_rows = min(_MOST_ROWS, _power_of_two(work.m))
    for rows in {most_rows, ceil_div(most_rows, 4)}:
        widest = min(4, rows) if work.along_k and work.k > _SMALL else VECTOR_BYTES // work.size
        if 1 < work.b.run_down < widest:
            widest = work.b.run_down
        widest = min(widest, _SUM_BYTES // max(4, work.size) // rows, _power_of_two(work.n))
        for columns in {1, widest}:
            patch = Config(rows, columns, (work.b if work.along_k else work.a).run_across)
            room = _READ_BYTES - (work.size < 4) * 3 * rows * columns  # Widening takes the rest.
            while patch.depth > 1 and work.reads(patch)[2] > room:
                patch = patch._replace(depth=patch.depth // 2)
            yield patch


def _choices(work: Work, transposed: bool, target: Target) -> Iterator[Config]:
    for rows, columns, depth, *_ in _patches(work):
        across = ceil_div(work.n, columns)
        patches, steps = work.matrices * ceil_div(work.m, rows) * across, work.k // depth
        if max(patches + _THREADS, steps) > MAX_BLOCKS:
            continue
        for team in (1 << bits for bits in range(min(steps, _THREADS).bit_length())):
            blocks = ceil_div(patches * team, _THREADS)
            if team > 1 and not work.along_k and blocks > _MANY_BLOCKS * target.units:
                break
            spacing = 1 if work.along_k else min(_power_of_two(across), _THREADS // team)
            if 4 * blocks > target.units or 8 * team > min(steps, _THREADS):
                yield Config(rows, columns, depth, team, spacing, 1, transposed)
            splits = min(2 * target.units // blocks, steps // (2 * team))
            if splits > 1 and team > 4:
                yield Config(rows, columns, depth, team, spacing, splits, transposed)


def seconds(work: Work, config: Config, target: Target, rates: Rates = RATES) -> float:
    matrices, m, n, k, a, b, out, size, along_k, nbytes = work
    rows, columns, depth, team, spacing, splits, _ = config
    down, across = ceil_div(m, rows), ceil_div(n, columns)
    a_reads, b_reads, step_bytes = work.reads(config)
    in_flight = work.in_flight(config, step_bytes)
    batches = ceil_div(k, depth * team * splits * in_flight)
    sum_words = rows * columns * max(1, size // 4)
    registers = 32 + sum_words + in_flight * step_bytes // 4
    per_unit = ceil_div(matrices * down * across * splits * team, _THREADS * target.units)
    rounds = ceil_div(per_unit, max(1, target.unit_registers // (registers * _THREADS)))
    waves, steps = per_unit * _THREADS // target.lanes, batches * in_flight

    # How a wave's lanes lie along each axis.
    in_k = min(team, ceil_div(target.lanes, spacing))
    in_n = min(across, target.lanes // in_k)
    in_m = min(down, target.lanes // (in_k * in_n))
    in_batch = min(matrices, target.lanes // (in_k * in_n * in_m))
    lines = a_reads * a.lines((in_batch, in_m, in_k), rows, depth)
    lines += b_reads * b.lines((in_batch, in_n, in_k), columns, depth)
    stores = rows * columns // min(columns, out.run_across)
    stored_lines = stores * out.lines((in_batch, in_m, in_n), rows, columns)
    step = depth * (sum_words + (rows + columns) * (size < 4)) + 3 * (a_reads + b_reads)
    ending = 2 * sum_words * log2(team) + 6 * stores

    # Memory is slow to serve short pieces of long lines, and so is the cache.
    piece, line = (team * depth, k) if along_k else (spacing * columns, n)
    cuts = (piece < line) * matrices * n * k / piece
    from_cache = down * (matrices * n * k * size + rates.cached_cut * cuts)
    moved = max(
        rates.memory * (nbytes + rates.cut * cuts),
        rates.cache * from_cache * (across * team >= _THREADS),
    )
    return rates.launch + slowest(
        rates.overlap,
        rounds * (rates.round + batches * rates.read),
        waves * (rates.setup + steps * step + ending) * rates.instruction,
        waves * (steps * lines * rates.line + stored_lines * rates.stored_line),
        moved / target.bandwidth,
    )


def build(product: Product, config: Config, target: Target) -> Recipe:
    rows, columns, depth, team, spacing, splits, transposed = config
    recipe = Recipe(f"untiled {rows}x{columns}x{depth}, teams of {team}, {splits} splits")
    if transposed:
        product = product.transposed
    work, dtype = Work.of(product), product.a.layout.dtype
    order, items = schedule(product, (rows, columns, depth), splits, in_flight=None)
    patches = [
        f"xk::Patch<{dtype.cpp}, {count}, {depth}, xk::Runs::{array.runs(count, depth)[0]}>"
        for array, count in ((work.a, rows), (work.b, columns))
    ]
    with results(recipe, product, splits) as out:
        kernel = instantiate(
            "xk_matmul_untiled",
            "kernels/matmul_untiled.h",
            "xk::UntiledMatmul",
            *patches,
            out.cpp,
            _THREADS,
            work.in_flight(config, work.reads(config)[2]),
        )
        params = record(
            a=product.a.field,
            b=product.b.field,
            out=out.field,
            schedule=order,
            spacing_bits=i32(log2(spacing)),
            team_bits=i32(log2(team)),
        )
        spans_waves = team > 1 and team * spacing > target.lanes
        shared_bytes = spans_waves * _THREADS * rows * columns * product.sum_type.size
        blocks = ceil_div(items * team, _THREADS)
        recipe.launch(kernel, params, blocks, _THREADS, shared_bytes, needs_cache=True)
    return recipe
