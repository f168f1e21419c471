"""`xkern precompile`. That real devices ask for the same keys is tested with each backend."""

import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from xkern.backends import cuda, hip, sim

from xkern.cli import main
from xkern.runtime.devices import find_target
from xkern.runtime.target_names import exact_name

pytest.importorskip("ziglang")

SERVER = """
import sys, threading
import numpy as np, xkern as xk

fill = xk.Kernel("__global__ void fill(float* x, float value) { *x = value; }", "fill")
x, results = np.ones((3, int(sys.argv[1])), np.float32), []
worker = threading.Thread(target=lambda: results.append(xk.reduce(x, axis=1)))
worker.start(), worker.join()
fill(results[0], 7.0, grid=1, block=1)
"""
COPIES = """
import numpy as np, xkern as xk
for dtype in ("uint8", "uint16", "uint32", "uint64"):
    xk.copy(np.empty((64, 64), dtype).T)
"""
ON_THE_CPU = "import numpy as np, xkern as xk; xk.use('cpu'); xk.copy(np.ones(3))"


@pytest.fixture
def script(install, tmp_path, monkeypatch):
    """Writes a script, with the backends installed and the test's folder as the current one."""
    install(cuda=cuda, hip=hip, sim=sim)
    monkeypatch.chdir(tmp_path)

    def write(text):
        Path("a script.py").write_text(textwrap.dedent(text))
        return "a script.py"

    return write


def test_a_server_starts_without_compiling(script, python, capsys):
    command = ["precompile", "--target", "SIM:gfx942", "--output", "all/kernels", script(SERVER)]
    before = os.umask(0o077)
    try:
        assert main([*command, "--jobs", "2", "--", "40", "--quiet"]) == 0
    finally:
        os.umask(before)
    printed = capsys.readouterr()
    assert "1 call, 2 kernels, 2 of them new, by ziglang" in printed.out
    assert "[1/2] " in printed.err and "[2/2] " in printed.err
    made = [Path("all"), *sorted(Path("all").rglob("*"))]
    assert [path.stat().st_mode & 0o777 for path in made] == [0o755, 0o755, 0o644, 0o644]
    serve = """
        import os, runpy, sys
        from xkern.backends.sim.runtime import worker
        worker.start()  # The simulator's own runtime comes from the tests' cache.
        os.environ.update(XKERN_CACHE_DIR="unused", XKERN_PRECOMPILED="all/kernels")
        sys.argv[1:] = ["40"]
        print(runpy.run_path("a script.py")["results"][0], os.path.exists("unused"))
    """
    assert python(serve, XKERN_DEVICE="sim:gfx942") == "[ 7. 40. 40.] False"
    assert main([*command, "40"]) == 0
    assert "2 kernels, 0 of them new" in capsys.readouterr().out


def test_each_target_gets_its_kernels_in_the_users_cache(script, monkeypatch, capsys):
    pytest.importorskip("cuda.bindings.nvrtc")
    monkeypatch.setenv("XKERN_CACHE_DIR", "cache")
    monkeypatch.setenv("XKERN_HIP_COMPILER", "ziglang")
    name = script("import numpy as np, xkern as xk; xk.copy(np.empty(64)); raise SystemExit(0)")
    assert main(["precompile", name, "--target", "cuda:sm_80", "--target", "hip:gfx950"]) == 0
    assert main(["cache"]) == 0
    *_, first, second = capsys.readouterr().out.splitlines()
    assert first.startswith("  cuda:sm_80 by libnvrtc") and ": 1 kernel" in first
    assert second.startswith("  hip:gfx950 by zig") and ": 1 kernel" in second

    monkeypatch.setenv("XKERN_CACHE_SIZE", "1K")
    assert main(["precompile", name, "--target", "cuda:sm_80"]) == 1
    assert "raise XKERN_CACHE_SIZE, or use --output" in capsys.readouterr().err


@pytest.mark.thorough
def test_a_models_forward_and_backward_passes_are_rehearsed(python, script, torch):
    name = script("""
        import torch, xkern.torch
        layer = xkern.torch.Linear(256, 384, dtype=torch.bfloat16, fp8="training")
        layer(torch.empty(128, 256, dtype=torch.bfloat16, requires_grad=True)).sum().backward()
    """)
    printed = python(f"""
        from xkern.commands.rehearsal import rehearse
        print(*(kernel.name for kernel in rehearse({name!r}, [], "cuda:sm_90a").kernels))
    """)
    assert "xk_matmul" in printed and "xk_quantize" in printed


