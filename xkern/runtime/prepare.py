"""What a miss of the plan cache does: validate, place, plan and load."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ..arrays import Library, Place, library_of
from ..plugin import HOST, Device, Runner
from .call import write_call
from .choice import choose_plan
from .devices import default_device, device_of, find_device, named_device
from .op import Call, Dispatch, Op
from .overlap import require_distinct_elements


def detour(op: Op, arrays: list[Any], options: tuple[Any, ...], dispatch: Dispatch) -> Call | None:
    """The call for arrays that their library traces or differentiates, or only lends."""
    return _common_library(_by_name(op, arrays)).detour(op, arrays, options, dispatch)


def _by_name(op: Op, arrays: Sequence[Any]) -> dict[str, Any]:
    """The arrays that are there, and the first even if it is not."""
    named = zip(op.arrays, arrays, strict=True)
    return {name: array for name, array in named if array is not None or name == op.arrays[0]}


def prepare(op: Op, arrays: Sequence[Any], options: tuple[Any, ...], dispatch: Dispatch) -> Call:
    """The call that serves every set of arrays with the signatures of these."""
    given = _by_name(op, arrays)
    library = _common_library(given)
    for name, array in given.items():
        is_output = op.arrays.index(name) in op.output_slots
        library.require_usable(array, name, written=is_output)
        if is_output and not library.is_plain(array):  # Its plain copy would hide a fault.
            require_distinct_elements(library.layout(array, name), name)
    if not all(map(library.is_plain, given.values())):
        return _through_plain_copies(op, library, options, dispatch)

    place = _common_place({name: library.place(array) for name, array in given.items()})
    device = choose_device(place)
    layouts = [library.layout(given[name], name) if name in given else None for name in op.arrays]
    resolved = op.resolve(*layouts, *options)
    problem, outputs, _ = resolved

    for slot, layout in zip(op.output_slots, outputs, strict=True):
        if layouts[slot]:
            require_distinct_elements(layout, op.arrays[slot])

    runner: Runner
    scratch_bytes = 0
    if not any(layout.size for layout in outputs):
        runner = _do_nothing
    elif device.memory != HOST and place in (None, HOST):
        from .round_trip import round_trip

        runner = round_trip(op, layouts, resolved, options, device)
    else:
        plan = choose_plan(op.name, problem, device.target)
        runner, scratch_bytes = plan.load(device), plan.scratch_bytes
    has_host_kernels = device.memory == HOST and device.target.compiler
    allocator = library.aligned_allocator if has_host_kernels else library.allocator
    return write_call(op, library, arrays, layouts, outputs, runner, scratch_bytes, allocator)


def choose_device(place: Place) -> Device:
    if place is None:
        return default_device()
    named = named_device()
    if place == HOST:
        return named or find_device("cpu")
    own = place if isinstance(place, Device) else device_of(place)
    if named not in (None, own):
        raise ValueError(
            f"the arrays are on {own.name}, but the device in use is {named and named.name}; move"
            " them with xk.asarray, or use their device"
        )
    return own


def require_together(arrays: Mapping[str, Any]) -> Library:
    """The library of arrays that could be one call's."""
    library = _common_library(arrays)
    _common_place({name: library.place(array) for name, array in arrays.items()})
    return library


def _common_library(arrays: Mapping[str, Any]) -> Library:
    (first, library), *others = ((name, library_of(each, name)) for name, each in arrays.items())
    for name, other in others:
        # Results for an unknown producer are xk.Array, so the two may meet.
        if other.results_of is library:
            first, library = name, other
        elif other not in (library, library.results_of):
            raise TypeError(
                f"{name} is {other.noun}, but {first} is {library.noun}; a call's arrays must"
                " come from one library"
            )
    return library


def _common_place(places: Mapping[str, Place]) -> Place:
    (first, place), *others = places.items()
    for name, other in others:
        if other != place:
            raise ValueError(
                f"{name} is on {_place_name(other)}, but {first} is on {_place_name(place)}; a"
                " call's arrays must share a device"
            )
    return place


def _place_name(place: Place) -> str:
    if place is None or place == HOST:
        return "cpu"
    return (place if isinstance(place, Device) else device_of(place)).name


def _do_nothing(stream: int, values: Sequence[Any]) -> None:
    """Every output is empty."""


def _through_plain_copies(
    op: Op, library: Library, options: tuple[Any, ...], dispatch: Dispatch
) -> Call:
    """For arrays whose bytes are not simply their values, such as big-endian ones."""

    def call(arrays: list[Any], values: list[Any], scalars: tuple[Any, ...]) -> None:
        for slot in op.output_slots:  # The key does not tell whether such an array is writable.
            if arrays[slot] is not None:
                library.require_usable(arrays[slot], op.arrays[slot], written=True)
        plain = [
            array if array is None or library.is_plain(array) else library.plain_copy(array)
            for array in arrays
        ]
        dispatch(op, plain, options, scalars)
        for slot in op.output_slots:
            if arrays[slot] is None:
                arrays[slot] = plain[slot]
            elif arrays[slot] is not plain[slot]:
                arrays[slot][...] = plain[slot]

    return call
