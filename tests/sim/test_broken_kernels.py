"""Each fault that the simulator reports, shown by a kernel that has it."""

import numpy as np
import pytest

import xkern as xk
from tests.sim.harness import ARCHITECTURES, aligned, kernel, lanes_of, launch


def failure(body, **how):
    """The error of a kernel over `int* out`."""
    with pytest.raises(xk.DeviceError) as caught:
        launch(kernel("int* out", body), aligned(np.zeros(1024, np.int32)), **how)
    return str(caught.value)


class TestBarriers:
    def test_lanes_that_have_ended(self):
        message = failure("if (t < 5) __syncthreads();")
        assert "test on sim:gfx942: in block 0, thread 0 waits at a barrier" in message
        assert "thread 5 never reaches, since it has ended" in message

    @pytest.mark.parametrize("arch", ["gfx942", "gfx1100"])
    def test_a_wave_that_has_ended(self, arch):
        body = "if (blockIdx.x == 2 && t < 64) return; __syncthreads();"
        message = failure(body, arch=arch, grid=3, block=128)
        assert "in block 2, thread 64 waits at a barrier that thread 0 never reaches" in message

    def test_a_loop_whose_length_differs(self):
        body = "for (int i = t; i < 200; i += 128) __syncthreads();"
        assert "thread 72 never reaches" in failure(body, block=128)

    def test_one_wave_at_two_barriers(self):
        message = failure("if (t % 2) __syncthreads(); else __syncthreads();")
        assert "thread 1 of its wave never reaches, since it waits elsewhere" in message

    def test_whole_waves_may_meet_from_two_places(self):
        out = np.zeros(128, np.int32)
        body = """out[t] = t;
            if (t < 64) __syncthreads();
            else __syncthreads(), out[t] = out[t - 64];"""
        launch(kernel("int* out", body), out, block=128)
        assert out.tolist() == [*range(64)] * 2

    def test_the_error_names_both_lines(self):
        source = """#include <xk/primitives.h>
            XK_DEVICE void helper() { xk::sync_block(); }
            extern "C" __global__ void __launch_bounds__(
                64) test(int* out) {
              if (threadIdx.x < 3)
                helper();
              __syncthreads();
            }"""
        with pytest.raises(xk.DeviceError) as caught:
            launch(source, np.zeros(1, np.int32))
        _, waiting, other = str(caught.value).splitlines()
        assert waiting.startswith("  at backend/execution.h:")
        assert waiting.endswith(", called from kernel.hip:2, called from kernel.hip:6")
        assert other == "  the other at kernel.hip:7"


class TestWaveOperations:
    @pytest.mark.parametrize("arch", ARCHITECTURES)
    def test_a_shuffle_that_the_last_lane_skips(self, arch):
        body = "if (t != warpSize - 1) out[t] = __builtin_amdgcn_ds_bpermute(0, t);"
        expected = f"ds_bpermute that thread {lanes_of(arch) - 1} never reaches"
        assert expected in failure(body, arch=arch)

    MFMA = "__builtin_amdgcn_mfma_f32_16x16x4f32(1, 1, Vec<float, 4>{}, %d, 0, 0);"

    def test_a_product_that_lanes_skip_on_the_way_to_a_barrier(self):
        message = failure(f"if (t < 32) {self.MFMA % 0} __syncthreads();")
        assert "waits at __builtin_amdgcn_mfma_f32_16x16x4f32 that thread 32" in message
        assert "it waits elsewhere, at a barrier" in message

    def test_a_product_in_a_short_wave(self):
        assert "a wave that lacks some lanes" in failure(self.MFMA % 0, block=96)

    def test_a_modifier_is_refused_and_not_ignored(self):
        assert "a modifier, which is not simulated" in failure(self.MFMA % 1)

    def test_rdna3_operands_that_do_not_repeat(self):
        body = """Vec<_Float16, 16> a = 1, b = 1;
            b[3] = t == 21;
            __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(a, b, Vec<float, 8>{});"""
        message = failure(body, arch="gfx1100")
        assert "thread 21 gives" in message
        assert "operand B that differs from that of lane 5" in message

    @pytest.mark.parametrize(("arch", "control"), [("gfx1201", "0x142"), ("gfx942", "0x161")])
    def test_a_dpp_control_of_the_other_family(self, arch, control):
        body = f"__builtin_amdgcn_update_dpp(0, t, {control}, 15, 15, false);"
        assert f"DPP control {control}, which this architecture lacks" in failure(body, arch=arch)

    def test_readlane_from_many_lanes(self):
        assert "a lane that differs" in failure("__builtin_amdgcn_readlane(t, t);")


