"""What may import what, and what importing xkern leaves alone."""

import ast
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
VENDOR_APIS = r"(?i)nvrtc|hiprtc|libcuda|cuda\.bindings|amdhip|__builtin_amdgcn|\basm\b"
PUBLIC = ("xkern.plugin", "xkern.plans", "xkern.reference")
BUILDS_ON = {"sim": ("xkern.backends.hip",)}


def imports(path):
    """The full name of each thing that a source file imports."""
    package = ["xkern", *path.relative_to(ROOT).parent.parts][path.is_relative_to(ROOT / "xkern") :]
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) + 1 - node.level] if node.level else []
            module = [node.module] if node.module else []
            yield from (".".join([*base, *module, alias.name]) for alias in node.names)


def within(name, *packages):
    return any(name == package or name.startswith(f"{package}.") for package in packages)


def test_the_core_imports_no_backend_and_no_driver():
    found = {name for path in (ROOT / "xkern").rglob("*.py") for name in imports(path)}
    assert "xkern.runtime.dispatch.run" in found
    assert [name for name in found if within(name, "xkern.backends", "cuda", "hip")] == []


def test_the_core_names_no_vendor_api():
    sources = [path for suffix in ("py", "h") for path in (ROOT / "xkern").rglob(f"*.{suffix}")]
    assert [path for path in sources if re.search(VENDOR_APIS, path.read_text("utf-8"))] == []


@pytest.mark.parametrize(
    "backend", sorted(path.parent.name for path in ROOT.glob("backends/*/__init__.py"))
)
def test_a_backend_imports_only_what_a_stranger_may(backend):
    allowed = (*PUBLIC, f"xkern.backends.{backend}", *BUILDS_ON.get(backend, ()))
    found = {name for path in (ROOT / "backends" / backend).rglob("*.py") for name in imports(path)}
    assert any(within(name, "xkern.plugin") for name in found)
    assert [name for name in found if within(name, "xkern") and not within(name, *allowed)] == []


def test_the_example_plugin_imports_only_the_public_modules():
    found = {name for path in ROOT.glob("examples/plugin/*/*.py") for name in imports(path)}
    assert "xkern.plugin.hookimpl" in found
    assert [name for name in found if within(name, "xkern") and not within(name, *PUBLIC)] == []


def test_importing_xkern_and_its_plugins_touches_no_driver_and_no_framework(python):
    script = """
        import ctypes, sys, numpy
        libraries = []
        sys.addaudithook(lambda event, args: event == "ctypes.dlopen" and libraries.append(args))
        before = set(sys.modules)
        import xkern
        assert "xkern.backends" not in sys.modules
        from xkern.runtime.discovery import registry
        assert {"cpu", "cuda"} <= set(registry().backends) and not registry().set_aside
        heavy = {"cuda", "hip", "ziglang", "torch", "cupy", "jax", "ml_dtypes", "pytest", "tqdm"}
        print(libraries, sorted(heavy & (set(sys.modules) - before)))
    """
    assert python(script) == "[] []"


def test_a_product_of_numpy_arrays_imports_no_framework(python):
    script = """
        import sys, numpy as np, xkern as xk
        print(xk.matmul(*np.ones((2, 3), np.float16)), "torch" in sys.modules)
    """
    assert python(script) == "3.0 False"


def test_the_cpu_leaves_ml_dtypes_alone_for_numpys_own_types(python):
    script = """
        import sys, numpy as np, xkern as xk
        xk.softmax(np.ones((300, 300), np.float32))
        print("ml_dtypes" in sys.modules)
    """
    assert python(script, XKERN_DEVICE="cpu") == "False"
