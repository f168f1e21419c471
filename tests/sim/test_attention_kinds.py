"""What in attention depends on a chip's matrix instructions, on each kind of chip."""

import xkern as xk
from tests.sim.harness import AMD
from tests.sweeps import sweep
from xkern.plans import attention as plans
from xkern.runtime import dispatch
from xkern.testing.suite import TestAttentionKinds, device_fixture
from xkern.testing.suite.test_accumulator import TestAccumulator
from xkern.testing.suite.test_attention import operands

__all__ = ["TestAccumulator", "TestAttentionKinds"]

CHIPS = [f"sim:{arch}" for arch in (*AMD, "gfx928", "gfx938")]

device = device_fixture(*sweep(CHIPS, always=["sim:gfx942", "sim:gfx1100"]))


def test_hygon_reads_the_values_alone_by_its_transposing_load(monkeypatch):
    instantiate = plans.instantiate
    reads_zeros = "".join(
        f"#undef {name}\n#define {name}(...) xk::Chunk{{}}\n"
        for name in ("__builtin_amdgcn_ds_read_m32x16f16", "__builtin_hcu_ds_read_m32x16f16")
    )

    def broken(name, *arguments):
        return xk.Kernel(reads_zeros + instantiate(name, *arguments).source, name, checked=False)

    q, k, v = operands(1, 20, 40)
    with xk.use("sim:gfx936"):
        out, lse = xk.attention(q, k, v, return_lse=True)
        assert out.all()
        monkeypatch.setattr(plans, "instantiate", broken)
        monkeypatch.setattr(dispatch, "_calls", {})
        out, same_lse = xk.attention(q, k, v, return_lse=True)
    assert not out.any()
    assert (same_lse == lse).all()