class TestLimits:
    @pytest.mark.parametrize(("arch", "limit"), [("gfx942", 65536), ("gfx950", 163840)])
    def test_dynamic_lds(self, arch, limit):
        body = f"extern __shared__ char lds[]; *out = lds[{limit - 1}] = 7;"
        out = np.zeros(1, np.int32)
        launch(kernel("int* out", body), out, arch=arch, shared=limit)
        assert out[0] == 7
        expected = f"{limit + 1} bytes of LDS; the limit is {limit}"
        assert expected in failure(body, arch=arch, shared=limit + 1)

    def test_static_and_dynamic_lds_add_up(self):
        message = failure("__shared__ int tile[10000]; tile[t] = t;", shared=30000)
        assert "brings the LDS to 70000 bytes; the limit is 65536" in message

    @pytest.mark.parametrize(
        ("how", "expected"),
        [
            ({"block": 1025}, "1025 threads; the limit is 1024"),
            ({"block": (32, 32, 2)}, "2048 threads; the limit is 1024"),
            ({"grid": (1, 0)}, "at least 1"),
            ({"grid": 2**24, "block": 256}, "4294967295 threads along an axis"),
            ({"shared": -1}, "-1 bytes of LDS"),
        ],
    )
    def test_geometry(self, how, expected):
        assert expected in failure("", **how)

    def test_launch_bounds(self):
        source = 'extern "C" __global__ void __launch_bounds__(2 * (30 + 2), 4) test(int) {}'
        launch(source, np.int32(0), block=64)
        with pytest.raises(xk.DeviceError, match="65 threads; __launch_bounds__ is 64"):
            launch(source, np.int32(0), block=65)

    def test_arguments_that_do_not_fit_the_parameters(self):
        source = kernel("int a, double b", "")
        with pytest.raises(xk.DeviceError, match="has 2 parameters, and the launch gives 1"):
            launch(source, np.int32(0))
        with pytest.raises(xk.DeviceError, match="parameter 1 has 8 bytes, and the launch gives 4"):
            launch(source, np.int32(0), np.float32(0))


class TestLds:
    @pytest.mark.parametrize("array", ["extern __shared__ float lds[]", "__shared__ float lds[64]"])
    def test_every_block_starts_poisoned(self, array):
        body = f"{array}; if (t != 9) lds[t] = 1; out[blockIdx.x * 64 + t] = lds[t]; lds[t] = 2;"
        out = np.zeros((3, 64), np.float32)
        launch(kernel("float* out", body), out, grid=3, shared=256)
        np.testing.assert_array_equal(out, [np.where(np.arange(64) == 9, np.nan, 1)] * 3)

    @pytest.mark.parametrize(
        ("body", "expected"),
        [
            (
                "extern __shared__ int a[]; a[t + 1] = 0;",
                "byte 256 of the launch's LDS, which has 256",
            ),
            ("extern __shared__ int a[]; a[t - 1] = 0;", "byte -4 of the launch's LDS"),
            ("extern __shared__ int a[]; *out = a[300];", "accessed byte 1200 of the launch's LDS"),
            ("__shared__ int a[63]; a[t] = 0;", "byte 252 of a __shared__ array, which has 252"),
        ],
    )
    def test_accesses_outside(self, body, expected):
        assert expected in failure(body, shared=256)

    @pytest.mark.parametrize(
        ("address", "expected"),
        [
            ("lds + 16 * t + 8", "not aligned to 16"),
            ("lds + 16 * t + 16", "outside the LDS"),
            ("out", "outside the LDS"),
        ],
    )
    def test_a_transposing_read_with_a_bad_address(self, address, expected):
        body = f"extern __shared__ char lds[]; __builtin_amdgcn_ds_read_m32x16f16({address}, 0);"
        assert expected in failure(body, arch="gfx928", shared=1024)


