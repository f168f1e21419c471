"""The benchmark's cases that are timed beside a plain copy."""

import pytest

from xkern.bench import copies, reductions, shares
from xkern.bench.arenas import Arena
from xkern.runtime.devices import find_device


@pytest.mark.parametrize(
    "case",
    [
        reductions.softmax_case((20, 300), 1, softcap=2),
        shares.with_gaps(reductions.reduce_case((100, 67), 1), (100, 67), 80),
        copies.with_transpose_case((255, 383)),
    ],
    ids=lambda case: case.name,
)
def test_the_peer_moves_as_many_bytes_and_results_are_checked(case):
    arena, timed = Arena(find_device("cpu")), shares.beside_a_copy(case)
    inputs = timed.inputs(arena)
    copied = timed.peers["numpy"]["copy"](*inputs)
    assert 0 <= case.input_bytes + case.output_bytes - 2 * copied.nbytes < 8
    assert timed.is_right(arena, inputs, timed.ours(*inputs))
    assert not timed.is_right(arena, inputs, timed.ours(*timed.inputs(arena)))
