"""Writes the function that repeats a checked launch with other arguments of the same kind.

For (const float*, int) and a tensor it is:

    def repeat(arguments):
        if len(arguments) != 2: return False
        (a0, a1, ) = arguments
        if type(a1) is not int or forward_ad._current_level >= 0 or not matches(a0): return False
        p0 = pointer(a0)
        if p0 % 4: return False
        try: pack(buffer, 0, p0, a1)
        except out_of_range: return False
        ...  # Marks the arrays that are written, and launches.
        return True
"""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable, Sequence
from typing import Any

from ..arrays import Library
from ..layout import Layout
from ..plugin import Arguments, Device
from .parameters import alignment_needed, converter, packing
from .script import Script, leave_if, listed
from .signature import Parameter

# Launches and returns True, unless the arguments are of another kind or out of range.
Repeat = Callable[[tuple[Any, ...]], bool]


def repeater(
    arguments: Sequence[Any],
    parameters: Sequence[Parameter],
    layouts: Sequence[Layout | None],
    library: Library | None,
    device: Device,
    bind: Callable[[Arguments], Callable[[int], None]],
) -> Repeat:
    """For arguments that have been checked. One thread alone may call it."""
    layout, offsets = packing(parameters)
    buffer = (ctypes.c_uint64 * (layout.size // 8 + 1))()
    script, slots = Script("repeat", "arguments"), range(len(arguments))
    arrays = {slot: each for slot, each in enumerate(layouts) if each}
    unlike = [
        f"type(a{slot}) is not {script.name('type', type(arguments[slot]))}"
        for slot in slots
        if slot not in arrays
    ]
    script.add(
        f"if len(arguments) != {len(slots)}: return False",
        f"({listed(f'a{slot}' for slot in slots)}) = arguments",
        *leave_if(unlike),
    )
    stream, marks = "0", []
    if library:
        given = {f"a{slot}": arguments[slot] for slot in arrays}
        needs = {slot: alignment_needed(parameters[slot]) for slot in arrays if arrays[slot].size}
        script.add(
            *leave_if(library.differences(given, script)),
            *(f"p{slot} = {library.pointer_text(f'a{slot}', script)}" for slot in arrays),
            *leave_if(f"p{slot} % {need}" for slot, need in needs.items()),
        )
        stream = library.stream_text(arguments[min(arrays)], script)
        mark = script.name("mark_written", library.mark_written)
        marks = [f"{mark}(a{slot})" for slot in arrays if parameters[slot].written]
    values = [_values(slot, parameters[slot], layouts[slot], script) for slot in slots]
    pack = f"{script.name('pack', layout.pack_into)}({script.name('buffer', buffer)}, 0,"
    start = script.name("start", bind(Arguments(ctypes.addressof(buffer), layout.size, offsets)))
    script.add(
        f"try: {pack} {listed(values)})",
        f"except {script.name('out_of_range', (struct.error, OverflowError))}: return False",
        *marks,
        f"if {script.name('is_current', device.is_current)}(): {start}({stream})",
        "else:",
        f" with {script.name('current', device.current)}(): {start}({stream})",
        "return True",
    )
    repeat: Repeat = script.function()
    return repeat


def _values(slot: int, parameter: Parameter, layout: Layout | None, script: Script) -> str:
    """What one argument gives to `pack`."""
    if not parameter.pointee_size:
        convert = converter(parameter)
        return f"{script.name('convert', convert)}(a{slot})" if convert else f"a{slot}"
    pointer = f"p{slot}" if layout else "0"
    if not parameter.rank:
        return pointer
    axes = layout.shape + layout.strides if layout else (0, 0) * parameter.rank
    return f"{pointer}, *{script.name('axes', axes)}"
