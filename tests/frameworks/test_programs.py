"""The examples and the ranks of a distributed job, each run small as a user would run it."""

import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("torch")

from tests.frameworks.calls import gpu_if_thorough

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run(tmp_path):
    def run_(*arguments, **environment):
        process = subprocess.run(
            [sys.executable, *map(str, arguments)],
            env={**os.environ, **environment},
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert process.returncode == 0, process.stderr
        return process.stdout

    return run_


@pytest.fixture
def torchrun(run, device):
    """Two ranks on the CPU, or one on the GPU, that meet at a free port on loopback."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    loopback = socket.if_indextoname(1)
    environment = {"GLOO_SOCKET_IFNAME": loopback, "NCCL_SOCKET_IFNAME": loopback}
    if device == "cpu":
        environment["CUDA_VISIBLE_DEVICES"] = ""
    options = [
        f"--nproc-per-node={ranks(device)}",
        "--master-addr=127.0.0.1",
        f"--master-port={port}",
    ]
    return lambda *arguments: run(
        "-m", "torch.distributed.run", *options, *arguments, **environment, TEST_DEVICE=device
    )


def ranks(device):
    return 2 if device == "cpu" else 1


@gpu_if_thorough
def test_ddp_and_fsdp_average_the_ranks_gradients(torchrun, device):
    assert torchrun(Path(__file__).with_name("ranks.py")).count("agrees") == ranks(device)


@gpu_if_thorough
def test_a_product_split_over_ranks_is_rounded_once(torchrun, device):
    printed = torchrun(EXAMPLES / "split_k_over_ranks.py", "--shape", 64, 48, 1001)
    assert printed.startswith(f"{ranks(device)} ranks on {'gloo' if device == 'cpu' else 'nccl'}")
    error, rounding = map(float, re.findall(r"\S+e-\d+", printed))
    assert error == pytest.approx(rounding, rel=0.01)  # Rounded partials would cost 40% more.


@gpu_if_thorough
def test_the_training_loss_follows_nn_linears(run, device):
    sizes = ["--steps=40", "--width=64", "--depth=1", "--context=32", "--batch=8"]
    printed = run(EXAMPLES / "train_transformer.py", *sizes, f"--device={device}")
    _, peer, half, fp8 = zip(
        *(map(float, row.split()) for row in printed.splitlines()[1:]), strict=True
    )
    assert peer[-1] < 0.7 * peer[0]
    assert half == pytest.approx(peer, rel=0.002)
    assert fp8 == pytest.approx(peer, rel=0.01)
    assert fp8 != half


@pytest.mark.thorough  # It downloads 270 MB.
def test_a_real_model_keeps_its_perplexity_in_fp8(run):
    pytest.importorskip("transformers")
    options = ["HuggingFaceTB/SmolLM2-135M-Instruct", "--new-tokens=2", "--text-tokens=1024"]
    printed = run(EXAMPLES / "fp8_language_model.py", *options)
    before, after = map(float, re.findall(r"perplexity ([\d.]+)", printed))
    assert after == pytest.approx(before, rel=0.02)
    assert printed.count("France is Paris") == 2
    before, after = map(int, re.findall(r"(\d+) MB", printed))
    assert after < 0.61 * before  # The embedding, 21% of the weights, stays as it is.
