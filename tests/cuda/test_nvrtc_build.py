"""The cache's key names the NVRTC that would compile, and loads it only to settle a doubt."""

import pytest

pytest.importorskip("cuda.bindings.nvrtc")

SCRIPT = """
    import ctypes, pathlib, sys
    from xkern.backends.cuda import compiler
    real, other = compiler._wheel_libraries()[0], pathlib.Path("libnvrtc.so.99").absolute()
    other.write_text("another wheel's")
    compiler._wheel_libraries = lambda: [{wheels}]
    if {loaded}:
        ctypes.CDLL(real)
    before, was_imported = compiler.build(), "cuda.bindings.nvrtc" in sys.modules
    compiler.library()
    print(before == compiler.build(), was_imported)
"""


@pytest.mark.parametrize(
    ("wheels", "loaded", "in_doubt"),
    [
        ("real", False, False),
        ("real, real", True, False),
        ("other", True, True),
        ("real, other", False, True),
    ],
)
def test_the_build_is_the_same_before_and_after_loading(python, wheels, loaded, in_doubt):
    assert python(SCRIPT.format(wheels=wheels, loaded=loaded)) == f"True {in_doubt}"
