"""For host arrays on a device with memory of its own: copy there, run, copy back."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..arrays import reserve
from ..arrays.pages import page_counter
from ..arrays.transfer import Transfer, as_it_lies
from ..layout import Layout
from ..plugin import AttentionProblem, Device, Runner
from .choice import choose_plan
from .op import Op, Resolved

_PART_ALIGNMENT = 256


def round_trip(
    op: Op,
    layouts: Sequence[Layout | None],
    resolved: Resolved,
    options: tuple[Any, ...],
    device: Device,
) -> Runner:
    transfers = {
        slot: Transfer(layout, device, None if slot in op.output_slots else as_it_lies(layout))
        for slot, layout in enumerate(layouts)
        if layout
    }
    uploads = {
        slot: transfer
        for slot, transfer in transfers.items()
        if slot not in op.output_slots or resolved.reads_outputs
    }
    caches, slots_in_use = {}, None
    if isinstance(problem := resolved.problem, AttentionProblem) and problem.page_table:
        caches = {slot: uploads.pop(slot) for slot in {problem.slot("k"), problem.slot("v")}}
        slots_in_use = page_counter(problem)
    there = op.resolve(
        *(each and transfers[slot].layout for slot, each in enumerate(layouts)), *options
    )
    for slot, host, made in zip(op.output_slots, resolved.outputs, there.outputs, strict=True):
        transfers.setdefault(slot, Transfer(host, device, made))
    plan = choose_plan(op.name, there.problem, device.target)
    launch = plan.load(device)

    # One block of memory holds every array, and then the scratch.
    offsets, end = {}, 0
    for slot, transfer in transfers.items():
        offsets[slot] = end
        end += transfer.nbytes + -transfer.nbytes % _PART_ALIGNMENT
    allocate = reserve.allocator(device, end + plan.scratch_bytes)

    def runner(stream: int, values: Sequence[Any]) -> None:
        block, _owner = allocate()
        on_device = list(values)
        for slot, offset in offsets.items():
            on_device[slot] = block + offset
        if plan.scratch_bytes:
            on_device.append(block + end)
        for slot, transfer in uploads.items():
            transfer.upload(on_device[slot], values[slot])
        in_use = slots_in_use(values) if slots_in_use else None
        for slot, transfer in caches.items():
            transfer.upload(on_device[slot], values[slot], in_use)
        launch(0, on_device)
        for slot in op.output_slots:
            transfers[slot].download(values[slot], on_device[slot])

    return runner
