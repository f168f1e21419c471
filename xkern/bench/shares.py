"""Awkward shapes beside a plain copy of as many bytes. The speed-up is the share of its rate."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ..dtypes import bfloat16, float32, float64
from . import copies, reductions
from .arenas import Arena
from .case import Case

# Ends each name, so that a filter can pick them.
BESIDE_A_COPY = "(beside a copy)"


def standard_cases(large: bool) -> list[Case]:
    if not large:  # On the host it is arithmetic that limits them.
        return []
    odd = (16383, 7167)
    cases = [
        reductions.softmax_case((100, 1500000), 1),
        reductions.softmax_case((16, 8388608), 1),
        reductions.softmax_case((256, 256000), 1, softcap=30),
        reductions.softmax_case((512, 50000), 1, float64),
        reductions.softmax_case((32, 1024, 1024), 1, float64),
        reductions.softmax_case((4096, 16384), 0),
        reductions.softmax_case((16384, 4096), 0),
        reductions.softmax_case((128, 512, 1023), 1),
        reductions.softmax_case((4096, 4095), 0, float32),
        reductions.softmax_case((2048, 32768), 0, softcap=30),
        reductions.softmax_case((65536, 1021), 1, view="transposed"),
        reductions.softmax_case((4099, 16001), 1, view="transposed"),
        reductions.softmax_case((1000003, 67), 0),
        reductions.softmax_case((20011, 49, 49), 1),
        reductions.softmax_case((200, 2, 263169), 1),
        reductions.softmax_case((20, 21, 263169), 1),
        reductions.softmax_case((33000001, 3), 1),
        with_gaps(reductions.softmax_case((1048576, 67), 1), (1048576, 67), 80),
        with_gaps(reductions.reduce_case((2097152, 67), 1), (2097152, 67), 80),
        reductions.reduce_case((8192, 4096), 0),
        reductions.reduce_case((2000001, 30), 0),
        reductions.reduce_case((3001, 3, 12001), 1),
        reductions.reduce_case((199, 515, 691), 1),
        reductions.reduce_case((20000000, 4), 1, dtype=float32),
        copies.transpose_case(odd),
        copies.transpose_case((100003, 1101)),
        copies.transpose_case((401, 13, 197, 65), axes=(1, 3)),
        copies.pad_case((20000000, 3), (20000000, 4)),
        copies.masked_case((100003, 1101)),
        copies.dequantize_case((1000003, 101), (1, None)),
        copies.dequantize_case((1000003, 101), (None, 1)),
        copies.dequantize_case((16384, 7167), (128, 1)),
        copies.quantize_case(odd, (1, 128)),
        copies.quantize_case((2048, 50257), (128, 128)),
        copies.quantize_case((100003, 1101), (1, 128)),
        copies.quantize_case((16384, 7168), (None, 1)),
        copies.quantize_case(odd, (None, 1)),
        copies.with_transpose_case((16383, 7168)),
        copies.with_transpose_case(odd),
        copies.with_transpose_case((2003, 50257)),
        copies.with_transpose_case((1000003, 61)),
        copies.with_transpose_case((19, 6000001)),
    ]
    return [beside_a_copy(case) for case in cases]


def with_gaps(case: Case, shape: tuple[int, int], pitch: int) -> Case:
    """`case`, which takes a bfloat16 matrix of `shape`, on the first columns of a wider one."""
    rows, columns = shape
    return case._replace(
        name=f"{case.name} pitch {pitch}",
        inputs=lambda arena: (arena.random((rows, pitch), bfloat16)[:, :columns],),
    )


def beside_a_copy(case: Case) -> Case:
    """The peer reads and writes an array of its own, which follows the inputs of `case`."""
    floats = (case.input_bytes + case.output_bytes) // (2 * float32.size)

    def inputs(arena: Arena) -> Sequence[Any]:
        return (*case.inputs(arena), arena.random((floats,), float32))

    # At some sizes the driver's copy is a fifth slower than a kernel that does as little.
    with_torch: dict[str, Callable[..., Any]] = {
        "copy": lambda *inputs: inputs[-1].clone(),
        "negated copy": lambda *inputs: -inputs[-1],
    }
    return case._replace(
        name=f"{case.name} {BESIDE_A_COPY}",
        inputs=inputs,
        ours=lambda *inputs: case.ours(*inputs[:-1]),
        peers={
            "torch": with_torch,
            "eager": with_torch,
            "numpy": {"copy": lambda *inputs: inputs[-1].copy()},
        },
        is_right=lambda arena, inputs, result: case.is_right(arena, inputs[:-1], result),
    )
