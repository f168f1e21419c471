"""Reads what a compiler made: a code object's metadata, and its main loop."""

from __future__ import annotations

import io
import re
from collections import Counter
from typing import Any

import msgpack
from elftools.elf.elffile import ELFFile

from xkern.plugin import CodeReport

_METADATA_NOTE = 32
_PRODUCT = re.compile(r"v_(mfma|wmma|mmac)_")
_LOAD = re.compile(r"(global|buffer|flat)_load")
_NO_WAY_ON = ("s_branch", "s_endpgm", "s_setpc_b64")


def metadata(binary: bytes, name: str) -> dict[str, Any]:
    """What the runtime reads of a kernel: its arguments, limits, registers and memory."""
    notes = ELFFile(io.BytesIO(binary)).get_section_by_name(".note").iter_notes()
    (packed,) = (note["n_descdata"] for note in notes if note["n_type"] == _METADATA_NOTE)
    kernels = {each[".name"]: each for each in msgpack.unpackb(packed)["amdhsa.kernels"]}
    if name not in kernels:
        raise ValueError(f"the source has no kernel {name!r}; it has {', '.join(kernels)}")
    return dict(kernels[name])


def report(binary: bytes, name: str) -> CodeReport:
    """The report on a code object that was built with its listing."""
    kernel = metadata(binary, name)
    listing = ELFFile(io.BytesIO(binary)).get_section_by_name(".AMDGPU.disasm").data().decode()
    loop = main_loop(listing)
    return CodeReport(
        registers=kernel[".vgpr_count"],
        shared_bytes=kernel[".group_segment_fixed_size"],
        scratch_bytes=kernel[".private_segment_fixed_size"],
        main_loop=loop,
        matrix_instructions=_matching(_PRODUCT, loop),
        instructions=sum(_flow_graph(listing)[0], Counter[str]()),
    )


def main_loop(listing: str) -> Counter[str]:
    """The instructions of the loop with most matrix instructions, and of those, with most loads.

    It counts every path through the loop, and the loops inside it, once.
    """
    blocks, successors = _flow_graph(listing)
    reach = [_reachable(block, successors) for block in range(len(blocks))]
    loops = {
        frozenset(other for other in onward if block in reach[other])
        for block, onward in enumerate(reach)
    }
    counts = [sum((blocks[block] for block in sorted(loop)), Counter[str]()) for loop in loops]
    return max(
        counts,
        key=lambda count: (_matching(_PRODUCT, count), _matching(_LOAD, count), count.total()),
    )


def _matching(pattern: re.Pattern[str], counts: Counter[str]) -> int:
    return sum(count for name, count in counts.items() if pattern.match(name))


def _flow_graph(listing: str) -> tuple[list[Counter[str]], list[list[int]]]:
    """The instructions of each basic block, and the blocks that can follow it."""
    blocks: list[Counter[str]] = [Counter()]
    labels: dict[str, int] = {}
    jumps: dict[int, str] = {}
    for line in filter(str.strip, listing.splitlines()):
        word, *operands = line.partition(";")[0].split()
        if word.endswith(":"):
            labels[word[:-1]] = len(blocks)
            blocks.append(Counter())
            continue
        blocks[-1][word] += 1
        if word.startswith(("s_branch", "s_cbranch")):
            jumps[len(blocks) - 1] = operands[0].removeprefix(".L")
            blocks.append(Counter())
    successors = [
        [] if any(word in block for word in _NO_WAY_ON) else [index + 1]
        for index, block in enumerate(blocks[:-1])
    ]
    for index, label in jumps.items():
        successors[index].append(labels[label])
    return blocks, [*successors, []]


def _reachable(start: int, successors: list[list[int]]) -> set[int]:
    found: set[int] = set()
    waiting = list(successors[start])
    while waiting:
        if (block := waiting.pop()) not in found:
            found.add(block)
            waiting += successors[block]
    return found
