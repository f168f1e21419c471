"""Writes the wgmma instruction of some types and width, whose operand list C++ cannot express."""

from xkern.plugin import DType

PTX_TYPES = {
    "float16": "f16",
    "bfloat16": "bf16",
    "float32": "tf32",
    "float8_e4m3fn": "e4m3",
    "float8_e5m2": "e5m2",
    "int8": "s8",
}
_DEPTH_BYTES = 32


def specialization(a_type: DType, b_type: DType, n: int) -> str:
    """The definition of xk::sm90::Wgmma<a_type, b_type, n>."""
    count, is_integer = n // 2, a_type.name == "int8"
    sum_type, ptx_sum, register = ("int", "s32", "r") if is_integer else ("float", "f32", "f")
    types = f"{ptx_sum}.{PTX_TYPES[a_type.name]}.{PTX_TYPES[b_type.name]}"
    sums = ",".join(f"%{index}" for index in range(count))
    outputs = ", ".join(f'"+{register}"(d[{index}])' for index in range(count))
    a, b, accumulate, row_major_a, row_major_b = (f"%{count + index}" for index in range(5))
    # Floats take a sign for each operand, and 16-bit ones alone can be transposed.
    options = "" if is_integer else ", 1, 1"
    if a_type.size == 2:
        options += f", {row_major_a}, {row_major_b}"
    return f"""
template <>
struct xk::sm90::Wgmma<{a_type.cpp}, {b_type.cpp}, {n}> {{
  template <bool RowMajorA, bool RowMajorB>
  XK_DEVICE static void issue({sum_type} (&d)[{count}], u64 a, u64 b, bool accumulate) {{
    asm volatile(
        "{{ .reg .pred p; setp.ne.b32 p, {accumulate}, 0; "
        "wgmma.mma_async.sync.aligned.m64n{n}k{_DEPTH_BYTES // a_type.size}.{types} "
        "{{{sums}}}, {a}, {b}, p{options}; }}"
        : {outputs}
        : "l"(a), "l"(b), "r"(int(accumulate)), "n"(int(RowMajorA)), "n"(int(RowMajorB)));
  }}
}};
"""