class TestWaveOrder:
    @staticmethod
    def pass_on(barrier):
        """Each of four waves reads what the one before it wrote."""
        body = f"""__shared__ int lds[256];
            lds[t] = t;
            {barrier}
            out[t] = t < 64 ? t : lds[t - 64] + 64;"""
        out = np.zeros(256, np.int32)
        launch(kernel("int* out", body), out, block=256)
        return out.tolist()

    def test_a_missing_barrier_changes_the_result(self, monkeypatch):
        assert self.pass_on("") == [*range(256)]
        monkeypatch.setenv("XKERN_SIM_ORDER", "reverse")
        assert self.pass_on("") == [*range(64), *[63] * 192]

    @pytest.mark.parametrize("order", ["forward", " Reverse", "shuffle", "shuffle:3"])
    def test_a_right_kernel_does_not_care(self, monkeypatch, order):
        monkeypatch.setenv("XKERN_SIM_ORDER", order)
        assert self.pass_on("__syncthreads();") == [*range(256)]

    def test_shuffles_differ_by_seed_and_barrier_but_not_by_run(self, monkeypatch):
        def turns(seed):
            monkeypatch.setenv("XKERN_SIM_ORDER", f"shuffle:{seed}")
            body = """for (int round = 0; round < 2; ++round) {
                if (t % 64 == 0) out[atomicAdd(count, 1)] = t / 64;
                __syncthreads();
            }"""
            out = np.zeros((2, 16), np.int32)
            launch(kernel("int* out, int* count", body), out, np.zeros(1, np.int32), block=1024)
            return out.tolist()

        first, second = turns(1)
        assert sorted(first) == sorted(second) == [*range(16)]
        assert first != second
        assert turns(1) == [first, second] != turns(2)

    def test_an_unknown_order(self, monkeypatch):
        monkeypatch.setenv("XKERN_SIM_ORDER", "backwards")
        with pytest.raises(ValueError, match="XKERN_SIM_ORDER is 'backwards'; it must be"):
            self.pass_on("")


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("if (t == 7) *(int*)8L = 0;", "thread 7 accessed the invalid address 0x8"),
        ("if (t == 1) __builtin_trap();", "thread 1 reached a trap"),
        ("*(Vec<int, 4>*)(out + 2 * t) = 0;", "thread 1 made a misaligned access"),
        ("struct alignas(8) Two { int a, b; } x = *(Two*)(out + t);", "no multiple of 8"),
        ("struct alignas(16) Four { int a[4]; }; *(Four*)(out + t) = {};", "no multiple of 16"),
        ("*out = *(int*)((short*)out + t);", "no multiple of 4"),
    ],
)
def test_what_would_kill_the_process(body, expected):
    for _ in range(2):  # A handler must leave the next fault to be caught too.
        message = failure(body)
        assert expected in message
        assert "\n  at kernel.hip:" in message


def test_a_stack_overflow():
    assert "overflowed its stack of 512 KiB" in failure("char big[1 << 20]; big[t] = 0;")


def test_a_launch_after_a_failed_one_is_right():
    failure("__shared__ int a[64]; a[t] = 1; if (t) __syncthreads();", block=256)
    assert TestWaveOrder.pass_on("__syncthreads();") == [*range(256)]