@pytest.mark.thorough
def test_the_example_plans_with_no_memory_for_its_arrays(python, pytestconfig):
    example = pytestconfig.rootpath / "examples" / "server_workload.py"
    printed = python(f"""
        from xkern.commands.rehearsal import rehearse
        calls, kernels = rehearse({str(example)!r}, ["20"], "cuda:sm_90a")
        print(calls, *sorted(kernel.name for kernel in kernels))
        with open("/proc/self/status") as status:
            peak = next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))
        assert peak < 500_000, "kB, where the last layer's weights alone are twice as many"
    """)
    assert printed.startswith("160 ")
    assert {"xk_matmul_sm90", "xk_softmax"} <= set(printed.split()) and "attention" in printed


@pytest.mark.parametrize(
    ("text", "arguments", "words"),
    [
        ("", [], "cpu runs no kernels; name a GPU with --target"),
        ("", ["--target", "sm_90"], "it must be BACKEND:ARCH"),
        ("", ["--target", "cpu"], "the cpu backend compiles no kernels"),
        ("", ["--target", "cuda:63"], "cuda:63"),
        ("", ["--target", "sim:gfx942,sim:gfx950"], "one target at a time"),
        ("", ["--target", "sim:gfx942", "--output", ""], "--output is empty"),
        (ON_THE_CPU, ["--target", "sim:gfx942"], "the script names a cpu device"),
        ("", ["--target", "hip:gfx1"], "no kernels for the architecture 'gfx1'"),
        ("", ["--target", "sim:gfx942,lanes=3"], "no fact 'lanes'"),
        ("", ["--target", "sim:gfx942,units=0"], "units is '0'"),
        ("", ["--target", "sim:gfx942,flops=nan"], "flops is 'nan'"),
        ("", ["--target", "sim:gfx942", "--jobs", "0"], "--jobs is 0"),
        ("", ["--target", "sim:gfx942", "--output", "a script.py"], "File exists"),
        (None, ["--target", "sim:gfx942"], "absent.py is not a file"),
        ("", ["--target", "sim:gfx942"], "launches no kernel"),
        ("1 / 0", ["--target", "sim:gfx942"], "ZeroDivisionError"),
        ("raise SystemExit(3)", ["--target", "sim:gfx942"], "failed with status 3"),
    ],
)
def test_a_mistake_gets_a_sentence(script, capfd, text, arguments, words):
    assert main(["precompile", "absent.py" if text is None else script(text), *arguments]) == 1
    assert words in capfd.readouterr().err


def test_a_chips_name_leads_back_to_it(script):
    chip = find_target("cuda:sm_90a")._replace(units=114, flops=8.1948672e14 / 7, cache_bytes=0)
    assert find_target(exact_name(chip))[3:] == chip[3:]
    assert exact_name(find_target("Cuda:sm_90, units = 114")) == "cuda:sm_90a,units=114"


def test_ctrl_c_keeps_what_is_done_and_leaves_nothing_else(script, tmp_path, monkeypatch, capsys):
    (tmp_path / "temporary").mkdir()
    monkeypatch.setenv("XKERN_CACHE_DIR", "cache")
    command = ["precompile", script(COPIES), "--target", "sim:gfx942", "--jobs", "1"]
    with subprocess.Popen(
        [sys.executable, "-m", "xkern", *command],
        env={**os.environ, "TMPDIR": str(tmp_path / "temporary")},
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        # A run in the background inherits a disposition that ignores it.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert any(line.startswith("[1/4]") for line in process.stderr)
        os.killpg(process.pid, signal.SIGINT)  # As a terminal does: the compiler gets it too.
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == 130
    assert list((tmp_path / "temporary").iterdir()) == []
    done = len(list(Path("cache").iterdir()))
    assert 1 <= done < 4
    assert main(command) == 0
    assert f"4 kernels, {4 - done} of them new" in capsys.readouterr().out
