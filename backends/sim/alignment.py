"""Adds a check before each access whose type promises an alignment.

A GPU faults on a misaligned vector access or reads the wrong bytes, where the host would carry on.
-fsanitize=alignment will not do: it skips copies of whole structs, which is what chunks are.
"""

from __future__ import annotations

import re

_FUNCTION = re.compile(r"^define .*?^}", re.MULTILINE | re.DOTALL)
# A local variable, or a member of a struct, is as aligned as the compiler has made it.
_TRUSTED = re.compile(r"(%\d+) = (?:alloca |getelementptr inbounds nuw %)")
_ACCESS = re.compile(
    r"^  (?:%\d+ = load|store|call void @llvm\.mem)(.*)(, !dbg !\d+)", re.MULTILINE
)
_POINTER = re.compile(r"ptr (%\d+), align (\d+)|ptr align (\d+) (%\d+)")


def add_checks(module: str) -> str:
    """Unoptimised LLVM IR, as text, with calls to the runtime's xk_sim_check_alignment."""
    return (
        _FUNCTION.sub(_check_function, module) + "declare void @xk_sim_check_alignment(ptr, i64)\n"
    )


def _check_function(function: re.Match[str]) -> str:
    trusted = set(_TRUSTED.findall(function[0]))

    def check(access: re.Match[str]) -> str:
        operands, location = access.groups()
        pointers = ((a or d, b or c) for a, b, c, d in _POINTER.findall(operands))
        checks = (
            f"  call void @xk_sim_check_alignment(ptr {pointer}, i64 {alignment}){location}\n"
            for pointer, alignment in pointers
            if pointer not in trusted and alignment != "1"
        )
        return "".join(checks) + access[0]

    return _ACCESS.sub(check, function[0])
