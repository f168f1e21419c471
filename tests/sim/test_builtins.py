"""The builtins other than the matrix instructions."""

import ml_dtypes
import numpy as np
import pytest

import xkern as xk
from tests.sim.harness import aligned, kernel, lanes_of, launch

KEPT = -7  # The `old` operand.


def evaluate(expressions, arch="gfx942", dtype=np.int32, setup="", **how):
    """Each expression's value in each thread. B(name) is the builtin."""
    threads = how.setdefault("block", lanes_of(arch))
    out = np.zeros((len(expressions), threads), dtype)
    lines = [f"out[{index * threads} + t] = {each};" for index, each in enumerate(expressions)]
    element = {"i": "int", "u": "unsigned long", "f": "float"}[out.dtype.kind]
    source = kernel(f"{element}* out", "\n".join([setup, *lines]))
    launch("#define B(name) __builtin_amdgcn_##name\n" + source, out, arch=arch, **how)
    return out


def check_lanes(arch, cases, **how):
    """`cases` gives for each expression what lane `t` must get."""
    results = evaluate(cases, arch, **how)
    for (expression, expected), result in zip(cases.items(), results, strict=True):
        assert result.tolist() == [expected(t) for t in range(len(result))], expression


def dpp(control, rows=15, banks=15, zero="false"):
    return f"B(update_dpp)({KEPT}, t, {control}, {rows}, {banks}, {zero})"


@pytest.mark.parametrize("arch", ["gfx90a", "gfx1100"])
def test_moves_on_every_family(arch):
    lanes = lanes_of(arch)
    cases = {
        dpp(0xB1): lambda t: t ^ 1,
        dpp(0x4E): lambda t: t ^ 2,
        dpp(0xFF): lambda t: t | 3,
        dpp(0x141): lambda t: t ^ 7,
        dpp(0x140): lambda t: t ^ 15,
        dpp(0x128): lambda t: t ^ 8,
        dpp(0x121): lambda t: t - 1 if t % 16 else t + 15,
        dpp(0x102): lambda t: t + 2 if t % 16 < 14 else KEPT,
        dpp(0x113): lambda t: t - 3 if t % 16 >= 3 else KEPT,
        dpp(0x113, zero="true"): lambda t: t - 3 if t % 16 >= 3 else 0,
        dpp(0x155): lambda t: t // 16 * 16 + 5,
        dpp(0xB1, rows=2, banks=4): lambda t: t ^ 1 if 24 <= t < 28 else KEPT,
        "B(mov_dpp)(t, 0x4E, 15, 15, true)": lambda t: t ^ 2,
        "B(ds_swizzle)(t, 0x401F)": lambda t: t ^ 16,
        "B(ds_swizzle)(t, 3 * 32)": lambda t: t // 32 * 32 + 3,
        "B(ds_swizzle)(t, 0x801B)": lambda t: t ^ 3,
        "B(ds_bpermute)(4 * (t + 33), t)": lambda t: (t + 33) % lanes,
        "B(readlane)(t * t, 20)": lambda t: 400,
        "B(readfirstlane)(t + 5)": lambda t: 5,
        "B(mbcnt_hi)(~0u, B(mbcnt_lo)(~0u, 0))": lambda t: t,
        "B(wavefrontsize)()": lambda t: lanes,
    }
    check_lanes(arch, cases)


def test_moves_of_gfx9():
    cases = {
        dpp(0x142, rows=0xA): lambda t: t // 16 * 16 - 1 if t // 16 % 2 else KEPT,
        dpp(0x143, rows=0xC): lambda t: 31 if t >= 32 else KEPT,
        dpp(0x130): lambda t: t + 1 if t < 63 else KEPT,
        dpp(0x134): lambda t: (t + 1) % 64,
        dpp(0x138): lambda t: t - 1 if t else KEPT,
        dpp(0x13C): lambda t: (t - 1) % 64,
        "B(permlane32_swap)(t, 100 + t, 0, 0)[0]": lambda t: t if t < 32 else 100 + t - 32,
        "B(permlane32_swap)(t, 100 + t, 0, 0)[1]": lambda t: t + 32 if t < 32 else 100 + t,
        "B(permlane16_swap)(t, 100 + t, 0, 0)[0]": lambda t: 100 + t - 16 if t & 16 else t,
        "B(permlane16_swap)(t, 100 + t, 0, 0)[1]": lambda t: 100 + t if t & 16 else t + 16,
    }
    check_lanes("gfx950", cases)


