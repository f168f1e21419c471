"""Compiles one program with hiprtc, as a process of its own.

Usage: hiprtc_child.py [DEPENDENCY ...] HIPRTC < REQUEST

The request is a JSON list of the source, the headers and the options. The code object goes to
standard output, and the log to standard error. This imports only the standard library, so that it
starts in milliseconds.
"""

import ctypes
import json
import os
import resource
import sys
from collections.abc import Collection
from typing import Any


def strings(texts: Collection[str]) -> Any:
    return (ctypes.c_char_p * len(texts))(*(text.encode() for text in texts))


def main() -> int:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # What the compiler prints must not land in the code object.
    output = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    source, headers, options = json.load(sys.stdin)
    try:
        *_, hiprtc = map(ctypes.CDLL, sys.argv[1:])
    except OSError as error:
        sys.exit(str(error))
    program = ctypes.c_void_p()

    def fetch(what: str) -> bytes:
        size = ctypes.c_size_t()
        getattr(hiprtc, f"hiprtcGet{what}Size")(program, ctypes.byref(size))
        buffer = ctypes.create_string_buffer(size.value + 1)
        getattr(hiprtc, f"hiprtcGet{what}")(program, buffer)
        return buffer.raw[: size.value]

    texts, names = strings(headers.values()), strings(headers)
    if status := hiprtc.hiprtcCreateProgram(
        ctypes.byref(program), source.encode(), b"kernel.hip", len(headers), texts, names
    ):
        sys.exit(f"hiprtcCreateProgram failed with status {status}")
    if hiprtc.hiprtcCompileProgram(program, len(options), strings(options)):
        sys.exit(fetch("ProgramLog").rstrip(b"\0").decode(errors="replace"))
    with output:
        output.write(fetch("Code"))
    return 0


if __name__ == "__main__":
    sys.exit(main())
