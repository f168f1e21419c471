"""Builds a HIP source for the host, as one architecture's compiler would see it."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping
from pathlib import Path

from ..hip import architectures, zig
from . import alignment, intrinsics, toolchain, translate

_FAMILY_MACROS = {
    "cdna": "__GFX9__",
    "hygon": "__GFX9__",
    "rdna3": "__GFX11__",
    "rdna4": "__GFX12__",
}
_OPTIONS = [
    # Unoptimised code builds several times faster, and has one call for each call in the source,
    # by which the runtime tells whether lanes wait at the same place.
    "-O0",
    "-gdwarf-4",
    "-gline-tables-only",
    "-fdebug-compilation-dir=.",
    "-femulated-tls",
]


class HostCompiler:
    def __init__(self, arch: str, machine: str | None = None) -> None:
        self.arch = arch
        self.machine = machine

    def _options(self) -> list[str]:
        return [*toolchain.options(self.machine), *_OPTIONS]

    def _macros(self) -> list[str]:
        chip = architectures.ARCHITECTURES[self.arch]
        return [f"-D__{self.arch}__", f"-D{_FAMILY_MACROS[chip.family]}"]

    @functools.cached_property
    def _identity(self) -> str:
        # What rewrites the code shapes the binary as much as the compiler does.
        rewriters = [
            Path(file).read_text("utf-8") for file in (translate.__file__, alignment.__file__)
        ]
        return toolchain.identity([*self._options(), *self._macros(), *rewriters])

    def identity(self) -> str:
        return self._identity

    @functools.cached_property
    def _headers(self) -> Mapping[str, str]:
        own = toolchain.own_headers()
        return {
            **architectures.headers(),
            **{name: text for name, text in own.items() if not name.startswith("sim/runtime/")},
            "sim/builtins.h": intrinsics.declarations(self.arch),
        }

    def headers(self) -> Mapping[str, str]:
        return self._headers

    def compile(self, source: str, headers: Mapping[str, str]) -> bytes:
        prelude = _generic_builtins(source, *headers.values()) + "#include <sim/hip.h>\n"
        with zig.workspace({**headers, "kernel.hip": source}) as folder:

            def clang(text: str, *step: str) -> str:
                return toolchain.run(folder, "clang", *self._options(), *step, "-", text=text)

            text = clang(prelude + "#include <kernel.hip>\n", *self._macros(), "-I.", "-E", "-xc++")
            module = clang(translate.to_host(text), "-S", "-emit-llvm", "-o-", "-xc++-cpp-output")
            options = [*self._options(), "-xir"]
            return toolchain.build_library(folder, options, alignment.add_checks(module))


def _generic_builtins(*texts: str) -> str:
    """Keeps clang's own answers to `__has_builtin`, which <sim/hip.h> is about to replace."""
    names = {name for text in texts for name in re.findall(r"__has_builtin\s*\(\s*(\w+)", text)}
    return "".join(
        f"#if __has_builtin({name})\n#define XK_SIM_HAS_{name} 1\n#endif\n"
        for name in sorted(names)
    )
