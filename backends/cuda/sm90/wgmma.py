"""Writes the wgmma instruction of one type and width, whose operand list C++ cannot express."""

from xkern.plugin import DType

_PTX_TYPES = {"float16": "f16", "bfloat16": "bf16"}


def specialization(dtype: DType, n: int) -> str:
    """The definition of xk::sm90::Wgmma<dtype, n>."""
    count, ptx_type = n // 2, _PTX_TYPES[dtype.name]
    sums = ",".join(f"%{index}" for index in range(count))
    outputs = ", ".join(f'"+f"(d[{index}])' for index in range(count))
    a, b, accumulate, row_major_a, row_major_b = (f"%{count + index}" for index in range(5))
    return f"""
template <>
struct xk::sm90::Wgmma<{dtype.cpp}, {n}> {{
  template <bool RowMajorA, bool RowMajorB>
  XK_DEVICE static void issue(float (&d)[{count}], u64 a, u64 b, bool accumulate) {{
    asm volatile(
        "{{ .reg .pred p; setp.ne.b32 p, {accumulate}, 0; "
        "wgmma.mma_async.sync.aligned.m64n{n}k16.f32.{ptx_type}.{ptx_type} "
        "{{{sums}}}, {a}, {b}, p, 1, 1, {row_major_a}, {row_major_b}; }}"
        : {outputs}
        : "l"(a), "l"(b), "r"(int(accumulate)), "n"(int(RowMajorA)), "n"(int(RowMajorB)));
  }}
}};
"""
