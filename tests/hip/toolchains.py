"""Targets whose compiler is installed. A test that asks for another skips, and says why."""

import pytest
from xkern.backends.hip.architectures import target_of
from xkern.backends.hip.compiler import Hiprtc, ZigClang

import xkern as xk

# ROCm 6.3, which CI installs, is older than gfx950.
BUILDS = {
    "gfx90a": Hiprtc,
    "gfx942": Hiprtc,
    "gfx950": ZigClang,
    "gfx1100": Hiprtc,
    "gfx1201": Hiprtc,
}


def target_for(arch, compiler_type=None):
    compiler = (compiler_type or BUILDS[arch])(arch)
    try:
        compiler.identity()
    except xk.BackendUnavailable as error:
        pytest.skip(str(error))
    return target_of(arch, "hip", compiler)