def test_moves_of_rdna():
    cases = {
        dpp(0x165): lambda t: t ^ 5,
        "B(permlanex16)(0, t, 0x76543210, 0xFEDCBA98, 0, 0)": lambda t: t ^ 16,
        "B(permlane16)(0, t, 0x89ABCDEF, 0x01234567, 0, 0)": lambda t: t ^ 15,
        "B(ballot_w32)(t % 4 == 0)": lambda t: 0x11111111,
    }
    check_lanes("gfx1201", cases)


def test_lanes_that_a_short_wave_lacks_give_nothing():
    cases = {
        "B(ballot_w64)(t % 2)": lambda t: 0xAAAAAAAAAAAAAAAA if t < 64 else 0xA,
        "B(ds_bpermute)(4 * 10, t)": lambda t: 10 if t < 64 else 0,
    }
    check_lanes("gfx942", cases, dtype=np.uint64, block=68)


def test_readfirstlane_follows_branches_and_their_ends():
    cases = {
        "t % 8 < 3 ? -1 : B(readfirstlane)(t)": lambda t: -1 if t % 8 < 3 else 3,
        "B(readfirstlane)(t + 1)": lambda t: 1,
    }
    check_lanes("gfx942", cases)


def test_a_wave_barrier_orders_lds_within_a_wave():
    setup = "__shared__ int lds[64]; lds[t] = t; B(wave_barrier)();"
    check_lanes("gfx942", {"lds[63 - t]": lambda t: 63 - t}, setup=setup)


TILE = """extern __shared__ short tile[];
    for (int i = t; i < 1024; i += 64) tile[i] = i;
    __syncthreads();"""


