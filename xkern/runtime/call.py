"""Writes the function that serves an op's calls of one kind. For a softmax of a tensor it is:

def call(arrays, pointers, scalars):
    a0, a1 = arrays
    if pointers is None:
        if a1 is not None or forward_ad._current_level >= 0 or not matches(a0): return False
        p0 = pointer(a0)
        if not p0 or p0 % 16 != remainder: return False
        p1 = 0
    else:
        p0, p1 = pointers
    arrays[1] = a1 = allocate()
    p1 = pointer(a1)
    stream = current_stream()
    ...  # The plan writes p0, p1 and the scalars into its parameters, and launches.
    return True
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ..arrays import Library
from ..layout import VECTOR_BYTES, Layout
from ..plugin import Runner
from .op import Call, Op
from .overlap import overlap_check
from .script import InlineRunner, Script, leave_if, listed


def write_call(
    op: Op,
    library: Library,
    arrays: Sequence[Any],
    layouts: Sequence[Layout | None],
    outputs: Sequence[Layout],
    runner: Runner,
    scratch_bytes: int,
    allocator: Callable[[Layout, Any], Callable[[], Any]],
) -> Call:
    """For arrays that have been checked. `layouts` are theirs, and `outputs` the results'."""
    script, slots = Script("call", "arrays, pointers, scalars"), range(len(arrays))
    pointers = f"({listed(f'p{slot}' for slot in slots)})"
    script.add(
        f"{listed(f'a{slot}' for slot in slots)} = arrays",
        "if pointers is None:",
        *(f" {line}" for line in _recognising(script, library, arrays, layouts)),
        f"else: {pointers} = pointers",
    )

    if written := [slot for slot in op.output_slots if layouts[slot]]:
        check = script.name("check", overlap_check(op.arrays, layouts, written, op.in_place))
        mark = script.name("mark_written", library.mark_written)
        script.add(f"{check}({pointers})", *(f"{mark}(a{slot})" for slot in written))
    for slot, layout in zip(op.output_slots, outputs, strict=True):
        if slot not in written:
            allocate = script.name("allocate", allocator(layout, arrays[0]))
            script.add(
                f"arrays[{slot}] = a{slot} = {allocate}()", _reading_pointer(slot, library, script)
            )

    if scratch_bytes:
        # Freed on return, which is safe: libraries reuse memory in stream order.
        allocate = script.name("allocate", library.scratch_allocator(scratch_bytes, arrays[0]))
        script.add(f"scratch, owner = {allocate}()")
    script.add(f"stream = {library.stream_text(arrays[0], script)}")

    def value(slot: int) -> str:
        if slot < 0:
            return "scratch" if scratch_bytes else "0"
        return f"p{slot}" if slot in slots else f"scalars[{slot - len(slots)}]"

    if isinstance(runner, InlineRunner):
        runner.write(script, value)
    else:
        values = f"{pointers} + scalars" + (" + (scratch,)" if scratch_bytes else "")
        script.add(f"{script.name('runner', runner)}(stream, {values})")
    script.add("return True")
    call: Call = script.function()
    return call


def _reading_pointer(slot: int, library: Library, script: Script) -> str:
    return f"p{slot} = {library.pointer_text(f'a{slot}', script)}"


def _recognising(
    script: Script,
    library: Library,
    arrays: Sequence[Any],
    layouts: Sequence[Layout | None],
) -> list[str]:
    """Lines that leave unless the arrays have the signatures of these, and read their pointers."""
    given = {slot: layout for slot, layout in enumerate(layouts) if layout}
    absent = [slot for slot in range(len(arrays)) if slot not in given]
    unlike = library.differences({f"a{slot}": arrays[slot] for slot in given}, script)
    misplaced = [
        f"not p{slot} or p{slot} % {VECTOR_BYTES} != "
        + script.name("remainder", library.pointer(arrays[slot]) % VECTOR_BYTES)
        for slot, layout in given.items()
        if layout.size
    ]
    return [
        *leave_if([*(f"a{slot} is not None" for slot in absent), *unlike]),
        *(_reading_pointer(slot, library, script) for slot in given),
        *leave_if(misplaced),
        *(f"p{slot} = 0" for slot in absent),
    ]
