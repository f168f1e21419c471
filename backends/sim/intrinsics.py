"""Which hardware builtins the simulator has, and on which targets.

A kernel sees the declarations of its own target alone, so a wrong choice does not compile.
csrc/runtime/ defines them, and is compiled against the same declarations.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from ..hip.architectures import ARCHITECTURES
from .matrices import INSTRUCTIONS

_BUFFER_TYPES = {
    8: "u8",
    16: "u16",
    32: "u32",
    64: "Vec<u32, 2>",
    96: "Vec<u32, 3>",
    128: "Vec<u32, 4>",
}

# By architectures and families. A name without a prefix gets "__builtin_amdgcn_". Parameters named
# w, x, y and z are encoded in the instruction, so they must be constants.
_SIGNATURES = {
    "cdna hygon rdna3 rdna4": [
        *(f"u32 {what}_id_{axis}()" for what in ("workitem", "workgroup") for axis in "xyz"),
        "u32 wavefrontsize()",
        "u32 mbcnt_lo(u32, u32)",
        "u32 mbcnt_hi(u32, u32)",
        "void s_barrier()",
        "void wave_barrier()",
        "void endpgm()",
        "void fence(int, const char*, ...)",
        "void s_waitcnt(int x)",
        "void s_setprio(short x)",
        "void s_sleep(int x)",
        "void sched_barrier(int x)",
        "void sched_group_barrier(int x, int y, int z)",
        "void iglp_opt(int x)",
        "int update_dpp(int, int, int w, int x, int y, bool z)",
        "int mov_dpp(int, int w, int x, int y, bool z)",
        "int ds_swizzle(int, int x)",
        "int ds_bpermute(int, int)",
        "int readlane(int, int)",
        "int readfirstlane(int)",
        "u64 ballot_w64(bool)",
        "u32 perm(u32, u32, u32)",
        "u32 alignbit(u32, u32, u32)",
        "u32 alignbyte(u32, u32, u32)",
        "float fmed3f(float, float, float)",
        *(f"float {name}f(float)" for name in ("exp2", "log", "rcp", "rsq", "sqrt")),
        "Buffer make_buffer_rsrc(const void*, short, i64, int)",
        *(
            f"{type} raw_buffer_load_b{n}(Buffer, int, int, int x)"
            for n, type in _BUFFER_TYPES.items()
        ),
        *(
            f"void raw_buffer_store_b{n}({type}, Buffer, int, int, int x)"
            for n, type in _BUFFER_TYPES.items()
        ),
    ],
    "rdna3 rdna4": [
        "u32 ballot_w32(bool)",
        "u32 permlane16(u32, u32, u32, u32, bool x, bool y)",
        "u32 permlanex16(u32, u32, u32, u32, bool x, bool y)",
    ],
    "gfx942 gfx950 rdna4": [
        signature.format(format)
        for format in ("fp8", "bf8")
        for signature in (
            "int cvt_pk_{}_f32(float, float, int, bool x)",
            "Vec<float, 2> cvt_pk_f32_{}(int, bool x)",
            "float cvt_f32_{}(int, int x)",
        )
    ],
    "gfx950": [
        "Vec<u32, 2> permlane16_swap(u32, u32, bool x, bool y)",
        "Vec<u32, 2> permlane32_swap(u32, u32, bool x, bool y)",
        "Vec<short, 4> ds_read_tr16_b64_v4i16(const Vec<short, 4>*)",
        "Vec<__fp16, 4> ds_read_tr16_b64_v4f16(const Vec<__fp16, 4>*)",
        "Vec<__bf16, 4> ds_read_tr16_b64_v4bf16(const Vec<__bf16, 4>*)",
    ],
    "gfx928": ["Vec<__fp16, 8> ds_read_m32x16f16(const void*, short x)"],
    "gfx936 gfx938": ["Vec<__fp16, 8> __builtin_hcu_ds_read_m32x16f16(const void*, short x)"],
}
_REQUIRE_CONSTANT = (
    " __attribute__((diagnose_if(!__builtin_constant_p({}),"
    ' "an argument must be a constant", "error")))'
)


def _all() -> Iterator[tuple[str, str]]:
    for targets, signatures in _SIGNATURES.items():
        for signature in signatures:
            yield targets, re.sub(r" (?!__builtin)(\w+\()", r" __builtin_amdgcn_\1", signature)
    for instruction in INSTRUCTIONS:
        yield instruction.targets, instruction.signature


def signatures(arch: str | None = None) -> dict[str, str]:
    """The C++ signature of each builtin of `arch`, or of any architecture, by its name."""
    return {
        re.findall(r"__builtin_\w+", signature)[0]: signature
        for targets, signature in _all()
        if arch is None or {arch, ARCHITECTURES[arch].family} & set(targets.split())
    }


def constants(signature: str) -> list[str]:
    """The parameters that must be constants."""
    return re.findall(r" ([w-z]|[ab]_signed)[,)]", signature)


def declarations(arch: str | None = None) -> str:
    """The header that declares them, and answers for them in <sim/hip.h>'s `__has_builtin`."""
    lines = ["#include <sim/abi.h>", "namespace xk_sim::builtins {"]
    for name, signature in signatures(arch).items():
        checks = "".join(map(_REQUIRE_CONSTANT.format, constants(signature)))
        lines += [f"XK_SIM_EXPORT {signature}{checks};", f"#define XK_SIM_HAS_{name} 1"]
    return "\n".join([*lines, "}", "using namespace xk_sim::builtins;", ""])