@pytest.mark.parametrize(
    ("form", "element"), [("i16", "short"), ("f16", "__fp16"), ("bf16", "__bf16")]
)
def test_gfx950_transposes_blocks_of_4_by_16(form, element):
    # The four groups of lanes read 16 rows, at a pitch of 40.
    read = f"B(ds_read_tr16_b64_v4{form})((Vec<{element}, 4>*)(tile + t / 4 * 40 + t % 4 * 4))"
    cases = {
        f"__builtin_bit_cast(Vec<short, 4>, {read})[{v}]": lambda t, v=v: (
            (t // 16 * 4 + v) * 40 + t % 16
        )
        for v in range(4)
    }
    check_lanes("gfx950", cases, setup=TILE, shared=2048)


@pytest.mark.parametrize(
    ("arch", "prefix"), [("gfx928", "amdgcn"), ("gfx936", "hcu"), ("gfx938", "hcu")]
)
def test_hygon_transposes_a_tile_of_16_by_32(arch, prefix):
    read = f"__builtin_{prefix}_ds_read_m32x16f16(tile + t / 4 * 40 + t % 4 * 8, 32)"
    cases = {
        f"__builtin_bit_cast(Vec<short, 8>, {read})[{v}]": (
            lambda t, v=v: 16 + (t // 16 * 4 + v % 4) * 40 + t % 16 + 16 * (v // 4)
        )
        for v in range(8)
    }
    check_lanes(arch, cases, setup=TILE, shared=2048)


def test_bytes_and_bits():
    cases = {
        "B(perm)(0x77665544, 0x33221100, 0x07060302)": 0x77663322,
        "B(perm)(0x00008000, 0x00000000, 0x0D0C0A08)": 0xFF00FF00,
        "B(alignbit)(0x77665544, 0x33221100, 36)": 0x43322110,
        "B(alignbyte)(0x77665544, 0x33221100, 3)": 0x66554433,
    }
    assert evaluate(cases, dtype=np.uint64, block=1)[:, 0].tolist() == [*cases.values()]


def test_floats():
    cases = {
        "B(fmed3f)(500, -448, 448)": 448,
        "B(fmed3f)(-1, 3, 2)": 2,
        'B(fmed3f)(__builtin_nanf(""), -448, 448)': -448,
        "B(exp2f)(-3)": 0.125,
        "B(exp2f)(-130)": 0,
        "B(logf)(8)": 3,
        "B(logf)(1e-40f)": -np.inf,
        "B(rcpf)(-4)": -0.25,
        "B(rsqf)(16)": 0.25,
        "B(sqrtf)(9)": 3,
        "float(__bf16(t + 1 + 3 / 256.f))": 1 + 4 / 256,
        "float(__bf16(t + 1 + 1 / 256.f))": 1,
    }
    assert evaluate(cases, dtype=np.float32, block=1)[:, 0].tolist() == [*cases.values()]


@pytest.mark.parametrize(
    ("arch", "name", "dtype"),
    [
        ("gfx942", "fp8", ml_dtypes.float8_e4m3fnuz),
        ("gfx942", "bf8", ml_dtypes.float8_e5m2fnuz),
        ("gfx950", "fp8", ml_dtypes.float8_e4m3fn),
        ("gfx1201", "bf8", ml_dtypes.float8_e5m2),
    ],
)
class TestFp8:
    def test_every_code_widens(self, arch, name, dtype):
        expressions = [
            f"B(cvt_pk_f32_{name})(t, false)[0]",
            f"B(cvt_pk_f32_{name})(t << 24, true)[1]",
            f"B(cvt_f32_{name})(t << 16, 2)",
        ]
        expected = np.arange(256, dtype=np.uint8).view(dtype).astype(np.float32)
        results = evaluate(expressions, arch, np.float32, block=256)
        np.testing.assert_array_equal(results, [expected] * 3)

    def test_narrowing_rounds_to_even_and_does_not_saturate(self, arch, name, dtype):
        # Every bfloat16 holds every tie. With them come the floats on either side.
        bits = (np.arange(65536, dtype=np.uint32) << 16)[:, None] + np.uint32([0, 1, 2**32 - 1])
        values = bits.view(np.float32).ravel()
        body = f"""const int i = (blockIdx.x * 64 + t) * 4;
            const int low = __builtin_amdgcn_cvt_pk_{name}_f32(in[i], in[i + 1], -1, false);
            out[i / 4] = __builtin_amdgcn_cvt_pk_{name}_f32(in[i + 2], in[i + 3], low, true);"""
        out = np.zeros(values.size, dtype)
        source = kernel("const float* in, int* out", body)
        launch(source, values, out, arch=arch, grid=values.size // 256, block=64)
        with np.errstate(all="ignore"):
            expected = values.astype(dtype)
            nan = np.isnan(expected)
            np.testing.assert_array_equal(np.isnan(out), nan)
        np.testing.assert_array_equal(out.view(np.uint8)[~nan], expected.view(np.uint8)[~nan])


class TestBuffers:
    SETUP = "const auto buffer = __builtin_amdgcn_make_buffer_rsrc(data, 0, 22, 0x20000);"

    def run(self, body):
        data, out = aligned(np.arange(1, 33, dtype=np.uint8)), aligned(np.full(16, 99, np.uint8))
        launch(kernel("char* data, Vec<unsigned, 4>* out", self.SETUP + body), data, out, block=1)
        return data.tolist(), out.tolist()

    def test_a_dword_that_straddles_the_end_reads_as_zero(self):
        _, out = self.run("*out = __builtin_amdgcn_raw_buffer_load_b128(buffer, 12, 0, 0);")
        assert out == [*range(13, 21), *[0] * 8]

    def test_narrow_loads_reach_the_end_and_masked_ones_read_zero(self):
        _, out = self.run("""*out = {
            __builtin_amdgcn_raw_buffer_load_b16(buffer, 20, 0, 0),
            __builtin_amdgcn_raw_buffer_load_b8(buffer, 22, 0, 0),
            __builtin_amdgcn_raw_buffer_load_b32(buffer, 0x80000000, 0, 0),
            __builtin_amdgcn_raw_buffer_load_b32(buffer, 4, 8, 0)};""")
        assert out == [21, 22, *[0] * 10, 13, 14, 15, 16]

    def test_stores_past_the_end_are_dropped(self):
        data, _ = self.run("__builtin_amdgcn_raw_buffer_store_b128(*out, buffer, 16, 0, 0);")
        assert data == [*range(1, 17), *[99] * 4, *range(21, 33)]

    def test_relying_on_the_scalar_offset_being_checked_is_an_error(self):
        with pytest.raises(xk.DeviceError, match="through its scalar offset"):
            self.run("__builtin_amdgcn_raw_buffer_load_b32(buffer, 0, 24, 0);")
