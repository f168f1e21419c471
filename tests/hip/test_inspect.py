"""`xkern inspect`, and how it finds a main loop."""

import re

import pytest

from tests.sweeps import sweep
from xkern.cli import main

pytest.importorskip("ziglang")
code_object = pytest.importorskip("xkern.backends.hip.code_object")


@pytest.fixture(autouse=True)
def without_rocm(monkeypatch):
    monkeypatch.setenv("XKERN_HIP_COMPILER", "ziglang")


def test_a_report_for_amd(capsys):
    assert main(["inspect", "matmul", "8192x8192", "8192X8192.t", "--target", "hip:gfx950"]) == 0
    report = capsys.readouterr().out
    assert "1024 blocks of 512 threads" in report
    assert "65536 of 163840 bytes" in report
    assert re.search(r"64 matrix instructions and \d+ others, 0\.\d\d for each", report)
    assert "64 v_mfma_f32_16x16x32_f16" in report


def test_a_report_for_nvidia_lists_every_launch(capsys):
    pytest.importorskip("cuda.bindings.nvrtc")
    arrays = ["16x65536", "65536x16", "16x16:float32"]
    assert (
        main(["inspect", "matmul", *arrays, "--dtype", "bfloat16", "--target", "cuda:sm_80"]) == 0
    )
    report = capsys.readouterr().out
    assert re.findall(r"^(\w+): ", report, re.MULTILINE) == ["xk_matmul", "xk_sum_splits"]
    assert len(re.findall(r"registers +[1-9]\d+ a lane", report)) == 2


@pytest.mark.parametrize(
    "call",
    [
        "reduce 4096x4096 --set axis=0 --set op=max --set keepdims=true",
        "allreduce 4096x4096 --set width=64",
        "softmax 8x131072 --set log=True --set softcap=30",
        "copy 8x8 --set shape=9,9 --set fill=-inf",
        "convert 8x8 --set multiplier=2",
        "dequantize 8x8:int8",
        "paged_attention 1x1x8x64 9x16x8x64 9x16x8x64 1x4:int32 1:int32 --set causal=true",
    ],
)
def test_other_ops_and_their_options(capsys, call):
    assert main(["inspect", *call.split(), "--target", "hip:gfx942"]) == 0
    assert set(re.findall(r"scratch +(\d+)", capsys.readouterr().out)) == {"0"}


PRODUCTS = {
    "layer": "matmul 8192x8192 8192x8192.T --set bias=8192 --set activation=GELU",
    "everything": "matmul 8192x8192 8192x8192.T --set bias=8192 --set activation=gelu"
    " --set c=8192x8192:bfloat16 --set alpha=0.5",
    "scaled": "matmul 8192x8192 8192x8192.T --dtype float8_e4m3fn --set bias=8192"
    " --set a.block=1,None --set b.block=None,1",
    "gradients": "matmul_reduce_k 8192x8192.T 8192x8192 8192x8192:float32 8192:float32"
    " --set c=8192x8192",
    "splits": "matmul_reduce_k 64x8192 8192x64 --set operand=b --set split_k=40",
}


@pytest.mark.parametrize(
    "target",
    sweep(["hip:gfx942", "hip:gfx1201", "cuda:sm_80", "cuda:sm_90a"], always=["cuda:sm_90a"]),
)
@pytest.mark.parametrize("call", PRODUCTS.values(), ids=PRODUCTS)
def test_epilogues_keep_to_their_registers(capsys, call, target):
    if target.startswith("cuda"):
        pytest.importorskip("cuda.bindings.nvrtc")
    assert main(["inspect", *call.split(), "--target", target]) == 0
    scratch = re.findall(r"scratch +(\d+)", capsys.readouterr().out)
    assert scratch in (["0"], ["0", "0"])  # One launch adds up the splits and the sums over k.


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("8x8 --target hip:gfx942", "takes the arrays a, b, out"),
        ("8x8 8,8 --target hip:gfx942", "must be like 8x64"),
        ("8x8 9x8 --target hip:gfx942", "with 9 rows; it needs 8"),
        ("8x8 8x8 --target hip:gfx9", "no kernels for the architecture"),
        ("8x8 8x8 --target hip:gfx942 --set axis=0", "no option 'axis'; it has bias, activation"),
        ("8x8 8x8 --target cpu", "launches no kernels"),
        ("8x8 8x8 --target amd:gfx942", "must start with one of"),
    ],
)
def test_bad_arguments_get_a_message(capsys, arguments, message):
    assert main(["inspect", "matmul", *arguments.split()]) == 1
    assert message in capsys.readouterr().err


def test_the_main_loop_counts_its_branches_and_nothing_around_it():
    listing = """
        BB0_0:
            s_load_dword s0, s[0:1], 0x0  ; C00A0200
        BB0_1:
            v_add_u32 v0, v0, v0
            v_add_u32 v0, v0, v0
            s_cbranch_scc1 .LBB0_1
        BB0_2:
            v_mfma_f32_16x16x16_f16 v[0:3], v[4:5], v[6:7], v[0:3]
            s_cbranch_execz .LBB0_4
        BB0_3:
            s_cbranch_scc0 .LBB0_2
            v_mfma_f32_16x16x16_f16 v[0:3], v[4:5], v[6:7], v[0:3]
            s_endpgm
        BB0_4:
            global_load_dword v1, v0, s[0:1]
            s_branch .LBB0_3
    """
    in_loop = ["v_mfma_f32_16x16x16_f16", "s_cbranch_execz", "s_cbranch_scc0", "global_load_dword"]
    assert code_object.main_loop(listing) == dict.fromkeys([*in_loop, "s_branch"], 1)
    assert code_object.main_loop("BB0_0:\n s_endpgm") == {}
